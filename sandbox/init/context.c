#include "sandbox/init/context.h"

#include "common/json.h"
#include "sandbox/init/cell.h"
#include "sandbox/init/ending.h"
#include "sandbox/init/kernel_process.h"
#include "sandbox/init/memory_watch.h"
#include "sandbox/init/notices.h"

#include <signal.h>

#define INTERRUPT_GRACE_SECONDS 2.0

struct context {
    struct init *init;
    struct kernel_process kernel;
    bool kernel_is_ready;
    enum stop_reason kill_reason; /* why we killed the kernel, if we did */
    TAILQ_HEAD(, cell) queue;

    struct cell *running;
    bool has_started; /* the kernel has armed SIGINT for it */
    enum stop_reason stop_reason;
    json_t *error;  /* held until the end, since a limit's error replaces it */
    ev_timer timer; /* first the cell's time limit, then the grace after an interrupt */

    struct ending notice; /* a loss that no caller has been told of, if its name is set */
};

static void run_next(struct context *context);

static void restart_timer(struct context *context, double seconds)
{
    ev_now_update(context->init->loop);
    context->timer.repeat = seconds;
    ev_timer_again(context->init->loop, &context->timer);
}

void context_update_flow(struct context *context)
{
    const struct stream *stream = context->running ? context->running->stream : NULL;
    /* A cell that is being stopped must not miss its grace for the sake of a slow reader. */
    bool paused =
        stream && context->stop_reason == STOP_NONE && channel_is_congested(stream->channel);
    kernel_process_set_paused(&context->kernel, paused);
}

/* Reports to the caller if there is one, and otherwise keeps the news for the next. */
static void end_cell(struct context *context, const struct ending *ending)
{
    notices_drain(context->init->notices);
    struct cell *cell = take_pointer(&context->running);
    AUTO_JSON json_t *error = take_pointer(&context->error);
    if (cell && cell->stream)
        context->notice.name = NULL;
    else if (ending && (ending->lost_state || !context->notice.name))
        context->notice = *ending;
    if (!cell)
        return;

    ev_timer_stop(context->init->loop, &context->timer);
    memory_watch_set_busy(context->init->memory_watch, false);
    context_update_flow(context);
    AUTO_JSON json_t *replacement =
        ending ? events_make_error(ending->name, ending->text, json_object_get(error, "traceback"))
               : NULL;
    cell_finish(cell, ending ? replacement : error);
}

static void stop_cell(struct context *context, enum stop_reason reason)
{
    if (context->stop_reason != STOP_NONE)
        return;
    context->stop_reason = reason;
    context_update_flow(context);
    if (context->has_started)
        kernel_process_signal(&context->kernel, SIGINT);
    restart_timer(context, INTERRUPT_GRACE_SECONDS);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct context *context = timer->data;
    ev_timer_stop(loop, timer);
    if (context->stop_reason == STOP_NONE) {
        stop_cell(context, STOP_TIME_LIMIT);
    } else if (context->kill_reason == STOP_NONE) {
        context->kill_reason = context->stop_reason;
        kernel_process_signal(&context->kernel, SIGKILL);
    }
}

static bool on_cell_started(struct context *context, const struct frame *frame)
{
    uint32_t execution_count;
    if (context->has_started || frame->size != sizeof execution_count)
        return false;
    memcpy(&execution_count, frame->payload, sizeof execution_count);
    context->has_started = true;
    events_add_count(&context->running->events, execution_count);
    if (context->notice.name)
        events_add_note(&context->running->events, "Before this cell: %s", context->notice.text);
    if (context->stop_reason != STOP_NONE)
        kernel_process_signal(&context->kernel, SIGINT);
    return true;
}

static void on_cell_done(struct context *context)
{
    /* A cell can pass the limit and end between two looks of the watch. */
    memory_watch_check(context->init->memory_watch);
    if (context->kill_reason != STOP_NONE)
        return; /* the kernel's exit ends the cell */

    kernel_process_drain_text(&context->kernel);
    bool hit_limit = context->stop_reason == STOP_TIME_LIMIT || context->stop_reason == STOP_MEMORY;
    struct ending ending;
    if (hit_limit)
        ending_of_interrupt(&ending, context->stop_reason, &context->init->spec->limits);
    end_cell(context, hit_limit ? &ending : NULL);
    run_next(context);
}

static bool on_startup_frame(struct context *context, const struct frame *frame)
{
    if (frame->type == MESSAGE_FAILED && !context->init->ready) {
        struct error err;
        error_from_wire(&err, frame->payload, frame->size);
        init_report_failure(&err);
    }
    context->kernel_is_ready = frame->type == MESSAGE_READY;
    if (context->kernel_is_ready)
        init_report_ready(context->init);
    return context->kernel_is_ready;
}

static bool on_kernel_frame(void *owner, const struct frame *frame)
{
    struct context *context = owner;
    if (!context->kernel_is_ready)
        return on_startup_frame(context, frame);
    if (context->running && frame->type == MESSAGE_CELL_STARTED)
        return on_cell_started(context, frame);
    if (!context->running || !context->has_started)
        return false;

    switch (frame->type) {
    case MESSAGE_CELL_RESULT:
        kernel_process_drain_text(&context->kernel);
        events_add_result(&context->running->events, frame->payload, frame->size);
        context_update_flow(context);
        return true;
    case MESSAGE_CELL_ERROR:
        if (context->error)
            return false;
        context->error = events_parse_error(frame->payload, frame->size);
        return context->error != NULL;
    case MESSAGE_CELL_DONE:
        on_cell_done(context);
        return true;
    default:
        return false;
    }
}

static void on_kernel_text(void *owner, enum text_stream stream, const char *data, size_t size)
{
    struct context *context = owner;
    if (!context->running)
        return;
    events_add_text(&context->running->events, stream, data, size);
    context_update_flow(context);
}

static void on_kernel_exit(void *owner, int wait_status)
{
    struct context *context = owner;
    enum stop_reason reason = context->kill_reason;
    if (reason == STOP_NONE && context->kernel.broke_protocol)
        reason = STOP_PROTOCOL;
    if (reason == STOP_NONE && memory_watch_explains(context->init->memory_watch, wait_status))
        reason = STOP_MEMORY;

    struct ending ending;
    ending_of_exit(&ending, reason, wait_status, &context->init->spec->limits);
    if (!context->init->ready)
        init_report_failure(error_format(&(struct error){ 0 }, EIO, "%s", ending.cause));
    end_cell(context, &ending);
    run_next(context);
}

void context_configure(struct context *context)
{
    const struct buffer *envs = &context->init->envs;
    if (buffer_size(envs) > 0)
        kernel_process_send(&context->kernel, MESSAGE_CONFIGURE, buffer_data(envs),
                            buffer_size(envs));
}

static int start_kernel(struct context *context, struct error *err)
{
    if (kernel_process_start(&context->kernel, err) < 0)
        return error_result(err);
    context->kernel_is_ready = false;
    context->kill_reason = STOP_NONE;
    context_configure(context);
    return 0;
}

static int send_cell(struct context *context, const struct cell *cell, struct error *err)
{
    AUTO_BUFFER struct buffer envs = { 0 };
    if (cell->envs && json_append(&envs, cell->envs) < 0)
        return error_set(err, ENOMEM, "no memory for the cell's variables");
    if (context->kernel.pid == 0 && start_kernel(context, err) < 0)
        return error_result(err);
    if (cell->envs)
        kernel_process_send(&context->kernel, MESSAGE_CELL_ENVS, buffer_data(&envs),
                            buffer_size(&envs));
    kernel_process_send(&context->kernel, MESSAGE_CELL_CODE, json_string_value(cell->code),
                        json_string_length(cell->code));
    return 0;
}

static void run_next(struct context *context)
{
    const struct kernel_process *kernel = &context->kernel;
    bool kernel_is_dying =
        kernel_process_is_dying(kernel) || (kernel->pid && context->kill_reason != STOP_NONE);
    while (!context->running && !kernel_is_dying && !TAILQ_EMPTY(&context->queue)) {
        struct cell *cell = TAILQ_FIRST(&context->queue);
        TAILQ_REMOVE(&context->queue, cell, link);
        kernel_process_drain_text(&context->kernel); /* what came between cells is dropped */

        struct error err;
        if (send_cell(context, cell, &err) < 0) {
            AUTO_JSON json_t *error = events_make_error(ENDING_CRASH, err.message, NULL);
            cell_finish(cell, error);
            continue;
        }
        notices_begin_cell(context->init->notices);
        context->running = cell;
        context->has_started = false;
        context->stop_reason = STOP_NONE;
        restart_timer(context, context->init->spec->limits.max_cell_seconds);
        memory_watch_set_busy(context->init->memory_watch, true);
    }
}

int context_new(struct init *init, struct context **out, struct error *err)
{
    static const struct kernel_process_ops ops = { on_kernel_frame, on_kernel_text,
                                                   on_kernel_exit };
    struct context *context = calloc(1, sizeof *context);
    if (!context)
        return error_errno(err, "create a context");
    context->init = init;
    TAILQ_INIT(&context->queue);
    ev_init(&context->timer, on_timer);
    context->timer.data = context;
    *out = context;
    if (kernel_process_init(&context->kernel, init, &ops, context, err) < 0)
        return error_result(err);
    return start_kernel(context, err);
}

void context_submit(struct context *context, struct cell *cell)
{
    cell->context = context;
    TAILQ_INSERT_TAIL(&context->queue, cell, link);
    run_next(context);
}

void context_abandon(struct context *context, struct cell *cell)
{
    if (cell == context->running) {
        stop_cell(context, STOP_CALLER_LEFT);
        return;
    }
    TAILQ_REMOVE(&context->queue, cell, link);
    cell_finish(cell, NULL);
}

void context_report_memory_kill(struct context *context, pid_t victim)
{
    if (victim == context->kernel.pid) {
        context->kill_reason = STOP_MEMORY;
    } else if (context->running) {
        stop_cell(context, STOP_MEMORY);
    } else {
        struct ending ending;
        ending_of_interrupt(&ending, STOP_MEMORY, &context->init->spec->limits);
        end_cell(context, &ending);
    }
}

void context_add_note(struct context *context, const char *line)
{
    if (context->running)
        events_add_note(&context->running->events, "%s.", line);
}
