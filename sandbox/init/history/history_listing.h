/*
 * Sends the executions that there are now as one JSON document, at the pace of its stream. Each is
 * written as it is when its turn comes. Both functions accept the request and take over the stream.
 */
#pragma once

#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/history/executions.h"

/* The newest limit of them, or all with 0. context_id may be NULL. */
int history_send_records(struct executions *history, struct job_stream *stream,
                         const char *context_id, size_t limit, struct error *err);
int history_send_notebook(struct executions *history, struct job_stream *stream,
                          const char *context_id, const char *language, struct error *err);
