/* Messages on a stream socket: a header, then that many bytes. channel.h is the non-blocking side.
 */
#pragma once

#include "common/buffer.h"

struct frame_header {
    uint32_t type;
    uint32_t size;
};

struct frame {
    uint32_t type;
    size_t size;
    const char *payload; /* borrowed, and not NUL-terminated */
};

/* Descriptors that came with a frame's header, owned until taken with take_fd. */
#define FRAME_MAX_FDS 2
struct frame_fds {
    int fds[FRAME_MAX_FDS];
    size_t count;
};

#define AUTO_FRAME_FDS AUTO(frame_fds_done)
void frame_fds_done(struct frame_fds *fds);

/* Blocking. Each returns 0 or a negative errno; -EPIPE when the peer has gone. */
int frame_write(int fd, uint32_t type, const void *payload, size_t size);
/* The payload lives in storage until its next use. -EMSGSIZE past max_bytes. */
int frame_read(int fd, size_t max_bytes, struct buffer *storage, struct frame *out);
/* Descriptors that the process has no room for are dropped, so check their count. */
int frame_read_with_fds(int fd, size_t max_bytes, struct buffer *storage, struct frame *out,
                        struct frame_fds *fds);
