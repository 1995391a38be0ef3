#include "sandbox/init/history/notebook.h"

#include "common/json.h"
#include "common/json_scan.h"

#include <stdio.h>

#define OUTPUTS_MAX_BYTES (8 * MIB)

/* It notes a lack of memory, so that each step need not be checked. */
struct writer {
    struct buffer *out;
    bool has_failed;
    bool needs_comma;
};

static void put_bytes(struct writer *writer, const char *data, size_t size)
{
    writer->has_failed |= buffer_append(writer->out, data, size) < 0;
}

static void put(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static void put_string(struct writer *writer, struct event_member member)
{
    if (member.data)
        put_bytes(writer, member.data, member.size);
    else
        put(writer, "\"\"");
}

/* Takes over the reference. It leaves out so many closing bytes, for more to go inside. */
static void put_json(struct writer *writer, json_t *json, size_t unwritten_bytes)
{
    AUTO_JSON json_t *owned = json;
    if (json_append(writer->out, owned) < 0)
        writer->has_failed = true;
    else
        writer->out->end -= unwritten_bytes;
}

static void begin_item(struct writer *writer)
{
    put(writer, writer->needs_comma ? "," : "");
    writer->needs_comma = true;
}

static void put_form(struct writer *writer, struct event_member type, struct event_member value)
{
    if (!value.data)
        return;
    begin_item(writer);
    put_bytes(writer, type.data, type.size);
    put(writer, ":");
    put_bytes(writer, value.data, value.size);
}

/* A notebook takes other values than strings only under a type of JSON. */
static bool put_extra_form(void *writer, const char *name, size_t name_size, const char *value,
                           size_t value_size)
{
    static const char start[] = "\"application/", end[] = "+json\"";
    bool is_json = name_size > strlen(start) + strlen(end) &&
                   memcmp(name, start, strlen(start)) == 0 && !memchr(name, '\\', name_size) &&
                   memcmp(name + name_size - strlen(end), end, strlen(end)) == 0;
    if (is_json || *value == '"')
        put_form(writer, (struct event_member){ name, name_size },
                 (struct event_member){ value, value_size });
    return true;
}

static void put_bundle(struct writer *writer, const struct event_members *event)
{
    const struct {
        const char *type;
        struct event_member value;
    } forms[] = {
        { "\"text/plain\"", event->text },
        { "\"text/html\"", event->html },
        { "\"text/markdown\"", event->markdown },
        { "\"text/latex\"", event->latex },
        { "\"image/svg+xml\"", event->svg },
        { "\"application/javascript\"", event->javascript },
        { "\"image/png\"", event->png },
        { "\"image/jpeg\"", event->jpeg },
        { "\"application/pdf\"", event->pdf },
        { "\"application/json\"", event->json },
    };
    put(writer, "{");
    writer->needs_comma = false;
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
        put_form(writer, (struct event_member){ forms[i].type, strlen(forms[i].type) },
                 forms[i].value);
    if (event->extra.data)
        json_scan_object(event->extra.data, event->extra.size, put_extra_form, writer);
    put(writer, "}");
    writer->needs_comma = true;
}

int notebook_add_bundle(struct buffer *out, const struct event_members *result)
{
    struct writer writer = { .out = out };
    put_bundle(&writer, result);
    return writer.has_failed ? -ENOMEM : 0;
}

static void put_result(struct writer *writer, const struct event_members *event, int64_t count)
{
    char head[96] = "{\"output_type\":\"display_data\"";
    if (event->is_main_result.data && *event->is_main_result.data == 't' && count >= 0)
        snprintf(head, sizeof head, "{\"output_type\":\"execute_result\",\"execution_count\":%jd",
                 (intmax_t)count);
    begin_item(writer);
    put(writer, head);
    put(writer, ",\"metadata\":{},\"data\":");
    put_bundle(writer, event);
    put(writer, "}");
}

static void put_event(struct writer *writer, const struct event_members *event, int64_t count)
{
    if (event_member_is(event->type, "result")) {
        put_result(writer, event, count);
    } else if (event_member_is(event->type, "stdout") || event_member_is(event->type, "stderr")) {
        begin_item(writer);
        put(writer, "{\"output_type\":\"stream\",\"name\":");
        put_string(writer, event->type);
        put(writer, ",\"text\":");
        put_string(writer, event->text);
        put(writer, "}");
    } else if (event_member_is(event->type, "error")) {
        begin_item(writer);
        put(writer, "{\"output_type\":\"error\",\"ename\":");
        put_string(writer, event->name);
        put(writer, ",\"evalue\":");
        put_string(writer, event->value);
        put(writer, ",\"traceback\":[");
        put_string(writer, event->traceback);
        put(writer, "]}");
    }
}

static void put_omission(struct writer *writer, const char *what, uint64_t count, const char *unit)
{
    if (count == 0)
        return;
    begin_item(writer);
    put_json(writer,
             json_pack("{ss ss so}", "output_type", "stream", "name", "stderr", "text",
                       json_sprintf("[hutch] The %s %ju %s were not kept.\n", what,
                                    (uintmax_t)count, unit)),
             0);
}

static void put_outputs(struct writer *writer, const struct execution *execution)
{
    uint64_t skipped;
    const char *start = tape_data(&execution->lines), *end = start + tape_size(&execution->lines);
    const char *line = start + execution_find_tail(execution, OUTPUTS_MAX_BYTES, &skipped);
    put_omission(writer, "last", execution->dropped_code_bytes, "bytes of this cell's code");
    put_omission(writer, "first", execution->dropped_lines + skipped, "events of this cell");
    for (size_t size; line < end; line += size) {
        size = (size_t)((const char *)memchr(line, '\n', (size_t)(end - line)) - line) + 1;
        struct event_members event;
        if (event_lines_parse(line, size, &event))
            put_event(writer, &event, execution->execution_count);
    }
}

int notebook_add_cell(struct buffer *out, const struct execution *execution)
{
    AUTO_JSON json_t *record = execution_describe(execution);
    struct writer writer = { .out = out };
    /* clang-format off */
    put_json(&writer, json_pack("{ss ss sO sO s{s{sO sO sO}} s[]}",
        "cell_type", "code",
        "id", execution->id,
        "execution_count", json_object_get(record, "execution_count"),
        "source", json_object_get(record, "code"),
        "metadata", "hutch",
            "status", json_object_get(record, "status"),
            "started_at", json_object_get(record, "started_at"),
            "ended_at", json_object_get(record, "ended_at"),
        "outputs"), strlen("]}"));
    /* clang-format on */
    put_outputs(&writer, execution);
    put(&writer, "]}");
    return writer.has_failed ? -ENOMEM : 0;
}

int notebook_begin(struct buffer *out, const char *language, uint64_t dropped_count)
{
    /* Jupyter knows other kernels by their language. */
    const char *kernel = streq(language, "python") ? "python3" : language;
    struct writer writer = { .out = out };
    put_json(&writer,
             json_pack("{si si s{s{ss ss ss} s{ss}} s[]}", "nbformat", 4, "nbformat_minor", 5,
                       "metadata", "kernelspec", "name", kernel, "display_name", kernel, "language",
                       language, "language_info", "name", language, "cells"),
             strlen("]}"));
    if (dropped_count > 0)
        put_json(&writer,
                 json_pack("{ss ss s{} so}", "cell_type", "markdown", "id", "dropped", "metadata",
                           "source",
                           json_sprintf("The sandbox has forgotten %ju cells, so this notebook may "
                                        "lack some of its context's.",
                                        (uintmax_t)dropped_count)),
                 0);
    return writer.has_failed ? -ENOMEM : dropped_count > 0;
}
