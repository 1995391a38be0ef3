#include "sandbox/egress/pump.h"

#include "common/io.h"

#include <fcntl.h>
#include <sys/socket.h>

#define CHECKED_READ_BYTES (64 * KIB)
/* With one direction closed, we cannot tell a patient peer from one that has gone. */
#define HALF_CLOSED_IDLE_SECONDS 300.0

static enum pump_side other(enum pump_side side)
{
    return side == PUMP_SANDBOX ? PUMP_REMOTE : PUMP_SANDBOX;
}

/* The other direction goes on: a server may answer, and close, before it has read everything. */
static void stop_flow(struct pump_flow *flow)
{
    buffer_done(&flow->held);
    *flow = (struct pump_flow){ .source_ended = true, .ended = true };
}

static void note_write_error(struct pump *pump, enum pump_side from, int code)
{
    stop_flow(&pump->flows[from]);
    /* EPIPE means that the receiver had already ended its own half properly. */
    pump->flows[other(from)].source_was_reset = code != EPIPE;
}

static int note_read(struct pump_flow *flow, ssize_t count, struct error *err)
{
    if (count == 0 && flow->source_was_reset)
        return error_set(err, ECONNRESET, "the peer reset the connection");
    flow->source_ended = count == 0;
    return count < 0 && errno != EAGAIN ? error_errno(err, "read") : 0;
}

static void count_read(const struct pump *pump, enum pump_side from, size_t size)
{
    if (pump->on_read)
        pump->on_read(pump->owner, from, size);
}

/* Without a copy, through the shared pipe. What the receiver does not take at once is held. */
static ssize_t splice_through(struct pump *pump, enum pump_side from, size_t max_bytes,
                              struct error *err)
{
    static char overflow[PUMP_READ_BYTES];
    struct pump_flow *flow = &pump->flows[from];
    ssize_t count =
        splice(pump->sockets[from].fd, NULL, pump->pipe_fds[1], NULL, max_bytes, SPLICE_F_NONBLOCK);
    if (count <= 0)
        return note_read(flow, count, err);
    count_read(pump, from, (size_t)count);

    ssize_t sent = splice(pump->pipe_fds[0], NULL, pump->sockets[other(from)].fd, NULL,
                          (size_t)count, SPLICE_F_NONBLOCK);
    int write_error = sent < 0 && errno != EAGAIN ? errno : 0;
    size_t rest = (size_t)(count - MAX(sent, 0));
    if (read_all(pump->pipe_fds[0], overflow, rest) < 0)
        abort(); /* the next connection would get these bytes */
    if (buffer_append(&flow->held, overflow, rest) < 0)
        return error_set(err, ENOMEM, "no memory to relay");
    flow->approved_bytes = rest;
    if (write_error)
        note_write_error(pump, from, write_error);
    return count;
}

static int read_for_check(struct pump *pump, struct error *err)
{
    struct pump_flow *flow = &pump->flows[PUMP_SANDBOX];
    char *room = buffer_reserve(&flow->held, CHECKED_READ_BYTES);
    ssize_t count = room ? recv(pump->sockets[PUMP_SANDBOX].fd, room, CHECKED_READ_BYTES, 0) : -1;
    if (count <= 0)
        return note_read(flow, count, err);
    buffer_commit(&flow->held, (size_t)count);
    count_read(pump, PUMP_SANDBOX, (size_t)count);
    return 0;
}

/* A body needs no check, and can go the fast way. */
static ssize_t splice_body(struct pump *pump, struct error *err)
{
    uint64_t *left = &pump->check.opaque_bytes;
    ssize_t count = splice_through(pump, PUMP_SANDBOX, (size_t)MIN(*left, PUMP_READ_BYTES), err);
    *left -= (uint64_t)MAX(count, 0);
    return count;
}

static ssize_t receive(struct pump *pump, enum pump_side from, struct error *err)
{
    if (from == PUMP_SANDBOX && pump->check.state != NAME_CHECK_OFF)
        return pump->check.opaque_bytes > 0 ? splice_body(pump, err) : read_for_check(pump, err);
    if (from == PUMP_REMOTE && pump->check.awaits_switch) {
        char start[16];
        ssize_t count = recv(pump->sockets[from].fd, start, sizeof start, MSG_PEEK);
        if (count <= 0)
            return note_read(&pump->flows[from], count, err);
        name_check_see_answer(&pump->check, start, (size_t)count);
    }
    return splice_through(pump, from, PUMP_READ_BYTES, err);
}

static int approve_held(struct pump *pump, struct error *err)
{
    struct pump_flow *flow = &pump->flows[PUMP_SANDBOX];
    const char *data = buffer_data(&flow->held) + flow->approved_bytes;
    size_t size = buffer_size(&flow->held) - flow->approved_bytes;
    ssize_t count = flow->source_ended ? name_check_finish(&pump->check, data, size, err)
                                       : name_check_feed(&pump->check, data, size, err);
    if (count < 0)
        return error_result(err);
    flow->approved_bytes += (size_t)count;
    return 0;
}

static void send_held(struct pump *pump, enum pump_side from)
{
    struct pump_flow *flow = &pump->flows[from];
    int fd = pump->sockets[other(from)].fd;
    ssize_t count = flow->approved_bytes
                        ? send(fd, buffer_data(&flow->held), flow->approved_bytes, MSG_NOSIGNAL)
                        : 0;
    if (count < 0 && errno != EAGAIN) {
        note_write_error(pump, from, errno);
        return;
    }
    if (count > 0) {
        buffer_consume(&flow->held, (size_t)count);
        flow->approved_bytes -= (size_t)count;
    }
    if (flow->source_ended && flow->approved_bytes == 0 && !flow->ended) {
        shutdown(fd, SHUT_WR);
        stop_flow(flow);
    } else if (buffer_size(&flow->held) == 0) {
        buffer_done(&flow->held);
    }
}

static void watch(struct pump *pump, enum pump_side side)
{
    const struct pump_flow *outgoing = &pump->flows[side];
    int events = (!outgoing->source_ended && outgoing->approved_bytes == 0 ? EV_READ : 0) |
                 (pump->flows[other(side)].approved_bytes > 0 ? EV_WRITE : 0);
    ev_io *watcher = &pump->sockets[side];
    if (ev_is_active(watcher) && (watcher->events & (EV_READ | EV_WRITE)) == events)
        return;
    ev_io_stop(pump->loop, watcher);
    ev_io_set(watcher, watcher->fd, events);
    if (events)
        ev_io_start(pump->loop, watcher);
}

static void on_socket(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct pump *pump = watcher->data;
    enum pump_side side = (enum pump_side)(watcher - pump->sockets);
    struct error err;
    if ((events & EV_READ) && receive(pump, side, &err) < 0) {
        pump->on_end(pump->owner, PUMP_BROKEN, &err);
        return;
    }
    if (approve_held(pump, &err) < 0) {
        pump->on_end(pump->owner, PUMP_REFUSED, &err);
        return;
    }
    send_held(pump, PUMP_SANDBOX);
    send_held(pump, PUMP_REMOTE);

    if (pump->flows[PUMP_SANDBOX].ended && pump->flows[PUMP_REMOTE].ended) {
        pump->on_end(pump->owner, PUMP_FINISHED, NULL);
        return;
    }
    if (pump->flows[PUMP_SANDBOX].ended || pump->flows[PUMP_REMOTE].ended)
        ev_timer_again(loop, &pump->half_closed_timeout);
    watch(pump, PUMP_SANDBOX);
    watch(pump, PUMP_REMOTE);
}

static void on_half_closed_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct pump *pump = timer->data;
    struct error err;
    pump->on_end(pump->owner, PUMP_BROKEN, error_format(&err, ETIMEDOUT, "half closed and idle"));
}

void pump_start(struct pump *pump, int sandbox_fd, int remote_fd)
{
    ev_io_init(&pump->sockets[PUMP_SANDBOX], on_socket, sandbox_fd, 0);
    ev_io_init(&pump->sockets[PUMP_REMOTE], on_socket, remote_fd, 0);
    ev_timer_init(&pump->half_closed_timeout, on_half_closed_timeout, 0, HALF_CLOSED_IDLE_SECONDS);
    pump->sockets[PUMP_SANDBOX].data = pump->sockets[PUMP_REMOTE].data = pump;
    pump->half_closed_timeout.data = pump;
    watch(pump, PUMP_SANDBOX);
    watch(pump, PUMP_REMOTE);
}

void pump_done(struct pump *pump)
{
    ev_timer_stop(pump->loop, &pump->half_closed_timeout);
    for (enum pump_side side = PUMP_SANDBOX; side <= PUMP_REMOTE; side++) {
        ev_io_stop(pump->loop, &pump->sockets[side]);
        buffer_done(&pump->flows[side].held);
    }
}
