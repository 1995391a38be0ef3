/* What context.c, which runs the queue, shares with succession.c, which replaces dead kernels. */
#pragma once

#include "sandbox/init/cells/context.h"

void context_set_timer(struct context *context, double seconds);
struct ending_cause context_describe_cause(const struct context *context, enum stop_reason reason);
/* Ends the running cell, if any. With nobody there to tell, an ending is kept for the next. */
void context_end_cell(struct context *context, const struct ending *ending);
void context_run_next(struct context *context);
/* The kernel is idle, and has finished last_cell. */
void context_schedule_checkpoint(struct context *context, uint32_t last_cell);

void succession_on_exit(void *owner, int wait_status);
/* The first frame of a kernel that is starting or resuming. False if it is not READY. */
bool succession_on_first_frame(struct context *context, const struct frame *frame);
