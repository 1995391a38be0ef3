#include "sandbox/egress/turns.h"

#include "common/clock.h"

#define ROUND_SECONDS 0.001

static void on_round(UNUSED struct ev_loop *loop, ev_idle *watcher, UNUSED int events)
{
    struct turns *turns = watcher->data;
    double end = monotonic_seconds() + ROUND_SECONDS;
    do {
        struct turn *turn = TAILQ_FIRST(&turns->queue);
        turns_cancel(turns, turn);
        turn->run(turn->owner);
    } while (!TAILQ_EMPTY(&turns->queue) && monotonic_seconds() < end);
}

void turns_init(struct turns *turns, struct ev_loop *loop)
{
    turns->loop = loop;
    TAILQ_INIT(&turns->queue);
    ev_idle_init(&turns->round, on_round);
    /* Nothing else has this priority, so it runs in every round, however busy. */
    ev_set_priority(&turns->round, EV_MAXPRI);
    turns->round.data = turns;
}

void turns_ask(struct turns *turns, struct turn *turn)
{
    if (turn->is_queued)
        return;
    turn->is_queued = true;
    TAILQ_INSERT_TAIL(&turns->queue, turn, link);
    ev_idle_start(turns->loop, &turns->round);
}

void turns_cancel(struct turns *turns, struct turn *turn)
{
    if (turn->is_queued)
        TAILQ_REMOVE(&turns->queue, turn, link);
    turn->is_queued = false;
    if (TAILQ_EMPTY(&turns->queue))
        ev_idle_stop(turns->loop, &turns->round);
}
