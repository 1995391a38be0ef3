/* MESSAGE_EXECUTE: a cell's request comes down a stream, and its events go back up. */
#pragma once

#include "sandbox/init/cells/contexts.h"

int cell_stream_start(struct contexts *contexts, struct job_stream *stream, const struct frame *key,
                      struct error *err);
