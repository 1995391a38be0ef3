/* Requests that bring host tools' answers. Only its id ties an answer to a call, in any context. */
#pragma once

#include "sandbox/init/cells/contexts.h"

/* MESSAGE_TOOL_ANSWER. */
int answer_stream_start(const struct contexts *contexts, struct job_stream *stream,
                        const struct frame *id, struct error *err);
