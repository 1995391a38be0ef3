/* Splits a body of tools' answers, one on each line as "ID JSON". The JSON is left unparsed. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* Without its newline. Such an answer is passed on whole, whatever the caller's pace. */
#define ANSWER_LINE_MAX_BYTES (64 * KIB)

struct answer_line {
    const char *id, *json;
    size_t id_size, json_size;
};

/* Zero-initialise the buffer. */
struct answer_lines {
    void (*on_line)(void *owner, const struct answer_line *line);
    void *owner;
    struct buffer unfinished;
};

/* The lines before a bad one still count. After a failure, only answer_lines_done may follow. */
int answer_lines_feed(struct answer_lines *lines, const char *data, size_t size, struct error *err);
/* Fails if the body ended within a line. */
int answer_lines_finish(const struct answer_lines *lines, struct error *err);
void answer_lines_done(struct answer_lines *lines);
