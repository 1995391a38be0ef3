#include "sandbox/init/cells/checkpoints.h"

#include "sandbox/init/core/memory_watch.h"

#include <stdio.h>

#define IDLE_SECONDS 0.02
/* An agent's next cell usually comes within this time. */
#define REST_SECONDS 30.0
/* Below this, a cell with no other before it is not worth preparing for: it may well be the last.
 */
#define SMALL_SANDBOX_BYTES (32 * MIB)

static void note_failure(struct checkpoints *checkpoints, const char *reason)
{
    snprintf(checkpoints->failure, sizeof checkpoints->failure, "%.*s",
             (int)sizeof checkpoints->failure - 1, reason);
}

static void on_answer(void *owner, const struct error *err)
{
    struct checkpoints *checkpoints = owner;
    if (!err || err->code != EALREADY)
        note_failure(checkpoints, err ? err->message : "");
    standby_free(take_pointer(err ? &checkpoints->pending : &checkpoints->current));
    if (!err)
        checkpoints->current = take_pointer(&checkpoints->pending);
}

static void wait_for(struct checkpoints *checkpoints, double seconds)
{
    struct ev_loop *loop = checkpoints->kernel->init->loop;
    ev_timer_stop(loop, &checkpoints->idle);
    ev_timer_set(&checkpoints->idle, seconds, 0);
    ev_timer_start(loop, &checkpoints->idle);
}

void checkpoints_take_if_due(struct checkpoints *checkpoints)
{
    const struct init *init = checkpoints->kernel->init;
    ev_timer_stop(init->loop, &checkpoints->idle);
    standby_poll(checkpoints->pending);
    /* Code may have killed it since, as pkill would. */
    bool has_died =
        !checkpoints->pending && checkpoints->current && !standby_is_alive(checkpoints->current);
    bool is_due = checkpoints->is_due || has_died;
    if (!is_due && !checkpoints->may_be_stale)
        return;
    struct checkpoint_request wanted = {
        .purpose = checkpoints->is_in_a_run ? CHECKPOINT_IN_A_RUN : CHECKPOINT_TO_RECOVER,
        .spare_bytes =
            checkpoints->expects_cell ? memory_watch_room_for_copies(init->memory_watch) : 0,
    };
    if (!is_due && checkpoints->current && !checkpoints->pending && !*checkpoints->failure)
        wanted.purpose = CHECKPOINT_IF_CHANGED;
    checkpoints->is_due = false;
    checkpoints->may_be_stale = checkpoints->state_drifts;
    standby_free(take_pointer(&checkpoints->pending));
    checkpoints->may_hold_copies =
        wanted.spare_bytes > 0 ||
        (checkpoints->may_hold_copies && wanted.purpose == CHECKPOINT_IF_CHANGED);
    struct error err;
    if (standby_request(checkpoints->kernel, checkpoints->last_cell, wanted, on_answer, checkpoints,
                        &checkpoints->pending, &err) < 0)
        note_failure(checkpoints, err.message);
}

void checkpoints_rest(struct checkpoints *checkpoints)
{
    checkpoints->expects_cell = checkpoints->is_in_a_run = false;
    if (!checkpoints->may_hold_copies)
        return;
    checkpoints->is_due = true;
    checkpoints_take_if_due(checkpoints);
}

static void on_idle(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct checkpoints *checkpoints = timer->data;
    if (!checkpoints->is_due) {
        checkpoints_rest(checkpoints);
        return;
    }
    checkpoints_take_if_due(checkpoints);
    if (checkpoints->may_hold_copies)
        wait_for(checkpoints, REST_SECONDS);
}

void checkpoints_init(struct checkpoints *checkpoints, struct kernel_process *kernel)
{
    *checkpoints = (struct checkpoints){ .kernel = kernel };
    ev_init(&checkpoints->idle, on_idle);
    checkpoints->idle.data = checkpoints;
}

void checkpoints_clear(struct checkpoints *checkpoints)
{
    ev_timer_stop(checkpoints->kernel->init->loop, &checkpoints->idle);
    standby_free(take_pointer(&checkpoints->pending));
    standby_free(take_pointer(&checkpoints->current));
    checkpoints->is_due = checkpoints->may_be_stale = checkpoints->may_hold_copies = false;
}

void checkpoints_schedule(struct checkpoints *checkpoints, uint32_t last_cell)
{
    checkpoints->last_cell = last_cell;
    checkpoints->is_due = true;
    checkpoints->expects_cell = checkpoints->is_in_a_run = false;
    wait_for(checkpoints, IDLE_SECONDS);
}

void checkpoints_precede_cell(struct checkpoints *checkpoints)
{
    checkpoints->cell_began_at = ev_now(checkpoints->kernel->init->loop);
    checkpoints_take_if_due(checkpoints);
}

void checkpoints_follow_cell(struct checkpoints *checkpoints, uint32_t cell)
{
    const struct init *init = checkpoints->kernel->init;
    double gap_seconds = checkpoints->cell_began_at - checkpoints->cell_ended_at;
    checkpoints->cell_ended_at = ev_now(init->loop);
    checkpoints_schedule(checkpoints, cell);
    checkpoints->expects_cell = gap_seconds < REST_SECONDS ||
                                memory_watch_last_bytes(init->memory_watch) > SMALL_SANDBOX_BYTES;
    /*
     * Cells that follow each other at once leave no idle moment, so the fork overlaps the reply.
     * Not so with background work, which could outdate it and cost each cell a second fork.
     */
    if ((checkpoints->is_in_a_run = gap_seconds < IDLE_SECONDS) && !checkpoints->state_drifts)
        wait_for(checkpoints, 0);
}

struct standby *checkpoints_claim(struct checkpoints *checkpoints)
{
    standby_poll(checkpoints->pending);
    struct standby *standby =
        standby_is_alive(checkpoints->current) ? take_pointer(&checkpoints->current) : NULL;
    if (checkpoints->current)
        note_failure(checkpoints, "the process that held it was killed too");
    else if (!*checkpoints->failure)
        note_failure(checkpoints, "the interpreter ended before one could be taken");
    checkpoints_clear(checkpoints);
    return standby;
}
