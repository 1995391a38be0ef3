#include "mcp_bridge.h"

#include "common/base64.h"
#include "common/json.h"

#include <stdio.h>

#define HEADERS_MAX 7
#define RESPONSE_MAX_BYTES (32 * MIB)
#define LOSSES_MAX 100
#define ABANDON_SECONDS 3
#define VERSION_KEY "io.modelcontextprotocol/protocolVersion"

static const char notice[] =
    "[hutch] The earlier sandbox had expired or was killed, so this ran in "
    "a new one. Earlier variables and files are gone.";

struct headers {
    char lines[HEADERS_MAX][2 * KIB];
    const char *list[HEADERS_MAX + 1];
    size_t count;
};

/* One request, for as many connections as it takes. */
struct forwarding {
    struct bridge *bridge;
    const json_t *request;
    hutch_request_options options;
    bridge_notify_fn *notify;
    char key[sizeof "Idempotency-Key: " + 32]; /* that header, or empty unless it runs a cell */
    json_int_t progress;
};

static bool is_plain(const char *value)
{
    for (const char *at = value; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return !skip_prefix(value, "=?base64?");
}

/* Leaves out one that is NULL. The server refuses one that was too long for its line. */
static void add_header(struct headers *headers, const char *name, const char *value)
{
    AUTO_BUFFER struct buffer encoded = { 0 };
    char *line = headers->lines[headers->count];
    if (!value)
        return;
    if (is_plain(value))
        snprintf(line, sizeof *headers->lines, "%s: %s", name, value);
    else if (base64_encode(&encoded, value, strlen(value)) == 0)
        snprintf(line, sizeof *headers->lines, "%s: =?base64?%.*s?=", name,
                 (int)buffer_size(&encoded), buffer_data(&encoded));
    else
        return;
    headers->list[headers->count++] = line;
}

/* Asking also resumes one that somebody has paused. */
static bool sandbox_is_gone(const struct bridge *bridge)
{
    const char *id = hutch_sandbox_id(bridge->session.sandbox);
    return renewer_renew_once(bridge->invocation->client, id) == -ENOENT;
}

static int bind_sandbox(struct bridge *bridge, struct headers *headers, hutch_error *err)
{
    struct session *session = &bridge->session;
    pthread_mutex_lock(&bridge->lock);
    if (session->sandbox && sandbox_is_gone(bridge) && session->is_temporary) {
        session_close(session);
        bridge->owes_notice = true;
    }
    int result = session->sandbox ? 0 : session_open(session, bridge->invocation, err);
    if (result < 0)
        session_close(session);
    else
        add_header(headers, "Hutch-Sandbox-Id", hutch_sandbox_id(session->sandbox));
    pthread_mutex_unlock(&bridge->lock);
    return result;
}

/* After a handshake, requests do not repeat their revision, but the server must be told it. */
static void add_revision(struct bridge *bridge, const json_t *request, struct headers *headers)
{
    const json_t *meta = json_get(json_get(request, "params"), "_meta");
    pthread_mutex_lock(&bridge->revision_lock);
    const char *agreed = *bridge->revision ? bridge->revision : NULL;
    add_header(headers, "MCP-Protocol-Version",
               json_plain_text(json_get(meta, VERSION_KEY)) ?: agreed);
    pthread_mutex_unlock(&bridge->revision_lock);
}

static void note_revision(struct bridge *bridge, const json_t *result)
{
    const char *agreed = json_plain_text(json_get(result, "protocolVersion"));
    pthread_mutex_lock(&bridge->revision_lock);
    if (agreed)
        snprintf(bridge->revision, sizeof bridge->revision, "%s", agreed);
    pthread_mutex_unlock(&bridge->revision_lock);
}

static int make_headers(struct bridge *bridge, const json_t *request, struct headers *headers,
                        hutch_error *err)
{
    const char *method = json_plain_text(json_get(request, "method"));
    add_header(headers, "Accept", "application/json,text/event-stream");
    add_revision(bridge, request, headers);
    add_header(headers, "Mcp-Method", method);
    add_header(headers, "Mcp-Name", json_rpc_mcp_name(request));
    add_header(headers, "Hutch-Resource-Links",
               option_value(bridge->invocation, OPTION_NO_LINKS) ? "off" : "on");
    if (method && (streq(method, "tools/call") || streq(method, "resources/read")))
        return bind_sandbox(bridge, headers, err);
    /* Any value has the tools described without a handle, so listing them costs no sandbox. */
    add_header(headers, "Hutch-Sandbox-Id", "none");
    return 0;
}

/* Progress must rise, and the server counts anew for each connection. */
static void pass_on(struct forwarding *forwarding, json_t *notification)
{
    json_t *params = json_get(notification, "params");
    if (json_get(params, "progress"))
        json_object_set_new(params, "progress", json_integer(++forwarding->progress));
    forwarding->notify(forwarding->options.user_data, notification);
}

/* The server writes each message on one line. */
static int read_events(struct forwarding *forwarding, hutch_response *response, json_t **out,
                       hutch_error *err)
{
    static const char field[] = "data:";
    const char *line;
    size_t size;
    int result;
    while ((result = hutch_response_read_line(response, &line, &size, err)) > 0) {
        if (size < strlen(field) || memcmp(line, field, strlen(field)) != 0)
            continue;
        AUTO_JSON json_t *json =
            json_loadb(line + strlen(field), size - strlen(field), JSON_ALLOW_NUL, NULL);
        if (json_get(json, "method")) {
            pass_on(forwarding, json);
        } else if (json_get(json, "jsonrpc")) {
            *out = take_pointer(&json);
            return 0;
        }
    }
    return result < 0 ? result : fail(err, ECONNRESET, "the server's events ended with no answer");
}

static int read_json(hutch_response *response, json_t **out, hutch_error *err)
{
    AUTO_BUFFER struct buffer body = { 0 };
    const char *data;
    size_t size;
    int result;
    while ((result = hutch_response_read(response, &data, &size, err)) > 0)
        if (buffer_size(&body) + size > RESPONSE_MAX_BYTES || buffer_append(&body, data, size) < 0)
            return fail(err, EFBIG, "the server's response is too large");
    if (result < 0)
        return result;
    AUTO_JSON json_t *json =
        json_loadb(buffer_data(&body), buffer_size(&body), JSON_ALLOW_NUL, NULL);
    /* Such a 502 is a proxy's, which has lost the server. */
    if (!json_get(json, "jsonrpc"))
        return fail(err, !json && hutch_response_status(response) == 502 ? ECONNRESET : EPROTO,
                    "the server answered with status %d: %s", hutch_response_status(response),
                    json_plain_text(json_get(json, "message")) ?: "that is not MCP");
    *out = take_pointer(&json);
    return 0;
}

static int send_once(struct forwarding *forwarding, json_t **out, hutch_error *err)
{
    hutch_response *response = NULL;
    int result = hutch_request(forwarding->bridge->invocation->client, "POST", "/mcp",
                               &forwarding->options, &response, err);
    if (result < 0)
        return result;
    const char *type = hutch_response_header(response, "Content-Type") ?: "";
    result = skip_prefix(type, "text/event-stream") ? read_events(forwarding, response, out, err)
                                                    : read_json(response, out, err);
    hutch_response_free(response);
    return result;
}

/* NULL for any other request. */
static const char *called_tool(const json_t *request)
{
    return streq(json_plain_text(json_get(request, "method")) ?: "", "tools/call")
               ? json_rpc_mcp_name(request) ?: ""
               : NULL;
}

static bool is_repeatable(const struct forwarding *forwarding)
{
    static const char *const harmless[] = { "read",
                                            "write",
                                            "glob",
                                            "grep",
                                            "file_url",
                                            "get_execution",
                                            "list_executions",
                                            "interrupt_execution" };
    const char *tool = called_tool(forwarding->request);
    for (size_t i = 0; tool && i < ARRAY_SIZE(harmless); i++)
        if (streq(tool, harmless[i]))
            return true;
    return !tool || *forwarding->key;
}

static int send_until_answered(struct forwarding *forwarding, json_t **out, hutch_error *err)
{
    const hutch_request_options *options = &forwarding->options;
    int result;
    for (unsigned count = 0; (result = send_once(forwarding, out, err)) == -ECONNRESET; count++) {
        if (!is_repeatable(forwarding) || count == LOSSES_MAX)
            return fail(err, ECONNRESET, "%s. The call may or may not have had its effect",
                        err->message);
        if ((result = hutch_client_await_server(forwarding->bridge->invocation->client,
                                                options->is_cancelled, options->user_data, err)) <
            0)
            break;
    }
    return result;
}

/* By this a repeat joins the cell, and does not run it again. */
static void add_key(struct forwarding *forwarding, struct headers *headers)
{
    const char *tool = called_tool(forwarding->request) ?: "";
    if (!streq(tool, "run_code") && !streq(tool, "bash"))
        return;
    snprintf(forwarding->key, sizeof forwarding->key, "Idempotency-Key: %08x%08x%08x%08x",
             arc4random(), arc4random(), arc4random(), arc4random());
    headers->list[headers->count++] = forwarding->key;
}

/* Closing the connection is not enough if a server that was killed or replaced had let go of it. */
static void abandon_cell(const struct forwarding *forwarding)
{
    struct bridge *bridge = forwarding->bridge;
    hutch_request_options options = { .size = sizeof options,
                                      .headers = (const char *[]){ forwarding->key, NULL },
                                      .idle_seconds = ABANDON_SECONDS };
    /* A handle of its own, since another call may replace the session's. */
    pthread_mutex_lock(&bridge->lock);
    if (bridge->session.sandbox)
        hutch_sandbox_as(bridge->session.sandbox, "user", &options.sandbox, NULL);
    pthread_mutex_unlock(&bridge->lock);
    hutch_response *response = NULL;
    if (options.sandbox)
        hutch_request(bridge->invocation->client, "POST", "/hutch/v1/executions/abandon", &options,
                      &response, NULL);
    hutch_response_free(response);
    hutch_sandbox_free(options.sandbox);
}

json_t *bridge_forward(struct bridge *bridge, const json_t *request, hutch_cancel_fn *is_cancelled,
                       bridge_notify_fn *notify, void *user_data)
{
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);
    if (!body)
        return NULL;
    struct headers headers = { 0 };
    struct forwarding forwarding = {
        .bridge = bridge,
        .request = request,
        .options = { .size = sizeof forwarding.options,
                     .headers = headers.list,
                     .body = body,
                     .body_size = strlen(body),
                     .is_cancelled = is_cancelled,
                     .user_data = user_data },
        .notify = notify,
    };
    add_key(&forwarding, &headers);
    AUTO_JSON json_t *answer = NULL;
    hutch_error err;
    int result = make_headers(bridge, request, &headers, &err)
                     ?: send_until_answered(&forwarding, &answer, &err);
    if (result == -ECANCELED && *forwarding.key)
        abandon_cell(&forwarding);
    json_t *id = json_object_get(request, "id");
    if (is_cancelled(user_data))
        return NULL;
    if (result < 0)
        return json_rpc_error(id, RPC_INTERNAL_ERROR, err.message, NULL);

    json_object_set(answer, "id", id); /* a refusal may have come before the server read it */
    note_revision(bridge, json_get(answer, "result"));
    json_t *content = json_get(json_get(answer, "result"), "content");
    if (content && atomic_exchange(&bridge->owes_notice, false))
        json_array_insert_new(content, 0, json_pack("{ss ss}", "type", "text", "text", notice));
    return take_pointer(&answer);
}
