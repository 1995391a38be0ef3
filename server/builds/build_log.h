/*
 * A build's log. Clients page through it by counting entries, so none is ever removed. Once it is
 * full, output is left out, but for the last lines of a step that fails.
 */
#pragma once

#include "common/base.h"

#define BUILD_LOG_MAX_BYTES (256 * KIB)
#define BUILD_LINE_MAX_BYTES 2000
#define BUILD_STEP_BYTES 16

/* Writes to an array, whose entries are [time, level, step, message]. */
struct build_log {
    json_t *entries;             /* borrowed */
    char step[BUILD_STEP_BYTES]; /* "base", a number or "finalize" */
    size_t bytes;
    json_t *tail;          /* the step's last lines of output */
    size_t left_out_count; /* of the step's lines */
    struct unfinished_line {
        char text[BUILD_LINE_MAX_BYTES];
        size_t size;
    } lines[2];
};

/* For the server's own lines, of which each step has only a few. */
PRINTF_LIKE(3)
void build_log_say(struct build_log *log, const char *level, const char *format, ...);
void build_log_add_output(struct build_log *log, bool is_stderr, const char *data, size_t size);
/* Ends any unfinished lines. Returns the step's last line, or NULL; valid until the step ends. */
const char *build_log_flush(struct build_log *log);
/* Also frees what the writer holds. */
void build_log_end_step(struct build_log *log, bool has_failed);

/* As the API shows an entry. */
json_t *build_log_describe_entry(const json_t *entry);
