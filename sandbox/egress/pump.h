/*
 * Moves bytes both ways between two sockets. Each direction ends by itself, so a half-close is
 * passed on, and holds at most one read, so a slow peer slows the other and costs no memory.
 */
#pragma once

#include "common/buffer.h"
#include "sandbox/egress/name_check.h"

#include <ev.h>

#define PUMP_READ_BYTES (256 * KIB)

enum pump_side {
    PUMP_SANDBOX,
    PUMP_REMOTE,
};

enum pump_ending {
    PUMP_FINISHED,
    PUMP_BROKEN,
    PUMP_REFUSED, /* by the name check; err says why */
};

struct pump_flow {
    struct buffer held;
    size_t approved_bytes; /* at the start of held */
    bool source_ended, ended;
    bool source_was_reset; /* a write found that out, so a read will see a plain end */
};

struct pump {
    struct ev_loop *loop;
    const int *pipe_fds;
    struct name_check check; /* may be set before pump_start */
    void (*on_end)(void *owner, enum pump_ending ending, const struct error *err);
    void (*on_read)(void *owner, enum pump_side from, size_t size); /* may be NULL */
    void *owner;
    ev_io sockets[2];
    struct pump_flow flows[2]; /* by the side that they come from */
    ev_timer half_closed_timeout;
};

/* Zero it and set what comes before sockets. The caller keeps the descriptors. */
void pump_start(struct pump *pump, int sandbox_fd, int remote_fd);
void pump_done(struct pump *pump);
