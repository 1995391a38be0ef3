/*
 * What goes into a cell's execution, in order and within the limit on output.
 *
 * Text is gathered for a moment, so that a burst of prints is one event and no line or character
 * is split needlessly. Past the output limit only the tail is kept, and is sent at the end.
 */
#pragma once

#include "sandbox/init/core/child.h"
#include "sandbox/init/history/execution.h"

struct event_text {
    struct buffer pending;
    struct buffer tail;
    uint64_t cut_bytes;
};

struct events {
    struct ev_loop *loop;
    struct execution *execution;
    struct event_text texts[TEXT_STREAM_COUNT];
    uint32_t max_output_mb;
    size_t text_budget_bytes, result_budget_bytes;
    uint64_t dropped_results, malformed_results;
    bool is_for_notebook; /* see has_notebook_cells */
    ev_timer flush_timer;
};

void events_init(struct events *events, struct ev_loop *loop, struct execution *execution,
                 uint32_t max_output_mb);

void events_add_count(struct events *events, uint32_t execution_count);
void events_add_text(struct events *events, enum text_stream stream, const char *data, size_t size);
/* A line of our own on stderr, which no limit cuts. */
PRINTF_LIKE(2) void events_add_note(struct events *events, const char *format, ...);
/* Takes a result event from a kernel, and forwards it only if it is one. */
void events_add_result(struct events *events, const char *json, size_t size);
/* Takes a whole event, which no limit cuts. */
void events_add_tool_call(struct events *events, const char *json);
/* Whether the limit on output has cost any text or result. */
bool events_were_cut(const struct events *events);
/* Adds all that was held back, and frees the rest. The last lines are then event_lines_end's. */
void events_finish(struct events *events);

/* An error event; NULL if out of memory. traceback may be NULL. */
json_t *events_make_error(const char *name, const char *value, json_t *traceback);
/* An error event from a kernel, rebuilt from its three strings; NULL if it is not one. */
json_t *events_parse_error(const char *json, size_t size);
