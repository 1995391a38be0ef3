/* Keeps a few instances of the template ready, and hands them out in the order they were asked for.
 */
#pragma once

#include "server/sandboxes/instance.h"

struct pool;

struct pool_waiter {
    /* Gets a ready instance to own, or NULL and an error. */
    void (*on_answer)(void *owner, struct instance *instance, const struct error *err);
    void *owner;
    /* With this it gets no spare, but an instance that is started for it. Lasts while it waits. */
    const struct disk_request *disk;
    const struct sandbox_limits *limits; /* of that instance */
    struct pool *pool;                   /* set while it waits */
    struct instance *instance;           /* its own, while that starts */
    TAILQ_ENTRY(pool_waiter) link;
};

/* NULL if out of memory. */
struct pool *pool_new(struct instance_supply *supply, const struct template_view *view,
                      const struct template_settings *settings);
/* No waiter may be left. */
void pool_free(struct pool *pool);
/* Call when its supply is no longer on trial. */
void pool_tend(struct pool *pool);

bool pool_is_serving(const struct pool *pool);
/* Whether the last attempt to start the template, or a sandbox from it, came to nothing. */
bool pool_is_failing(const struct pool *pool);
size_t pool_ready_count(const struct pool *pool);
/* How many have asked when none was ready for them, leaving out the server's first. */
uint64_t pool_miss_count(const struct pool *pool);
/* Why the template last went down, or NULL if it has been ready since. */
const struct error *pool_failure(const struct pool *pool);

/* The answer comes from the loop, never from within this call. */
void pool_wait(struct pool *pool, struct pool_waiter *waiter);
/* Does nothing if it is not waiting. */
void pool_cancel(struct pool_waiter *waiter);
