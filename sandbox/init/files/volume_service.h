/*
 * The calls on a volume's content, other than uploads and downloads. They are only for a utility
 * sandbox, where every path is resolved within the volume (see lookup_set_root).
 */
#pragma once

#include "sandbox/init/core/job_stream.h"

/* head is a MESSAGE_VOLUME_CALL. */
int volume_service_start(struct job_stream *stream, const struct frame *head, struct error *err);
