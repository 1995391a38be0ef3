#include "sandbox/init/jupyter/kernel.h"

#include "common/json.h"
#include "sandbox/init/cells/inquiry.h"
#include "sandbox/init/jupyter/execute.h"
#include "sandbox/init/jupyter/replies.h"

#include <stdio.h>

#define QUEUE_MAX 2048
/* A cell can fail before the rest of a "Run All" has arrived, so its error waits for them. */
#define STRAGGLER_SECONDS 0.1
#define TYPE_BYTES 64

struct request {
    struct asker asker;
    char type[TYPE_BYTES];    /* without "_request" */
    struct request_body body; /* it waits as text, which is far smaller than its tree */
    bool is_aborted;
    TAILQ_ENTRY(request) link;
};

struct jupyter_kernel {
    struct contexts *contexts;
    json_t *naming; /* {"language"} */
    json_t *info;   /* the interpreter's answer to kernel_info, once it has given one */
    struct outbox outbox;
    TAILQ_HEAD(, request) queue;
    size_t request_count, cell_count; /* with the current one */
    struct request *current;
    struct execute execute;
    struct inquiry inquiry;
    ev_timer turn;           /* contexts call back at moments when they cannot take more work */
    ev_prepare before_sleep; /* nothing tells of the cells that come another way */
    LIST_ENTRY(jupyter_kernel) link;
};

static int find_context(struct contexts *contexts, const json_t *naming, struct context **out,
                        struct error *err)
{
    const struct kernel_kind *kind;
    return contexts_read_kind(contexts, naming, &kind, err) < 0
               ? error_result(err)
               : contexts_find_default(contexts, kind, out, err);
}

static const char *language_of(const struct jupyter_kernel *kernel)
{
    return json_string_value(json_get(kernel->naming, "language"));
}

static void take_turn_in(struct jupyter_kernel *kernel, double seconds)
{
    struct ev_loop *loop = kernel->contexts->kernels.init->loop;
    ev_timer_stop(loop, &kernel->turn);
    ev_timer_set(&kernel->turn, seconds, 0);
    ev_timer_start(loop, &kernel->turn);
}

/* Any cell counts, as the whole sandbox ends with an idle kernel. */
static void update_busy(struct jupyter_kernel *kernel)
{
    outbox_set_busy(&kernel->outbox,
                    kernel->cell_count > 0 || contexts_have_cells(kernel->contexts));
}

static void on_before_sleep(UNUSED struct ev_loop *loop, ev_prepare *watcher, UNUSED int events)
{
    update_busy(watcher->data);
}

static void reply(const struct request *request, json_t *content)
{
    char type[TYPE_BYTES + sizeof "_reply"];
    snprintf(type, sizeof type, "%s_reply", request->type);
    if (request->asker.header)
        asker_reply(&request->asker, type, content);
    else
        json_decref(content);
}

static void refuse(const struct request *request, const struct error *err)
{
    json_t *failure =
        jupyter_make_failure(err->code == EINVAL ? "ValueError" : "RuntimeError", err->message);
    if (streq(request->type, "execute")) {
        /* Most clients read only iopub, and would take this for a cell that printed nothing. */
        json_t *error = json_copy(failure);
        json_object_del(error, "status");
        asker_publish(&request->asker, "error", error);
        failure = json_merge(failure, json_pack("{sn}", "execution_count"));
    }
    reply(request, failure);
}

static void finish_current(struct jupyter_kernel *kernel)
{
    struct request *request = take_pointer(&kernel->current);
    kernel->request_count--;
    kernel->cell_count -= streq(request->type, "execute");
    update_busy(kernel);
    if (request->asker.header)
        asker_publish_status(&request->asker, "idle");
    json_decref(request->asker.header);
    request_body_done(&request->body);
    free(request);
    take_turn_in(kernel, 0);
}

static void abort_queue(struct jupyter_kernel *kernel)
{
    struct request *request;
    TAILQ_FOREACH (request, &kernel->queue, link)
        request->is_aborted = streq(request->type, "execute");
}

static void on_cell_end(void *owner)
{
    struct jupyter_kernel *kernel = owner;
    bool awaits_stragglers =
        execute_aborts_queue(&kernel->execute) && kernel->execute.status != EXECUTION_ABORTED;
    take_turn_in(kernel, awaits_stragglers ? STRAGGLER_SECONDS : 0);
}

static void on_answer(void *owner, json_t *answer, const struct error *err)
{
    struct jupyter_kernel *kernel = owner;
    const struct request *request = kernel->current;
    if (streq(request->type, "kernel_info")) {
        if (answer && streq(json_string_value(json_get(answer, "status")), "ok"))
            kernel->info = json_incref(answer);
        reply(request, replies_kernel_info(language_of(kernel), kernel->info));
    } else if (answer) {
        reply(request, json_incref(answer));
    } else {
        refuse(request, err);
    }
    finish_current(kernel);
}

static int inquire(struct jupyter_kernel *kernel, struct context *context, const json_t *content,
                   struct error *err)
{
    const char *type = kernel->current->type;
    bool is_info = streq(type, "kernel_info");
    AUTO_JSON json_t *question = is_info ? json_object() : NULL;
    if (!is_info && replies_read_question(content, &question, err) < 0)
        return error_result(err);
    /* A cell that came another way may run for hours, and a client cannot start without this. */
    if (context->kind->takes_inquiries && !(is_info && (kernel->info || context->running))) {
        inquiry_start(&kernel->inquiry, context, type, question);
        return 0;
    }
    reply(kernel->current, is_info ? replies_kernel_info(language_of(kernel), kernel->info)
                                   : replies_no_answer(type, question));
    finish_current(kernel);
    return 0;
}

static int start_current(struct jupyter_kernel *kernel, struct error *err)
{
    struct request *request = kernel->current;
    const struct buffer *text = &request->body.data;
    AUTO(jupyter_message_done) struct jupyter_message message = { 0 };
    struct context *context;
    if (request->asker.header)
        asker_publish_status(&request->asker, "busy");
    if (request->is_aborted) {
        reply(request, json_pack("{ss}", "status", "aborted"));
        finish_current(kernel);
        return 0;
    }
    if ((request->asker.header &&
         jupyter_message_read(buffer_data(text), buffer_size(text), &message, err) < 0) ||
        find_context(kernel->contexts, kernel->naming, &context, err) < 0)
        return error_result(err);
    if (!streq(request->type, "execute"))
        return inquire(kernel, context, message.content, err);
    kernel->execute = (struct execute){ .on_end = on_cell_end, .owner = kernel };
    return execute_start(&kernel->execute, kernel->contexts, context, &request->asker,
                         message.content, &request->body, err);
}

static void on_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct jupyter_kernel *kernel = timer->data;
    struct error err;
    if (kernel->current) { /* a cell, which has ended */
        if (execute_aborts_queue(&kernel->execute))
            abort_queue(kernel);
        execute_conclude(&kernel->execute);
        finish_current(kernel);
    } else if ((kernel->current = TAILQ_FIRST(&kernel->queue))) {
        TAILQ_REMOVE(&kernel->queue, kernel->current, link);
        if (start_current(kernel, &err) < 0) {
            refuse(kernel->current, &err);
            finish_current(kernel);
        }
    }
}

/* The body is NULL for a request of our own. */
static int enqueue(struct jupyter_kernel *kernel, const struct request *arrived,
                   struct request_body *body, struct error *err)
{
    if (kernel->request_count == QUEUE_MAX)
        return error_set(err, EAGAIN, "%d requests are already waiting for this kernel", QUEUE_MAX);
    struct request *request = malloc(sizeof *request);
    if (!request)
        return error_set(err, ENOMEM, "no memory for the request");
    *request = *arrived;
    json_incref(request->asker.header);
    request->body = (struct request_body){ .backlog_bytes = &kernel->contexts->waiting_cell_bytes };
    if (body) {
        request->body = *body;
        *body = (struct request_body){ .backlog_bytes = body->backlog_bytes };
    }
    if (streq(request->type, "kernel_info"))
        TAILQ_INSERT_HEAD(&kernel->queue, request, link);
    else
        TAILQ_INSERT_TAIL(&kernel->queue, request, link);
    kernel->request_count++;
    kernel->cell_count += streq(request->type, "execute");
    update_busy(kernel);
    if (!kernel->current)
        take_turn_in(kernel, 0);
    return 0;
}

static bool must_wait(const struct jupyter_kernel *kernel, const char *type)
{
    if (streq(type, "kernel_info"))
        return !kernel->info && !(kernel->current && streq(kernel->current->type, "execute"));
    return streq(type, "execute") || streq(type, "complete") || streq(type, "inspect") ||
           streq(type, "is_complete");
}

/* Only a DELETE ends the sandbox, so a shutdown leaves a fresh context, as a restart does. */
static int shut_down(struct jupyter_kernel *kernel, struct context *context,
                     const struct request *request, const json_t *content, struct error *err)
{
    if (contexts_restart(kernel->contexts, context, err) < 0)
        return error_result(err);
    abort_queue(kernel);
    reply(request, json_pack("{ss sb}", "status", "ok", "restart",
                             json_is_true(json_get(content, "restart"))));
    return 0;
}

static int answer_now(struct jupyter_kernel *kernel, const struct request *request,
                      const json_t *content, struct error *err)
{
    const char *type = request->type;
    struct context *context;
    if (find_context(kernel->contexts, kernel->naming, &context, err) < 0)
        return error_result(err);
    if (streq(type, "shutdown"))
        return shut_down(kernel, context, request, content, err);
    if (streq(type, "interrupt")) {
        context_interrupt(context, STOP_INTERRUPT_ASKED);
        reply(request, json_pack("{ss}", "status", "ok"));
    } else if (streq(type, "kernel_info")) {
        reply(request, replies_kernel_info(language_of(kernel), kernel->info));
    } else if (streq(type, "history")) {
        reply(request, replies_history(&kernel->contexts->history, context->id, content));
    } else if (streq(type, "comm_info")) {
        reply(request, json_pack("{ss s{}}", "status", "ok", "comms"));
    } else {
        reply(request, jupyter_make_failure("NotImplementedError",
                                            "Hutch's kernels do not support this request"));
    }
    return 0;
}

/* Returns whether the message is a request, and so has a reply. */
static bool read_type(const char *message_type, char type[TYPE_BYTES])
{
    const char *suffix = strrchr(message_type, '_');
    if (!suffix || !streq(suffix, "_request") || suffix - message_type >= TYPE_BYTES)
        return false;
    snprintf(type, TYPE_BYTES, "%.*s", (int)(suffix - message_type), message_type);
    return true;
}

void jupyter_kernel_receive(struct jupyter_kernel *kernel, uint64_t recipient_id,
                            struct request_body *body)
{
    AUTO(jupyter_message_done) struct jupyter_message message = { 0 };
    struct error err;
    if (jupyter_message_read(buffer_data(&body->data), buffer_size(&body->data), &message, &err) <
        0)
        return;
    bool is_control = streq(message.channel, "control");
    if (!is_control && !streq(message.channel, "shell"))
        return;
    struct request request = { .asker = { &kernel->outbox, recipient_id,
                                          is_control ? "control" : "shell", message.header } };
    bool has_reply = read_type(message.type, request.type);
    bool waits = has_reply && must_wait(kernel, request.type);
    if (waits && enqueue(kernel, &request, body, &err) == 0)
        return;

    asker_publish_status(&request.asker, "busy");
    if (waits || (has_reply && answer_now(kernel, &request, message.content, &err) < 0))
        refuse(&request, &err);
    const char *comm_id = json_plain_text(json_get(message.content, "comm_id"));
    if (comm_id && streq(message.type, "comm_open"))
        asker_publish(&request.asker, "comm_close",
                      json_pack("{ss s{}}", "comm_id", comm_id, "data"));
    asker_publish_status(&request.asker, "idle");
    /* A notebook shows the last status that it heard, whichever request that was for. */
    if (kernel->current && streq(kernel->current->type, "execute"))
        asker_publish_status(&(struct asker){ .outbox = &kernel->outbox }, "busy");
}

void jupyter_kernel_catch_up(struct jupyter_kernel *kernel)
{
    outbox_pump(&kernel->outbox);
    execute_catch_up(&kernel->execute);
}

struct outbox *jupyter_kernel_outbox(struct jupyter_kernel *kernel)
{
    return &kernel->outbox;
}

int jupyter_kernel_find(struct jupyter_kernels *kernels, struct contexts *contexts,
                        const struct frame *language, struct jupyter_kernel **out,
                        struct error *err)
{
    AUTO_JSON json_t *given =
        json_pack("{so}", "language", json_from_bytes(language->payload, language->size));
    struct context *context;
    if (!given)
        return error_set(err, ENOMEM, "no memory for the kernel");
    if (find_context(contexts, given, &context, err) < 0)
        return error_result(err);
    LIST_FOREACH (*out, kernels, link) {
        if (streq(language_of(*out), context->kind->name)) {
            update_busy(*out);
            return 0;
        }
    }

    AUTO_JSON json_t *naming = json_pack("{ss}", "language", context->kind->name);
    struct jupyter_kernel *kernel = naming ? malloc(sizeof *kernel) : NULL;
    if (!kernel)
        return error_set(err, ENOMEM, "no memory for the kernel");
    *kernel = (struct jupyter_kernel){ .contexts = contexts,
                                       .naming = take_pointer(&naming),
                                       .inquiry = { .on_answer = on_answer, .owner = kernel } };
    outbox_init(&kernel->outbox);
    TAILQ_INIT(&kernel->queue);
    ev_init(&kernel->turn, on_turn);
    kernel->turn.data = kernel;
    ev_prepare_init(&kernel->before_sleep, on_before_sleep);
    kernel->before_sleep.data = kernel;
    ev_prepare_start(contexts->kernels.init->loop, &kernel->before_sleep);
    LIST_INSERT_HEAD(kernels, kernel, link);
    /* Asked ahead of any cell, since clients expect the answer while one runs. */
    enqueue(kernel, &(struct request){ .type = "kernel_info" }, NULL, err);
    *out = kernel;
    return 0;
}
