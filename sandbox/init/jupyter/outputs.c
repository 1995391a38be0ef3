#include "sandbox/init/jupyter/outputs.h"

#include "common/json.h"
#include "common/json_scan.h"
#include "common/kernel_kind.h"
#include "sandbox/init/history/notebook.h"

#include <stdio.h>

#define TRACEBACK_MAX_LINES 1000

struct details {
    struct event_member metadata, transient, wait;
};

static bool note_detail(void *context, const char *name, size_t name_size, const char *value,
                        size_t value_size)
{
    struct details *details = context;
    const struct event_member key = { name, name_size }, member = { value, value_size };
    if (*value == '{' && event_member_is(key, "metadata"))
        details->metadata = member;
    else if (*value == '{' && event_member_is(key, "transient"))
        details->transient = member;
    else if (*value == 't' && event_member_is(key, "wait"))
        details->wait = member;
    return true;
}

static bool find_details(void *details, const char *name, size_t name_size, const char *value,
                         size_t value_size)
{
    if (event_member_is((struct event_member){ name, name_size }, NOTEBOOK_DETAILS))
        json_scan_object(value, value_size, note_detail, details);
    return true;
}

static bool put(struct buffer *out, const char *text)
{
    return buffer_append(out, text, strlen(text)) == 0;
}

static bool put_member(struct buffer *out, const char *before, struct event_member member,
                       const char *otherwise)
{
    return put(out, before) &&
           (member.data ? buffer_append(out, member.data, member.size) == 0 : put(out, otherwise));
}

static bool put_display(struct buffer *out, const struct event_members *event,
                        const struct details *details)
{
    return put(out, "\"data\":") && notebook_add_bundle(out, event) == 0 &&
           put_member(out, ",\"metadata\":", details->metadata, "{}") &&
           put_member(out, ",\"transient\":", details->transient, "{}");
}

int outputs_translate(const struct event_members *event, int64_t execution_count,
                      struct buffer *content, const char **type)
{
    struct details details = { 0 };
    if (event->extra.data)
        json_scan_object(event->extra.data, event->extra.size, find_details, &details);
    bool is_result = event_member_is(event->type, "result");
    bool is_written = put(content, "{");
    *type = NULL;
    if (event_member_is(event->type, "stdout") || event_member_is(event->type, "stderr")) {
        *type = "stream";
        is_written &= put_member(content, "\"name\":", event->type, "") &&
                      put_member(content, ",\"text\":", event->text, "\"\"");
    } else if (is_result && event->is_main_result.data && *event->is_main_result.data == 't') {
        char count[48];
        snprintf(count, sizeof count, "\"execution_count\":%jd,", (intmax_t)execution_count);
        *type = "execute_result";
        is_written &= put(content, count) && put_display(content, event, &details);
    } else if (is_result || event_member_is(event->type, "update_display_data")) {
        *type = is_result ? "display_data" : "update_display_data";
        is_written &= put_display(content, event, &details);
    } else if (event_member_is(event->type, "clear_output")) {
        *type = "clear_output";
        is_written &= put_member(content, "\"wait\":", details.wait, "false");
    }
    return is_written && put(content, "}") ? 0 : -ENOMEM;
}

static json_t *split_lines(const char *text, size_t size)
{
    AUTO_JSON json_t *lines = json_array();
    for (const char *end = text + size; text < end;) {
        const char *newline = json_array_size(lines) + 1 < TRACEBACK_MAX_LINES
                                  ? memchr(text, '\n', (size_t)(end - text))
                                  : NULL;
        if (json_array_append_new(lines, json_stringn(text, (size_t)((newline ?: end) - text))) < 0)
            return NULL;
        text = newline ? newline + 1 : end;
    }
    return take_pointer(&lines);
}

json_t *outputs_make_error(const json_t *event)
{
    json_t *name = json_get(event, "name"), *value = json_get(event, "value");
    if (!json_is_string(name) || !json_is_string(value))
        return NULL;
    const json_t *traceback = json_get(event, "traceback");
    const char *text = json_string_value(traceback) ?: "";
    AUTO_JSON json_t *lines = split_lines(text, json_string_length(traceback));
    /* Some clients show nothing but the traceback. */
    if (!memmem(text, json_string_length(traceback), json_string_value(name),
                json_string_length(name)) &&
        json_array_append_new(
            lines, json_sprintf("%s: %s", json_string_value(name), json_string_value(value))) < 0)
        return NULL;
    return json_pack("{sO sO sO}", "ename", name, "evalue", value, "traceback", lines);
}
