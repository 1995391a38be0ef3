/* One hutchd, as the supervisor sees it. */
#pragma once

#include "server/supervisor/protocol.h"

#include <ev.h>

struct child;

struct child_ops {
    /* The callee may take the packet's descriptors. */
    void (*on_packet)(void *owner, struct child *child, struct packet *packet);
    /* After its last packet. It is freed when this returns. */
    void (*on_exit)(void *owner, struct child *child, int status);
};

struct child {
    struct ev_loop *loop;
    const struct child_ops *ops;
    void *owner;
    ev_io link;
    ev_child process;
    ev_timer deadline;
    struct orders orders; /* as last sent */
    bool has_finished;
    struct error failure; /* the first reason for its end; its code is 0 if there is none */
};

/* For one that is running already. Takes the socket. NULL if out of memory. */
struct child *child_new(struct ev_loop *loop, pid_t pid, int socket, const struct child_ops *ops,
                        void *owner);
/* command is the program's path, and then its whole argv. */
int child_start(struct ev_loop *loop, char **command, const struct welcome *welcome,
                const struct child_ops *ops, void *owner, struct child **out, struct error *err);

/* One that does not listen is killed. */
void child_give_orders(struct child *child, struct orders orders);
/* Kills it after so long, unless this is called again. 0 is for never. */
void child_set_deadline(struct child *child, double seconds);
void child_kill(struct child *child, const struct error *reason);

/* Both ends block, but not for long. */
int child_socket_pair(int pair[2], struct error *err);
/* In a fork that is to be a server. */
int child_settle_in(pid_t supervisor);
