#include "server/api/mcp/exchange.h"

#include "common/format.h"
#include "common/json.h"
#include "common/toolset.h"
#include "server/api/mcp/catalog.h"

#define EVENTS_TYPE "text/event-stream"
#define EVENT_START "event: message\ndata: "
#define EVENT_END "\n\n"

static LIST_HEAD(, exchange) exchanges;

static struct ev_loop *loop_of(const struct exchange *exchange)
{
    return exchange->registry->supply.loop;
}

static void forget_message(struct exchange *exchange)
{
    if (exchange->work)
        exchange->ops->on_end(take_pointer(&exchange->work));
    free(take_pointer(&exchange->resource));
    buffer_done(&exchange->body);
    json_decref(take_pointer(&exchange->message));
    exchange->id = exchange->params = NULL;
    exchange->is_stateless = exchange->is_answering = false;
}

void exchange_free(struct exchange *exchange)
{
    LIST_REMOVE(exchange, link);
    forget_message(exchange);
    ev_timer_stop(loop_of(exchange), &exchange->next_turn);
    batch_done(&exchange->batch);
    buffer_done(&exchange->outline.text);
    free(exchange);
}

/* From the loop, so that a batch neither holds up other requests nor nests its calls. */
static void schedule_turn(struct exchange *exchange)
{
    if (!request_is_congested(exchange->request) && !ev_is_pending(&exchange->next_turn))
        ev_timer_start(loop_of(exchange), &exchange->next_turn);
}

static void on_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct exchange *exchange = timer->data;
    LOG_WITHIN(request_log_context(exchange->request));
    if ((exchange->message = batch_take(&exchange->batch, &exchange->body))) {
        exchange->on_message(exchange);
        return;
    }
    struct error err;
    request_fail(exchange->request, error_format(&err, ENOMEM, "no memory for the message"));
    exchange_free(exchange);
}

void exchange_begin_batch(struct exchange *exchange)
{
    batch_init(&exchange->batch, take_pointer(&exchange->message), &exchange->body);
    schedule_turn(exchange);
}

void exchange_cancel(const struct exchange *notification, const json_t *id)
{
    const char *session = request_header(notification->request, MCP_SESSION_HEADER);
    struct exchange *other;
    LIST_FOREACH (other, &exchanges, link) {
        if (!session || !streq(other->owner, notification->owner) ||
            !streq(session, request_header(other->request, MCP_SESSION_HEADER) ?: ""))
            continue;
        batch_cancel(&other->batch, id);
        if (other->work && json_equal(other->id, id)) {
            other->ops->on_cancel(other->work);
            return;
        }
    }
}

const char *exchange_bound_id(const struct exchange *exchange)
{
    return request_header(exchange->request, MCP_SANDBOX_HEADER);
}

json_t *exchange_cache_hints(const struct exchange *exchange)
{
    return exchange->is_stateless ? json_pack("{si ss}", "ttlMs", 0, "cacheScope", "private")
                                  : json_object();
}

static json_t *progress_token(const struct exchange *exchange)
{
    json_t *token = json_get(json_get(exchange->params, "_meta"), "progressToken");
    return json_is_string(token) || json_is_integer(token) ? token : NULL;
}

bool exchange_takes_progress(const struct exchange *exchange)
{
    const struct request *request = exchange->request;
    return progress_token(exchange) && !exchange->batch.messages &&
           (exchange->sends_events || !request_has_reply(request)) &&
           strcasestr(request_header(request, "Accept") ?: "", EVENTS_TYPE);
}

static void write_text(const struct exchange *exchange, const char *text)
{
    request_write(exchange->request, text, strlen(text));
}

void exchange_report_progress(struct exchange *exchange, uint64_t step, const char *text,
                              size_t size)
{
    if (!exchange_takes_progress(exchange) || request_is_congested(exchange->request))
        return;
    AUTO_JSON json_t *notification =
        json_pack("{ss ss s{sO sI so}}", "jsonrpc", "2.0", "method", "notifications/progress",
                  "params", "progressToken", progress_token(exchange), "progress", (json_int_t)step,
                  "message", json_from_bytes(text, size));
    AUTO_BUFFER struct buffer data = { 0 };
    if (json_append(&data, notification) < 0)
        return;
    if (!exchange->sends_events) {
        request_begin_stream(exchange->request, EVENTS_TYPE, REQUEST_UNKNOWN_LENGTH);
        request_add_reply_header(exchange->request, "X-Accel-Buffering", "no");
    }
    exchange->sends_events = true;
    write_text(exchange, EVENT_START);
    request_write(exchange->request, buffer_data(&data), buffer_size(&data));
    write_text(exchange, EVENT_END);
}

void exchange_break_silence(struct exchange *exchange)
{
    if (exchange->sends_events)
        write_text(exchange, ":" EVENT_END);
    else
        exchange_write(exchange, " ", 1);
}

void exchange_write(struct exchange *exchange, const char *data, size_t size)
{
    bool is_first = !request_has_reply(exchange->request);
    if (is_first)
        request_begin_stream(exchange->request, "application/json", REQUEST_UNKNOWN_LENGTH);
    if (exchange->batch.messages && !exchange->is_answering)
        request_write(exchange->request, is_first ? "[" : ",", 1);
    if (exchange->sends_events && !exchange->is_answering)
        write_text(exchange, EVENT_START);
    exchange->is_answering = true;
    request_write(exchange->request, data, size);
}

void exchange_write_json(struct exchange *exchange, json_t *json, size_t unwritten_bytes)
{
    AUTO_JSON json_t *owned = json;
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, owned) == 0)
        exchange_write(exchange, buffer_data(&text), buffer_size(&text) - unwritten_bytes);
    else
        exchange_write(exchange, "!", 1);
}

void exchange_end_message(struct exchange *exchange)
{
    struct request *request = exchange->request;
    if (batch_has_more(&exchange->batch)) {
        forget_message(exchange);
        schedule_turn(exchange);
        return;
    }
    if (!request_has_reply(request)) {
        request_reply_empty(request, 202);
    } else {
        if (exchange->batch.messages)
            request_write(request, "]", 1);
        if (exchange->sends_events)
            write_text(exchange, EVENT_END);
        request_end_stream(request);
    }
    exchange_free(exchange);
}

static void respond(struct exchange *exchange, unsigned status, json_t *response)
{
    if (!exchange->batch.messages && !request_has_reply(exchange->request)) {
        request_reply_json(exchange->request, status, response);
        exchange_free(exchange);
        return;
    }
    exchange_write_json(exchange, response, 0);
    exchange_end_message(exchange);
}

json_t *exchange_wrap_result(const struct exchange *exchange, json_t *result)
{
    if (exchange->is_stateless) {
        json_t *common = json_pack("{ss s{so}}", "resultType", "complete", "_meta",
                                   "io.modelcontextprotocol/serverInfo", catalog_server_info());
        AUTO_JSON json_t *own = result;
        if (json_object_update_recursive(common, own) < 0)
            json_decref(take_pointer(&common));
        result = common;
    }
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", exchange->id, "result", result);
}

void exchange_answer(struct exchange *exchange, json_t *result)
{
    respond(exchange, 200, exchange_wrap_result(exchange, result));
}

void exchange_refuse_with(struct exchange *exchange, unsigned status, enum rpc_code code,
                          const char *message, json_t *data)
{
    respond(exchange, status, json_rpc_error(exchange->id, code, message, data));
}

void exchange_refuse(struct exchange *exchange, unsigned status, enum rpc_code code,
                     const char *format, ...)
{
    char message[ERROR_MESSAGE_MAX_BYTES];
    format_arguments(message, sizeof message, format);
    exchange_refuse_with(exchange, status, code, message, NULL);
}

static int receive(struct exchange *exchange, const char *data, size_t size, struct error *err)
{
    exchange->body_bytes += size;
    if (exchange->body_bytes > TOOLSET_REQUEST_MAX_BYTES)
        return error_set(
            err, EMSGSIZE,
            "the message is over the limit of %zu MiB. The tool file_url takes a file of any size",
            TOOLSET_REQUEST_MAX_BYTES / MIB);
    if (request_hold_bytes(exchange->request, exchange->body_bytes, err) < 0)
        return error_result(err);
    int result =
        outline_add(&exchange->outline, data, size) ?: buffer_append(&exchange->body, data, size);
    if (result == -EMSGSIZE)
        return error_set(err, EMSGSIZE, "apart from long strings, a message may have %zu KiB",
                         OUTLINE_MAX_BYTES / KIB);
    return result < 0 ? error_set(err, ENOMEM, "no memory for the message") : 0;
}

static size_t on_body(void *owner, const char *data, size_t size)
{
    struct error err;
    if (receive(owner, data, size, &err) < 0)
        exchange_refuse(owner, request_status_for(&err), RPC_INVALID_REQUEST, "%s", err.message);
    return size;
}

static void on_body_end(void *owner)
{
    struct exchange *exchange = owner;
    exchange->on_message(exchange);
}

static void on_drain(void *owner)
{
    struct exchange *exchange = owner;
    if (exchange->work)
        exchange->ops->on_drain(exchange->work);
    else if (!exchange->message && batch_has_more(&exchange->batch))
        schedule_turn(exchange);
}

static void on_close(void *owner)
{
    exchange_free(owner);
}

int exchange_start(const struct call *call, void (*on_message)(struct exchange *),
                   struct error *err)
{
    static const struct request_ops ops = { on_body, on_body_end, on_drain, on_close };
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return error_errno(err, "read the message");
    *exchange = (struct exchange){ .request = call->request,
                                   .registry = call->registry,
                                   .keys = call->keys,
                                   .on_message = on_message };
    memcpy(exchange->owner, call->key->hash, sizeof exchange->owner);
    ev_timer_init(&exchange->next_turn, on_turn, 0, 0);
    exchange->next_turn.data = exchange;
    LIST_INSERT_HEAD(&exchanges, exchange, link);
    request_attach(call->request, &ops, exchange);
    return 0;
}
