/*
 * A context: a queue of cells, and the kernel that runs them one at a time.
 *
 * Every cell gets exactly one ending, after all its output, whatever the kernel does. When a
 * kernel dies its standby takes over; the cell's error says what was kept, or else the next
 * cell's stderr does.
 */
#pragma once

#include "sandbox/init/cells/cell.h"
#include "sandbox/init/cells/cell_processes.h"
#include "sandbox/init/cells/checkpoints.h"
#include "sandbox/init/cells/ending.h"
#include "sandbox/init/cells/file_changes.h"
#include "sandbox/init/cells/stray_output.h"

/* Takes its turn between two cells. */
struct context_visitor {
    /* context is NULL if it was removed first. Its kernel may have no process. */
    void (*on_turn)(void *owner, struct context *context);
    void *owner;
    struct context *waits_at;
    TAILQ_ENTRY(context_visitor) link;
};

enum kernel_state {
    KERNEL_STARTING,
    KERNEL_RESUMING,
    KERNEL_READY,
};

struct context {
    struct init *init;
    struct notices *notices;
    char id[CONTEXT_ID_BYTES];
    const struct kernel_kind *kind;
    char *cwd;
    struct file_history file_history;
    TAILQ_ENTRY(context) link;

    struct kernel_process kernel;
    enum kernel_state kernel_state;
    enum stop_reason kill_reason; /* why we killed the kernel, if we did */
    uint32_t last_cell;           /* the execution count of the last one that it finished */
    bool said_out_of_memory;      /* since the last cell ended */
    bool knows_trust;             /* the kernel has the variables of trust.h */
    struct checkpoints checkpoints;
    struct ending death;                 /* while resuming: the cause, or no name for a branch */
    struct incident_report death_report; /* likewise, for the log */
    uint32_t resumed_cell;               /* while resuming: what last_cell will be */
    char why_stale[CHECKPOINT_FAILURE_BYTES]; /* while resuming: why there was no newer one */
    unsigned idle_deaths;                     /* since a cell last started */
    struct ending notice; /* what no caller has yet been told, if it has a name */

    TAILQ_HEAD(, cell) queue;
    TAILQ_HEAD(, context_visitor) visitors;
    struct cell *running;
    struct inquiry *inquiry; /* that the kernel is answering, while no cell runs */
    struct process_epoch running_since;
    struct stray_output stray_output;
    struct host_calls *host_calls; /* NULL until a cell has tools */
    enum stop_reason stop_reason;  /* why the running cell was interrupted, if it was */
    ev_timer timer;                /* its time limit, then the grace, or the wait for a standby */
};

/* It has no kernel until context_start, context_resume or its first cell. */
int context_new(struct kernels *kernels, struct notices *notices, const char *id,
                const struct kernel_kind *kind, const char *cwd, struct context **out,
                struct error *err);
/* Kills its processes. Its cells end with this error. */
void context_free(struct context *context, const char *error_name, const char *error_value);

int context_start(struct context *context, struct error *err);
/* The same before any cell is asked for. On layers a cold kernel is left for the first cell. */
int context_start_ahead(struct context *context, struct error *err);
/* Takes over a live standby of another context's kernel. */
void context_resume_branch(struct context *context, struct standby *standby);
/* Passes the sandbox's variables, once they are known, to the kernel. */
void context_configure(struct context *context);

/*
 * Takes over the cell, and in time calls cell_finish. If its execution is abandoned or interrupted,
 * it is aborted if queued, and interrupted if running.
 */
void context_submit(struct context *context, struct cell *cell);
/* Of the running cell or inquiry, if any. One that has not ended after a short grace is killed. */
void context_interrupt(struct context *context, enum stop_reason reason);
/* Call when the running cell's followers may have caught up. */
void context_update_flow(struct context *context);

/* Its turn may come before this returns. */
void context_visit(struct context *context, struct context_visitor *visitor);
void context_cancel_visit(struct context_visitor *visitor);

/* A report that names the context, and its running cell if it has one. */
struct incident_report context_make_incident(const struct context *context, enum incident incident);

/* The memory watch is killing its kernel, or else some other process. */
void context_report_memory_kill(struct context *context, bool is_kernel);
