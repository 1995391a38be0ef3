#include "sandbox/init/cells/events.h"

#include "common/format.h"
#include "common/json.h"
#include "common/json_scan.h"
#include "common/text.h"
#include "sandbox/init/history/event_lines.h"

#include <inttypes.h>
#include <stdio.h>

#define FLUSH_DELAY_SECONDS 0.02
#define CHUNK_BYTES (64 * KIB)
#define TAIL_BYTES (64 * KIB)
#define NOTE_MAX_BYTES (4 * KIB)

static void send_text(struct events *events, enum text_stream stream, const char *data, size_t size)
{
    if (size > 0)
        event_lines_add_text(events->execution, stream, data, size);
}

static void send_pending(struct events *events, enum text_stream stream, size_t size)
{
    struct buffer *pending = &events->texts[stream].pending;
    send_text(events, stream, buffer_data(pending), size);
    buffer_consume(pending, size);
}

static void flush_texts(struct events *events)
{
    ev_timer_stop(events->loop, &events->flush_timer);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        const struct buffer *pending = &events->texts[stream].pending;
        send_pending(events, stream,
                     utf8_complete_length(buffer_data(pending), buffer_size(pending)));
    }
}

static void on_flush_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int revents)
{
    flush_texts(timer->data);
}

void events_init(struct events *events, struct ev_loop *loop, struct execution *execution,
                 uint32_t max_output_mb)
{
    *events = (struct events){
        .loop = loop,
        .execution = execution,
        .max_output_mb = max_output_mb,
        .text_budget_bytes = max_output_mb * MIB - TEXT_STREAM_COUNT * TAIL_BYTES,
        .result_budget_bytes = max_output_mb * MIB,
    };
    ev_timer_init(&events->flush_timer, on_flush_timer, 0, FLUSH_DELAY_SECONDS);
    events->flush_timer.data = events;
}

void events_add_count(struct events *events, uint32_t execution_count)
{
    char json[80];
    snprintf(json, sizeof json,
             "{\"type\":\"number_of_executions\",\"execution_count\":%" PRIu32 "}",
             execution_count);
    execution_add_line(events->execution, json, strlen(json));
}

static void add_to_tail(struct event_text *text, const char *data, size_t size)
{
    /* A character that straddles the end of the head belongs with its other bytes. */
    size_t held = buffer_size(&text->pending);
    size_t whole = utf8_complete_length(buffer_data(&text->pending), held);
    if (buffer_append(&text->tail, buffer_data(&text->pending) + whole, held - whole) == 0)
        text->pending.end -= held - whole;
    if (buffer_append(&text->tail, data, size) < 0)
        text->cut_bytes += size;
    if (buffer_size(&text->tail) <= TAIL_BYTES)
        return;

    size_t excess = buffer_size(&text->tail) - TAIL_BYTES;
    for (int i = 0; i < 3 && utf8_is_continuation(buffer_data(&text->tail)[excess]); i++)
        excess++;
    buffer_consume(&text->tail, excess);
    text->cut_bytes += excess;
}

void events_add_text(struct events *events, enum text_stream stream, const char *data, size_t size)
{
    struct event_text *text = &events->texts[stream];
    size_t head = MIN(size, events->text_budget_bytes);
    events->text_budget_bytes -= head;
    if (buffer_append(&text->pending, data, head) < 0)
        execution_lose_line(events->execution);
    if (head < size)
        add_to_tail(text, data + head, size - head);

    const char *pending = buffer_data(&text->pending);
    size_t held = buffer_size(&text->pending);
    if (held >= CHUNK_BYTES) {
        const char *line_end = memrchr(pending, '\n', held);
        send_pending(events, stream,
                     line_end ? (size_t)(line_end - pending) + 1
                              : utf8_complete_length(pending, held));
    }
    if (head > 0 && !ev_is_active(&events->flush_timer))
        ev_timer_again(events->loop, &events->flush_timer);
}

void events_add_note(struct events *events, const char *format, ...)
{
    char note[NOTE_MAX_BYTES], line[sizeof note + 16];
    format_arguments(note, sizeof note, format);
    snprintf(line, sizeof line, "[hutch] %s\n", note);
    flush_texts(events);
    send_text(events, TEXT_STDERR, line, strlen(line));
}

struct result_type {
    bool is_for_notebook, is_given;
};

static bool note_type(struct result_type *type, struct event_member value)
{
    type->is_given = true;
    return event_member_is(value, "result") ||
           (type->is_for_notebook &&
            (event_member_is(value, "update_display_data") ||
             event_member_is(value, "clear_output") || event_member_is(value, "execute_reply")));
}

/* The SDKs hand a result's members to a constructor, so only the known ones may pass. */
static bool check_result_member(void *type, const char *name, size_t name_size, const char *value,
                                size_t value_size)
{
    static const char *const fields[] = {
        "is_main_result", "text", "html", "markdown", "latex", "svg",   "javascript", "png",
        "jpeg",           "pdf",  "json", "data",     "chart", "extra",
    };
    if (event_member_is((struct event_member){ name, name_size }, "type"))
        return note_type(type, (struct event_member){ value, value_size });
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (event_member_is((struct event_member){ name, name_size }, fields[i]))
            return true;
    return false;
}

void events_add_result(struct events *events, const char *json, size_t size)
{
    if (size > events->result_budget_bytes) {
        events->dropped_results++;
        return;
    }
    events->result_budget_bytes -= size;

    struct result_type type = { .is_for_notebook = events->is_for_notebook };
    if (!json_scan_object(json, size, check_result_member, &type) || !type.is_given) {
        events->malformed_results++;
        return;
    }
    flush_texts(events);
    execution_add_line(events->execution, json, size);
}

void events_add_tool_call(struct events *events, const char *json)
{
    flush_texts(events);
    execution_add_line(events->execution, json, strlen(json));
}

static void send_held_text(struct events *events, enum text_stream stream)
{
    struct event_text *text = &events->texts[stream];
    send_pending(events, stream, buffer_size(&text->pending));
    if (text->cut_bytes > 0) {
        char note[160];
        snprintf(note, sizeof note,
                 "\n[hutch] %" PRIu64 " bytes were cut here: a cell's output is limited to %u MB "
                 "(--max-output-mb).\n",
                 text->cut_bytes, events->max_output_mb);
        send_text(events, stream, note, strlen(note));
    }
    send_text(events, stream, buffer_data(&text->tail), buffer_size(&text->tail));
}

bool events_were_cut(const struct events *events)
{
    return events->texts[TEXT_STDOUT].cut_bytes > 0 || events->texts[TEXT_STDERR].cut_bytes > 0 ||
           events->dropped_results > 0;
}

void events_finish(struct events *events)
{
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++)
        send_held_text(events, stream);
    if (events->dropped_results > 0)
        events_add_note(events,
                        "%" PRIu64 " results were left out: a cell's results are limited to %u MB "
                        "(--max-output-mb).",
                        events->dropped_results, events->max_output_mb);
    if (events->malformed_results > 0)
        events_add_note(events,
                        "%" PRIu64 " results were left out: they were not valid JSON events.",
                        events->malformed_results);
    ev_timer_stop(events->loop, &events->flush_timer);
    for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
        buffer_done(&events->texts[stream].pending);
        buffer_done(&events->texts[stream].tail);
    }
}

static json_t *pack_error(json_t *name, json_t *value, json_t *traceback)
{
    if (!json_is_string(name) || !json_is_string(value) || !json_is_string(traceback))
        return NULL;
    return json_pack("{ss sO sO sO}", "type", "error", "name", name, "value", value, "traceback",
                     traceback);
}

json_t *events_make_error(const char *name, const char *value, json_t *traceback)
{
    AUTO_JSON json_t *name_json = json_from_text(name);
    AUTO_JSON json_t *value_json = json_from_text(value);
    /* Agents are often shown only the traceback, so it ends with the cause. */
    const char *frames = json_plain_text(traceback);
    AUTO_JSON json_t *whole = json_sprintf("%s%s%s: %s", frames ? frames : "", frames ? "\n\n" : "",
                                           name, value_json ? json_string_value(value_json) : "");
    return pack_error(name_json, value_json, whole);
}

json_t *events_parse_error(const char *json, size_t size)
{
    AUTO_JSON json_t *event = json_loadb(json, size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    const char *type = json_plain_text(json_object_get(event, "type"));
    if (!type || !streq(type, "error"))
        return NULL;
    return pack_error(json_object_get(event, "name"), json_object_get(event, "value"),
                      json_object_get(event, "traceback"));
}
