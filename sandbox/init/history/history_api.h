/* MESSAGE_HISTORY: the routes under /hutch/v1/executions. */
#pragma once

#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/history/executions.h"

int history_api_start(struct executions *history, struct job_stream *stream,
                      const struct frame *frame, struct error *err);
