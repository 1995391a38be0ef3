/*
 * Frames on a stream socket, driven by the event loop.
 *
 * The peer may run user code, so a length is checked before anything is allocated for it, and one
 * bad frame closes the channel. Nothing here blocks. Callbacks run only from the loop or from
 * channel_read_remaining, and may free the channel.
 */
#pragma once

#include "common/error.h"
#include "common/frame.h"

#include <ev.h>

struct channel;

struct channel_ops {
    void (*on_frame)(void *owner, const struct frame *frame);
    /* EPIPE if the peer closed, EMSGSIZE for an oversized frame. The last callback. */
    void (*on_close)(void *owner, int code);
    /* Optional: what was queued has been sent. */
    void (*on_drain)(void *owner);
};

/* Takes over fd, even when it fails, which it does with NULL if out of memory. */
struct channel *channel_new(struct ev_loop *loop, int fd, size_t max_frame_bytes,
                            const struct channel_ops *ops, void *owner);
/* The same, but takes the socket over only if it succeeds. */
struct channel *channel_try_new(struct ev_loop *loop, int *socket, size_t max_frame_bytes,
                                const struct channel_ops *ops, void *owner);
void channel_free(struct channel *channel);
/* These two first send what is queued and then a frame, if the socket has room. They need no
 * memory. */
void channel_free_with_frame(struct channel *channel, uint32_t type, const void *payload,
                             size_t size);
void channel_free_with_error(struct channel *channel, const struct error *err);
/*
 * First sends an empty frame, even to a peer that is not reading. Queued frames are dropped, apart
 * from one that has begun to leave. It needs no memory.
 */
void channel_free_with_farewell(struct channel *channel, uint32_t type);
/* For an owner that could not make a frame: only the earlier ones are sent, then on_close comes. */
void channel_fail(struct channel *channel, int code);
void channel_set_owner(struct channel *channel, const struct channel_ops *ops, void *owner);
/* It goes on in that loop just as it was, paused or not. */
void channel_set_loop(struct channel *channel, struct ev_loop *loop);

/* These queue; a failure shows as on_close. A sender of bulk stops while congested. */
void channel_send(struct channel *channel, uint32_t type, const void *payload, size_t size);
/* The descriptors are copied, and arrive with the frame's header. Failing harms nothing. */
#define CHANNEL_MAX_FDS 2
int channel_send_with_fds(struct channel *channel, uint32_t type, const void *payload, size_t size,
                          const int *fds, size_t fd_count);
void channel_send_data(struct channel *channel, const void *data, size_t size);
/*
 * One DATA frame of bytes that wait in a pipe, without copying them. Until on_drain or on_close,
 * send nothing else and keep the pipe open. SIGPIPE must be ignored.
 */
void channel_send_from_pipe(struct channel *channel, int pipe_fd, size_t size);
void channel_send_error(struct channel *channel, const struct error *err);
bool channel_is_congested(const struct channel *channel);
/* Whether it holds large buffers, which makes it costly to keep idle. */
bool channel_has_carried_bulk(const struct channel *channel);
/* Small frames wait this long at most, or until a flush, so that the peer wakes once for all. */
void channel_hold(struct channel *channel, double seconds);
void channel_flush(struct channel *channel);

/* While paused nothing is read, so the peer stalls and its departure goes unnoticed. */
void channel_set_paused(struct channel *channel, bool paused);
bool channel_peer_has_left(const struct channel *channel);
/* Until the owner changes, it is asked after each read whether that must wait, and reading too. */
void channel_set_gate(struct channel *channel, bool (*must_withhold)(void *owner));
/* If frames are withheld, ends any pause and asks again, from the loop. */
void channel_offer_withheld(struct channel *channel);
/* Delivers the frames that a dead peer left in the socket, paused or not. */
void channel_read_remaining(struct channel *channel);
