/*
 * A kernel as Jupyter's clients see it: one language's default context, and its connections.
 *
 * Requests that need the interpreter wait in one queue, whichever connection sent them, and outlast
 * it. All others are answered at once. The context is looked up for each, as a restart replaces it.
 */
#pragma once

#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/jupyter/outbox.h"

struct jupyter_kernel;
LIST_HEAD(jupyter_kernels, jupyter_kernel);

/* Makes it on first use. It lasts as long as init. */
int jupyter_kernel_find(struct jupyter_kernels *kernels, struct contexts *contexts,
                        const struct frame *language, struct jupyter_kernel **out,
                        struct error *err);
struct outbox *jupyter_kernel_outbox(struct jupyter_kernel *kernel);
/* One whole message. It may take over what the body holds. One that cannot be answered is dropped.
 */
void jupyter_kernel_receive(struct jupyter_kernel *kernel, uint64_t recipient_id,
                            struct request_body *body);
/* Call when a connection has come, gone or drained. */
void jupyter_kernel_catch_up(struct jupyter_kernel *kernel);
