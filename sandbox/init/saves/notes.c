#include "sandbox/init/saves/notes.h"

#include "common/format.h"
#include "common/json.h"

#include <stdio.h>

#define NOTES_MAX 256
#define TEXT_MAX_BYTES (ENDING_TEXT_BYTES - 256)
#define MORE "More was not carried than can be named here."

static const char *field(const json_t *note, const char *name)
{
    return json_plain_text(json_object_get(note, name));
}

void notes_add(json_t *notes, const char *context_id, const char *format, ...)
{
    char text[TEXT_MAX_BYTES];
    if (format_arguments(text, sizeof text, format) >= (int)sizeof text)
        memcpy(text + sizeof text - sizeof "...", "...", sizeof "...");

    AUTO_JSON json_t *note =
        json_array_size(notes) < NOTES_MAX
            ? json_pack("{so ss*}", "text", json_from_text(text), "context", context_id)
            : json_pack("{ss}", "text", MORE);
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (json_equal(json_array_get(notes, i), note))
            return;
    json_array_append(notes, note);
}

void notes_mark_failure(json_t *notes)
{
    json_object_set_new(json_array_get(notes, json_array_size(notes) - 1), "isFailure",
                        json_true());
}

bool notes_add_frame(json_t *notes, const struct frame *frame)
{
    AUTO_JSON json_t *message = NULL;
    struct error ignored;
    if (json_parse_object(frame->payload, frame->size, &message, &ignored) < 0)
        return false;
    const json_t *others = json_object_get(message, "notes");
    for (size_t i = 0; i < MIN(json_array_size(others), NOTES_MAX + 1); i++) {
        const json_t *note = json_array_get(others, i);
        const char *context_id = field(note, "context");
        if (!field(note, "text") || (context_id && strlen(context_id) >= CONTEXT_ID_BYTES))
            return false;
        notes_add(notes, context_id, "%s", field(note, "text"));
    }
    return true;
}

static json_t *make_sentence(const json_t *note, const char *default_id)
{
    const char *context_id = field(note, "context");
    if (!context_id || streq(context_id, default_id))
        return json_string(field(note, "text"));
    return json_sprintf("Context %s: %s", context_id, field(note, "text"));
}

void notes_send_report(const json_t *notes, const struct contexts *contexts,
                       struct job_stream *stream, uint32_t type, bool holds_volume)
{
    bool is_partial = false;
    for (size_t i = 0; i < json_array_size(notes); i++)
        is_partial |= json_is_true(json_object_get(json_array_get(notes, i), "isFailure"));
    AUTO_JSON json_t *report = json_pack("{s[] sb sb}", "notCarried", "isPartial", is_partial,
                                         "holdsVolume", holds_volume);
    json_t *sentences = json_object_get(report, "notCarried");
    size_t size = sizeof "{'notCarried':['" MORE "'],'isPartial':false,'holdsVolume':false}";
    for (size_t i = 0; i < json_array_size(notes) && size <= REPORT_MAX_BYTES; i++) {
        AUTO_JSON json_t *sentence =
            make_sentence(json_array_get(notes, i), contexts->kernels.kinds->items->name);
        size += json_dumpb(sentence, NULL, 0, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) + strlen(",");
        json_array_append_new(sentences,
                              size <= REPORT_MAX_BYTES ? json_incref(sentence) : json_string(MORE));
    }
    AUTO_BUFFER struct buffer text = { 0 };
    struct error err;
    if (json_append(&text, report) < 0) {
        job_stream_fail(stream, error_format(&err, ENOMEM, "no memory for the report"));
        return;
    }
    channel_send(stream->channel, type, buffer_data(&text), buffer_size(&text));
    job_stream_attach(stream, NULL, NULL);
}

void notes_leave_with(const json_t *notes, struct context *context)
{
    struct ending *notice = &context->notice;
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        const char *context_id = field(note, "context"), *text = field(note, "text");
        if (context_id && !streq(context_id, context->id))
            continue;
        if (!notice->name)
            *notice = (struct ending){ .name = ENDING_CRASH };
        if (!strstr(notice->text, text) &&
            strlen(notice->text) + strlen(text) + sizeof "  " MORE > sizeof notice->text)
            text = MORE;
        if (!strstr(notice->text, text))
            ending_append(notice, "%s%s", *notice->text ? " " : "", text);
    }
}
