/* A reply that waits for an outcome. If the client leaves, the work goes on without it. */
#pragma once

#include "server/api/router/router.h"

struct later;

typedef void later_reply_fn(const struct later *later);

struct later {
    struct waiter waiter;
    struct request *request;
    struct registry *registry;
    char sandbox_id[SANDBOX_ID_BYTES]; /* of the call, if it had one; it may since have ended */
    char volume_id[VOLUME_ID_BYTES];   /* of one that is being made */
    later_reply_fn *reply;
    unsigned status;
    json_t *json;
};

/* On success reply answers, or if it is NULL a 204. NULL, with an error, if out of memory. */
struct later *later_new(const struct call *call, later_reply_fn *reply, struct error *err);
/* For a reply that is known already. Takes over json. */
struct later *later_new_with_json(const struct call *call, unsigned status, json_t *json,
                                  struct error *err);
/* Takes the result of the call that was given the waiter, and returns it. A failure frees later. */
int later_started(struct later *later, int result);
/* Replies once the store has the sandbox's new deadline, so that a crash cannot undo it. */
int later_once_recorded(const struct call *call, later_reply_fn *reply, struct error *err);
