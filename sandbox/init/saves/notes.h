/*
 * What a save or a restore could not carry: a JSON array of {"text"}, with a "context" unless it
 * concerns the whole sandbox. It is bounded, and holds no note twice.
 */
#pragma once

#include "sandbox/init/cells/contexts.h"

/* context_id may be NULL. */
PRINTF_LIKE(3) void notes_add(json_t *notes, const char *context_id, const char *format, ...);
/* The last one tells of something that went wrong, rather than of what can never be carried. */
void notes_mark_failure(json_t *notes);
/* Adds those of a MESSAGE_NOTES. Returns false if it is malformed. */
bool notes_add_frame(json_t *notes, const struct frame *frame);

/* As a report, in a frame of this type. Detaches the stream's job. */
void notes_send_report(const json_t *notes, const struct contexts *contexts,
                       struct job_stream *stream, uint32_t type, bool holds_volume);
/* Keeps those that concern the context for its next cell. */
void notes_leave_with(const json_t *notes, struct context *context);
