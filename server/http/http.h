/* libmicrohttpd on our event loop. Handlers see only request.h. */
#pragma once

#include "server/http/request.h"
#include "server/http/tls.h"

#include <ev.h>

struct http_server;

/* Called once a request's headers are in. It must reply, or admit it and attach an owner. */
typedef void http_handler_fn(void *context, struct request *request);

/* Takes over listen_fd. tls is NULL for plain HTTP, and else must outlive the server. */
int http_server_new(struct ev_loop *loop, int listen_fd, const struct tls *tls,
                    http_handler_fn *handler, void *context, struct http_server **out,
                    struct error *err);
/* Whether a request that showed credentials has yet to get the last of its reply. */
bool http_server_is_answering(const struct http_server *server);
/* Closes the connection of each request across keys whose key is no longer an administrator's. */
void http_server_cut_former_admins(struct http_server *server,
                                   bool (*is_admin)(void *context, const char *hash),
                                   void *context);

/* For giving way to a successor. First, each reply closes its connection. */
void http_server_set_closing(struct http_server *server, bool closes);
/* New connections wait in the listener's queue. */
void http_server_set_accepting(struct http_server *server, bool accepts);
/* The requests that a handler has yet to finish with, or that are just arriving. */
size_t http_server_count_unanswered(const struct http_server *server);
/*
 * Gives each connection to pass once it is idle, since its client may use it at any moment. The
 * socket is borrowed. With TLS it can only be closed. The server can no longer be freed.
 */
void http_server_retire(struct http_server *server, void (*pass)(void *owner, int fd), void *owner);
bool http_server_has_requests(const struct http_server *server);
/* Takes over a connection that was passed. */
void http_server_add_connection(struct http_server *server, int fd);

/* For a server that is about to exit. See request_set_farewell. */
void http_server_say_farewell(struct http_server *server);
/* Closes every connection. Owners of unfinished requests get on_close. */
void http_server_free(struct http_server *server);
