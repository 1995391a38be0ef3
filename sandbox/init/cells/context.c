#include "sandbox/init/cells/context_internal.h"

#include "common/json.h"
#include "sandbox/init/cells/host_calls.h"
#include "sandbox/init/cells/inquiry.h"
#include "sandbox/init/cells/languages.h"
#include "sandbox/init/cells/notices.h"
#include "sandbox/init/core/memory_watch.h"

#include <signal.h>
#include <stdio.h>

#define INTERRUPT_GRACE_SECONDS 2.0
/* Before a cell starts, the kernel may be taking a checkpoint, which is not the cell's time. */
#define START_GRACE_SECONDS 10.0

void context_set_timer(struct context *context, double seconds)
{
    ev_now_update(context->init->loop);
    context->timer.repeat = seconds;
    ev_timer_again(context->init->loop, &context->timer);
}

struct ending_cause context_describe_cause(const struct context *context, enum stop_reason reason)
{
    return (struct ending_cause){ reason, &context->init->spec->limits,
                                  context->running ? context->running->time_limit_seconds : 0,
                                  memory_watch_cause(context->init->memory_watch) };
}

struct incident_report context_make_incident(const struct context *context, enum incident incident)
{
    if (context->running)
        return cell_make_incident(context->running, incident);
    struct incident_report report = { .incident = incident };
    snprintf(report.context, sizeof report.context, "%s", context->id);
    snprintf(report.language, sizeof report.language, "%s", context->kind->name);
    return report;
}

void context_update_flow(struct context *context)
{
    bool is_behind = context->running && execution_is_behind(context->running->execution);
    /* Nothing with a deadline may miss it for the sake of a slow reader. */
    bool has_deadline =
        context->stop_reason != STOP_NONE || context->kernel_state == KERNEL_RESUMING;
    kernel_process_set_paused(&context->kernel, is_behind && !has_deadline);
    host_calls_update_flow(context->host_calls);
}

/* Each must be told, so a second is added to the first, unless it only repeats it. */
static void keep_notice(struct context *context, const struct ending *ending)
{
    struct ending *notice = &context->notice;
    if (!notice->name) {
        *notice = *ending;
        return;
    }
    if (strstr(notice->text, ending->text))
        return;
    if (strlen(notice->text) + strlen(ending->text) >= ENDING_TEXT_BYTES - sizeof " Then: ")
        snprintf(notice->text, sizeof notice->text,
                 "Several things went wrong, and more may be lost than the last says.");
    ending_append(notice, " Then: %s", ending->text);
}

static enum execution_status status_of(const struct context *context, const struct cell *cell,
                                       const struct ending *ending)
{
    bool was_interrupted =
        context->stop_reason == STOP_CALLER_LEFT || context->stop_reason == STOP_INTERRUPT_ASKED;
    if (ending && streq(ending->name, ENDING_TIMEOUT))
        return EXECUTION_TIMED_OUT;
    if (ending && streq(ending->name, ENDING_MEMORY))
        return EXECUTION_OUT_OF_MEMORY;
    if (was_interrupted && (ending || cell->error))
        return EXECUTION_INTERRUPTED;
    return ending ? EXECUTION_CRASHED : cell->error ? EXECUTION_ERROR : EXECUTION_OK;
}

void context_end_cell(struct context *context, const struct ending *ending)
{
    context->said_out_of_memory = false;
    notices_drain(context->notices);
    struct cell *cell = take_pointer(&context->running);
    if (cell_is_wanted(cell) && context->notice.name) {
        if (!cell->was_given_notice)
            events_add_note(&cell->events, "Before this cell: %s", context->notice.text);
        context->notice.name = NULL;
    }
    /* Nobody may ever read a detached cell's ending, and the next cell depends on what it says. */
    if (ending && !(cell_is_wanted(cell) && execution_is_awaited(cell->execution)))
        keep_notice(context, ending);
    if (!cell)
        return;

    ev_timer_stop(context->init->loop, &context->timer);
    host_calls_abort(context->host_calls, "the cell has ended");
    context_update_flow(context);
    if (ending)
        cell_set_error(cell, ending->name, ending->text);
    cell_finish(cell, status_of(context, cell, ending));
}

static void send_interrupt(struct context *context)
{
    if (context->kind->notices_signals_late)
        kernel_process_send(&context->kernel, MESSAGE_CANCEL, NULL, 0);
    pid_t pid = context->kernel.pid;
    if (pid > 0 && context->kind->is_adapter)
        kill(pid, SIGINT);
    else if (pid > 0 &&
             !cell_processes_interrupt(pid, context->kind->has_shell, context->running_since))
        kernel_process_signal(&context->kernel, SIGINT);
}

void context_interrupt(struct context *context, enum stop_reason reason)
{
    if (context->inquiry)
        inquiry_interrupt(context->inquiry);
    if (!context->running || context->stop_reason != STOP_NONE ||
        context->kernel_state == KERNEL_RESUMING)
        return;
    context->stop_reason = reason;
    /* The signal reaches one thread, which may go on to wait for the others. */
    host_calls_abort(context->host_calls, reason == STOP_CALLER_LEFT ? "the client has gone"
                                                                     : "the cell was interrupted");
    context_update_flow(context);
    if (context->running->has_started)
        send_interrupt(context);
    context_set_timer(context, context->running->has_started ? INTERRUPT_GRACE_SECONDS
                                                             : START_GRACE_SECONDS);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct context *context = timer->data;
    ev_timer_stop(loop, timer);
    bool is_resuming = context->kernel_state == KERNEL_RESUMING;
    if (!is_resuming && context->stop_reason == STOP_NONE) {
        struct incident_report report = context_make_incident(context, INCIDENT_TIME_LIMIT);
        init_report(context->init, &report);
        context_interrupt(context, STOP_TIME_LIMIT);
    } else if (context->kill_reason == STOP_NONE) {
        context->kill_reason = is_resuming || !context->running->has_started ? STOP_UNRESPONSIVE
                                                                             : context->stop_reason;
        kernel_process_signal(&context->kernel, SIGKILL);
    }
}

static bool on_cell_started(struct context *context, struct cell *cell, const struct frame *frame)
{
    if (cell->has_started || frame->size != sizeof cell->execution_count)
        return false;
    memcpy(&cell->execution_count, frame->payload, frame->size);
    cell->has_started = true;
    cell->execution->execution_count = cell->execution_count;
    context->idle_deaths = 0;
    events_add_count(&cell->events, cell->execution_count);
    if ((cell->was_given_notice = context->notice.name))
        events_add_note(&cell->events, "Before this cell: %s", context->notice.text);
    if (context->kernel.kernels->init->ballast.is_held)
        events_add_note(&cell->events, BALLAST_NOTE ".");
    if (cell_is_wanted(cell))
        stray_output_report(&context->stray_output, &cell->events);
    bool is_stopping = context->stop_reason != STOP_NONE;
    if (is_stopping)
        send_interrupt(context);
    context_set_timer(context, is_stopping ? INTERRUPT_GRACE_SECONDS : cell->time_limit_seconds);
    return true;
}

static bool has_recovery(const struct context *context)
{
    return context->kernel.kernels->has_recovery && context->kind->has_checkpoints;
}

void context_schedule_checkpoint(struct context *context, uint32_t last_cell)
{
    if (has_recovery(context))
        checkpoints_schedule(&context->checkpoints, last_cell);
}

static void on_cell_done(struct context *context, struct cell *cell, const struct frame *frame)
{
    if ((cell->has_usage = frame->size == sizeof cell->usage))
        memcpy(&cell->usage, frame->payload, frame->size);
    /* A cell can pass the limit and end between two looks of the watch. */
    memory_watch_check(context->init->memory_watch);
    /* A kernel that is already doomed takes this cell's work with it, and its exit will say so. */
    if (context->kill_reason != STOP_NONE || kernel_process_is_dying(&context->kernel))
        return;

    kernel_process_drain_text(&context->kernel);
    context->last_cell = cell->execution_count;
    context->checkpoints.state_drifts = cell->usage.leaves_background_work;
    if (has_recovery(context))
        checkpoints_follow_cell(&context->checkpoints, context->last_cell);
    bool hit_limit = context->stop_reason == STOP_TIME_LIMIT || context->stop_reason == STOP_MEMORY;
    struct ending ending;
    struct ending_cause cause = context_describe_cause(context, context->stop_reason);
    if (hit_limit)
        ending_of_interrupt(&ending, &cause);
    if (context->stop_reason == STOP_CALLER_LEFT) {
        ending_of_departure(&ending, cell->execution_count, cell->error != NULL);
        keep_notice(context, &ending);
    }
    context_end_cell(context, hit_limit ? &ending : NULL);
    context_run_next(context);
}

static bool on_kernel_frame(void *owner, const struct frame *frame)
{
    struct context *context = owner;
    struct cell *cell = context->running;
    if (context->kernel_state != KERNEL_READY)
        return succession_on_first_frame(context, frame);
    if (context->inquiry && frame->type == MESSAGE_INQUIRY) {
        inquiry_take_answer(context->inquiry, frame);
        context_run_next(context);
        return true;
    }
    if (cell && frame->type == MESSAGE_CELL_STARTED)
        return on_cell_started(context, cell, frame);
    if (!cell || !cell->has_started)
        return false;

    switch (frame->type) {
    case MESSAGE_CELL_RESULT:
        kernel_process_drain_text(&context->kernel);
        events_add_result(&cell->events, frame->payload, frame->size);
        context_update_flow(context);
        return true;
    case MESSAGE_SYNC:
        kernel_process_send(&context->kernel, MESSAGE_ACCEPTED, NULL, 0);
        /* A kernel that asks without reading would have the answers pile up here. */
        return cell->notebook && !kernel_process_is_congested(&context->kernel);
    case MESSAGE_CELL_ERROR:
        return !cell->error && (cell->error = events_parse_error(frame->payload, frame->size));
    case MESSAGE_CELL_DONE:
        on_cell_done(context, cell, frame);
        return true;
    default:
        return false;
    }
}

static void on_kernel_text(void *owner, enum text_stream stream, const char *data, size_t size)
{
    struct context *context = owner;
    const char *sign = context->kind->out_of_memory_text;
    if (sign && stream == TEXT_STDERR && memmem(data, size, sign, strlen(sign)))
        context->said_out_of_memory = true;
    if (!context->running) {
        stray_output_add(&context->stray_output, data, size);
        return;
    }
    events_add_text(&context->running->events, stream, data, size);
    context_update_flow(context);
}

static int send_trust(struct context *context, struct error *err)
{
    const struct init *init = context->init;
    if (context->knows_trust || !init->trust.has_files)
        return 0;
    AUTO_JSON json_t *envs = trust_make_envs(&init->trust, &init->envs);
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, envs) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    kernel_process_send(&context->kernel, MESSAGE_CONFIGURE, buffer_data(&text),
                        buffer_size(&text));
    context->knows_trust = true;
    return 0;
}

void context_configure(struct context *context)
{
    const struct buffer *envs = &context->init->envs;
    if (buffer_size(envs) > 0)
        kernel_process_send(&context->kernel, MESSAGE_CONFIGURE, buffer_data(envs),
                            buffer_size(envs));
    context->knows_trust = false;
    send_trust(context, &(struct error){ 0 }); /* or else before its next cell */
}

/* Stored files may hold packages of another Python, which opening a context takes over. */
static bool is_as_forked(const struct context *context)
{
    return context->kind == context->kernel.kernels->kinds->items &&
           streq(context->cwd, SANDBOX_HOME) && context->last_cell == 0 &&
           !context->init->spec->has_used_disk && !context->init->was_restored;
}

int context_start(struct context *context, struct error *err)
{
    AUTO_JSON json_t *json = json_pack("{ss ss sI sb so*}", "language", context->kind->name, "cwd",
                                       context->cwd, "lastCell", (json_int_t)context->last_cell,
                                       "isAdapter", context->kind->is_adapter, "spec",
                                       languages_find_spec(context->kernel.kernels, context->kind));
    AUTO_BUFFER struct buffer settings = { 0 };
    if (json_append(&settings, json) < 0)
        return error_set(err, ENOMEM, "no memory to start the interpreter");
    if (kernel_process_start(&context->kernel, context->kind, err) < 0)
        return error_result(err);
    context->kernel_state = KERNEL_STARTING;
    context->kill_reason = STOP_NONE;
    context_configure(context);
    if (!is_as_forked(context))
        kernel_process_send(&context->kernel, MESSAGE_OPEN_CONTEXT, buffer_data(&settings),
                            buffer_size(&settings));
    return 0;
}

int context_start_ahead(struct context *context, struct error *err)
{
    if (!context->init->spec->has_layers || kernel_kind_forks(context->kind))
        return context_start(context, err);
    init_report_ready(context->init);
    return 0;
}

static const struct cell *find_cell_for_call(void *owner, const char **why_not)
{
    const struct context *context = owner;
    if (!context->running)
        *why_not = "the cell has ended";
    else if (!cell_is_wanted(context->running))
        *why_not = "the client has gone";
    else if (context->stop_reason != STOP_NONE)
        *why_not = "the cell was interrupted";
    else
        return context->running;
    return NULL;
}

static void send_call(void *owner, const char *json)
{
    struct context *context = owner;
    kernel_process_drain_text(&context->kernel);
    events_add_tool_call(&context->running->events, json);
    context_update_flow(context);
}

static int prepare_tools(struct context *context, const struct cell *cell, struct buffer *out,
                         struct error *err)
{
    static const struct host_calls_ops ops = { find_cell_for_call, send_call };
    if (!context->host_calls &&
        host_calls_new(context->init->loop, &ops, context, &context->host_calls, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *json = json_pack("{sO ss}", "tools", cell->tools, "address",
                                       host_calls_address(context->host_calls));
    return json_append(out, json) < 0 ? error_set(err, ENOMEM, "no memory for the cell's tools")
                                      : 0;
}

static int send_cell(struct context *context, struct cell *cell, struct error *err)
{
    AUTO_BUFFER struct buffer envs = { 0 };
    if (cell->envs && json_append(&envs, cell->envs) < 0)
        return error_set(err, ENOMEM, "no memory for the cell's variables");
    AUTO_BUFFER struct buffer notebook = { 0 };
    if (cell->notebook && json_append(&notebook, cell->notebook) < 0)
        return error_set(err, ENOMEM, "no memory for the cell's options");
    AUTO_BUFFER struct buffer tools = { 0 };
    if (cell->tools && prepare_tools(context, cell, &tools, err) < 0)
        return error_result(err);
    if (context->kernel.pid == 0 && context_start(context, err) < 0)
        return error_result(err);
    if (send_trust(context, err) < 0)
        return error_result(err);
    checkpoints_precede_cell(&context->checkpoints);
    cell_begin(cell, context->cwd, &context->file_history);
    if (cell->envs)
        kernel_process_send(&context->kernel, MESSAGE_CELL_ENVS, buffer_data(&envs),
                            buffer_size(&envs));
    if (cell->tools)
        kernel_process_send(&context->kernel, MESSAGE_CELL_TOOLS, buffer_data(&tools),
                            buffer_size(&tools));
    if (cell->notebook)
        kernel_process_send(&context->kernel, MESSAGE_CELL_NOTEBOOK, buffer_data(&notebook),
                            buffer_size(&notebook));
    kernel_process_send(&context->kernel, MESSAGE_CELL_CODE, json_string_value(cell->code),
                        json_string_length(cell->code));
    return 0;
}

static void run_cell(struct context *context, struct cell *cell)
{
    kernel_process_drain_text(&context->kernel); /* what came between cells is not this one's */
    context->running_since = process_epoch_now();
    notices_begin_cell(context->notices);
    struct error err;
    if (send_cell(context, cell, &err) < 0) {
        cell_set_error(cell, ENDING_CRASH, err.message);
        cell_finish(cell, EXECUTION_CRASHED);
        return;
    }
    context->running = cell;
    context->stop_reason = STOP_NONE;
    /* The limit begins again when the cell starts. A program may be slow to get that far. */
    bool is_starting = context->kernel_state == KERNEL_STARTING;
    context_set_timer(context,
                      MAX(cell->time_limit_seconds, is_starting ? START_GRACE_SECONDS : 0));
    memory_watch_wake(context->init->memory_watch);
}

static void give_turn(struct context_visitor *visitor, struct context *context)
{
    context_cancel_visit(visitor);
    visitor->on_turn(visitor->owner, context);
}

static struct cell *dequeue(struct context *context, struct cell *cell)
{
    TAILQ_REMOVE(&context->queue, cell, link);
    return cell;
}

void context_run_next(struct context *context)
{
    const struct kernel_process *kernel = &context->kernel;
    if (kernel_process_is_dying(kernel) || (kernel->pid && context->kill_reason != STOP_NONE) ||
        context->kernel_state == KERNEL_RESUMING)
        return;
    while (!context->running && !context->inquiry && !TAILQ_EMPTY(&context->visitors))
        give_turn(TAILQ_FIRST(&context->visitors), context);
    while (!context->running && !context->inquiry && !TAILQ_EMPTY(&context->queue))
        run_cell(context, dequeue(context, TAILQ_FIRST(&context->queue)));
}

int context_new(struct kernels *kernels, struct notices *notices, const char *id,
                const struct kernel_kind *kind, const char *cwd, struct context **out,
                struct error *err)
{
    static const struct kernel_process_ops ops = { on_kernel_frame, on_kernel_text,
                                                   succession_on_exit };
    AUTO_FREE struct context *context = calloc(1, sizeof *context);
    AUTO_FREE char *own_cwd = strdup(cwd);
    if (!context || !own_cwd)
        return error_errno(err, "create a context");
    kernel_process_init(&context->kernel, kernels, &ops, context);
    context->init = kernels->init;
    context->notices = notices;
    context->kind = kind;
    context->cwd = take_pointer(&own_cwd);
    snprintf(context->id, sizeof context->id, "%s", id);
    checkpoints_init(&context->checkpoints, &context->kernel);
    TAILQ_INIT(&context->queue);
    TAILQ_INIT(&context->visitors);
    ev_init(&context->timer, on_timer);
    context->timer.data = context;
    *out = take_pointer(&context);
    return 0;
}

void context_free(struct context *context, const char *error_name, const char *error_value)
{
    kernel_process_drain_text(&context->kernel);
    host_calls_free(take_pointer(&context->host_calls));
    checkpoints_clear(&context->checkpoints);
    kernel_process_done(&context->kernel);
    ev_timer_stop(context->init->loop, &context->timer);
    if (context->inquiry)
        inquiry_fail(context->inquiry, error_value);
    if (context->running)
        cell_abort(take_pointer(&context->running), error_name, error_value);
    while (!TAILQ_EMPTY(&context->queue))
        cell_abort(dequeue(context, TAILQ_FIRST(&context->queue)), error_name, error_value);
    while (!TAILQ_EMPTY(&context->visitors))
        give_turn(TAILQ_FIRST(&context->visitors), NULL);
    stray_output_done(&context->stray_output);
    file_history_done(&context->file_history);
    free(context->cwd);
    free(context);
}

static void stop_cell(struct cell *cell, enum stop_reason reason, const char *if_queued)
{
    struct context *context = cell->context;
    if (cell != context->running) {
        cell_abort(dequeue(context, cell), ENDING_ABORTED, if_queued);
        return;
    }
    context_interrupt(context, reason);
    context_update_flow(context);
}

static void on_abandon(void *cell)
{
    stop_cell(cell, STOP_CALLER_LEFT, "Its caller left before the cell began.");
}

static void on_interrupt(void *cell)
{
    stop_cell(cell, STOP_INTERRUPT_ASKED, "The cell was interrupted before it began.");
}

static void on_catch_up(void *owner)
{
    const struct cell *cell = owner;
    context_update_flow(cell->context);
}

static bool awaits_call(void *owner, const char *id, size_t size)
{
    const struct cell *cell = owner;
    return host_calls_awaits(cell->context->host_calls, id, size);
}

void context_submit(struct context *context, struct cell *cell)
{
    static const struct execution_ops ops = { on_abandon, on_interrupt, on_catch_up, awaits_call };
    cell->execution->ops = &ops;
    cell->execution->cell = cell;
    TAILQ_INSERT_TAIL(&context->queue, cell, link);
    context_run_next(context);
}

void context_visit(struct context *context, struct context_visitor *visitor)
{
    visitor->waits_at = context;
    TAILQ_INSERT_TAIL(&context->visitors, visitor, link);
    context_run_next(context);
}

void context_cancel_visit(struct context_visitor *visitor)
{
    struct context *context = take_pointer(&visitor->waits_at);
    if (context)
        TAILQ_REMOVE(&context->visitors, visitor, link);
}

void context_report_memory_kill(struct context *context, bool is_kernel)
{
    if (is_kernel) {
        context->kill_reason = STOP_MEMORY;
    } else if (context->running) {
        context_interrupt(context, STOP_MEMORY);
    } else {
        struct ending ending;
        struct ending_cause cause = context_describe_cause(context, STOP_MEMORY);
        ending_of_interrupt(&ending, &cause);
        keep_notice(context, &ending);
    }
}
