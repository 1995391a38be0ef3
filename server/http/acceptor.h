/*
 * Accepts connections in libmicrohttpd's place. Once out of descriptors, its own loop accepts no
 * more until a connection closes, whatever else is freed; and if none is open, it spins.
 */
#pragma once

#include <ev.h>
#include <stdbool.h>

struct MHD_Daemon;

struct acceptor {
    struct ev_loop *loop;
    struct MHD_Daemon *daemon;
    ev_io listener;
    ev_timer rest; /* active while the listener is not */
    double warned_at;
};

/* Takes over listen_fd. */
void acceptor_init(struct acceptor *acceptor, struct ev_loop *loop, int listen_fd,
                   struct MHD_Daemon *daemon);
void acceptor_set_accepting(struct acceptor *acceptor, bool accepts);
void acceptor_done(struct acceptor *acceptor);
