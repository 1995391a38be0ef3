/* One request to run code, from its place in a queue to its last event. */
#pragma once

#include "sandbox/init/cells/events.h"
#include "sandbox/init/cells/file_changes.h"
#include "sandbox/init/core/request_body.h"

#include <sys/queue.h>

struct cell {
    struct init *init;
    struct context *context;     /* owns the cell once it is submitted */
    struct request_body request; /* has no data, but counts against the limit on waiting cells */
    json_t *code;
    json_t *envs, *tools; /* may be NULL */
    double time_limit_seconds;
    struct events events;

    double began_at; /* monotonic; 0 until it is sent to a kernel */
    const char *cwd;
    struct file_history *file_history;
    bool has_started; /* the kernel has armed SIGINT for it */
    uint32_t execution_count;
    bool was_given_notice;
    json_t *error; /* held until the end, since a limit's error replaces it */
    bool has_usage;
    struct cell_usage usage;
    TAILQ_ENTRY(cell) link;
};

static inline bool cell_has_caller(const struct cell *cell)
{
    return cell && cell->events.sink;
}

/* Call as it goes to the kernel, to start measuring. Borrows both. */
void cell_begin(struct cell *cell, const char *cwd, struct file_history *file_history);
/* Replaces the kernel's error, if there was one, but keeps its traceback. */
void cell_set_error(struct cell *cell, const char *name, const char *value);
/* Sends the last events to the caller, if it is still there, and frees the cell. */
void cell_finish(struct cell *cell);
/* For one that was never submitted. */
void cell_free(struct cell *cell);
