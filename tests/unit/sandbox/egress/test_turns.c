#include "sandbox/egress/turns.h"
#include "tests/unit/support.h"

struct work {
    struct turns *turns;
    struct turn turn;
    unsigned runs;
};

/* Longer than a round, and never done. */
static void run(void *owner)
{
    struct work *work = owner;
    usleep(2000);
    work->runs++;
    turns_ask(work->turns, &work->turn);
}

TEST(a_sandbox_with_many_connections_gets_no_more_turns_and_serves_each_in_order)
{
    struct ev_loop *loop = ev_loop_new(EVBACKEND_POLL);
    struct turns quiet, busy;
    struct work works[5];
    turns_init(&quiet, loop);
    turns_init(&busy, loop);
    for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
        works[i] = (struct work){ .turns = i ? &busy : &quiet,
                                  .turn = { .run = run, .owner = &works[i] } };
        turns_ask(works[i].turns, &works[i].turn);
    }
    for (int round = 0; round < 8; round++)
        ev_run(loop, EVRUN_ONCE);
    for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
        ck_assert_uint_eq(works[i].runs, i ? 2 : 8);
        turns_cancel(works[i].turns, &works[i].turn);
    }
    ck_assert(!ev_run(loop, EVRUN_NOWAIT));
    ev_loop_destroy(loop);
}
