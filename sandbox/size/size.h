/*
 * The machine that programs are shown: one with --memory-mb of memory and --cpus processors.
 *
 * Linux has no namespace for this, so each source is replaced: the files that never change in
 * confine/view_size.c, those that follow the sandbox's use in size_files.c, and three system calls
 * in size_calls.c. None of it limits anything, and nothing relies on code's believing it.
 */
#pragma once

#include "common/error.h"

#include <time.h>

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

int size_from_limits(uint32_t memory_mb, uint32_t millicpus, struct size *out, struct error *err);
/* For a sandbox whose limits may be below its template's. Returns whether that changed it. */
bool size_cut_to_limits(struct size *size, uint32_t memory_mb, uint32_t millicpus);
/* The ticks that its processors have had since the host booted, busy or idle. */
uint64_t size_total_ticks(const struct size *size);
