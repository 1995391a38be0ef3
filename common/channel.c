#include "common/channel.h"

#include "common/packet.h"
#include "common/protocol.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/socket.h>

/* Most channels carry little, so reads are small until one is filled. */
#define FIRST_READ_BYTES (4 * KIB)
#define BULK_READ_BYTES (256 * KIB)
#define LARGE_FRAME_BYTES (64 * KIB)
#define CONGESTED_BYTES (256 * KIB)
#define HELD_MAX_BYTES (16 * KIB)

/* Descriptors that travel with the byte at this position of all that is sent. */
struct enclosure {
    uint64_t position;
    int fds[CHANNEL_MAX_FDS];
    size_t count;
    STAILQ_ENTRY(enclosure) link;
};

struct channel {
    struct ev_loop *loop;
    ev_io reader, writer;
    ev_timer hold; /* active while output is held back */
    struct buffer in, out;
    size_t read_bytes;
    int pipe_fd;
    size_t piped_bytes; /* that wait in it, to follow out */
    uint64_t sent_bytes;
    size_t frame_rest_bytes; /* at the start of out, of a frame that has been sent in part */
    STAILQ_HEAD(, enclosure) enclosures;
    size_t max_frame_bytes;
    const struct channel_ops *ops;
    void *owner;
    bool (*must_withhold)(void *owner);
    int failure; /* an errno that the writer has yet to report */
    bool closed;
    bool withholds;
    bool in_callback; /* which puts off freeing */
    bool freed;
};

static void enclosure_free(struct enclosure **enclosure)
{
    while (*enclosure && (*enclosure)->count > 0)
        close_fd(&(*enclosure)->fds[--(*enclosure)->count]);
    free(*enclosure);
}

static void drop_first_enclosure(struct channel *channel)
{
    struct enclosure *enclosure = STAILQ_FIRST(&channel->enclosures);
    STAILQ_REMOVE_HEAD(&channel->enclosures, link);
    enclosure_free(&enclosure);
}

static void drop_output(struct channel *channel)
{
    buffer_done(&channel->out);
    channel->piped_bytes = channel->frame_rest_bytes = 0;
    while (!STAILQ_EMPTY(&channel->enclosures))
        drop_first_enclosure(channel);
}

static void release(struct channel *channel)
{
    buffer_done(&channel->in);
    drop_output(channel);
    free(channel);
}

static void leave_callback(struct channel *channel)
{
    channel->in_callback = false;
    if (channel->freed)
        release(channel);
}

static void stop_watchers(struct channel *channel)
{
    ev_io_stop(channel->loop, &channel->reader);
    ev_io_stop(channel->loop, &channel->writer);
    ev_timer_stop(channel->loop, &channel->hold);
}

static void stop(struct channel *channel)
{
    channel->closed = true;
    stop_watchers(channel);
}

static void report_close(struct channel *channel, int code)
{
    stop(channel);
    channel->ops->on_close(channel->owner, code);
}

/* Linux may lack a buffer now and have one next time, and the stream is none the worse. */
static bool is_worth_retrying(int code)
{
    return code == EAGAIN || code == EINTR || code == ENOBUFS || code == ENOMEM;
}

/* Pausing takes effect between reads, so only withholding leaves a complete frame waiting here. */
static void deliver_frames(struct channel *channel)
{
    channel->withholds = channel->must_withhold && channel->must_withhold(channel->owner);
    if (channel->withholds) {
        ev_io_stop(channel->loop, &channel->reader);
        return;
    }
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

/* In a large frame, only up to the next one's header: a longer remainder would have to be moved. */
static size_t bytes_to_read(const struct channel *channel)
{
    struct frame_header header = { 0 };
    if (buffer_size(&channel->in) >= sizeof header)
        memcpy(&header, buffer_data(&channel->in), sizeof header);
    if (header.size < LARGE_FRAME_BYTES)
        return channel->read_bytes;
    return MIN(header.size + 2 * sizeof header - buffer_size(&channel->in), BULK_READ_BYTES);
}

/* While a failure waits for the output to leave, the peer may be waiting to write first. */
static size_t discard_input(struct channel *channel)
{
    char unwanted[FIRST_READ_BYTES];
    ssize_t count = recv(channel->reader.fd, unwanted, sizeof unwanted, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && !is_worth_retrying(errno)))
        report_close(channel, channel->failure);
    return (size_t)MAX(count, 0);
}

static size_t read_once(struct channel *channel)
{
    size_t wanted = bytes_to_read(channel);
    char *room = channel->failure ? NULL : buffer_reserve(&channel->in, wanted);
    if (!room) {
        if (!channel->failure)
            channel_fail(channel, ENOMEM);
        return discard_input(channel);
    }
    ssize_t count = recv(channel->reader.fd, room, wanted, MSG_DONTWAIT);
    if (count <= 0) {
        if (count == 0 || !is_worth_retrying(errno))
            report_close(channel, count == 0 || errno == ECONNRESET ? EPIPE : errno);
        return 0;
    }
    buffer_commit(&channel->in, (size_t)count);
    if ((size_t)count >= channel->read_bytes)
        channel->read_bytes = BULK_READ_BYTES;
    deliver_frames(channel);
    return (size_t)count;
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct channel *channel = watcher->data;
    channel->in_callback = true;
    if (channel->withholds)
        deliver_frames(channel);
    else
        read_once(channel);
    leave_callback(channel);
}

/* Stops short of the next enclosure, so that each one starts a write. */
static ssize_t send_some(struct channel *channel)
{
    const struct enclosure *due = STAILQ_FIRST(&channel->enclosures), *next = due;
    if (due && due->position == channel->sent_bytes)
        next = STAILQ_NEXT(due, link);
    else
        due = NULL;
    struct iovec part = { (void *)buffer_data(&channel->out),
                          next ? (size_t)(next->position - channel->sent_bytes)
                               : buffer_size(&channel->out) };
    ssize_t count = send_with_fds(channel->writer.fd, &part, 1, due ? due->fds : NULL,
                                  due ? due->count : 0, MSG_DONTWAIT);
    if (count > 0 && due)
        drop_first_enclosure(channel);
    channel->sent_bytes += (uint64_t)MAX(count, 0);
    return count;
}

static ssize_t splice_some(struct channel *channel)
{
    ssize_t count = splice(channel->pipe_fd, NULL, channel->writer.fd, NULL, channel->piped_bytes,
                           SPLICE_F_NONBLOCK);
    channel->piped_bytes -= (size_t)MAX(count, 0);
    return count;
}

static bool has_output(const struct channel *channel)
{
    return buffer_size(&channel->out) > 0 || channel->piped_bytes > 0;
}

static void consume_output(struct channel *channel, size_t count)
{
    struct buffer *out = &channel->out;
    size_t next_frame = count == buffer_size(out) ? count : channel->frame_rest_bytes;
    for (struct frame_header header; next_frame < count; next_frame += sizeof header + header.size)
        memcpy(&header, buffer_data(out) + next_frame, sizeof header);
    channel->frame_rest_bytes = next_frame - count;
    buffer_consume(out, count);
}

static void write_once(struct channel *channel)
{
    struct buffer *out = &channel->out;
    ssize_t count = buffer_size(out) > 0 ? send_some(channel) : 0;
    consume_output(channel, (size_t)MAX(count, 0));
    if (buffer_size(out) == 0 && channel->piped_bytes > 0)
        count = splice_some(channel);
    if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) {
        drop_output(channel); /* the reader reports it, after the peer's last frames */
        ev_io_stop(channel->loop, &channel->writer);
        return;
    }
    if (count < 0 && !is_worth_retrying(errno)) {
        report_close(channel, errno);
        return;
    }

    /* Started first, so that what on_drain queues waits its turn in the loop. */
    ev_io_start(channel->loop, &channel->writer);
    if (!has_output(channel) && !channel->failure && channel->ops->on_drain)
        channel->ops->on_drain(channel->owner);
    if (!has_output(channel) && !channel->failure)
        ev_io_stop(channel->loop, &channel->writer);
}

static void on_writable(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct channel *channel = watcher->data;
    channel->in_callback = true;
    if (channel->failure && !has_output(channel))
        report_close(channel, channel->failure);
    else
        write_once(channel);
    leave_callback(channel);
}

/* Tries the write later in this turn of the loop: a socket nearly always has room. */
static void write_soon(struct channel *channel)
{
    ev_timer_stop(channel->loop, &channel->hold);
    if (!ev_is_active(&channel->writer))
        ev_feed_event(channel->loop, &channel->writer, EV_WRITE);
}

static void on_hold_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    channel_flush(timer->data);
}

struct channel *channel_try_new(struct ev_loop *loop, int *socket, size_t max_frame_bytes,
                                const struct channel_ops *ops, void *owner)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel)
        return NULL;
    int fd = take_fd(socket);
    *channel = (struct channel){ .loop = loop,
                                 .read_bytes = FIRST_READ_BYTES,
                                 .max_frame_bytes = max_frame_bytes,
                                 .ops = ops,
                                 .owner = owner };
    STAILQ_INIT(&channel->enclosures);
    ev_io_init(&channel->reader, on_readable, fd, EV_READ);
    ev_io_init(&channel->writer, on_writable, fd, EV_WRITE);
    ev_init(&channel->hold, on_hold_over);
    channel->reader.data = channel->writer.data = channel->hold.data = channel;
    ev_io_start(loop, &channel->reader);
    return channel;
}

struct channel *channel_new(struct ev_loop *loop, int fd, size_t max_frame_bytes,
                            const struct channel_ops *ops, void *owner)
{
    AUTO_CLOSE int socket = fd;
    return channel_try_new(loop, &socket, max_frame_bytes, ops, owner);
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

void channel_fail(struct channel *channel, int code)
{
    if (channel->closed)
        return;
    channel->failure = code;
    /* It is reported once the socket has room, so that the owner can still say why it closes. */
    ev_io_start(channel->loop, &channel->writer);
}

void channel_free_with_frame(struct channel *channel, uint32_t type, const void *payload,
                             size_t size)
{
    struct frame_header header = { type, (uint32_t)size };
    struct iovec parts[] = { { (void *)buffer_data(&channel->out), buffer_size(&channel->out) },
                             { &header, sizeof header },
                             { (void *)payload, size } };
    if (channel->piped_bytes == 0 && STAILQ_EMPTY(&channel->enclosures))
        send_with_fds(channel->writer.fd, parts, ARRAY_SIZE(parts), NULL, 0, MSG_DONTWAIT);
    channel_free(channel);
}

void channel_free_with_error(struct channel *channel, const struct error *err)
{
    channel_free_with_frame(channel, MESSAGE_FAILED, err, error_wire_size(err));
}

void channel_free_with_farewell(struct channel *channel, uint32_t type)
{
    assert(channel->piped_bytes == 0);
    struct frame_header header = { .type = type };
    struct iovec parts[] = { { (void *)buffer_data(&channel->out), channel->frame_rest_bytes },
                             { &header, sizeof header } };
    /* Linux grants twice its usual size, so even a full socket then has room for a frame. */
    setsockopt(channel->writer.fd, SOL_SOCKET, SO_SNDBUF, &(int){ INT_MAX }, sizeof(int));
    send_with_fds(channel->writer.fd, parts, ARRAY_SIZE(parts), NULL, 0, MSG_DONTWAIT);
    channel_free(channel);
}

/* What is queued is always whole frames, with none missing between them. */
void channel_send(struct channel *channel, uint32_t type, const void *payload, size_t size)
{
    if (channel->closed || channel->failure)
        return;
    struct frame_header header = { .type = type, .size = (uint32_t)size };
    if (!buffer_reserve(&channel->out, sizeof header + size)) {
        channel_fail(channel, ENOMEM);
        return;
    }
    buffer_append(&channel->out, &header, sizeof header);
    buffer_append(&channel->out, payload, size);
    if (!ev_is_active(&channel->hold) || buffer_size(&channel->out) > HELD_MAX_BYTES)
        write_soon(channel);
}

void channel_hold(struct channel *channel, double seconds)
{
    if (channel->closed)
        return;
    channel->hold.repeat = seconds;
    ev_timer_again(channel->loop, &channel->hold);
}

void channel_flush(struct channel *channel)
{
    ev_timer_stop(channel->loop, &channel->hold);
    if (!channel->closed && buffer_size(&channel->out) > 0)
        write_soon(channel);
}

void channel_set_owner(struct channel *channel, const struct channel_ops *ops, void *owner)
{
    channel->ops = ops;
    channel->must_withhold = NULL;
    channel->owner = owner;
}

void channel_set_loop(struct channel *channel, struct ev_loop *loop)
{
    bool is_reading = ev_is_active(&channel->reader);
    stop_watchers(channel);
    channel->loop = loop;
    if (is_reading)
        ev_io_start(loop, &channel->reader);
    if (!channel->closed && (has_output(channel) || channel->failure))
        ev_io_start(loop, &channel->writer);
}

int channel_send_with_fds(struct channel *channel, uint32_t type, const void *payload, size_t size,
                          const int *fds, size_t fd_count)
{
    assert(fd_count <= CHANNEL_MAX_FDS);
    AUTO(enclosure_free) struct enclosure *enclosure = calloc(1, sizeof *enclosure);
    if (!enclosure || !buffer_reserve(&channel->out, sizeof(struct frame_header) + size))
        return -ENOMEM;
    for (size_t i = 0; i < fd_count; i++)
        if ((enclosure->fds[enclosure->count++] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    enclosure->position = channel->sent_bytes + buffer_size(&channel->out);
    STAILQ_INSERT_TAIL(&channel->enclosures, enclosure, link);
    enclosure = NULL;
    channel_send(channel, type, payload, size);
    return 0;
}

void channel_send_data(struct channel *channel, const void *data, size_t size)
{
    for (size_t sent = 0; sent < size; sent += DATA_FRAME_MAX_BYTES)
        channel_send(channel, MESSAGE_DATA, (const char *)data + sent,
                     MIN(size - sent, DATA_FRAME_MAX_BYTES));
}

void channel_send_from_pipe(struct channel *channel, int pipe_fd, size_t size)
{
    assert(size <= DATA_FRAME_MAX_BYTES && channel->piped_bytes == 0);
    if (channel->closed || channel->failure)
        return;
    struct frame_header header = { .type = MESSAGE_DATA, .size = (uint32_t)size };
    /* splice has no flag that keeps it from waiting for a socket. */
    if (fcntl(channel->writer.fd, F_SETFL, O_NONBLOCK) < 0 ||
        buffer_append(&channel->out, &header, sizeof header) < 0) {
        channel_fail(channel, errno);
        return;
    }
    channel->pipe_fd = pipe_fd;
    channel->piped_bytes = size;
    write_soon(channel);
}

void channel_send_error(struct channel *channel, const struct error *err)
{
    channel_send(channel, MESSAGE_FAILED, err, error_wire_size(err));
}

bool channel_is_congested(const struct channel *channel)
{
    return buffer_size(&channel->out) >= CONGESTED_BYTES;
}

bool channel_has_carried_bulk(const struct channel *channel)
{
    return channel->in.capacity > HELD_MAX_BYTES || channel->out.capacity > HELD_MAX_BYTES;
}

bool channel_peer_has_left(const struct channel *channel)
{
    return poll(&(struct pollfd){ .fd = channel->reader.fd }, 1, 0) > 0;
}

void channel_set_paused(struct channel *channel, bool paused)
{
    if (channel->closed)
        return;
    if (paused)
        ev_io_stop(channel->loop, &channel->reader);
    else
        ev_io_start(channel->loop, &channel->reader);
    if (!paused && channel->withholds)
        ev_feed_event(channel->loop, &channel->reader, EV_READ);
}

void channel_set_gate(struct channel *channel, bool (*must_withhold)(void *owner))
{
    channel->must_withhold = must_withhold;
}

void channel_offer_withheld(struct channel *channel)
{
    if (channel->withholds)
        channel_set_paused(channel, false);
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
