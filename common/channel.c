#include "common/channel.h"

#include "common/protocol.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#define READ_BYTES (96 * KIB)
#define CONGESTED_BYTES (256 * KIB)

struct channel {
    struct ev_loop *loop;
    ev_io reader, writer;
    struct buffer in, out;
    size_t max_frame_bytes;
    const struct channel_ops *ops;
    void *owner;
    int failure; /* an errno that the writer has yet to report */
    bool closed;
    bool in_callback; /* which puts off freeing */
    bool freed;
};

static void release(struct channel *channel)
{
    buffer_done(&channel->in);
    buffer_done(&channel->out);
    free(channel);
}

static void leave_callback(struct channel *channel)
{
    channel->in_callback = false;
    if (channel->freed)
        release(channel);
}

static void stop(struct channel *channel)
{
    channel->closed = true;
    ev_io_stop(channel->loop, &channel->reader);
    ev_io_stop(channel->loop, &channel->writer);
}

static void report_close(struct channel *channel, int code)
{
    stop(channel);
    channel->ops->on_close(channel->owner, code);
}

/* Pausing takes effect between reads, so no complete frame is ever left waiting here. */
static void deliver_frames(struct channel *channel)
{
    struct frame_header header;
    while (!channel->closed && buffer_size(&channel->in) >= sizeof header) {
        memcpy(&header, buffer_data(&channel->in), sizeof header);
        if (header.size > channel->max_frame_bytes) {
            report_close(channel, EMSGSIZE);
            return;
        }
        if (buffer_size(&channel->in) - sizeof header < header.size)
            return;
        struct frame frame = { .type = header.type,
                               .size = header.size,
                               .payload = buffer_data(&channel->in) + sizeof header };
        channel->ops->on_frame(channel->owner, &frame);
        buffer_consume(&channel->in, sizeof header + header.size);
    }
}

static size_t read_once(struct channel *channel)
{
    char *room = buffer_reserve(&channel->in, READ_BYTES);
    if (!room) {
        report_close(channel, ENOMEM);
        return 0;
    }
    ssize_t count = recv(channel->reader.fd, room, READ_BYTES, MSG_DONTWAIT);
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            report_close(channel, count == 0 || errno == ECONNRESET ? EPIPE : errno);
        return 0;
    }
    buffer_commit(&channel->in, (size_t)count);
    deliver_frames(channel);
    return (size_t)count;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct channel *channel = watcher->data;
    channel->in_callback = true;
    read_once(channel);
    leave_callback(channel);
}

static void write_once(struct channel *channel)
{
    struct buffer *out = &channel->out;
    ssize_t count =
        send(channel->writer.fd, buffer_data(out), buffer_size(out), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
        buffer_consume(out, (size_t)count);
    } else if (errno == EPIPE || errno == ECONNRESET) {
        buffer_done(out); /* the reader reports it, after the peer's last frames */
        ev_io_stop(channel->loop, &channel->writer);
        return;
    } else if (errno != EAGAIN && errno != EINTR) {
        report_close(channel, errno);
        return;
    }

    /* Started first, so that what on_drain queues waits its turn in the loop. */
    ev_io_start(channel->loop, &channel->writer);
    if (buffer_size(out) == 0 && channel->ops->on_drain)
        channel->ops->on_drain(channel->owner);
    if (buffer_size(out) == 0 && !channel->failure)
        ev_io_stop(channel->loop, &channel->writer);
}

static void on_writable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct channel *channel = watcher->data;
    channel->in_callback = true;
    if (channel->failure)
        report_close(channel, channel->failure);
    else
        write_once(channel);
    leave_callback(channel);
}

struct channel *channel_new(struct ev_loop *loop, int fd, size_t max_frame_bytes,
                            const struct channel_ops *ops, void *owner)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel) {
        close_fd(&fd);
        return NULL;
    }
    *channel = (struct channel){
        .loop = loop, .max_frame_bytes = max_frame_bytes, .ops = ops, .owner = owner
    };
    ev_io_init(&channel->reader, on_readable, fd, EV_READ);
    ev_io_init(&channel->writer, on_writable, fd, EV_WRITE);
    channel->reader.data = channel->writer.data = channel;
    ev_io_start(loop, &channel->reader);
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    stop(channel);
    close_fd(&channel->reader.fd);
    channel->freed = true;
    if (!channel->in_callback)
        release(channel);
}

void channel_send(struct channel *channel, uint32_t type, const void *payload, size_t size)
{
    if (channel->closed)
        return;
    struct frame_header header = { .type = type, .size = (uint32_t)size };
    if (buffer_append(&channel->out, &header, sizeof header) < 0 ||
        buffer_append(&channel->out, payload, size) < 0)
        channel->failure = ENOMEM;
    /* Try the write later in this turn of the loop: a socket nearly always has room. */
    if (channel->failure || !ev_is_active(&channel->writer))
        ev_feed_event(channel->loop, &channel->writer, EV_WRITE);
}

void channel_send_data(struct channel *channel, const void *data, size_t size)
{
    for (size_t sent = 0; sent < size; sent += DATA_FRAME_MAX_BYTES)
        channel_send(channel, MESSAGE_DATA, (const char *)data + sent,
                     MIN(size - sent, DATA_FRAME_MAX_BYTES));
}

void channel_send_error(struct channel *channel, const struct error *err)
{
    channel_send(channel, MESSAGE_FAILED, err, error_wire_size(err));
}

bool channel_is_congested(const struct channel *channel)
{
    return buffer_size(&channel->out) >= CONGESTED_BYTES;
}

void channel_set_paused(struct channel *channel, bool paused)
{
    if (channel->closed)
        return;
    if (paused)
        ev_io_stop(channel->loop, &channel->reader);
    else
        ev_io_start(channel->loop, &channel->reader);
}

void channel_read_remaining(struct channel *channel)
{
    /* Only what is there now: a child of the dead peer could go on writing for ever. */
    int waiting = 0;
    if (ioctl(channel->reader.fd, FIONREAD, &waiting) < 0)
        return;
    channel->in_callback = true;
    for (size_t done = 0, count = 1; done < (size_t)waiting && count && !channel->closed;)
        done += count = read_once(channel);
    leave_callback(channel);
}
