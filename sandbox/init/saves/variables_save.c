#include "sandbox/init/saves/variables_save.h"

#include "sandbox/init/memory_watch.h"
#include "sandbox/init/saves/notes.h"

#include <signal.h>
#include <stdio.h>

/* How long a kernel has to make a copy, before its standby is asked instead. */
#define PATIENCE_SECONDS 3.0
#define RETRY_SECONDS 0.01
#define STANDBY_ATTEMPTS_MAX 3

struct variables_save {
    struct transfer transfer;
    struct standby *copy;
    bool copies_standby;
    unsigned standby_attempts;
    char refusal[CHECKPOINT_FAILURE_BYTES]; /* why the kernel itself gave no copy */
};

static void drop_copy(struct transfer *transfer)
{
    struct variables_save *save = (struct variables_save *)transfer;
    if (save->copy && save->copy->pid > 0) {
        kill(-save->copy->pid, SIGKILL);
        memory_watch_set_expendable(transfer->init->memory_watch, 0);
    }
    standby_free(take_pointer(&save->copy));
}

static void note_refusal(struct transfer *transfer, const char *why)
{
    struct variables_save *save = (struct variables_save *)transfer;
    if (!save->copies_standby)
        snprintf(save->refusal, sizeof save->refusal, "%.*s", (int)sizeof save->refusal - 1, why);
    drop_copy(transfer);
    transfer_set_timer(transfer, 0);
}

static void on_copy(void *owner, const struct error *err)
{
    struct transfer *transfer = owner;
    struct variables_save *save = owner;
    if (err) {
        note_refusal(transfer, err->message);
        return;
    }
    if (save->copies_standby)
        notes_add(transfer->plan.notes, transfer->context_id,
                  "The variables are as they were after cell %u, as %s.", save->copy->last_cell,
                  *save->refusal ? save->refusal : "a cell was running");
    memory_watch_set_expendable(transfer->init->memory_watch, save->copy->pid);
    transfer_ask(transfer, save->copy->channel, MESSAGE_SAVE_VARIABLES,
                 memory_watch_spare_bytes(transfer->init->memory_watch));
}

static void explain_no_copy(struct transfer *transfer, const struct context *context)
{
    struct variables_save *save = (struct variables_save *)transfer;
    char why[3 * CHECKPOINT_FAILURE_BYTES];
    snprintf(why, sizeof why, "%s, and %s", *save->refusal ? save->refusal : "a cell was running",
             context->init->recovery ? "no checkpoint could be copied" : "hutch.recovery is off");
    transfer_give_up(transfer, why);
}

/* The context is looked at afresh each time, since cells come and go meanwhile. */
static void ask_for_copy(struct transfer *transfer, struct context *context)
{
    struct variables_save *save = (struct variables_save *)transfer;
    const struct standby *standby = context->checkpoints.current;
    bool has_standby = standby_is_alive(standby) && save->standby_attempts < STANDBY_ATTEMPTS_MAX;
    bool is_unsettled = kernel_process_is_dying(&context->kernel) ||
                        context->kernel_state == KERNEL_RESUMING ||
                        (context->running && context->checkpoints.pending);
    if (is_unsettled && transfer_elapsed_seconds(transfer) < PATIENCE_SECONDS) {
        transfer_set_timer(transfer, RETRY_SECONDS);
        return;
    }
    save->copies_standby = context->running || *save->refusal;
    if (save->copies_standby && !has_standby) {
        explain_no_copy(transfer, context);
        return;
    }

    struct error err;
    save->standby_attempts += save->copies_standby;
    int result = save->copies_standby
                     ? standby_request_copy(standby, on_copy, transfer, &save->copy, &err)
                     : standby_request(&context->kernel, context->last_cell, on_copy, transfer,
                                       &save->copy, &err);
    if (result < 0)
        note_refusal(transfer, err.message);
    else if (has_standby && !save->copies_standby)
        transfer_set_timer(transfer, PATIENCE_SECONDS);
    else
        transfer_set_timer(transfer, transfer->plan.seconds + TRANSFER_GRACE_SECONDS -
                                         transfer_elapsed_seconds(transfer));
}

static void step(struct transfer *transfer)
{
    struct variables_save *save = (struct variables_save *)transfer;
    struct context *context = transfer_find_context(transfer);
    if (save->copy)
        note_refusal(transfer, "a background task kept the interpreter busy");
    else if (context && variables_exist(context))
        ask_for_copy(transfer, context);
    else if (transfer->plan.had_variables)
        transfer_give_up(transfer,
                         "the context died, or was restarted or removed, during the save");
    else
        transfer_finish(transfer); /* it has no variables */
}

static void on_failed(struct transfer *transfer, const char *why)
{
    notes_add(transfer->plan.notes, transfer->context_id, "The variables %s: %s.",
              transfer->answer ? "were not all saved" : "were not saved", why);
}

bool variables_exist(const struct context *context)
{
    return context->last_cell > 0 && context->kernel.pid != 0;
}

int variables_save(const struct transfer_plan *plan, struct transfer **out, struct error *err)
{
    static const struct transfer_ops ops = {
        .step = step,
        .on_failed = on_failed,
        .on_stop = drop_copy,
        .crash = "the copy of the interpreter crashed or ran out of memory",
    };
    return transfer_new(plan, &ops, sizeof(struct variables_save), out, err);
}
