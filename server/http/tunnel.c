#include "server/http/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define PIECE_BYTES (16 * KIB) /* a whole TLS record */
#define PIECES_PER_TURN 8
#define ENDING_SECONDS 30.0

struct tunnel {
    struct ev_loop *loop;
    gnutls_session_t tls; /* may be NULL */
    ev_io reader, writer;
    ev_timer ending; /* active once either side has finished */
    struct buffer *out;
    const struct tunnel_ops *ops;
    void *owner;
    bool input_has_ended, output_has_ended;
    size_t unsent_record_bytes; /* GnuTLS must be given the same again */
    size_t held_bytes;
    char held[PIECE_BYTES];
};

/* These two return a count, -EAGAIN or -EIO. */
static ssize_t receive(struct tunnel *tunnel)
{
    if (!tunnel->tls) {
        ssize_t count = recv(tunnel->reader.fd, tunnel->held, PIECE_BYTES, MSG_DONTWAIT);
        return count >= 0 ? count : errno == EAGAIN || errno == EINTR ? -EAGAIN : -EIO;
    }
    ssize_t count = gnutls_record_recv(tunnel->tls, tunnel->held, PIECE_BYTES);
    if (count == GNUTLS_E_PREMATURE_TERMINATION)
        return 0;
    return count >= 0                                                 ? count
           : count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED ? -EAGAIN
                                                                      : -EIO;
}

static ssize_t transmit(struct tunnel *tunnel)
{
    const char *data = buffer_data(tunnel->out);
    size_t size = buffer_size(tunnel->out);
    if (!tunnel->tls) {
        ssize_t count = send(tunnel->writer.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        return count >= 0 ? count : errno == EAGAIN || errno == EINTR ? -EAGAIN : -EIO;
    }
    size = tunnel->unsent_record_bytes ?: MIN(size, PIECE_BYTES);
    ssize_t count = gnutls_record_send(tunnel->tls, data, size);
    bool must_wait = count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED;
    tunnel->unsent_record_bytes = must_wait ? size : 0;
    return count >= 0 ? count : must_wait ? -EAGAIN : -EIO;
}

static void begin_ending(struct tunnel *tunnel)
{
    if (!ev_is_active(&tunnel->ending))
        ev_timer_again(tunnel->loop, &tunnel->ending);
}

static bool offer_held(struct tunnel *tunnel)
{
    if (tunnel->held_bytes > 0 &&
        !tunnel->ops->on_input(tunnel->owner, tunnel->held, tunnel->held_bytes))
        return false;
    tunnel->held_bytes = 0;
    return true;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct tunnel *tunnel = watcher->data;
    for (int pieces = 0; offer_held(tunnel); pieces++) {
        ssize_t count = pieces < PIECES_PER_TURN ? receive(tunnel) : -EAGAIN;
        if (count == -EAGAIN)
            return;
        if (count < 0) {
            tunnel->ops->on_over(tunnel->owner);
            return;
        }
        if (count == 0) {
            tunnel->input_has_ended = true;
            begin_ending(tunnel);
            tunnel->ops->on_input_end(tunnel->owner);
            break;
        }
        tunnel->held_bytes = (size_t)count;
    }
    ev_io_stop(loop, watcher);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct tunnel *tunnel = watcher->data;
    ssize_t count = 0;
    for (int pieces = 0; pieces < PIECES_PER_TURN && count >= 0 && buffer_size(tunnel->out) > 0;
         pieces++)
        if ((count = transmit(tunnel)) > 0)
            buffer_consume(tunnel->out, (size_t)count);
    bool is_empty = buffer_size(tunnel->out) == 0;
    if (count == -EIO || (is_empty && tunnel->output_has_ended)) {
        tunnel->ops->on_over(tunnel->owner);
        return;
    }
    (is_empty ? ev_io_stop : ev_io_start)(loop, watcher);
    tunnel->ops->on_output(tunnel->owner);
}

static void on_time_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    const struct tunnel *tunnel = timer->data;
    tunnel->ops->on_over(tunnel->owner);
}

static void send_without_delay(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){ 0 }, sizeof(int));
}

struct tunnel *tunnel_new(struct ev_loop *loop, int fd, gnutls_session_t tls, struct buffer *out,
                          const struct tunnel_ops *ops, void *owner)
{
    struct tunnel *tunnel = malloc(sizeof *tunnel);
    if (!tunnel)
        return NULL;
    *tunnel = (struct tunnel){ .loop = loop, .tls = tls, .out = out, .ops = ops, .owner = owner };
    ev_io_init(&tunnel->reader, on_readable, fd, EV_READ);
    ev_io_init(&tunnel->writer, on_writable, fd, EV_WRITE);
    ev_timer_init(&tunnel->ending, on_time_over, 0, ENDING_SECONDS);
    tunnel->reader.data = tunnel->writer.data = tunnel->ending.data = tunnel;
    send_without_delay(fd);
    tunnel_wake(tunnel);
    return tunnel;
}

void tunnel_free(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    ev_io_stop(tunnel->loop, &tunnel->reader);
    ev_io_stop(tunnel->loop, &tunnel->writer);
    ev_timer_stop(tunnel->loop, &tunnel->ending);
    free(tunnel);
}

void tunnel_wake(struct tunnel *tunnel)
{
    if (!ev_is_active(&tunnel->writer) &&
        (buffer_size(tunnel->out) > 0 || tunnel->output_has_ended))
        ev_feed_event(tunnel->loop, &tunnel->writer, EV_WRITE);
    if (ev_is_active(&tunnel->reader) || tunnel->input_has_ended)
        return;
    ev_io_start(tunnel->loop, &tunnel->reader);
    ev_feed_event(tunnel->loop, &tunnel->reader, EV_READ); /* for what is held */
}

void tunnel_flush(struct tunnel *tunnel)
{
    for (ssize_t count; buffer_size(tunnel->out) > 0 && (count = transmit(tunnel)) > 0;)
        buffer_consume(tunnel->out, (size_t)count);
}

void tunnel_end_output(struct tunnel *tunnel)
{
    tunnel->output_has_ended = true;
    begin_ending(tunnel);
    tunnel_wake(tunnel);
}

void tunnel_note_hangup(struct tunnel *tunnel)
{
    begin_ending(tunnel);
}
