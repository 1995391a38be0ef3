/* Bytes that have crossed a boundary, as seen from Hutch's side of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct traffic {
    uint64_t sent_bytes, received_bytes;
};

static inline void traffic_add(struct traffic *total, struct traffic part)
{
    total->sent_bytes += part.sent_bytes;
    total->received_bytes += part.received_bytes;
}

static inline struct traffic traffic_subtract(struct traffic total, struct traffic part)
{
    return (struct traffic){ total.sent_bytes - part.sent_bytes,
                             total.received_bytes - part.received_bytes };
}

static inline bool traffic_is_none(struct traffic traffic)
{
    return traffic.sent_bytes == 0 && traffic.received_bytes == 0;
}
