/* Sends an execution's lines up a stream, as fast as that takes them, until the last. */
#pragma once

#include "sandbox/init/core/job_stream.h"
#include "sandbox/init/history/execution.h"

/* Accepts the request, and takes over the stream. from must not be past the line_count. */
int event_stream_start(struct job_stream *stream, struct execution *execution,
                       enum follower_role role, uint64_t from, struct error *err);
