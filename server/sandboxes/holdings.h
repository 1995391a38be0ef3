/* What the supervisor holds of sandboxes, as one server writes it and the next one reads it. */
#pragma once

#include "sandbox/confine/disk.h"
#include "sandbox/confine/spec.h"
#include "server/base/secret.h"
#include "server/host/supervision.h"

enum holding_kind {
    HOLDING_OF_INSTANCE = 1,
    HOLDING_OF_LINK,
};

struct instance_holding {
    uint32_t kind, slot;
    uint64_t serial;
    pid_t pid;
    uint32_t socket_count;
    struct disk disk;
    struct sandbox_limits limits;
    char origin[SECRET_HASH_BYTES]; /* as in struct template_view */
};

/* After the sockets come the locks that keep its runtime, build and image from being removed. */
enum instance_holding_fd {
    HELD_PROCESS,
    HELD_CONTROL,
    HELD_LIVE_RECORD,
    HELD_FIRST_SOCKET,
};

/* A sandbox's link to an earlier server's egress, which still relays its open connections. */
struct link_holding {
    uint32_t kind;
    uint64_t serial;
    char policy[SECRET_HASH_BYTES];
};

enum link_holding_fd {
    HELD_EGRESS,
    HELD_LINK,
    HELD_LINK_FD_COUNT,
};

/* False if it is of another kind, or malformed. */
bool holding_read_instance(const struct holding *holding, struct instance_holding *out);
bool holding_read_link(const struct holding *holding, struct link_holding *out);
