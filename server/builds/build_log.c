#include "server/builds/build_log.h"

#include "common/escape.h"
#include "common/json.h"
#include "common/text.h"

#include <ev.h>
#include <stdarg.h>
#include <stdio.h>

#define ENTRY_OVERHEAD_BYTES 40
#define SAID_MAX_BYTES 400
#define TAIL_LINES 20

/* Without control characters, by which a package could drive the reader's terminal. */
static json_t *make_message(const char *text, size_t size)
{
    char plain[BUILD_LINE_MAX_BYTES];
    size_t length = 0;
    for (const char *end = text + size; text < end && length < sizeof plain;) {
        size_t skipped = *text == '\t' ? 0 : escape_control_length(text, (size_t)(end - text));
        if (*text == '\033' && text + 1 < end && text[1] == '[') /* colours, and their like */
            while (text + skipped < end && (skipped < 3 || text[skipped - 1] < '@'))
                skipped++;
        if (!skipped || *text == '\n')
            plain[length++] = (char)(*text == '\n' ? ' ' : *text);
        text += skipped ?: 1;
    }
    return json_from_bytes(plain, length);
}

static void append(struct build_log *log, const char *level, json_t *message)
{
    log->bytes += ENTRY_OVERHEAD_BYTES + json_string_length(message);
    json_array_append_new(log->entries,
                          json_pack("[f s s O]", ev_time(), level, log->step, message));
}

void build_log_say(struct build_log *log, const char *level, const char *format, ...)
{
    char text[SAID_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    AUTO_JSON json_t *message = make_message(text, utf8_complete_length(text, strlen(text)));
    append(log, level, message);
}

static void end_line(struct build_log *log, struct unfinished_line *line, size_t size)
{
    AUTO_JSON json_t *message = make_message(line->text, size);
    memmove(line->text, line->text + size, line->size -= size);
    if (json_string_length(message) == 0)
        return;
    if (log->bytes < BUILD_LOG_MAX_BYTES)
        append(log, "info", message);
    else
        log->left_out_count++;
    log->tail = log->tail ?: json_array();
    if (json_array_size(log->tail) == TAIL_LINES)
        json_array_remove(log->tail, 0);
    json_array_append(log->tail, message);
}

void build_log_add_output(struct build_log *log, bool is_stderr, const char *data, size_t size)
{
    struct unfinished_line *line = &log->lines[is_stderr];
    for (const char *end = data + size; data < end; data++) {
        if (*data == '\n' || *data == '\r')
            end_line(log, line, line->size);
        else
            line->text[line->size++] = *data;
        if (line->size == sizeof line->text)
            end_line(log, line, utf8_complete_length(line->text, line->size));
    }
}

const char *build_log_flush(struct build_log *log)
{
    for (size_t i = 0; i < ARRAY_SIZE(log->lines); i++)
        end_line(log, &log->lines[i], log->lines[i].size);
    return json_string_value(json_array_get(log->tail, json_array_size(log->tail) - 1));
}

void build_log_end_step(struct build_log *log, bool has_failed)
{
    build_log_flush(log);
    size_t count = json_array_size(log->tail);
    size_t shown = has_failed ? MIN(count, log->left_out_count) : 0;
    if (log->left_out_count > shown)
        build_log_say(log, "warn", "%zu lines are left out, as the log has reached its %zu KiB",
                      log->left_out_count - shown, BUILD_LOG_MAX_BYTES / KIB);
    for (size_t i = count - shown; i < count; i++)
        append(log, "info", json_array_get(log->tail, i));
    json_decref(take_pointer(&log->tail));
    log->left_out_count = 0;
}

json_t *build_log_describe_entry(const json_t *entry)
{
    char time[TIMESTAMP_BYTES];
    format_timestamp(json_number_value(json_array_get(entry, 0)), time);
    return json_pack("{ss sO sO sO}", "timestamp", time, "level", json_array_get(entry, 1), "step",
                     json_array_get(entry, 2), "message", json_array_get(entry, 3));
}
