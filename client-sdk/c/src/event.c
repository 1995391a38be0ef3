#include "event.h"

#include "common/base64.h"

struct parsed_event {
    hutch_event event; /* first, so that the caller's pointer leads back here */
    const json_t *fields;
};

static const char *const event_names[] = {
    [HUTCH_EVENT_STARTED] = "number_of_executions",
    [HUTCH_EVENT_STDOUT] = "stdout",
    [HUTCH_EVENT_STDERR] = "stderr",
    [HUTCH_EVENT_RESULT] = "result",
    [HUTCH_EVENT_ERROR] = "error",
    [HUTCH_EVENT_END] = "end_of_execution",
};

hutch_event_type event_find_type(const json_t *fields)
{
    for (hutch_event_type type = HUTCH_EVENT_STARTED; type < ARRAY_SIZE(event_names); type++)
        if (streq(event_names[type], get_text(fields, "type")))
            return type;
    return 0;
}

static uint64_t count_dropped(const json_t *fields)
{
    return streq(get_text(fields, "type"), "dropped") ? get_count(fields, "count") : 0;
}

uint64_t event_count(const json_t *fields)
{
    return streq(get_text(fields, "type"), "keepalive") ? 0 : count_dropped(fields) ?: 1;
}

int event_report(const struct event_sink *sink, const char *line, const json_t *fields,
                 hutch_error *err)
{
    uint64_t dropped_count = count_dropped(fields);
    hutch_event_type type = dropped_count ? HUTCH_EVENT_STDERR : event_find_type(fields);
    if (!type || !sink->on_event)
        return 0;
    AUTO_JSON json_t *note =
        dropped_count ? json_sprintf("[hutch] %ju events of this cell are no longer kept.\n",
                                     (uintmax_t)dropped_count)
                      : NULL;
    const json_t *text =
        note ?: json_object_get(fields, type == HUTCH_EVENT_ERROR ? "traceback" : "text");
    AUTO_FREE const char **files = list_texts(json_object_get(fields, "files"));
    if (!files)
        return fail_no_memory(err);
    const struct parsed_event parsed = {
        .fields = fields,
        .event = {
            .type = type,
            .json = line,
            .text = json_string_value(text) ?: "",
            .text_size = json_string_length(text),
            .is_main_result = json_is_true(json_object_get(fields, "is_main_result")),
            .error_name = get_text(fields, "name"),
            .error_value = json_string_value(json_object_get(fields, "value")) ?: "",
            .files = files,
            .files_are_complete = json_is_true(json_object_get(fields, "files_complete")),
            .wall_us = get_count(fields, "wall_us"),
            .cpu_us = get_count(fields, "cpu_us"),
            .peak_memory_bytes = get_count(fields, "peak_memory_bytes"),
            .execution_id = sink->execution_id,
            .next_event = sink->next_event,
            .dropped_count = dropped_count,
        },
    };
    return sink->on_event(sink->user_data, &parsed.event) ? fail_cancelled(err) : 0;
}

static int append_piece(const char *piece, size_t size, void *out)
{
    return buffer_append(out, piece, size) < 0 ? -1 : 0;
}

static int decode_format(const char *format, const json_t *value, struct buffer *out)
{
    const char *text = json_string_value(value);
    if (streq(format, "png") || streq(format, "jpeg") || streq(format, "pdf"))
        return text ? base64_decode(out, text, json_string_length(value)) : -EINVAL;
    if (text && !streq(format, "json"))
        return buffer_append(out, text, json_string_length(value));
    return json_dump_callback(value, append_piece, out, JSON_COMPACT | JSON_ENCODE_ANY) ? -ENOMEM
                                                                                        : 0;
}

int hutch_event_format(const hutch_event *event, const char *format, char **out, size_t *out_size,
                       hutch_error *err)
{
    const json_t *value = json_get(((const struct parsed_event *)event)->fields, format);
    if (event->type != HUTCH_EVENT_RESULT || !value)
        return fail(err, ENOENT, "the event has no %s", format);
    AUTO_BUFFER struct buffer data = { 0 };
    int result = decode_format(format, value, &data) ?: buffer_append(&data, "", 1);
    if (result == -EINVAL)
        return fail(err, EPROTO, "the result's %s is not base64", format);
    if (result < 0)
        return fail_no_memory(err);
    *out_size = buffer_size(&data) - 1;
    *out = take_pointer(&data.memory);
    return 0;
}
