/*
 * The methods. No revision keeps state here: the handshake's session id only tells one client's
 * request ids from another's, so that a cancellation finds its call.
 */
#include "server/api/mcp/routes.h"

#include "common/json.h"
#include "common/toolset.h"
#include "server/api/e2b/fields.h"
#include "server/api/mcp/catalog.h"
#include "server/api/mcp/envelope.h"
#include "server/api/mcp/file_url.h"
#include "server/api/mcp/resources.h"

#define SESSION_ID_BYTES (32 + 1)

static bool is_bound(const struct exchange *exchange)
{
    return exchange_bound_id(exchange) != NULL;
}

static void note_template(struct catalog_facts *facts, const struct template_settings *settings)
{
    *(template_settings_has_root(settings) ? &facts->some_have_root : &facts->some_lack_root) =
        true;
}

/* Unless the client is bound to a sandbox of its key, it may come to use any template. */
static struct catalog_facts gather_facts(const struct exchange *exchange)
{
    struct registry *registry = exchange->registry;
    struct catalog_facts facts = { .is_bound = is_bound(exchange),
                                   .has_disks = registry->supply.host->has_disks };
    const struct sandbox *bound =
        facts.is_bound ? sandbox_find(registry, exchange_bound_id(exchange)) : NULL;
    if (bound && streq(bound->record.owner, exchange->owner))
        note_template(&facts, bound->record.settings);
    else
        for (size_t i = 0; i < registry->templates->count; i++)
            note_template(&facts, &registry->templates->items[i]);
    return facts;
}

static json_t *describe_server(const struct exchange *exchange)
{
    const struct catalog_facts facts = gather_facts(exchange);
    return json_pack("{s{s{} s{}} so}", "capabilities", "tools", "resources", "instructions",
                     catalog_instructions(&facts));
}

/* Not to be kept, since it depends on a header that a cache would not know of. */
static json_t *with_cache_hints(const struct exchange *exchange, json_t *result)
{
    return json_merge(result, exchange_cache_hints(exchange));
}

static void initialize(struct exchange *exchange)
{
    struct request *request = exchange->request;
    char session[SESSION_ID_BYTES];
    struct error err;
    if (secret_generate(session, sizeof session, &err) < 0) {
        exchange_refuse(exchange, 500, RPC_INTERNAL_ERROR, "%s", err.message);
        return;
    }
    const char *wanted = json_plain_text(json_get(exchange->params, "protocolVersion"));
    exchange_answer(
        exchange, json_merge(json_pack("{ss so}", "protocolVersion", mcp_agree_on_revision(wanted),
                                       "serverInfo", catalog_server_info()),
                             describe_server(exchange)));
    request_add_reply_header(request, MCP_SESSION_HEADER, session);
}

static void discover(struct exchange *exchange)
{
    json_t *result = json_merge(json_pack("{so}", "supportedVersions", mcp_all_revisions()),
                                describe_server(exchange));
    exchange_answer(exchange, with_cache_hints(exchange, result));
}

static void ping(struct exchange *exchange)
{
    exchange_answer(exchange, json_object());
}

/* Takes over the reference to list. */
static void answer_list(struct exchange *exchange, const char *name, json_t *list)
{
    AUTO_JSON json_t *result = json_pack("{so}", name, list);
    if (json_string_length(json_get(exchange->params, "cursor")) > 0)
        exchange_refuse(exchange, 200, RPC_INVALID_PARAMS, "the list has one page, and no cursor");
    else
        exchange_answer(exchange, with_cache_hints(exchange, take_pointer(&result)));
}

static void list_tools(struct exchange *exchange)
{
    const struct catalog_facts facts = gather_facts(exchange);
    answer_list(exchange, "tools", catalog_list(&facts));
}

/* One key cannot stand for all the calls of a batch. */
static int read_key(const struct exchange *exchange, const char **out, struct error *err)
{
    return exchange->batch.messages ? 0 : fields_read_idempotency_key(exchange->request, out, err);
}

static void send_call(struct sandbox_call *call)
{
    const char *tool = json_plain_text(json_get(call->exchange->params, "name")), *key = NULL;
    struct buffer *body = &call->exchange->body;
    read_key(call->exchange, &key, &(struct error){ 0 }); /* start_tool has checked it */
    char head[64 + IDEMPOTENCY_KEY_MAX_BYTES];
    int size = snprintf(head, sizeof head, "%.32s%c%c%.*s", tool, '\0',
                        exchange_takes_progress(call->exchange) ? TOOLSET_WITH_PROGRESS
                                                                : TOOLSET_WITHOUT_PROGRESS,
                        IDEMPOTENCY_KEY_MAX_BYTES, key ?: "");
    call->stream->needs_cancel = true;
    channel_send(call->stream->channel, MESSAGE_TOOLSET, head, (size_t)size);
    channel_send_data(call->stream->channel, buffer_data(body), buffer_size(body));
    channel_send(call->stream->channel, MESSAGE_END, NULL, 0);
    buffer_done(body);
}

static bool pass_result_on(struct sandbox_call *call, const struct frame *frame)
{
    if (frame->type == MESSAGE_PROGRESS && !call->writer.has_begun &&
        frame->size <= TOOLSET_PROGRESS_MAX_BYTES) {
        exchange_report_progress(call->exchange, ++call->progress_count, frame->payload,
                                 frame->size);
        return true;
    }
    if (frame->type == MESSAGE_END && call->writer.has_begun) {
        sandbox_call_end_result(call);
        return true;
    }
    if (!result_write_frame(&call->writer, frame, call->sandbox_id))
        return false;
    sandbox_call_pace(call);
    return true;
}

static int start_tool(struct exchange *exchange, const char *name, json_t *arguments,
                      struct error *err)
{
    static const struct sandbox_call_kind in_sandbox = { send_call, pass_result_on, NULL };
    const char *bound_id = exchange_bound_id(exchange), *handle = "";
    bool is_file_url = streq(name, FILE_URL_TOOL);
    if (catalog_check(catalog_find(name), arguments, bound_id != NULL, err) < 0 ||
        json_get_text(arguments, CATALOG_HANDLE, &handle, err) < 0 ||
        read_key(exchange, &(const char *){ NULL }, err) < 0 ||
        (is_file_url && file_url_check(exchange, err) < 0))
        return error_result(err);
    sandbox_call_start(exchange, is_file_url ? &file_url_kind : &in_sandbox,
                       *handle ? handle : bound_id);
    return 0;
}

/* Whatever a model could put right is an error result, and not a JSON-RPC error. */
static void call_tool(struct exchange *exchange)
{
    const char *name = json_plain_text(json_get(exchange->params, "name")) ?: "";
    json_t *arguments = json_get(exchange->params, "arguments");
    struct error err;
    if (!catalog_find(name))
        exchange_refuse(exchange, 200, RPC_INVALID_PARAMS, "there is no tool '%.100s'", name);
    else if (arguments && !json_is_object(arguments))
        exchange_refuse(exchange, 200, RPC_INVALID_PARAMS, "arguments must be an object");
    else if (start_tool(exchange, name, arguments, &err) < 0)
        exchange_answer(exchange, result_of_text(true, "", err.message, NULL));
}

/* Clients ask once, before there is a sandbox. Links and the template lead to its files. */
static void list_resources(struct exchange *exchange)
{
    answer_list(exchange, "resources", json_array());
}

static void list_templates(struct exchange *exchange)
{
    answer_list(exchange, "resourceTemplates", resources_templates(is_bound(exchange)));
}

static void take_notification(struct exchange *exchange, const char *method)
{
    if (streq(method, "notifications/cancelled"))
        exchange_cancel(exchange, json_get(exchange->params, "requestId"));
    exchange_end_message(exchange);
}

static void on_message(struct exchange *exchange)
{
    static const struct {
        const char *name;
        void (*serve)(struct exchange *exchange);
        bool with_handshake, stateless;
    } methods[] = {
        { "initialize", initialize, true, false },
        { "ping", ping, true, false },
        { "server/discover", discover, false, true },
        { "tools/list", list_tools, true, true },
        { "tools/call", call_tool, true, true },
        { "resources/list", list_resources, true, true },
        { "resources/templates/list", list_templates, true, true },
        { "resources/read", resources_read, true, true },
    };
    if (!mcp_envelope_open(exchange))
        return;
    const char *method = json_plain_text(json_get(exchange->message, "method"));
    if (!exchange->id) {
        take_notification(exchange, method);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        if (streq(method, methods[i].name) &&
            (exchange->is_stateless ? methods[i].stateless : methods[i].with_handshake)) {
            methods[i].serve(exchange);
            return;
        }
    }
    /* After a handshake, 404 would mean that the session has ended. */
    exchange_refuse(exchange, exchange->is_stateless ? 404 : 200, RPC_METHOD_NOT_FOUND,
                    "there is no method %.100s", method);
}

static int post(const struct call *call, struct error *err)
{
    return exchange_start(call, on_message, err);
}

static int refuse_method(const struct call *call, UNUSED struct error *err)
{
    request_reply_error(
        call->request, 405,
        "/mcp takes only POST: it has no stream to listen to, and no session to end");
    request_add_reply_header(call->request, "Allow", "POST");
    return 0;
}

/* Clients show the message of a JSON-RPC error, and of no other body. */
static bool fail(struct request *request, const struct error *err)
{
    if (request_has_reply(request))
        return false;
    unsigned status = request_status_for(err);
    enum rpc_code code = status < 500 ? RPC_INVALID_REQUEST : RPC_INTERNAL_ERROR;
    request_reply_json(request, status, json_rpc_error(NULL, code, err->message, NULL));
    if (err->code == EKEYREJECTED)
        request_add_reply_header(request, "WWW-Authenticate", "Bearer");
    return true;
}

const struct route mcp_routes[] = {
    { "POST", "/mcp", post, .fail = fail, .takes_bearer = true, .streams_body = true },
    { NULL, "/mcp", refuse_method, .fail = fail, .takes_bearer = true },
    { 0 },
};
