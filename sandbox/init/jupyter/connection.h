/* A MESSAGE_JUPYTER stream, which carries one client's WebSocket. */
#pragma once

#include "sandbox/init/jupyter/kernel.h"

int jupyter_connection_start(struct jupyter_kernels *kernels, struct contexts *contexts,
                             struct job_stream *stream, const struct frame *language,
                             struct error *err);
