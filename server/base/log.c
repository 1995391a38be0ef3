#include "server/base/log.h"

#include "common/clock.h"
#include "common/format.h"
#include "common/io.h"
#include "common/text.h"

#include <ev.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>

#define MESSAGE_MAX_BYTES 2048
/* Once escaped. With these, a line stays within PIPE_BUF. */
#define WRITTEN_MESSAGE_MAX_BYTES 2560
#define WRITTEN_VALUE_MAX_BYTES 96
#define OWN_FIELDS_MAX 6
#define THROTTLED_LINES_PER_SECOND 20

const char *const log_level_names[] = { "debug", "info", "warning", "error", NULL };
const char *const log_format_names[] = { "text", "json", NULL };

static struct {
    enum log_level level;
    enum log_format format;
    bool shows_times;
    struct log_context context;
    uint64_t dropped_count, untold_count;
} state = { .level = LOG_LEVEL_INFO };

struct line {
    char text[PIPE_BUF];
    size_t size;
};

void log_set_level(enum log_level level)
{
    state.level = level;
}

void log_set_format(enum log_format format)
{
    state.format = format;
}

void log_show_times(void)
{
    state.shows_times = isatty(STDERR_FILENO) || !getenv("JOURNAL_STREAM");
}

uint64_t log_dropped_count(void)
{
    return state.dropped_count;
}

struct log_context log_current_context(void)
{
    return state.context;
}

struct log_context log_enter(const struct log_context *context)
{
    struct log_context outer = state.context;
    state.context = *context;
    return outer;
}

void log_leave(const struct log_context *outer)
{
    state.context = *outer;
}

PRINTF_LIKE(2) static void add(struct line *line, const char *format, ...)
{
    size_t room = sizeof line->text - line->size;
    size_t length = (size_t)format_arguments(line->text + line->size, room, format);
    line->size += MIN(length, room - 1);
}

/* Escapes the first character of text, and returns how many bytes that was. */
static size_t add_escape(struct line *line, const char *text)
{
    if (state.format == LOG_FORMAT_TEXT) {
        add(line, "\\x%02x", (unsigned char)*text);
        return 1;
    }
    size_t length;
    uint32_t code = utf8_decode(text, strnlen(text, 4), &length);
    if (code > 0xFFFF)
        add(line, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    else
        add(line, "\\u%04x", code);
    return length;
}

static void add_escaped(struct line *line, const char *text, const char *special, size_t max_bytes)
{
    size_t end = MIN(line->size + max_bytes, sizeof line->text - 1);
    while (*text && line->size < end) {
        if (*text >= ' ' && *text <= '~' && *text != '\\' && !strchr(special, *text))
            line->text[line->size++] = *text++;
        else
            text += add_escape(line, text);
    }
}

static void add_field(struct line *line, const struct log_field *field)
{
    bool is_json = state.format == LOG_FORMAT_JSON;
    add(line, is_json ? ",\"%s\":" : " %s=", field->name);
    if (!field->text) {
        add(line, "%.15g", field->number);
        return;
    }
    const char *quote = is_json || strchr(field->text, ' ') ? "\"" : "";
    add(line, "%s", quote);
    add_escaped(line, field->text, is_json ? "\"" : "\"=", WRITTEN_VALUE_MAX_BYTES);
    add(line, "%s", quote);
}

static void add_opening(struct line *line, enum log_level level, const char *message,
                        bool has_fields)
{
    char time[TIMESTAMP_BYTES];
    format_timestamp(ev_time(), time);
    if (state.format == LOG_FORMAT_JSON) {
        add(line, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"", time, log_level_names[level]);
        add_escaped(line, message, "\"", WRITTEN_MESSAGE_MAX_BYTES);
        add(line, "\"");
        return;
    }
    if (state.shows_times)
        add(line, "%s ", time);
    add(line, "hutchd: ");
    if (level != LOG_LEVEL_INFO)
        add(line, "%s: ", log_level_names[level]);
    /* Other lines are about the server, and may quote a setting for the operator to copy. */
    add_escaped(line, message, has_fields ? "\"=" : "", WRITTEN_MESSAGE_MAX_BYTES);
}

/* A pipe that polls writable takes PIPE_BUF bytes without blocking. */
static bool try_write(enum log_level level, const char *message, const struct log_field *fields,
                      size_t field_count)
{
    struct line line;
    line.size = 0;
    add_opening(&line, level, message, field_count > 0);
    for (size_t i = 0; i < field_count; i++)
        add_field(&line, &fields[i]);
    add(&line, state.format == LOG_FORMAT_JSON ? "}\n" : "\n");

    struct pollfd log = { .fd = STDERR_FILENO, .events = POLLOUT };
    return poll(&log, 1, 0) == 1 && write_all(STDERR_FILENO, line.text, line.size) == 0;
}

static bool tell_of_dropped_lines(void)
{
    char message[64];
    snprintf(message, sizeof message, "%ju log lines were dropped", (uintmax_t)state.untold_count);
    if (!try_write(LOG_LEVEL_WARNING, message, NULL, 0))
        return false;
    state.untold_count = 0;
    return true;
}

static bool write_line(enum log_level level, const char *message, const struct log_field *own,
                       uint64_t skipped)
{
    const struct log_context *context = &state.context;
    const struct log_field of_request[] = { LOG_TEXT("request", context->request),
                                            LOG_TEXT("key", context->key),
                                            LOG_TEXT("client", context->client) };
    struct log_field fields[OWN_FIELDS_MAX + ARRAY_SIZE(of_request) + 2] = {
        LOG_TEXT("sandbox", context->sandbox),
    };
    size_t count = 1, kept = 0;
    for (; own && own->name && count <= OWN_FIELDS_MAX; own++)
        fields[streq(own->name, "sandbox") ? 0 : count++] = *own;
    for (size_t i = 0; i < ARRAY_SIZE(of_request); i++)
        fields[count++] = of_request[i];
    if (skipped > 0)
        fields[count++] = LOG_NUMBER("skipped", skipped);
    for (size_t i = 0; i < count; i++)
        if (!fields[i].text || *fields[i].text)
            fields[kept++] = fields[i];

    if ((state.untold_count > 0 && !tell_of_dropped_lines()) ||
        !try_write(level, message, fields, kept)) {
        state.dropped_count++;
        state.untold_count++;
        return false;
    }
    return true;
}

bool log_always(const struct log_field *fields, const char *message)
{
    return write_line(LOG_LEVEL_INFO, message, fields, 0);
}

void log_line(enum log_level level, const struct log_field *fields, const char *format, ...)
{
    if (level < state.level)
        return;
    char message[MESSAGE_MAX_BYTES];
    format_arguments(message, sizeof message, format);
    write_line(level, message, fields, 0);
}

void log_throttled(struct log_throttle *throttle, enum log_level level,
                   const struct log_field *fields, const char *message)
{
    if (level < state.level)
        return;
    int64_t second = monotonic_ms() / 1000;
    if (second != throttle->second)
        *throttle = (struct log_throttle){ .second = second, .skipped = throttle->skipped };
    if (throttle->count == THROTTLED_LINES_PER_SECOND) {
        throttle->skipped++;
        return;
    }
    throttle->count++;
    write_line(level, message, fields, throttle->skipped);
    throttle->skipped = 0;
}
