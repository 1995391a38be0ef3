#include "server/api/mcp/sandbox_call.h"

#include "server/api/mcp/catalog.h"
#include "server/sandboxes/creation.h"

#define HEARTBEAT_SECONDS 10.0
#define IDLE_SECONDS 1800U /* the timeout of a sandbox that a call makes */
#define NOTE_BYTES 256

/* Another key's sandbox looks the same as none. */
struct sandbox *sandbox_call_sandbox(const struct sandbox_call *call)
{
    struct sandbox *sandbox =
        sandbox_find(call->exchange->registry, call->wanted_id ?: call->sandbox_id);
    return sandbox && streq(sandbox->record.owner, call->exchange->owner) ? sandbox : NULL;
}

/* Closing the stream interrupts the work. */
static void on_end(void *work)
{
    struct sandbox_call *call = work;
    ev_timer_stop(call->exchange->registry->supply.loop, &call->heartbeat);
    waiter_cancel(&call->wake.waiter);
    instance_stream_close(call->stream);
    struct sandbox *sandbox = call->starting ?: sandbox_call_sandbox(call);
    if (sandbox && !call->wanted_id && !call->has_answered)
        sandbox_kill(sandbox, "its creator left before learning its id");
    else
        sandbox_keep_alive(sandbox);
    buffer_done(&call->blob.pending);
    free(call);
}

/* NULL unless this call made a sandbox, which is still there. */
static const char *announce(const struct sandbox_call *call, char note[NOTE_BYTES])
{
    const struct sandbox *sandbox = call->wanted_id ? NULL : sandbox_call_sandbox(call);
    if (!sandbox)
        return NULL;
    snprintf(
        note, NOTE_BYTES,
        "[hutch] This ran in a new sandbox. To keep its variables and files, pass " CATALOG_HANDLE
        " \"%s\" in every later call. It ends after %u s without one.",
        sandbox->record.id, sandbox->record.lifecycle.timeout_seconds);
    return note;
}

static bool is_answering(const struct sandbox_call *call)
{
    return call->writer.has_begun || call->blob.has_begun;
}

void sandbox_call_end_result(struct sandbox_call *call)
{
    char note[NOTE_BYTES];
    call->has_answered = true;
    result_end(&call->writer, announce(call, note));
    exchange_end_message(call->exchange);
}

void sandbox_call_answer(struct sandbox_call *call, bool is_error, const char *text)
{
    char note[NOTE_BYTES];
    call->has_answered = true;
    exchange_answer(call->exchange,
                    result_of_text(is_error, call->sandbox_id, text, announce(call, note)));
}

void sandbox_call_fail(struct sandbox_call *call, const struct error *err)
{
    struct exchange *exchange = call->exchange;
    call->has_answered = true;
    if (is_answering(call)) {
        request_fail(exchange->request, err);
        exchange_free(exchange);
    } else if (call->kind->refuse) {
        call->kind->refuse(exchange, err);
    } else {
        sandbox_call_answer(call, true, err->message);
    }
}

static int explain_absence(const struct sandbox_call *call, const struct sandbox *sandbox,
                           struct error *err)
{
    if (sandbox)
        error_format(err, EALREADY,
                     "The sandbox %s is paused. Its state is kept, but no tool can resume it: its "
                     "owner must connect to it",
                     sandbox->record.id);
    else
        error_format(err, ENOENT,
                     "The sandbox %.100s was not found. If the id is right, it has expired or was "
                     "killed, and its variables and files are gone",
                     call->wanted_id ?: call->sandbox_id);
    return exchange_bound_id(call->exchange) || call->kind->refuse
               ? error_result(err)
               : error_advise(err, "Leave out " CATALOG_HANDLE " to start a new one");
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct sandbox_call *call = owner;
    return call->kind->on_frame(call, frame);
}

void sandbox_call_pace(struct sandbox_call *call)
{
    channel_set_paused(call->stream->channel, request_is_congested(call->exchange->request));
}

static void on_drain(void *work)
{
    struct sandbox_call *call = work;
    if (call->stream)
        channel_set_paused(call->stream->channel, false);
}

static void on_cancel(void *work)
{
    struct sandbox_call *call = work;
    /* No response is wanted, but the HTTP request must get one. */
    if (!is_answering(call))
        exchange_refuse(call->exchange, 200, RPC_CANCELLED, "the call was cancelled");
}

static void on_stream_failed(void *owner, const struct error *failure)
{
    struct sandbox_call *call = owner;
    struct error err = *failure;
    call->stream = NULL;
    if (err.code == ESRCH) {
        explain_absence(call, sandbox_call_sandbox(call), &err);
        error_prefix(&err, "The call was cut short");
    }
    sandbox_call_fail(call, &err);
}

static int begin_work(struct sandbox_call *call, struct sandbox *sandbox, struct error *err)
{
    static const struct instance_stream_ops ops = { .on_frame = on_frame,
                                                    .on_failed = on_stream_failed };
    if (sandbox_open_stream(sandbox, &ops, call, &call->stream, err) < 0)
        return error_result(err);
    sandbox_keep_alive(sandbox);
    call->heartbeat.repeat =
        MIN(HEARTBEAT_SECONDS, MAX(sandbox->record.lifecycle.timeout_seconds, 1) / 3.0);
    ev_timer_again(sandbox->registry->supply.loop, &call->heartbeat);
    call->kind->begin(call);
    return 0;
}

/* Unless this fails, the call may have ended by the time that it returns. */
static int reach_sandbox(struct sandbox_call *call, struct error *err)
{
    struct sandbox *sandbox = sandbox_call_sandbox(call);
    if (!sandbox)
        return explain_absence(call, NULL, err);
    memcpy(call->sandbox_id, sandbox->record.id, sizeof call->sandbox_id);
    if (sandbox_is_ready(sandbox, NEED_RUNNING))
        return begin_work(call, sandbox, err);
    int result = sandbox_await(sandbox, call->exchange->keys, true, &call->wake, err);
    return result == -ESRCH ? explain_absence(call, sandbox, err) : result;
}

static void on_settled(void *owner, const struct error *start_failure)
{
    struct sandbox_call *call = owner;
    struct error err;
    if (start_failure)
        sandbox_call_fail(call, start_failure);
    else if (reach_sandbox(call, &err) < 0)
        sandbox_call_fail(call, &err);
}

static void on_started(void *owner, struct sandbox *sandbox, const struct error *failure)
{
    struct sandbox_call *call = owner;
    call->starting = NULL;
    if (sandbox)
        memcpy(call->sandbox_id, sandbox->record.id, sizeof call->sandbox_id);
    on_settled(call, sandbox ? NULL : failure);
}

static int create_sandbox(struct sandbox_call *call, struct error *err)
{
    struct registry *registry = call->exchange->registry;
    AUTO_JSON json_t *metadata = json_pack("{ss}", "createdBy", "mcp");
    struct sandbox_request request = {
        .key = keys_find_hash(call->exchange->keys, call->exchange->owner),
        .settings = &registry->templates->items[0],
        .template_id = registry->templates->items[0].name,
        .metadata = metadata,
        .timeout_seconds = MIN(IDLE_SECONDS, registry->options->max_lifetime_seconds),
        .lifecycle.timeout_keeps_memory = true,
    };
    if (!request.key)
        return error_set(err, EKEYREJECTED, "the API key has been revoked");
    if (sandbox_create(registry, &request, on_started, call, &call->starting, err) < 0)
        return error_wrap(err, "No sandbox could be made");
    return 0;
}

static void on_heartbeat(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sandbox_call *call = timer->data;
    sandbox_keep_alive(sandbox_call_sandbox(call));
    if (!is_answering(call) && !request_is_congested(call->exchange->request))
        exchange_break_silence(call->exchange);
}

void sandbox_call_start(struct exchange *exchange, const struct sandbox_call_kind *kind,
                        const char *wanted_id)
{
    static const struct exchange_ops ops = { on_drain, on_cancel, on_end };
    struct sandbox_call *call = malloc(sizeof *call);
    if (!call) {
        exchange_refuse(exchange, 500, RPC_INTERNAL_ERROR, "no memory for the call");
        return;
    }
    *call = (struct sandbox_call){ .exchange = exchange,
                                   .kind = kind,
                                   .wanted_id = wanted_id,
                                   .wake = { .on_done = on_settled, .owner = call },
                                   .writer.exchange = exchange };
    exchange->ops = &ops;
    exchange->work = call;
    ev_timer_init(&call->heartbeat, on_heartbeat, 0, HEARTBEAT_SECONDS);
    call->heartbeat.data = call;
    ev_timer_again(exchange->registry->supply.loop, &call->heartbeat);

    struct error err;
    int result = wanted_id ? reach_sandbox(call, &err) : create_sandbox(call, &err);
    /* Not the tool's failure: a proxy can take the call to another server. */
    if (result == -ESHUTDOWN)
        exchange_refuse(exchange, request_status_for(&err), RPC_INTERNAL_ERROR, "%s", err.message);
    else if (result < 0)
        sandbox_call_fail(call, &err);
}
