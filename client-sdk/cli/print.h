/*
 * Printing text that a sandbox may have chosen. Control sequences can retitle a terminal, fill its
 * clipboard or hide lines, so they are shown and not obeyed.
 */
#pragma once

#include "common/buffer.h"
#include "common/escape.h"

#include <hutch.h>
#include <stdio.h>

/* "hutch: ", the escaped message and a line end, on stderr. */
PRINTF_LIKE(1) void print_note(const char *format, ...);
/*
 * For work that goes on after a failure. Prints the one in err, if failure says that there is one,
 * and puts latest in its place for main to report. Returns latest's negative errno.
 */
int print_note_earlier(int failure, const hutch_error *latest, hutch_error *err);
void print_log_line(const char *time, const char *message);
/* One line on stdout. Takes over the reference. */
void print_json(json_t *json);
/* Such a line, for what was done to a sandbox. */
void print_sandbox_event(const char *type, const char *sandbox_id);

/* Untamed. Returns 0 or a negative errno. */
int print_bytes(int fd, const char *data, size_t size);

/* A program's output. A file or a pipe gets every byte; a terminal, only text and colours. */
struct passage {
    int fd;
    struct buffer held; /* a sequence that the next piece may complete */
    bool is_mid_line;
    bool has_colour;
};

/* Returns 0 or a negative errno. */
int passage_write(struct passage *passage, const char *data, size_t size);
/* Leaves a terminal at the start of a line, in its own colours. The passage may be used again. */
void passage_settle(struct passage *passage);

#define SIZE_TEXT_BYTES 24
const char *format_size(uint64_t bytes, char text[SIZE_TEXT_BYTES]);

/* Escaped, and padded to the width and two spaces more. */
void print_column(const char *text, size_t width);

#define SPAN_TEXT_BYTES 32
/* Such as "42s" or "3h05m". */
const char *format_seconds(long seconds, char text[SPAN_TEXT_BYTES]);
/* The time from now, times direction, in that form. "-" if the timestamp is none. */
const char *format_span(const char *timestamp, int direction, char text[SPAN_TEXT_BYTES]);
