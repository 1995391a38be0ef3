/*
 * A context's calls to host tools: out as events of its running cell, and back as answers.
 *
 * Each call has a connection to an abstract socket, whose address the kernel is told, so any thread
 * or process can call. One connection at a time is left open after its answer, for the next call.
 * Callers are hostile: a call passes only if the running cell's request declared the tool.
 */
#pragma once

#include "sandbox/init/cells/cell.h"
#include "sandbox/init/core/job_stream.h"

struct host_call;
struct host_calls;

struct host_calls_ops {
    /* The running cell if it can take calls. Otherwise NULL, and why_not is set. */
    const struct cell *(*find_cell)(void *owner, const char **why_not);
    void (*send_event)(void *owner, const char *json); /* to that cell's execution */
};

int host_calls_new(struct ev_loop *loop, const struct host_calls_ops *ops, void *owner,
                   struct host_calls **out, struct error *err);
/* The socket's name, without its leading NUL. */
const char *host_calls_address(const struct host_calls *calls);

/* These five accept NULL. */
void host_calls_free(struct host_calls *calls);
/* Makes the calls that are waiting raise, with a reason such as "the cell has ended". */
void host_calls_abort(struct host_calls *calls, const char *reason);
/* Call when the running cell changes, or its caller may have caught up. */
void host_calls_update_flow(struct host_calls *calls);
bool host_calls_awaits(const struct host_calls *calls, const char *id, size_t size);
/* The call with this id, if it waits here. Answer it at once, in one of the two ways below. */
struct host_call *host_calls_claim(struct host_calls *calls, const char *id, size_t size);

void host_call_answer(struct host_call *call, const char *json, size_t size);
/* Attaches to the stream, whose body is the answer. */
void host_call_answer_from(struct host_call *call, struct job_stream *stream);
/* The error for an answer that none takes. */
int host_calls_nobody_waits(struct error *err);
