/* An execute_request, run as an ordinary cell whose events are published as they come. */
#pragma once

#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/jupyter/outbox.h"

struct execute {
    /* The cell has ended. It must not use the context, which may be on its way out. */
    void (*on_end)(void *owner);
    void *owner;

    const struct asker *asker;
    json_t *code;
    struct follower follower;
    bool is_silent, stops_on_error, has_shown_input;
    int64_t execution_count;
    enum execution_status status;
    json_t *error;     /* the content of its `error` message, or NULL */
    json_t *additions; /* to its reply, from the kernel, or NULL */
};

/*
 * Set on_end and owner, and leave the rest zero. It borrows the asker, and takes over the body's
 * share of the backlog. Unless this fails, on_end is called, perhaps before it returns.
 */
int execute_start(struct execute *execute, struct contexts *contexts, const struct context *context,
                  const struct asker *asker, const json_t *content, struct request_body *body,
                  struct error *err);
/* Call when the outbox may have room again. It does nothing if no cell is being followed. */
void execute_catch_up(struct execute *execute);
/* Whether it has ended in a way that cancels the requests behind it. */
bool execute_aborts_queue(const struct execute *execute);
/* After on_end: sends any error and then the reply, and frees what it holds. */
void execute_conclude(struct execute *execute);
