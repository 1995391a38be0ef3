/*
 * Shares egress's one thread between sandboxes. Work that is costly, such as TLS, waits in its
 * sandbox's queue, which gets about a millisecond in each round of the loop.
 */
#pragma once

#include "common/base.h"

#include <ev.h>
#include <sys/queue.h>

struct turns {
    struct ev_loop *loop;
    TAILQ_HEAD(, turn) queue;
    ev_idle round;
};

struct turn {
    void (*run)(void *owner); /* it may ask again, or free the turn */
    void *owner;
    bool is_queued;
    TAILQ_ENTRY(turn) link;
};

void turns_init(struct turns *turns, struct ev_loop *loop);
/* Does nothing if it is queued already. */
void turns_ask(struct turns *turns, struct turn *turn);
/* A queue that is empty may be freed. */
void turns_cancel(struct turns *turns, struct turn *turn);
