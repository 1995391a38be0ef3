/*
 * The socket on which `hutchd reload` asks for a replacement and hears how it went. Only the state
 * directory's owner can use it, and nothing is read from it.
 */
#pragma once

#include "common/error.h"

#include <ev.h>
#include <sys/un.h>

#define RELOAD_CALLERS_MAX 16

struct reload_socket {
    int state_fd;
    ev_io listener;
    void (*on_request)(void *owner);
    void *owner;
    int callers[RELOAD_CALLERS_MAX]; /* the oldest first */
    size_t caller_count, served_count;
};

/* Through the descriptor, since the folder's path may be too long for a socket's. */
struct sockaddr_un reload_socket_address(int state_fd);

int reload_socket_open(struct reload_socket *reloads, struct ev_loop *loop, int state_fd,
                       void (*on_request)(void *owner), void *owner, struct error *err);
/* The replacement that begins now is for those who have asked so far. */
void reload_socket_begin(struct reload_socket *reloads);
/* Tells them how it ended. failure is NULL if it succeeded. */
void reload_socket_answer(struct reload_socket *reloads, const struct error *failure);
void reload_socket_remove(const struct reload_socket *reloads);
