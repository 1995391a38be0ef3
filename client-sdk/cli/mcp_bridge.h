/* What `hutch mcp` does with one request: passes it to /mcp, bound to the one shared sandbox. */
#pragma once

#include "session.h"

#include "common/json_rpc.h"

#include <pthread.h>
#include <stdatomic.h>

/* Any number of threads may share it. */
struct bridge {
    const struct invocation *invocation;
    pthread_mutex_t lock;    /* of the session */
    struct session session;  /* without a sandbox until the first tool is called */
    atomic_bool owes_notice; /* the sandbox was replaced, and no result has said so */
    pthread_mutex_t revision_lock;
    char revision[16]; /* that a handshake agreed on, or empty */
};

/* Gets a message that comes ahead of the response, such as a report of progress. */
typedef void bridge_notify_fn(void *user_data, const json_t *notification);

/* Returns the response, which tells of any failure; NULL if it was cancelled or memory ran out. */
json_t *bridge_forward(struct bridge *bridge, const json_t *request, hutch_cancel_fn *is_cancelled,
                       bridge_notify_fn *notify, void *user_data);
