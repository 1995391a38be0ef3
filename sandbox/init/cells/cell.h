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
    json_t *envs, *tools, *notebook; /* may be NULL */
    double time_limit_seconds;
    bool is_silent;              /* its caller shows none of its output */
    struct execution *execution; /* its record, which outlasts it */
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

/* Whether somebody has been told what it says, or will come to read it. */
static inline bool cell_is_wanted(const struct cell *cell)
{
    return cell && !cell->execution->is_abandoned && !cell->is_silent;
}

/* Call as it goes to the kernel, to start measuring. Borrows both. */
void cell_begin(struct cell *cell, const char *cwd, struct file_history *file_history);
/* A report that names the cell and its context. */
struct incident_report cell_make_incident(const struct cell *cell, enum incident incident);
/* Replaces the kernel's error, if there was one, but keeps its traceback. */
void cell_set_error(struct cell *cell, const char *name, const char *value);
/* Adds the last events, ends its execution, and frees the cell. */
void cell_finish(struct cell *cell, enum execution_status status);
/* The same for one that is taken away before its end, with this error. */
void cell_abort(struct cell *cell, const char *name, const char *value);
/* For one that has no execution yet. */
void cell_free(struct cell *cell);
