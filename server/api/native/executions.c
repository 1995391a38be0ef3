/* The routes of a sandbox's history. Init keeps that and writes the replies. */
#include "server/api/native/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/fields.h"
#include "server/api/e2b/relay.h"
#include "server/api/e2b/sandbox_routes.h"

#define ID_PREFIX "/hutch/v1/executions/"
#define LIMIT_MAX 1000
#define WAIT_MAX_SECONDS 600

static const struct relay_kind json_reply = { .content_type = "application/json" };

/* It stays 0 if it is not given. */
static int read_number(const struct call *call, const char *name, uint64_t min, uint64_t max,
                       uint64_t *out, struct error *err)
{
    const char *text = request_query(call->request, name);
    if (text && (!parse_unsigned(text, max, out) || *out < min))
        return error_set(err, EINVAL, "%s must be a whole number from %ju to %ju", name,
                         (uintmax_t)min, (uintmax_t)max);
    return 0;
}

/* id may be NULL. */
static int ask_init(const struct call *call, const struct relay_kind *kind, const char *action,
                    const char *id, size_t id_size, uint64_t number, struct error *err)
{
    bool peeks = streq(request_query(call->request, "peek") ?: "", "true");
    /* No id or key is longer, so the cut changes no answer. */
    AUTO_JSON json_t *request =
        json_pack("{ss so sI sb}", "action", action, "id",
                  id ? json_from_bytes(id, MIN(id_size, IDEMPOTENCY_KEY_MAX_BYTES)) : json_null(),
                  "number", (json_int_t)number, "onlooker", call->admin || peeks);
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, request) < 0 || buffer_append(&text, "", 1) < 0)
        return error_set(err, ENOMEM, "no memory for the request");
    return relay_start(call, kind, MESSAGE_HISTORY, buffer_data(&text), err);
}

static int ask_about_one(const struct call *call, const struct relay_kind *kind, const char *action,
                         uint64_t number, struct error *err)
{
    const char *id = request_path(call->request) + strlen(ID_PREFIX);
    return ask_init(call, kind, action, id, strcspn(id, "/"), number, err);
}

static bool begin_list(struct request *request, UNUSED struct instance_stream *stream,
                       const struct frame *accepted, UNUSED uint64_t *length)
{
    uint64_t dropped_count;
    if (accepted->size != sizeof dropped_count)
        return false;
    memcpy(&dropped_count, accepted->payload, sizeof dropped_count);
    char text[24];
    snprintf(text, sizeof text, "%ju", (uintmax_t)dropped_count);
    request_begin_stream(request, "application/json", REQUEST_UNKNOWN_LENGTH);
    request_add_reply_header(request, "Hutch-Dropped-Executions", text);
    return true;
}

int native_list_executions(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = begin_list };
    const char *context_id = request_query(call->request, "context_id");
    uint64_t limit = 0;
    if (read_number(call, "limit", 1, LIMIT_MAX, &limit, err) < 0)
        return error_result(err);
    return ask_init(call, &kind, "list", context_id, strlen(context_id ?: ""), limit, err);
}

int native_get_execution(const struct call *call, struct error *err)
{
    uint64_t seconds = 0;
    if (read_number(call, "wait", 0, WAIT_MAX_SECONDS, &seconds, err) < 0)
        return error_result(err);
    /* Init would take the cell's ending to have reached its owner. */
    if (call->admin && seconds > 0)
        return error_set(err, EACCES,
                         "only the sandbox's owner may use wait; follow the cell's events instead");
    return ask_about_one(call, &json_reply, "describe", seconds, err);
}

int native_follow_execution(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = e2b_begin_events };
    const char *peek = request_query(call->request, "peek");
    if (peek && !streq(peek, "true") && !streq(peek, "false"))
        return error_set(err, EINVAL, "peek must be true or false");
    uint64_t from = 0;
    if (read_number(call, "from", 0, INT64_MAX, &from, err) < 0)
        return error_result(err);
    return ask_about_one(call, &kind, "follow", from, err);
}

int native_interrupt_execution(const struct call *call, struct error *err)
{
    return ask_about_one(call, &json_reply, "interrupt", 0, err);
}

/* A client that is leaving is no reason to resume a sandbox. */
int native_abandon_execution(const struct call *call, struct error *err)
{
    const char *key = NULL;
    if (fields_read_idempotency_key(call->request, &key, err) < 0)
        return error_result(err);
    if (!key)
        return error_set(err, EINVAL, "Idempotency-Key must name the cell");
    if (call->sandbox->record.state == SANDBOX_PAUSED)
        return sandbox_not_found(err);
    return ask_init(call, &json_reply, "abandon", key, strlen(key), 0, err);
}
