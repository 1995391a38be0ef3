#include "sandbox/init/cells/inquiry.h"

#include "common/json.h"
#include "sandbox/init/core/memory_watch.h"

#include <signal.h>

/* The first completion loads an index of the libraries, perhaps on a small share of a CPU. */
#define ANSWER_SECONDS 20.0
#define START_SECONDS 30.0
#define GRACE_SECONDS 2.0

static void finish(struct inquiry *inquiry, json_t *answer, const struct error *err)
{
    struct context *context = take_pointer(&inquiry->context);
    if (context) {
        ev_timer_stop(context->init->loop, &inquiry->deadline);
        context->inquiry = NULL;
    }
    buffer_done(&inquiry->question);
    inquiry->on_answer(inquiry->owner, answer, err);
}

void inquiry_fail(struct inquiry *inquiry, const char *why)
{
    finish(inquiry, NULL, error_format(&(struct error){ 0 }, EIO, "%s", why));
}

void inquiry_take_answer(struct inquiry *inquiry, const struct frame *frame)
{
    AUTO_JSON json_t *answer = NULL;
    if (frame->size > INQUIRY_ANSWER_MAX_BYTES)
        inquiry_fail(inquiry, "the interpreter's answer was too long");
    else if (json_parse_object(frame->payload, frame->size, &answer, &(struct error){ 0 }) < 0 ||
             !json_plain_text(json_get(answer, "status")))
        inquiry_fail(inquiry, "the interpreter's answer was malformed");
    else
        finish(inquiry, answer, NULL);
}

static void on_deadline(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct inquiry *inquiry = timer->data;
    struct context *context = inquiry->context;
    if (inquiry->is_late) {
        ev_timer_stop(loop, timer);
        if (context->kill_reason == STOP_NONE)
            context->kill_reason = STOP_NO_ANSWER;
    } else {
        ev_timer_again(loop, timer); /* from now, as the sandbox may have been paused */
    }
    if (context->kind->is_adapter && context->kernel.pid > 0 && !inquiry->is_late)
        kill(context->kernel.pid, SIGINT);
    else
        kernel_process_signal(&context->kernel, inquiry->is_late ? SIGKILL : SIGINT);
    inquiry->is_late = true;
}

void inquiry_interrupt(struct inquiry *inquiry)
{
    if (inquiry->is_users && !inquiry->is_late && inquiry->context->kernel_state == KERNEL_READY)
        on_deadline(inquiry->context->init->loop, &inquiry->deadline, EV_TIMER);
}

static void on_turn(void *owner, struct context *context)
{
    struct inquiry *inquiry = owner;
    struct error err;
    if (!context) {
        inquiry_fail(inquiry, "the context was restarted or removed");
        return;
    }
    if (context->kernel.pid == 0 && context_start(context, &err) < 0) {
        finish(inquiry, NULL, &err);
        return;
    }
    inquiry->context = context;
    context->inquiry = inquiry;
    /* If this crashes the kernel, the last cell's work is kept, and the state is not to blame. */
    checkpoints_take_if_due(&context->checkpoints);
    context->idle_deaths = 0;
    kernel_process_send(&context->kernel, MESSAGE_INQUIRY, buffer_data(&inquiry->question),
                        buffer_size(&inquiry->question));
    ev_now_update(context->init->loop);
    ev_timer_init(&inquiry->deadline, on_deadline,
                  context->kernel_state == KERNEL_STARTING ? START_SECONDS : ANSWER_SECONDS,
                  GRACE_SECONDS);
    inquiry->deadline.data = inquiry;
    ev_timer_start(context->init->loop, &inquiry->deadline);
    memory_watch_wake(context->init->memory_watch);
}

void inquiry_start(struct inquiry *inquiry, struct context *context, const char *type,
                   json_t *content)
{
    AUTO_JSON json_t *question = json_pack("{ss sO}", "type", type, "content", content);
    inquiry->is_late = false;
    inquiry->is_users = !streq(type, "kernel_info");
    inquiry->visitor = (struct context_visitor){ .on_turn = on_turn, .owner = inquiry };
    if (json_append(&inquiry->question, question) < 0)
        inquiry_fail(inquiry, "no memory for the request");
    else
        context_visit(context, &inquiry->visitor);
}
