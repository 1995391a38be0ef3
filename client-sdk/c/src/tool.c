#include "tool.h"

#include "common/clock.h"
#include "common/json.h"
#include "common/json_scan.h"
#include "retry.h"

#include <stdio.h>

#define ANSWER_GRACE_MS 1000

struct open_call {
    hutch_tool_call call; /* first, so that the caller's pointer leads back here */
    const char *id;
    hutch_request_options sending; /* only the sandbox, and what may cancel */
    int64_t answered_at_ms;
    bool is_closed;
    hutch_error failure; /* why no answer can be sent */
};

static int declare(json_t *list, const hutch_tool *given, hutch_error *err)
{
    hutch_tool tool;
    int result = options_import(&tool, given, err);
    if (result < 0)
        return result;
    if (!tool.name || !tool.on_call == !tool.source)
        return fail(err, EINVAL, "a tool needs a name, and either on_call or source");
    AUTO_JSON json_t *fields = json_object();
    AUTO_JSON json_t *requirements = json_array();
    for (const char *const *each = tool.requirements; each && *each; each++)
        if (json_array_append_new(requirements, json_string(*each)) < 0)
            return fail(err, EINVAL, "a requirement of %s is not valid UTF-8", tool.name);
    if (json_array_append(list, fields) < 0 ||
        (tool.requirements && json_object_set(fields, "requirements", requirements) < 0))
        return fail_no_memory(err);
    return set_text(fields, "name", tool.name, err)
               ?: set_text(fields, "signature", tool.signature, err)
               ?: set_text(fields, "description", tool.description, err)
               ?: set_text(fields, "source", tool.source, err)
               ?: set_seconds(fields, "timeout", tool.timeout_seconds, err);
}

int tools_declare(json_t *body, const hutch_tool *const *tools, hutch_error *err)
{
    if (!tools || !*tools)
        return 0;
    AUTO_JSON json_t *list = json_array();
    int result = json_object_set(body, "tools", list) < 0 ? fail_no_memory(err) : 0;
    for (; result == 0 && *tools; tools++)
        result = declare(list, *tools, err);
    return result;
}

/* A call that has run and is left unanswered would be run again by the cell's next follower. */
static bool is_cancelled(void *context)
{
    const struct open_call *open = context;
    const hutch_request_options *options = &open->sending;
    return monotonic_ms() - open->answered_at_ms >= ANSWER_GRACE_MS && options->is_cancelled &&
           options->is_cancelled(options->user_data);
}

static int answer(hutch_tool_call *call, const char *body, hutch_error *err)
{
    struct open_call *open = (struct open_call *)call;
    if (open->is_closed)
        return fail(err, ENOENT, "the call of %s is over", call->name);
    AUTO_FREE char *path = make_path("/hutch/v1/tool-calls/", open->id, "");
    const struct http_request request = {
        .method = "POST",
        .path = path,
        .options = { .sandbox = open->sending.sandbox,
                     .body = body,
                     .body_size = strlen(body),
                     .is_cancelled = is_cancelled,
                     .user_data = open },
    };
    open->answered_at_ms = monotonic_ms();
    hutch_error cause;
    int result = http_call_to_end(open->sending.sandbox->client, &request, true, &cause);
    if (result == -ECONNRESET || result == -ECANCELED)
        open->failure = cause;
    open->is_closed = result == 0 || result == -ENOENT || open->failure.code;
    return result < 0 ? fail_as(err, &cause) : 0;
}

int hutch_tool_return(hutch_tool_call *call, const char *value_json, hutch_error *err)
{
    /* Parsed only as a check: the text is sent, so that no number loses a digit. */
    json_error_t failure;
    AUTO_JSON json_t *value =
        json_parse(value_json, strlen(value_json),
                   JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &failure);
    if (!value)
        return fail(err, EINVAL, "the value of %s is not JSON: %s", call->name, failure.text);
    char *body;
    if (asprintf(&body, "{\"value\":%s}", value_json) < 0)
        return fail_no_memory(err);
    int result = answer(call, body, err);
    free(body);
    return result;
}

int hutch_tool_raise(hutch_tool_call *call, const char *exception, const char *message,
                     hutch_error *err)
{
    AUTO_JSON json_t *fields = json_pack("{s{so so}}", "error", "name", json_from_text(exception),
                                         "message", json_from_text(message));
    AUTO_FREE char *body = dump_json(fields);
    return body ? answer(call, body, err) : fail_no_memory(err);
}

struct arguments {
    char *args, *kwargs;
};

/* As they are written, again for the sake of large numbers. */
static bool copy_arguments(void *context, const char *name, size_t name_size, const char *value,
                           size_t value_size)
{
    struct arguments *arguments = context;
    if (strncmp(name, "\"args\"", name_size) == 0 && *value == '[' && !arguments->args)
        arguments->args = strndup(value, value_size);
    if (strncmp(name, "\"kwargs\"", name_size) == 0 && *value == '{' && !arguments->kwargs)
        arguments->kwargs = strndup(value, value_size);
    return true;
}

static bool find_tool(const hutch_tool *const *tools, const char *name, hutch_tool *out)
{
    for (; tools && *tools; tools++)
        if (options_import(out, *tools, NULL) == 0 && out->on_call && out->name &&
            streq(out->name, name))
            return true;
    return false;
}

/* Returns why the call has no answer, if it turns out to have none. */
static const char *run_tool(const hutch_tool *tool, const char *line, hutch_tool_call *call)
{
    struct arguments arguments = { 0 };
    bool is_valid = json_scan_object(line, strlen(line), copy_arguments, &arguments);
    AUTO_FREE char *args = arguments.args;
    AUTO_FREE char *kwargs = arguments.kwargs;
    if (!is_valid || !args || !kwargs)
        return "the tool's arguments could not be read";
    call->args_json = args;
    call->kwargs_json = kwargs;
    tool->on_call(tool->user_data, call);
    return "the tool gave no answer";
}

int tools_serve(const struct tool_service *service, const char *line, const json_t *fields,
                hutch_error *err)
{
    struct open_call open = {
        .call.name = get_text(fields, "name"),
        .id = get_text(fields, "id"),
        .sending = service->sending,
    };
    if (!is_token(open.id) || strpbrk(open.id, "/."))
        return fail(err, EPROTO, "a tool call has a malformed id");
    hutch_tool tool;
    bool has_tool = find_tool(service->tools, open.call.name, &tool);
    if (!has_tool && !service->is_caller)
        return 0;
    const char *reason =
        has_tool ? run_tool(&tool, line, &open.call) : "the client has no such tool";
    int result = open.is_closed ? 0 : hutch_tool_raise(&open.call, "RuntimeError", reason, err);
    if (open.failure.code)
        return fail_as(err, &open.failure);
    return result == -ENOENT ? 0 : result;
}
