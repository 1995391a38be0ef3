/*
 * What passes between the supervisor and each hutchd that it starts, as packets on a socket of
 * their own. main.c describes a replacement.
 */
#pragma once

#include "common/packet.h"
#include "server/base/log.h"

/*
 * A server takes over only from one with the same handover_version. That is a digest of the
 * headers that server/CMakeLists.txt lists, without their comments. Raise this number for a change
 * that those do not show: to the JSON that hutchd, init and init's programs exchange, to a live
 * record, to the structs within struct foundation, or to the format of the store or its archives.
 */
#define HANDOVER_NUMBER 1

/* These, struct welcome's first field and the first two messages never change. */
#define SUPERVISOR_PROGRAM "hutch-supervise"
#define SUPERVISION_VARIABLE "HUTCH_SUPERVISION_FD"
#define HANDOVER_VERSION_BYTES 32
extern const char handover_version[HANDOVER_VERSION_BYTES];

/* In the state directory. Connecting asks for a replacement, and the answer is one packet. */
#define RELOAD_SOCKET "reload"
#define FOUNDATION_MAX_BYTES (4 * KIB)

enum supervision_message {
    SUPERVISION_WELCOME = 1, /* to a successor: struct welcome */
    SUPERVISION_FAILED,      /* text: why a successor gives up, or why a server cannot give way */

    /* To a server. */
    SUPERVISION_ORDERS,    /* struct orders, whenever they change */
    SUPERVISION_TAKE_OVER, /* follows the last HOLD */

    /*
     * Descriptors, and a payload that the supervisor does not read. It keeps them until the first
     * is readable, and sends them in the same form to each successor.
     */
    SUPERVISION_HOLD,

    /* From a retired server to the serving one. */
    SUPERVISION_CONNECTION, /* a client's idle socket */
    SUPERVISION_IN_USE,     /* the id of a sandbox that a call keeps alive */

    /* From a server. */
    SUPERVISION_LEND,     /* as HOLD, but dropped if this replacement fails */
    SUPERVISION_PREPARED, /* a successor is ready to take over */
    SUPERVISION_RELEASED, /* its predecessor has come to a stand, and awaits orders */
    SUPERVISION_SERVING,  /* the sandboxes are this server's. Also the answer on RELOAD_SOCKET */
    SUPERVISION_FINISHED, /* it means to exit, so that is no crash */
    SUPERVISION_REPLACE,  /* it was sent the signal for a replacement */
    SUPERVISION_NOTIFY,   /* text for the service manager */
    SUPERVISION_NOTIFY_IF_IDLE,

    SUPERVISION_TRAFFIC, /* from a retired server to the serving one: see metering.h */
};

/* The first packet, from the process that is about to become the supervisor. */
struct supervisor_setup {
    pid_t first_pid;
    int first_fd, notify_fd, keeper_fd, state_fd;
    enum log_format log_format;
    enum log_level log_level;
    char foundation[FOUNDATION_MAX_BYTES];
};

struct welcome {
    char version[HANDOVER_VERSION_BYTES];
    uint32_t generation;    /* the first server's is 0 */
    uint32_t follows_crash; /* 0 or 1 */
    char foundation[FOUNDATION_MAX_BYTES];
};

enum replacement_stage {
    REPLACEMENT_NONE,
    REPLACEMENT_COMING, /* a successor is starting */
    REPLACEMENT_READY,  /* it waits for RELEASED */
    REPLACEMENT_DONE,   /* it serves */
};

struct orders {
    uint32_t stop_count; /* of signals */
    uint32_t drains;     /* 0 or 1 */
    uint32_t replacement_stage;
};
