/* Which files a cell created or changed, by comparing listings from before and after it. */
#pragma once

#include "common/buffer.h"
#include "sandbox/init/cells/file_witnesses.h"
#include "sandbox/init/cells/result_files.h"

#include <time.h>

struct file_listing {
    struct buffer fingerprints; /* sorted uint64_t */
    struct file_witnesses witnesses;
    bool has_gaps[AREAS_MAX];
    struct timespec taken_at; /* by the file clock */
};

/* A context's, for one cell at a time. Zero-initialise it. */
struct file_history {
    struct file_listing before;
    /* What the last cell's report found. */
    bool has_gaps[AREAS_MAX]; /* there files are judged by their age, and need no first listing */
    bool has_changes;
};

/*
 * Before a cell. Returns whether a file has changed since the last listing, but not before epoch.
 * If one has only just changed, this waits out the tick that would hide its next change.
 */
bool file_changes_begin(struct file_history *history, const struct sandbox_spec *spec,
                        const char *cwd, struct timespec epoch);
/* Sets "files" and "files_complete" in report. Returns 0 or -ENOMEM. */
int file_changes_report(struct file_history *history, const struct sandbox_spec *spec,
                        const char *cwd, json_t *report);
void file_history_done(struct file_history *history);
