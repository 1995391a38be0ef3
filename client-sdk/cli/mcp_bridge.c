#include "mcp_bridge.h"

#include "common/base64.h"
#include "common/json.h"

#include <stdio.h>

#define HEADERS_MAX 6
#define RESPONSE_MAX_BYTES (32 * MIB)
#define VERSION_KEY "io.modelcontextprotocol/protocolVersion"

static const char notice[] =
    "[hutch] The earlier sandbox had expired or was killed, so this ran in "
    "a new one. Earlier variables and files are gone.";

struct headers {
    char lines[HEADERS_MAX][2 * KIB];
    const char *list[HEADERS_MAX + 1];
    size_t count;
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

/* The server writes each message on one line. */
static int read_events(hutch_response *response, bridge_notify_fn *notify, void *user_data,
                       json_t **out, hutch_error *err)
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
            notify(user_data, json);
        } else if (json_get(json, "jsonrpc")) {
            *out = take_pointer(&json);
            return 0;
        }
    }
    return result < 0 ? result : fail(err, EPROTO, "the server's events ended with no answer");
}

static int read_response(hutch_response *response, bridge_notify_fn *notify, void *user_data,
                         json_t **out, hutch_error *err)
{
    if (skip_prefix(hutch_response_header(response, "Content-Type") ?: "", "text/event-stream"))
        return read_events(response, notify, user_data, out, err);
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
    if (!json_get(json, "jsonrpc"))
        return fail(err, EPROTO, "the server answered with status %d: %s",
                    hutch_response_status(response),
                    json_plain_text(json_get(json, "message")) ?: "that is not MCP");
    *out = take_pointer(&json);
    return 0;
}

json_t *bridge_forward(struct bridge *bridge, const json_t *request, hutch_cancel_fn *is_cancelled,
                       bridge_notify_fn *notify, void *user_data)
{
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);
    if (!body)
        return NULL;
    struct headers headers = { 0 };
    hutch_request_options options = { .size = sizeof options,
                                      .headers = headers.list,
                                      .body = body,
                                      .body_size = strlen(body),
                                      .is_cancelled = is_cancelled,
                                      .user_data = user_data };
    hutch_response *response = NULL;
    AUTO_JSON json_t *answer = NULL;
    hutch_error err;
    bool has_failed =
        make_headers(bridge, request, &headers, &err) < 0 || is_cancelled(user_data) ||
        hutch_request(bridge->invocation->client, "POST", "/mcp", &options, &response, &err) < 0 ||
        read_response(response, notify, user_data, &answer, &err) < 0;
    hutch_response_free(response);
    json_t *id = json_object_get(request, "id");
    if (is_cancelled(user_data))
        return NULL;
    if (has_failed)
        return json_rpc_error(id, RPC_INTERNAL_ERROR, err.message, NULL);

    json_object_set(answer, "id", id); /* a refusal may have come before the server read it */
    note_revision(bridge, json_get(answer, "result"));
    json_t *content = json_get(json_get(answer, "result"), "content");
    if (content && atomic_exchange(&bridge->owes_notice, false))
        json_array_insert_new(content, 0, json_pack("{ss ss}", "type", "text", "text", notice));
    return take_pointer(&answer);
}
