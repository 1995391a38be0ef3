/*
 * A request that is waiting for us is suspended, or libmicrohttpd would spin on it.
 *
 * libmicrohttpd misses a client's leaving in two cases: while the request is suspended, and when
 * the end of the stream arrives together with data. So every socket is watched here as well.
 */
#include "server/http/internal.h"

#include "server/http/acceptor.h"
#include "server/http/admission.h"
#include "server/http/handshake.h"
#include "server/http/head.h"

#include <fcntl.h>
#include <math.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

/* Those that have lost their seat, which libmicrohttpd still counts until its next pass. */
#define CLOSING_CONNECTIONS_MAX 64U
/* Holds the headers, and one piece of a body. libmicrohttpd zeroes all of it after each request. */
#define CONNECTION_MEMORY_BYTES (128 * KIB)
/* A pass moves one piece for each connection. After several, a sandbox gets them in one write. */
#define PASSES_PER_TURN 8
#define BULK_PIECE_BYTES (8 * KIB)
/* Above the five minutes for which the Python SDK keeps a connection. */
#define IDLE_TIMEOUT_SECONDS 640U
#define HEAD_TIMEOUT_SECONDS 30.0
#define STRANGER_BODY_TIMEOUT_SECONDS 5.0
/* A client that has sent nothing by then has opened the connection for later. */
#define FIRST_REQUEST_SECONDS 0.25
/* Else a later libmicrohttpd queues new connections unseen, and a handover would miss them. */
#if MHD_VERSION >= 0x00097707
#define ONE_THREAD MHD_USE_NO_THREAD_SAFETY
#else
#define ONE_THREAD 0
#endif
#define HUNG_UP_TIMEOUT_SECONDS 2U
/* A client sees an error only if its upload is read to the end. Past these it is cut off. */
#define DISCARD_REFUSED_MAX_BYTES (64 * (uint64_t)MIB)
#define DISCARD_ACCEPTED_MAX_BYTES (16 * (uint64_t)KIB * MIB)

struct http_server {
    struct ev_loop *loop;
    struct MHD_Daemon *daemon;
    http_handler_fn *handler;
    void *context;
    LIST_HEAD(, request) requests;
    LIST_HEAD(, client) clients;
    bool closes_connections;
    void (*pass_connection)(void *owner, int fd); /* NULL until it is retired */
    void *pass_owner;
    ev_io daemon_watcher;
    ev_timer daemon_timer;
    ev_idle run_soon;
    ev_io hangup_watcher; /* on an epoll set of the sockets, since libev lacks RDHUP */
    bool uses_tls;
    bool took_bulk; /* in this pass: a large piece of some request's body */
    struct handshakes handshakes;
    struct stalls stalls;
    struct admission admission;
    struct acceptor acceptor;
};

struct client {
    struct MHD_Connection *connection;
    struct seat seat;
    struct handshake handshake;
    struct raw_target target;
    char *target_text;       /* of its latest request; NULL if there was no memory */
    struct request *request; /* the current one, if any */
    bool hung_up, is_closing;
    ev_tstamp request_due_by; /* a request has begun to arrive, or soon should; else 0 */
    LIST_ENTRY(client) link;
};

static void run_daemon(struct http_server *server)
{
    ev_idle_stop(server->loop, &server->run_soon);
    ev_timer_stop(server->loop, &server->daemon_timer);
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    for (int pass = 0; pass < PASSES_PER_TURN && timeout_ms == 0; pass++) {
        server->took_bulk = false;
        MHD_run(server->daemon);
        handshakes_park(&server->handshakes);
        if (MHD_get_timeout(server->daemon, &timeout_ms) == MHD_NO)
            return;
        if (timeout_ms == 0)
            stalls_check(&server->stalls);
        if (!server->took_bulk)
            break;
    }
    if (timeout_ms == 0) {
        ev_idle_start(server->loop, &server->run_soon);
        return;
    }
    ev_timer_set(&server->daemon_timer, (double)timeout_ms / 1000, 0);
    ev_timer_start(server->loop, &server->daemon_timer);
}

static void on_daemon_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    run_daemon(watcher->data);
}

static void on_daemon_timer(UNUSED struct ev_loop *loop, ev_timer *watcher, UNUSED int events)
{
    run_daemon(watcher->data);
}

static void on_run_soon(UNUSED struct ev_loop *loop, ev_idle *watcher, UNUSED int events)
{
    run_daemon(watcher->data);
}

static void drop(struct request *request)
{
    LOG_WITHIN(&request->trace.log);
    const struct request_ops *ops = take_pointer(&request->ops);
    request->dropped = true;
    tunnel_free(take_pointer(&request->tunnel));
    if (ops)
        ops->on_close(request->owner);
    http_resume(request);
}

void http_suspend(struct request *request)
{
    stall_ignore(&request->stall);
    request->suspended = true;
    MHD_suspend_connection(request->connection);
    if (request->client->hung_up)
        drop(request);
}

void http_resume(struct request *request)
{
    if (request->tunnel)
        (request->out_state == BODY_OPEN ? tunnel_wake : tunnel_end_output)(request->tunnel);
    if (!request->suspended || request->tunnel)
        return;
    request->suspended = false;
    if (!request->body_is_read && !request->reply_is_queued)
        stall_watch(&request->stall);
    MHD_resume_connection(request->connection);
    ev_idle_start(request->server->loop, &request->server->run_soon); /* resuming wakes nothing */
}

static void on_body_stuck(void *owner)
{
    struct request *request = owner;
    seat_evict(&request->client->seat);
}

static void on_body_quiet(void *owner)
{
    struct request *request = owner;
    struct client *client = request->client;
    if (client->hung_up) {
        seat_evict(&client->seat);
        return;
    }
    /* libmicrohttpd's own timeout does not run while it is suspended. */
    if (!ev_is_active(&client->seat.deadline))
        seat_set_deadline(&client->seat, IDLE_TIMEOUT_SECONDS);
    request->suspended = true;
    MHD_suspend_connection(request->connection);
}

static void on_body_input(void *request)
{
    http_resume(request);
}

static void note_hangup(struct client *client)
{
    client->hung_up = true;
    if (client->request && client->request->tunnel) {
        tunnel_note_hangup(client->request->tunnel);
        return;
    }
    if (client->request && client->request->stall.state == STALL_QUIET)
        http_resume(client->request);
    if (client->request && client->request->suspended) {
        drop(client->request);
        return;
    }
    /* A fresh edge makes libmicrohttpd read the end; the timeout is for when data hides it again.
     */
    shutdown(client->seat.fd, SHUT_RD);
    MHD_set_connection_option(client->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              HUNG_UP_TIMEOUT_SECONDS);
}

static void on_hangup(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    run_daemon(watcher->data); /* it takes the last data first, and may close some by itself */
    struct epoll_event hangups[64];
    int count = epoll_wait(watcher->fd, hangups, ARRAY_SIZE(hangups), 0);
    for (int i = 0; i < count; i++)
        note_hangup(hangups[i].data.ptr);
}

static struct client *client_new(struct http_server *server, struct MHD_Connection *connection)
{
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    AUTO_FREE struct client *client = malloc(sizeof *client);
    struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = client };
    if (!client || epoll_ctl(server->hangup_watcher.fd, EPOLL_CTL_ADD, fd, &event) < 0) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *client = (struct client){ .connection = connection,
                               .request_due_by = ev_now(server->loop) + FIRST_REQUEST_SECONDS };
    LIST_INSERT_HEAD(&server->clients, client, link);
    seat_take(&client->seat, &server->admission, fd);
    seat_set_deadline(&client->seat, HEAD_TIMEOUT_SECONDS);
    if (server->uses_tls)
        handshake_begin(&client->handshake, &server->handshakes, connection, fd);
    return take_pointer(&client);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http_server *server = context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = client_new(server, connection);
        return;
    }
    AUTO_FREE struct client *client = take_pointer(state);
    if (!client)
        return;
    /* Closing would not be enough while a fork of the server still holds the socket. */
    epoll_ctl(server->hangup_watcher.fd, EPOLL_CTL_DEL, client->seat.fd, NULL);
    LIST_REMOVE(client, link);
    handshake_end(&client->handshake);
    seat_leave(&client->seat);
    free(client->target_text);
}

static struct client *client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

const char *request_target(const struct request *request)
{
    return request->client->target_text;
}

bool request_uses_tls(const struct request *request)
{
    return request->server->uses_tls;
}

int request_admit(struct request *request, const struct claim *claim, struct error *err)
{
    request->traffic = claim->traffic;
    request->admin = claim->is_across_keys ? claim->owner : NULL;
    return seat_begin_request(&request->client->seat, claim, err);
}

int request_hold_bytes(struct request *request, size_t bytes, struct error *err)
{
    return seat_hold_bytes(&request->client->seat, bytes, err);
}

bool request_server_is_full(const struct request *request, size_t tenant_count)
{
    return admission_is_full(&request->server->admission, tenant_count);
}

static void renew_deadline(struct seat *seat)
{
    seat_set_deadline(seat, seat_is_admitted(seat) ? 0 : STRANGER_BODY_TIMEOUT_SECONDS);
}

static void await_body(struct request *request)
{
    renew_deadline(&request->client->seat);
    stall_watch(&request->stall);
}

static enum MHD_Result queue_reply(struct request *request)
{
    if (request->server->closes_connections)
        request_add_reply_header(request, MHD_HTTP_HEADER_CONNECTION, "close");
    if (!request->response)
        return MHD_NO;
    request->client->is_closing = request->server->closes_connections;
    request->reply_is_queued = true;
    stall_ignore(&request->stall);
    return MHD_queue_response(request->connection, request->status, request->response);
}

/* A reply that is queued here, before the body, also closes the connection. */
static enum MHD_Result begin_request(struct request *request, const char *version)
{
    trace_begin(&request->trace, request_header(request, TRACE_HEADER),
                MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
                    ->client_addr);
    LOG_WITHIN(&request->trace.log);
    struct error err;
    if (head_check(request->connection, request->method, &request->client->target, version, &err) <
        0) {
        request_reply_error(request, err.code == E2BIG ? 431 : 400, err.message);
        return queue_reply(request);
    }
    request->server->handler(request->server->context, request);

    await_body(request);
    request->discard_budget_bytes =
        request->status ? DISCARD_REFUSED_MAX_BYTES : DISCARD_ACCEPTED_MAX_BYTES;
    if (request->status && (request_header(request, "Expect") ||
                            request_declared_length(request) > DISCARD_REFUSED_MAX_BYTES))
        return queue_reply(request);
    return MHD_YES;
}

static enum MHD_Result receive_body(struct request *request, const char *data, size_t *size)
{
    request->server->took_bulk |= *size >= BULK_PIECE_BYTES;
    await_body(request);
    if (request->ops && request->ops->on_body) {
        size_t taken = request->ops->on_body(request->owner, data, *size);
        request_count(request, (struct traffic){ .received_bytes = taken });
        *size -= taken;
    }
    if (*size == 0)
        return MHD_YES;
    if (request->ops && request->ops->on_body) {
        http_suspend(request);
        return MHD_YES;
    }
    if (*size > request->discard_budget_bytes)
        return MHD_NO;
    request_count(request, (struct traffic){ .received_bytes = *size });
    request->discard_budget_bytes -= *size;
    *size = 0;
    return MHD_YES;
}

static bool on_tunnel_input(void *owner, const char *data, size_t size)
{
    const struct request *request = owner;
    if (request->ops && request->ops->on_body(request->owner, data, size) == 0)
        return false;
    request_count(request, (struct traffic){ .received_bytes = size });
    return true;
}

static void on_tunnel_input_end(void *owner)
{
    const struct request *request = owner;
    if (request->ops)
        request->ops->on_body_end(request->owner);
}

static void on_tunnel_output(void *owner)
{
    const struct request *request = owner;
    if (request->ops && !request_is_congested(request))
        request->ops->on_drain(request->owner);
}

static void on_tunnel_over(void *owner)
{
    struct request *request = owner;
    request->tunnel_ended_well = request->out_state == BODY_COMPLETE;
    drop(request);
}

static enum MHD_Result open_tunnel(struct request *request)
{
    static const struct tunnel_ops ops = { on_tunnel_input, on_tunnel_input_end, on_tunnel_output,
                                           on_tunnel_over };
    struct http_server *server = request->server;
    gnutls_session_t tls =
        server->uses_tls
            ? MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)
                  ->tls_session
            : NULL;
    request->tunnel =
        tunnel_new(server->loop, request->client->seat.fd, tls, &request->out, &ops, request);
    if (!request->tunnel)
        return MHD_NO;
    http_suspend(request);
    if (request->tunnel && request->out_state != BODY_OPEN)
        tunnel_end_output(request->tunnel);
    return MHD_YES;
}

static enum MHD_Result await_reply(struct request *request)
{
    if (!request->body_is_read) {
        request->body_is_read = true;
        renew_deadline(&request->client->seat);
        if (request->ops && request->ops->on_body_end)
            request->ops->on_body_end(request->owner);
    }
    if (request->status == MHD_HTTP_SWITCHING_PROTOCOLS)
        return open_tunnel(request);
    if (request->status)
        return queue_reply(request);
    http_suspend(request);
    return MHD_YES;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body, size_t *body_size, void **state)
{
    struct request *request = *state;
    if (request) {
        if (request->dropped)
            return MHD_NO;
        LOG_WITHIN(&request->trace.log);
        return *body_size ? receive_body(request, body, body_size) : await_reply(request);
    }

    struct client *client = client_of(connection);
    bool is_served = client && client->target_text && client->seat.state != SEAT_CLOSED;
    *state = request = is_served ? malloc(sizeof *request) : NULL;
    if (!request)
        return MHD_NO;
    *request = (struct request){ .server = context,
                                 .client = client,
                                 .connection = connection,
                                 .method = method,
                                 .path = path };
    stall_init(&request->stall, &request->server->stalls, client->seat.fd, request);
    client->request = request;
    client->request_due_by = 0;
    LIST_INSERT_HEAD(&request->server->requests, request, link);
    return begin_request(request, version);
}

static void *on_target(UNUSED void *context, const char *target, struct MHD_Connection *connection)
{
    struct client *client = client_of(connection);
    if (client) {
        client->target = head_note_target(target);
        free(client->target_text);
        client->target_text = strdup(target ?: "");
        client->request_due_by = INFINITY;
        seat_set_deadline(&client->seat, HEAD_TIMEOUT_SECONDS);
    }
    return NULL;
}

/* libmicrohttpd would shut the socket down. So it keeps the connection, suspended and emptied. */
static void give_up_connection(const struct http_server *server, struct client *client)
{
    struct seat *seat = &client->seat;
    if (client->hung_up || client->is_closing || seat->state == SEAT_CLOSED)
        return;
    AUTO_CLOSE int null_fd = server->uses_tls ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_fd < 0) {
        seat_evict(seat);
        return;
    }
    MHD_suspend_connection(client->connection);
    epoll_ctl(server->hangup_watcher.fd, EPOLL_CTL_DEL, seat->fd, NULL);
    server->pass_connection(server->pass_owner, seat->fd);
    dup3(null_fd, seat->fd, O_CLOEXEC);
    seat_leave(seat);
}

static void on_completed(UNUSED void *context, UNUSED struct MHD_Connection *connection,
                         void **state, enum MHD_RequestTerminationCode reason)
{
    struct request *request = take_pointer(state);
    if (!request)
        return;
    drop(request);
    stall_ignore(&request->stall);
    trace_end(&request->trace, request->status,
              reason != MHD_REQUEST_TERMINATED_COMPLETED_OK && !request->tunnel_ended_well);
    request->client->request = NULL;
    seat_end_request(&request->client->seat);
    if (request->server->pass_connection && reason == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        give_up_connection(request->server, request->client);
    LIST_REMOVE(request, link);
    if (request->response)
        MHD_destroy_response(request->response);
    buffer_done(&request->out);
    free(request);
}

static void start_watchers(struct http_server *server, int hangup_fd)
{
    int daemon_fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    ev_io_init(&server->daemon_watcher, on_daemon_readable, daemon_fd, EV_READ);
    ev_io_init(&server->hangup_watcher, on_hangup, hangup_fd, EV_READ);
    ev_init(&server->daemon_timer, on_daemon_timer);
    /* At the top priority an idle watcher runs on the loop's next turn, however busy it is. */
    ev_idle_init(&server->run_soon, on_run_soon);
    ev_set_priority(&server->run_soon, EV_MAXPRI);
    server->daemon_watcher.data = server->hangup_watcher.data = server;
    server->daemon_timer.data = server->run_soon.data = server;
    ev_io_start(server->loop, &server->daemon_watcher);
    ev_io_start(server->loop, &server->hangup_watcher);
    ev_idle_start(server->loop, &server->run_soon);
}

int http_server_new(struct ev_loop *loop, int listen_fd, const struct tls *tls,
                    http_handler_fn *handler, void *context, struct http_server **out,
                    struct error *err)
{
    AUTO_CLOSE int listener = listen_fd;
    AUTO_CLOSE int hangup_fd = epoll_create1(EPOLL_CLOEXEC);
    AUTO_FREE struct http_server *server = malloc(sizeof *server);
    struct rlimit open_files;
    if (hangup_fd < 0 || !server || getrlimit(RLIMIT_NOFILE, &open_files) < 0)
        return error_errno(err, "start the HTTP server");
    *server = (struct http_server){ .loop = loop,
                                    .handler = handler,
                                    .context = context,
                                    .uses_tls = tls != NULL,
                                    .handshakes = { .loop = loop, .run_soon = &server->run_soon } };
    server->stalls = (struct stalls){ .loop = loop,
                                      .uses_tls = tls != NULL,
                                      .on_stuck = on_body_stuck,
                                      .on_quiet = on_body_quiet,
                                      .on_input = on_body_input };
    admission_init(&server->admission, loop, open_files.rlim_cur);

    const struct MHD_OptionItem tls_options[] = {
        { tls ? MHD_OPTION_HTTPS_PRIORITIES : MHD_OPTION_END, 0, TLS_PRIORITIES },
        { MHD_OPTION_HTTPS_MEM_CERT, 0, tls ? tls->certificate.bytes : NULL },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls->key.bytes : NULL },
        { MHD_OPTION_END, 0, NULL },
    };
    /* clang-format off */
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | ONE_THREAD |
            (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, server,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_CONNECTION_LIMIT, server->admission.max_count + CLOSING_CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SECONDS,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server->daemon)
        return error_set(err, EIO, "libmicrohttpd could not start");
    start_watchers(server, take_fd(&hangup_fd));
    acceptor_init(&server->acceptor, loop, take_fd(&listener), server->daemon);
    *out = take_pointer(&server);
    return 0;
}

bool http_server_is_answering(const struct http_server *server)
{
    return server->admission.counts[SEAT_BUSY] + server->admission.counts[SEAT_GUEST] > 0;
}

void http_server_set_closing(struct http_server *server, bool closes)
{
    server->closes_connections = closes;
}

void http_server_set_accepting(struct http_server *server, bool accepts)
{
    acceptor_set_accepting(&server->acceptor, accepts);
}

size_t http_server_count_unanswered(const struct http_server *server)
{
    size_t count = 0;
    const struct client *client;
    LIST_FOREACH (client, &server->clients, link)
        count += client->request ? client->request->ops != NULL
                                 : ev_now(server->loop) < client->request_due_by;
    return count;
}

void http_server_retire(struct http_server *server, void (*pass)(void *owner, int fd), void *owner)
{
    acceptor_done(&server->acceptor);
    server->pass_connection = pass;
    server->pass_owner = owner;
    struct client *client;
    LIST_FOREACH (client, &server->clients, link)
        if (!client->request && isfinite(client->request_due_by))
            give_up_connection(server, client);
}

bool http_server_has_requests(const struct http_server *server)
{
    return !LIST_EMPTY(&server->requests);
}

void http_server_add_connection(struct http_server *server, int fd)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    if (server->uses_tls || getpeername(fd, (struct sockaddr *)&peer, &size) < 0)
        close_fd(&fd);
    else
        MHD_add_connection(server->daemon, fd, (struct sockaddr *)&peer, size);
}

void http_server_cut_former_admins(struct http_server *server,
                                   bool (*is_admin)(void *context, const char *hash), void *context)
{
    struct request *request;
    LIST_FOREACH (request, &server->requests, link)
        if (request->admin && !is_admin(context, request->admin))
            drop(request);
}

void http_server_say_farewell(struct http_server *server)
{
    struct request *request;
    LIST_FOREACH (request, &server->requests, link) {
        if (request->tunnel && request->ops && request->say_farewell) {
            request->say_farewell(request->owner);
            tunnel_flush(request->tunnel);
        }
    }
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    acceptor_done(&server->acceptor);
    MHD_run(server->daemon); /* sends the replies that are ready */
    http_server_say_farewell(server);
    struct request *request;
    LIST_FOREACH (request, &server->requests, link)
        drop(request); /* libmicrohttpd aborts if any is still suspended */
    handshakes_resume(&server->handshakes);

    ev_io_stop(server->loop, &server->daemon_watcher);
    ev_io_stop(server->loop, &server->hangup_watcher);
    ev_timer_stop(server->loop, &server->daemon_timer);
    MHD_stop_daemon(server->daemon);
    ev_idle_stop(server->loop, &server->run_soon);
    close_fd(&server->hangup_watcher.fd);
    free(server);
}
