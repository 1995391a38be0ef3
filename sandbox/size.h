/*
 * The machine that programs are shown: one with --memory-mb of memory and --cpus processors.
 *
 * Linux has no namespace for this, so each source is replaced: the files that never change in
 * image_size.c, those that follow the sandbox's use in size_files.c, and three system calls in
 * size_calls.c. None of it limits anything, and nothing relies on code's believing it.
 */
#pragma once

#include "common/error.h"
#include "sandbox/spec.h"

#include <sched.h>

/* Linux's own limit, which is more than one cpu_set_t holds. */
#define SIZE_MAX_CPUS 8192

struct cpu_mask {
    cpu_set_t sets[SIZE_MAX_CPUS / CPU_SETSIZE];
};

struct size {
    uint64_t memory_bytes; /* no more than the host has */
    uint32_t millicpus;    /* no more than the server's own cores can give */
    uint32_t cpu_count;    /* that, rounded up */
    time_t boot_time;      /* the host's, from which processes' start times count */
};

struct size_use {
    uint64_t memory_bytes;                         /* no more than the size */
    uint64_t user_ticks, system_ticks, idle_ticks; /* over all processors */
};

int size_from_limits(const struct sandbox_limits *limits, struct size *out, struct error *err);
/* The ticks that its processors have had since the host booted, busy or idle. */
uint64_t size_total_ticks(const struct size *size);
