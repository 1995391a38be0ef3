/*
 * What happens when a kernel dies: its standby is resumed, or failing that the next cell starts a
 * new kernel. Nobody is told that variables were restored until the standby has answered.
 */
#include "sandbox/init/cells/context_internal.h"

#include "sandbox/init/cells/inquiry.h"
#include "sandbox/init/core/memory_watch.h"

#define RESUME_TIMEOUT_SECONDS 10.0
/* A state that dies by itself, as through a task that crashes, would be restored for ever. */
#define IDLE_DEATHS_MAX 3

static void resume(struct context *context, struct standby *standby, enum resume_kind kind)
{
    context->resumed_cell = standby->last_cell;
    context->kernel_state = KERNEL_RESUMING;
    context->kill_reason = STOP_NONE;
    context->knows_trust = context->init->trust.has_files && !context->init->trust.came_late;
    standby_resume(standby, &context->kernel, kind);
    /* Straight behind, before any of the user's code can run: it is the only copy now. */
    context_schedule_checkpoint(context, context->resumed_cell);
    checkpoints_take_if_due(&context->checkpoints);
    context_update_flow(context);
    context_set_timer(context, RESUME_TIMEOUT_SECONDS);
}

void context_resume_branch(struct context *context, struct standby *standby)
{
    context->last_cell = standby->last_cell;
    context->checkpoints.state_drifts = true; /* until a cell of its own says otherwise */
    resume(context, standby, RESUME_BRANCH);
}

static void report_death(struct context *context, enum incident outcome)
{
    struct incident_report *report = &context->death_report;
    report->incident = outcome;
    report->restored_cell = outcome == INCIDENT_RESTORED ? context->resumed_cell : 0;
    report->last_cell = context->last_cell;
    init_report(context->init, report);
}

static void finish_resuming(struct context *context, const struct frame *casualties)
{
    struct ending *death = &context->death;
    ev_timer_stop(context->init->loop, &context->timer);
    if (death->name)
        report_death(context, INCIDENT_RESTORED);
    if (death->name)
        ending_add_restore(death, context->resumed_cell, context->last_cell, context->why_stale);
    else if (casualties->size > 0)
        *death = (struct ending){
            .name = ENDING_CRASH,
            .text = "This context is a fork, which has only the memory of the original."
        };
    if (casualties->size > 0)
        ending_append(death, " %.*s", (int)MIN(casualties->size, ENDING_TEXT_BYTES),
                      casualties->payload);

    context->last_cell = context->resumed_cell;
    if (death->name)
        context_end_cell(context, death);
    death->name = NULL;
    context_run_next(context);
}

bool succession_on_first_frame(struct context *context, const struct frame *frame)
{
    if (frame->type == MESSAGE_FAILED && !context->init->ready) {
        struct error err;
        error_from_wire(&err, frame->payload, frame->size);
        init_report_failure(&err);
    }
    if (frame->type != MESSAGE_READY)
        return false;
    /* An answer that comes after we gave up on it changes nothing. */
    if (context->kernel_state == KERNEL_RESUMING &&
        (context->kill_reason != STOP_NONE || kernel_process_is_dying(&context->kernel)))
        return true;
    bool was_resuming = context->kernel_state == KERNEL_RESUMING;
    context->kernel_state = KERNEL_READY;
    init_report_ready(context->init);
    if (was_resuming)
        finish_resuming(context, frame);
    return true;
}

static void give_up_state(struct context *context, const char *why_not)
{
    report_death(context, INCIDENT_RESTARTED);
    ending_add_restart(&context->death, context->last_cell, why_not);
    context->kernel_state = KERNEL_STARTING;
    context->last_cell = 0;
    context->idle_deaths = 0;
    context_end_cell(context, &context->death);
    context->death.name = NULL;
    context_run_next(context);
}

static void describe_death(struct context *context, int wait_status)
{
    static const enum death_cause causes[] = {
        [STOP_NONE] = DEATH_OF_ITS_OWN,
        [STOP_CALLER_LEFT] = DEATH_OF_INTERRUPT,
        [STOP_INTERRUPT_ASKED] = DEATH_OF_INTERRUPT,
        [STOP_TIME_LIMIT] = DEATH_OF_TIME_LIMIT,
        [STOP_MEMORY] = DEATH_OF_MEMORY,
        [STOP_PROTOCOL] = DEATH_OF_PROTOCOL,
        [STOP_UNRESPONSIVE] = DEATH_OF_SILENCE,
        [STOP_NO_ANSWER] = DEATH_OF_SILENCE,
    };
    enum stop_reason reason = context->kill_reason;
    if (reason == STOP_NONE && context->kernel.broke_protocol)
        reason = STOP_PROTOCOL;
    /* The victim may have been a Jupyter kernel behind a wrapper. */
    if (reason == STOP_NONE && context->kind->is_adapter && context->running &&
        context->stop_reason == STOP_MEMORY)
        reason = STOP_MEMORY;
    if (reason == STOP_NONE && memory_watch_explains(context->init->memory_watch, wait_status))
        reason = STOP_MEMORY;
    struct ending_cause cause = context_describe_cause(context, reason);
    /* Its own limit is the sandbox's, so either may be reached first. */
    if (reason == STOP_NONE && context->said_out_of_memory && WIFSIGNALED(wait_status) &&
        WTERMSIG(wait_status) == SIGABRT) {
        cause.reason = STOP_MEMORY;
        cause.memory = "the interpreter's heap reached the sandbox's memory limit (--memory-mb)";
    }
    ending_of_exit(&context->death, &cause, wait_status);
    context->death_report = context_make_incident(context, INCIDENT_RESTARTED);
    context->death_report.cause = causes[cause.reason];
    context->death_report.wait_status = wait_status;
}

static const char *explain_no_checkpoint(const struct context *context)
{
    if (context->kernel_state == KERNEL_RESUMING)
        return "the copy of the interpreter did not resume";
    if (!context->kind->has_checkpoints)
        return "this language's contexts have none";
    return context->kernel.kernels->has_recovery ? context->checkpoints.failure
                                                 : "hutch.recovery is off";
}

void succession_on_exit(void *owner, int wait_status)
{
    struct context *context = owner;
    ev_timer_stop(context->init->loop, &context->timer);
    bool was_resuming = context->kernel_state == KERNEL_RESUMING;
    if (!context->death.name) /* else the first cause stands */
        describe_death(context, wait_status);
    if (context->inquiry)
        inquiry_fail(context->inquiry, context->death.text);
    if (!context->init->ready)
        init_report_failure(error_format(&(struct error){ 0 }, EIO, "%.500s", context->death.text));

    struct standby *standby = checkpoints_claim(&context->checkpoints);
    if (!standby || ++context->idle_deaths > IDLE_DEATHS_MAX) {
        standby_free(standby);
        give_up_state(context, standby ? "the last one kept failing by itself"
                                       : explain_no_checkpoint(context));
        return;
    }
    if (!was_resuming)
        memcpy(context->why_stale, context->checkpoints.failure, sizeof context->why_stale);
    bool was_in_cell = !was_resuming && context->running && context->running->has_started;
    resume(context, standby, was_in_cell ? RESUME_RECOVERY : RESUME_QUIETLY);
}
