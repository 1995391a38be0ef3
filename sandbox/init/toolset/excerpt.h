/*
 * The start and the end of any amount of output, without a terminal's escape sequences: what a
 * model is shown of it. Zero-initialise it, and set max_bytes.
 */
#pragma once

#include "common/buffer.h"

struct excerpt {
    size_t max_bytes;
    struct buffer head, tail;
    uint64_t cut_bytes;
    enum {
        ESCAPE_NONE,
        ESCAPE_BEGUN,
        ESCAPE_PARAMETERS
    } escape;
    bool is_mid_line;
};

void excerpt_done(struct excerpt *excerpt);
/* Takes UTF-8. What there is no memory for counts as cut. */
void excerpt_add(struct excerpt *excerpt, const char *text, size_t size);
/* Adds a newline, unless it is at the start of a line. */
void excerpt_end_line(struct excerpt *excerpt);
/* Appends it, with a note where it was cut. Returns 0 or -ENOMEM. */
int excerpt_write(const struct excerpt *excerpt, struct buffer *out);
/* The end of its last line that has any text, with a NUL. A carriage return starts a line too. */
void excerpt_last_line(const struct excerpt *excerpt, char *out, size_t capacity);
