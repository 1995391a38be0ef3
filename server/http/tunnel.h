/*
 * A connection that has left HTTP for another protocol. libmicrohttpd keeps it suspended, and the
 * bytes are moved here, through its TLS session if it has one. Its own upgrade would add a pair of
 * sockets and a second copy to every TLS connection.
 */
#pragma once

#include "common/buffer.h"

#include <ev.h>
#include <gnutls/gnutls.h>

/* Only on_over may free the tunnel. */
struct tunnel_ops {
    /* Returns false to take none of it, which holds the client back until tunnel_wake. */
    bool (*on_input)(void *owner, const char *data, size_t size);
    void (*on_input_end)(void *owner);
    void (*on_output)(void *owner); /* some has been sent */
    void (*on_over)(void *owner);   /* all has been sent, or the connection has failed */
};

struct tunnel;

/* Sends what is put in out, and borrows it and the connection. NULL if out of memory. */
struct tunnel *tunnel_new(struct ev_loop *loop, int fd, gnutls_session_t tls, struct buffer *out,
                          const struct tunnel_ops *ops, void *owner);
void tunnel_free(struct tunnel *tunnel);

/* There is more in out, or room for input. */
void tunnel_wake(struct tunnel *tunnel);
/* Sends what the socket has room for now, without the loop. */
void tunnel_flush(struct tunnel *tunnel);
/* Nothing more will be put in out. */
void tunnel_end_output(struct tunnel *tunnel);
/* The client has stopped sending. What is under way now gets a bounded time. */
void tunnel_note_hangup(struct tunnel *tunnel);
