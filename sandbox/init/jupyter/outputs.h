/* A cell's events as the contents of Jupyter's messages. The events come from an untrusted kernel.
 */
#pragma once

#include "sandbox/init/history/event_lines.h"

/* Appends the content and sets its message's type, or NULL for an event that shows nothing. */
int outputs_translate(const struct event_members *event, int64_t execution_count,
                      struct buffer *content, const char **type);
/* The content of an `error` message, whose traceback names the error. NULL if out of memory. */
json_t *outputs_make_error(const json_t *event);
