/* The lines of JSON that the SDKs read: how a cell's events are written, and taken apart again. */
#pragma once

#include "common/buffer.h"
#include "sandbox/init/core/child.h"
#include "sandbox/init/history/execution.h"

/* Any bytes, which are repaired into text. */
void event_lines_add_text(struct execution *execution, enum text_stream stream, const char *data,
                          size_t size);
/*
 * Adds the last lines, and ends the execution. The error is an event, and the report has the
 * closing event's fields. Each may be NULL.
 */
void event_lines_end(struct execution *execution, enum execution_status status, const json_t *error,
                     const json_t *report);

/* A value as it is written, or no data. A result may be megabytes that nobody needs as a tree. */
struct event_member {
    const char *data;
    size_t size;
};

/* The members that can be shown. Each is a string, apart from the last three. */
struct event_members {
    struct event_member type, text, markdown, latex, html, svg, javascript, png, jpeg, pdf;
    struct event_member name, value, traceback;
    struct event_member json, extra, is_main_result;
};

/* Takes a line with its newline. */
bool event_lines_parse(const char *line, size_t size, struct event_members *out);
/* Whether it is this string, written without escapes. */
bool event_member_is(struct event_member member, const char *expected);
