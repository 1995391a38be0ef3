/* Carries bytes between a stream and one of the sandbox's own TCP servers, without reading them. */
#pragma once

#include "sandbox/init/core/job_stream.h"

int port_stream_start(struct job_stream *stream, const struct frame *frame, struct error *err);
