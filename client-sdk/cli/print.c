#include "print.h"

#include "common/format.h"
#include "common/text.h"
#include "signals.h"

#include <poll.h>
#include <signal.h>
#include <time.h>

#define ESCAPE '\x1b'
#define PLAIN_COLOURS "\x1b[0m"
#define COLOUR_MAX_BYTES 64

void print_note(const char *format, ...)
{
    char message[8 * KIB];
    format_arguments(message, sizeof message, format);
    fflush(stdout);
    fputs("hutch: ", stderr);
    escape_text(stderr, message);
    putc('\n', stderr);
}

int print_note_earlier(int failure, const hutch_error *latest, hutch_error *err)
{
    if (failure)
        print_note("%s", err->message);
    *err = *latest;
    return -latest->code;
}

void print_log_line(const char *time, const char *message)
{
    escape_text(stdout, time);
    fputs("  ", stdout);
    escape_text(stdout, message);
    putchar('\n');
}

void print_json(json_t *json)
{
    json_dumpf(json, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(json);
    putchar('\n');
    fflush(stdout);
}

void print_sandbox_event(const char *type, const char *sandbox_id)
{
    print_json(json_pack("{ss ss}", "type", type, "sandboxID", sandbox_id));
}

/* The length of a sequence that only colours text or clears the line; 0 if it is none. */
static size_t colour_length(const char *text, size_t size, bool *is_unfinished)
{
    size_t at = 1;
    while (at < MIN(size, COLOUR_MAX_BYTES) &&
           (at == 1 ? text[at] == '[' : text[at] >= '0' && text[at] <= ';'))
        at++;
    *is_unfinished = at == size;
    return at > 1 && at < size && (text[at] == 'm' || text[at] == 'K') ? at + 1 : 0;
}

/* Copies valid UTF-8 to out, and returns how much of it was taken. */
static size_t tame(struct passage *passage, const char *text, size_t size, bool is_last, FILE *out)
{
    size_t at = 0;
    while (at < size) {
        bool is_unfinished = false;
        size_t colour =
            text[at] == ESCAPE ? colour_length(text + at, size - at, &is_unfinished) : 0;
        size_t control = text[at] && strchr("\b\t\n\r", text[at])
                             ? 0
                             : escape_control_length(text + at, size - at);
        if (is_unfinished && !is_last)
            break;
        if (control && !colour)
            escape_bytes(out, text + at, control);
        else
            fwrite_unlocked(text + at, 1, colour ?: 1, out);
        passage->has_colour |= colour > 0;
        if (!colour)
            passage->is_mid_line = text[at] != '\n';
        at += colour ?: control ?: 1;
    }
    return at;
}

/*
 * Not through stdio, for which a Ctrl-C in mid-write is a lasting error. A signal ends the wait for
 * a reader that has stalled, but a terminal is given the chance to show the cell's traceback.
 */
int print_bytes(int fd, const char *data, size_t size)
{
    while (size > 0) {
        ssize_t written = write(fd, data, size);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
        else if (written < 0 && errno != EINTR)
            return -errno;
        data += MAX(written, 0);
        size -= (size_t)MAX(written, 0);
        if (size > 0 && signals_pending() && (signals_pending() != SIGINT || !isatty(fd)))
            return -EINTR;
    }
    return 0;
}

static int write_held(struct passage *passage, bool is_last)
{
    struct buffer *held = &passage->held;
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_FREE char *tamed = NULL;
    size_t tamed_size = 0;
    size_t whole =
        is_last ? buffer_size(held) : utf8_complete_length(buffer_data(held), buffer_size(held));
    FILE *out = utf8_repair(&text, buffer_data(held), whole) < 0
                    ? NULL
                    : open_memstream(&tamed, &tamed_size);
    if (!out)
        return -ENOMEM;
    /* What is left is ASCII, and so as long in held as in text. */
    size_t left =
        buffer_size(&text) - tame(passage, buffer_data(&text), buffer_size(&text), is_last, out);
    buffer_consume(held, whole - left);
    return fclose(out) != 0 ? -ENOMEM : print_bytes(passage->fd, tamed, tamed_size);
}

int passage_write(struct passage *passage, const char *data, size_t size)
{
    if (!isatty(passage->fd))
        return print_bytes(passage->fd, data, size);
    return buffer_append(&passage->held, data, size) ?: write_held(passage, false);
}

void passage_settle(struct passage *passage)
{
    write_held(passage, true);
    buffer_done(&passage->held);
    if (passage->has_colour)
        print_bytes(passage->fd, PLAIN_COLOURS, strlen(PLAIN_COLOURS));
    if (passage->is_mid_line)
        print_bytes(passage->fd, "\n", 1);
    passage->has_colour = passage->is_mid_line = false;
}

const char *format_size(uint64_t bytes, char text[SIZE_TEXT_BYTES])
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < ARRAY_SIZE(units); unit++)
        amount /= 1024;
    snprintf(text, SIZE_TEXT_BYTES, "%.*f %s", unit > 0, amount, units[unit]);
    return text;
}

void print_column(const char *text, size_t width)
{
    size_t used = escape_text(stdout, text);
    printf("%*s", (int)(used < width ? width - used : 0) + 2, "");
}

const char *format_seconds(long seconds, char text[SPAN_TEXT_BYTES])
{
    if (seconds < 60)
        snprintf(text, SPAN_TEXT_BYTES, "%lds", seconds);
    else if (seconds < 3600)
        snprintf(text, SPAN_TEXT_BYTES, "%ldm", seconds / 60);
    else
        snprintf(text, SPAN_TEXT_BYTES, "%ldh%02ldm", seconds / 3600, seconds / 60 % 60);
    return text;
}

const char *format_span(const char *timestamp, int direction, char text[SPAN_TEXT_BYTES])
{
    struct tm fields = { 0 };
    if (!strptime(timestamp, "%Y-%m-%dT%H:%M:%S", &fields))
        return "-";
    return format_seconds(MAX(direction * (long)(timegm(&fields) - time(NULL)), 0), text);
}
