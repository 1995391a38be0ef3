/*
 * Acts when the server's memory runs short, before Linux does. Linux would kill the largest
 * process, which may be a small neighbour's, since it counts no files.
 *
 * Once less than a margin is available, each sandbox that grows is braked, which means frozen.
 * The largest user then pays (payment.h), and the brakes come off when the margin is back. While
 * nothing grows nobody pays, unless half of the margin has gone too.
 */
#pragma once

#include "common/base.h"

#include <ev.h>

struct registry;

struct shortage {
    ev_timer timer;
    unsigned processor_count;
    uint64_t margin_bytes;
    bool is_on;
    uint64_t available_bytes; /* at the last look */
    uint64_t surveyed_bytes;  /* what was available at the last survey */
    uint64_t payer_serial;    /* of the instance whose memory is awaited, or 0 */
    double awaited_until;     /* monotonic */
};

/* One sandbox's part in the present shortage. */
struct shortage_part {
    uint64_t base_bytes; /* from which its growth is measured; 0 until it is surveyed */
    bool is_paying;
};

void shortage_start(struct registry *registry);
void shortage_stop(struct registry *registry);
/* How much must be available for a sandbox to start: --min-free-mb, or more than the margin. */
uint64_t shortage_floor_bytes(const struct registry *registry);
/* Whether so little is available that even a key's reserve cannot be honoured. */
bool shortage_is_critical(const struct registry *registry, uint64_t available_bytes);
