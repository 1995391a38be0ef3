#include "sandbox/init/ports/port_stream.h"

#include "sandbox/confine/network.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#define READ_BYTES (64 * KIB)
#define QUEUED_MAX_BYTES (64 * KIB) /* and one more read of the channel */
/* The last of the sandbox's own addresses, where only a server on all addresses listens. */
#define UNNAMED_ADDRESS 0x7F3FFFFE
#define LOOK_SECONDS 1.0

struct port_stream {
    struct job_stream *stream;
    struct port_request request; /* less the addresses that have been tried */
    ev_io reader, writer;        /* on the socket, which is -1 between attempts */
    ev_timer look;               /* active while the channel is paused */
    struct buffer queued;        /* for the server */
    bool is_connected, input_has_ended, server_is_deaf;
};

static struct ev_loop *loop_of(const struct port_stream *port)
{
    return port->stream->init->loop;
}

static void close_socket(struct port_stream *port)
{
    ev_io_stop(loop_of(port), &port->reader);
    ev_io_stop(loop_of(port), &port->writer);
    close_fd(&port->reader.fd);
}

static void set_paused(struct port_stream *port, bool is_paused)
{
    channel_set_paused(port->stream->channel, is_paused);
    (is_paused ? ev_timer_start : ev_timer_stop)(loop_of(port), &port->look);
}

static void port_stream_free(void *job)
{
    struct port_stream *port = job;
    set_paused(port, false);
    close_socket(port);
    buffer_done(&port->queued);
    free(port);
}

static void fail(struct port_stream *port, const struct error *err)
{
    job_stream_fail(port->stream, err);
    port_stream_free(port);
}

/* A paused channel would never notice that hutchd has closed it. */
static void on_look_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct port_stream *port = timer->data;
    if (channel_peer_has_left(port->stream->channel))
        set_paused(port, false);
}

static int dial(uint16_t port, enum port_address where)
{
    struct sockaddr_in v4 = network_loopback_address(port);
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6,
                               .sin6_port = htons(port),
                               .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    if (where == PORT_AT_ANY_ADDRESS)
        v4.sin_addr.s_addr = htonl(UNNAMED_ADDRESS);
    bool is_v6 = where == PORT_AT_LOCALHOST_V6;
    AUTO_CLOSE int fd =
        socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0)
        return -errno;
    int result = is_v6 ? connect(fd, (struct sockaddr *)&v6, sizeof v6)
                       : connect(fd, (struct sockaddr *)&v4, sizeof v4);
    return result < 0 && errno != EINPROGRESS ? -errno : take_fd(&fd);
}

static int dial_next(struct port_stream *port, struct error *err)
{
    while (port->request.addresses) {
        enum port_address where = port->request.addresses & -port->request.addresses;
        port->request.addresses &= (uint16_t)~where;
        int fd = dial(port->request.port, where);
        if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS)
            return error_set(err, EAGAIN, "the sandbox cannot open another connection: %s",
                             strerror(-fd));
        if (fd < 0)
            continue;
        ev_io_set(&port->reader, fd, EV_READ);
        ev_io_set(&port->writer, fd, EV_WRITE);
        ev_io_start(loop_of(port), &port->writer);
        return 0;
    }
    return error_set(err, ECONNREFUSED, "nothing listens on the port");
}

/* A server may answer and stop reading, so a failed write only ends the input. */
static void send_queued(struct port_stream *port)
{
    struct buffer *queued = &port->queued;
    if (port->is_connected && buffer_size(queued) > 0) {
        ssize_t count = send(port->writer.fd, buffer_data(queued), buffer_size(queued),
                             MSG_DONTWAIT | MSG_NOSIGNAL);
        port->server_is_deaf = count < 0 && errno != EAGAIN && errno != EINTR;
        buffer_consume(queued, port->server_is_deaf ? buffer_size(queued) : (size_t)MAX(count, 0));
    }
    set_paused(port, buffer_size(queued) >= QUEUED_MAX_BYTES);
    if (!port->is_connected)
        return;
    (buffer_size(queued) > 0 ? ev_io_start : ev_io_stop)(loop_of(port), &port->writer);
    if (buffer_size(queued) == 0 && port->input_has_ended)
        shutdown(port->writer.fd, SHUT_WR);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct port_stream *port = watcher->data;
    struct error err;
    int code = 0;
    if (!port->is_connected &&
        (getsockopt(watcher->fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof code }) < 0 ||
         code != 0)) {
        close_socket(port);
        if (dial_next(port, &err) < 0)
            fail(port, &err);
        return;
    }
    if (!port->is_connected)
        ev_io_start(loop, &port->reader);
    port->is_connected = true;
    send_queued(port);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct port_stream *port = watcher->data;
    char piece[READ_BYTES];
    struct error err;
    ssize_t count = recv(watcher->fd, piece, sizeof piece, MSG_DONTWAIT);
    if (count > 0) {
        channel_send_data(port->stream->channel, piece, (size_t)count);
        if (channel_is_congested(port->stream->channel))
            ev_io_stop(loop, watcher);
    } else if (count == 0) {
        job_stream_finish(port->stream);
        port_stream_free(port);
    } else if (errno != EAGAIN && errno != EINTR) {
        fail(port, error_format(&err, ECONNRESET, "the connection was reset"));
    }
}

static void on_frame(void *job, const struct frame *frame)
{
    struct port_stream *port = job;
    struct error err;
    port->input_has_ended |= frame->type == MESSAGE_END;
    if (!port->server_is_deaf && buffer_append(&port->queued, frame->payload, frame->size) < 0)
        fail(port, error_format(&err, ENOMEM, "the sandbox has no memory for the request"));
    else
        send_queued(port);
}

static void on_drain(void *job)
{
    struct port_stream *port = job;
    if (port->is_connected)
        ev_io_start(loop_of(port), &port->reader);
}

int port_stream_start(struct job_stream *stream, const struct frame *frame, struct error *err)
{
    static const struct job_stream_ops ops = { on_frame, on_drain, port_stream_free };
    if (frame->size != sizeof(struct port_request))
        return error_set(err, EPROTO, "a request for a port has the wrong size");
    AUTO_FREE struct port_stream *port = malloc(sizeof *port);
    if (!port)
        return error_errno(err, "connect to the port");
    *port = (struct port_stream){ .stream = stream };
    memcpy(&port->request, frame->payload, sizeof port->request);
    ev_io_init(&port->reader, on_readable, -1, EV_READ);
    ev_io_init(&port->writer, on_writable, -1, EV_WRITE);
    ev_timer_init(&port->look, on_look_due, LOOK_SECONDS, LOOK_SECONDS);
    port->reader.data = port->writer.data = port->look.data = port;
    if (dial_next(port, err) < 0)
        return error_result(err);
    job_stream_attach(stream, &ops, take_pointer(&port));
    return 0;
}
