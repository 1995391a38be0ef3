/*
 * The server's end of a WebSocket that carries text, on wslay. Messages pass in pieces, so none is
 * ever held whole. There are no extensions and no subprotocols.
 */
#pragma once

#include "server/http/request.h"

#include <ev.h>

enum websocket_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_GOING_AWAY = 1001,
    WEBSOCKET_NOT_TEXT = 1003,
    WEBSOCKET_TOO_BIG = 1009,
    WEBSOCKET_FAILED = 1011,
    WEBSOCKET_RESTARTING = 1012,
};

/* None of these may close the socket. */
struct websocket_ops {
    bool (*has_room)(void *owner); /* if not, the client is held back until websocket_resume */
    void (*on_text)(void *owner, const char *data, size_t size);
    void (*on_message_end)(void *owner);
    void (*on_drain)(void *owner);
    void (*on_close)(void *owner); /* perhaps in mid-message. The owner must forget the socket */
};

struct websocket;

/* -EINVAL unless it is a sound request to open one. */
int websocket_check(const struct request *request, struct error *err);
/* Answers a checked request whose body has ended, and takes it over. NULL if out of memory. */
struct websocket *websocket_accept(struct ev_loop *loop, struct request *request,
                                   size_t max_message_bytes, const struct websocket_ops *ops,
                                   void *owner);

void websocket_send(struct websocket *socket, const char *data, size_t size, bool ends_message);
bool websocket_is_congested(const struct websocket *socket);
void websocket_resume(struct websocket *socket);
/* The owner hears no more, and must forget the socket. A long reason is cut. */
void websocket_close(struct websocket *socket, enum websocket_code code, const char *reason);
