/* hutchd's end of the supervisor, which server/supervisor/main.c describes. */
#pragma once

#include "common/buffer.h"
#include "server/supervisor/protocol.h"

#include <ev.h>

#define HOLDING_MAX_BYTES 256

/* What an earlier server had the supervisor hold. It is no more to be trusted than that server. */
struct holding {
    char payload[HOLDING_MAX_BYTES];
    size_t size;
    int fds[PACKET_MAX_FDS]; /* owned until taken with take_fd */
    size_t fd_count;
};

struct supervision {
    int fd;
    pid_t supervisor;
    uint32_t generation; /* 0 for the first server */
    bool follows_crash;
    bool is_serving;

    ev_io watcher;
    struct orders orders;
    struct buffer holdings; /* of struct holding */
    bool may_take_over;
    struct error failure; /* in receiving the holdings; its code is 0 if there was none */
    void (*on_connection)(void *owner, int fd);          /* takes it over; may be NULL */
    void (*on_use)(void *owner, const char *sandbox_id); /* only from the loop; may be NULL */
    void (*on_traffic)(void *owner, const void *message, size_t size); /* may be NULL */
    void *owner;
};

#define SUPERVISION_NONE ((struct supervision){ .fd = -1 })

struct supervisor_request {
    char **argv;
    const int *fds; /* that each successor inherits under the same numbers; -1 is passed over */
    size_t fd_count;
    struct supervisor_setup setup; /* but for the first server and the service manager */
};

/* Forks, and returns in the child. This process becomes the supervisor. */
int supervision_begin(struct supervision *supervision, struct supervisor_request *request,
                      struct error *err);
/*
 * If a supervisor started this process, sets the descriptor and copies the foundation. After a
 * failure, supervision_report_failure still works if the descriptor is set.
 */
int supervision_join(struct supervision *supervision, void *foundation, size_t size,
                     struct error *err);
/* After a change of uid, which undoes it. */
int supervision_tie(const struct supervision *supervision, struct error *err);
/* From now on messages are taken in. If the supervisor has gone, the process exits. */
void supervision_watch(struct supervision *supervision, struct ev_loop *loop);
/* Blocks until one more message has been taken in. */
void supervision_receive(struct supervision *supervision);
void supervision_drop_holdings(struct supervision *supervision);
/* Says that the exit is meant. */
void supervision_done(struct supervision *supervision);

/* Never waits, and gives -EAGAIN instead. */
int supervision_hold(const struct supervision *supervision, const void *payload, size_t size,
                     const int *fds, size_t fd_count, struct error *err);
/* Never waits either. The serving server's on_use hears of it, as a rule. */
void supervision_report_use(const struct supervision *supervision, const char *sandbox_id);
/* The same, for its on_traffic. Returns whether it was sent. */
bool supervision_report_traffic(const struct supervision *supervision, const void *message,
                                size_t size);
/* These wait briefly if the supervisor is behind. */
int supervision_say(const struct supervision *supervision, enum supervision_message type,
                    struct error *err);
int supervision_lend(const struct supervision *supervision, const void *payload, size_t size,
                     const int *fds, size_t fd_count, struct error *err);
void supervision_pass_connection(const struct supervision *supervision, int fd);
void supervision_report_failure(const struct supervision *supervision, const struct error *err);
/* NAME=value lines for a service manager. One that is busy is waited for only if must_arrive. */
PRINTF_LIKE(3)
void supervision_notify(const struct supervision *supervision, bool must_arrive, const char *format,
                        ...);
