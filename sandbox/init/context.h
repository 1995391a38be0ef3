/*
 * A Python context: a queue of cells, and the kernel that runs them one at a time.
 *
 * Every cell gets exactly one ending, after all its output, whatever the kernel does. When
 * variables are lost, the cell's error says so, or else the next cell's stderr.
 */
#pragma once

#include "sandbox/init/init.h"

struct cell;

/* Starts the first kernel. */
int context_new(struct init *init, struct context **out, struct error *err);
/* Passes the sandbox's variables, once they are known, to the kernel. */
void context_configure(struct context *context);

/* Takes over the cell, and in time calls cell_finish. */
void context_submit(struct context *context, struct cell *cell);
/* The cell's caller has gone: it is dropped if queued, and interrupted if running. */
void context_abandon(struct context *context, struct cell *cell);
/* Call when the running cell's caller may have caught up. */
void context_update_flow(struct context *context);
/* The memory watch has killed this process, or Linux has killed one at the hard cap. */
#define MEMORY_VICTIM_UNKNOWN (-1)
void context_report_memory_kill(struct context *context, pid_t victim);
/* To the running cell's stderr, if there is one. */
void context_add_note(struct context *context, const char *line);
