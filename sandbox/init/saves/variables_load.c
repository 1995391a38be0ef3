#include "sandbox/init/saves/variables_load.h"

#include "sandbox/init/cells/context_internal.h"
#include "sandbox/init/cells/contexts.h"
#include "sandbox/init/saves/notes.h"

static void on_failed(struct transfer *transfer, const char *why)
{
    notes_add(transfer->plan.notes, transfer->context_id, "The variables could not be loaded: %s.",
              why);
    struct context *context = transfer_find_context(transfer);
    if (context)
        contexts_restart(context, &(struct error){ 0 });
}

static void on_answered(struct transfer *transfer)
{
    struct context *context = transfer_find_context(transfer);
    if (context) {
        /* Its first cell may have ended after the manifest was written. */
        context->last_cell = MAX(context->last_cell, 1);
        context_schedule_checkpoint(context, context->last_cell);
    }
}

static void step(struct transfer *transfer)
{
    struct context *context = transfer_find_context(transfer);
    /* Unlike a copy that saves, a kernel that loads is not excused from --memory-mb. */
    uint64_t spare_bytes = transfer->init->spec->limits.memory_mb * MIB;
    struct error err;
    if (!context)
        transfer_finish(transfer);
    else if (context->kernel.pid == 0 && context_start(context, &err) < 0)
        transfer_give_up(transfer, err.message);
    else if (!context->kernel.channel)
        transfer_give_up(transfer, "the interpreter died");
    else
        transfer_ask(transfer, context->kernel.channel, MESSAGE_LOAD_VARIABLES, spare_bytes);
}

int variables_load(const struct transfer_plan *plan, struct transfer **out, struct error *err)
{
    static const struct transfer_ops ops = {
        .step = step,
        .on_failed = on_failed,
        .on_answered = on_answered,
        .crash = "the interpreter crashed or ran out of memory",
    };
    return transfer_new(plan, &ops, sizeof(struct transfer), out, err);
}
