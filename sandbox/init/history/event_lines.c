#include "sandbox/init/history/event_lines.h"

#include "common/json.h"
#include "common/json_scan.h"
#include "common/text.h"

#include <stdio.h>

static void add_json(struct execution *execution, const json_t *event)
{
    AUTO_BUFFER struct buffer line = { 0 };
    if (json_append(&line, event) == 0)
        execution_add_line(execution, buffer_data(&line), buffer_size(&line));
    else
        execution_lose_line(execution);
}

void event_lines_add_text(struct execution *execution, enum text_stream stream, const char *data,
                          size_t size)
{
    static const char *const names[TEXT_STREAM_COUNT] = { "stdout", "stderr" };
    char timestamp[TIMESTAMP_BYTES], head[32], tail[32 + sizeof timestamp];
    snprintf(head, sizeof head, "{\"type\":\"%s\",\"text\":", names[stream]);
    snprintf(tail, sizeof tail, ",\"timestamp\":\"%s\"}", format_timestamp(ev_time(), timestamp));
    AUTO_BUFFER struct buffer line = { 0 };
    if (buffer_append(&line, head, strlen(head)) == 0 &&
        json_append_bytes(&line, data, size) == 0 && buffer_append(&line, tail, strlen(tail)) == 0)
        execution_add_line(execution, buffer_data(&line), buffer_size(&line));
    else
        execution_lose_line(execution);
}

void event_lines_end(struct execution *execution, enum execution_status status, const json_t *error,
                     const json_t *report)
{
    if (error)
        add_json(execution, error);
    AUTO_JSON json_t *closing = json_pack("{ss}", "type", "end_of_execution");
    if (report && json_object_update(closing, (json_t *)report) < 0)
        execution_lose_line(execution);
    add_json(execution, closing);
    execution_end(execution, status, error);
}

bool event_member_is(struct event_member member, const char *expected)
{
    return member.size == strlen(expected) + 2 && *member.data == '"' &&
           memcmp(member.data + 1, expected, member.size - 2) == 0;
}

static bool note_member(void *context, const char *name, size_t name_size, const char *value,
                        size_t value_size)
{
    struct event_members *event = context;
    const struct {
        const char *name;
        struct event_member *member;
        bool has_any_type;
    } wanted[] = {
        { "type", &event->type, false },
        { "text", &event->text, false },
        { "markdown", &event->markdown, false },
        { "latex", &event->latex, false },
        { "html", &event->html, false },
        { "svg", &event->svg, false },
        { "javascript", &event->javascript, false },
        { "png", &event->png, false },
        { "jpeg", &event->jpeg, false },
        { "pdf", &event->pdf, false },
        { "name", &event->name, false },
        { "value", &event->value, false },
        { "traceback", &event->traceback, false },
        { "json", &event->json, true },
        { "extra", &event->extra, true },
        { "is_main_result", &event->is_main_result, true },
    };
    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
        if (event_member_is((struct event_member){ name, name_size }, wanted[i].name) &&
            (*value == '"' || wanted[i].has_any_type))
            *wanted[i].member = (struct event_member){ value, value_size };
    return true;
}

bool event_lines_parse(const char *line, size_t size, struct event_members *out)
{
    *out = (struct event_members){ 0 };
    return json_scan_object(line, size - 1, note_member, out);
}
