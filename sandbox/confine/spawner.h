/*
 * The template's side of making sandboxes: a loop that clones one for each request from hutchd.
 * Whoever calls it says what a sandbox then runs.
 */
#pragma once

#include "common/error.h"
#include "sandbox/confine/disk.h"
#include "sandbox/confine/filter.h"
#include "sandbox/size/size_files.h"

/* Init starts with CONTROL_FD and these: read-only files of its cgroup, when it has one. */
#define INIT_MEMORY_STAT_FD 4
#define INIT_OOM_COUNT_FD 5
#define INIT_CAP_REPORT_FD 6

/* Runs as pid 1 of a sandbox that is fully confined. When it returns, the sandbox ends. */
typedef int spawner_entry_fn(const struct sandbox_spec *spec, struct size_files *size_files,
                             int trust_fd, struct error *err);

/* Lets libraries stop their threads, and fails if any is left. */
int spawner_check_single_threaded(struct error *err);
/* After that check. Says READY on CONTROL_FD and serves until hutchd closes it. */
int spawner_serve(const struct filter *filter, const struct size *size, spawner_entry_fn *entry,
                  struct error *err);
