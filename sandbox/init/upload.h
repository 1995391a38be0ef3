/* Receives the files of one request. Each replaces its target only once it is whole. */
#pragma once

#include "sandbox/init/stream.h"

int upload_start(struct stream *stream, const struct frame *path, struct error *err);
