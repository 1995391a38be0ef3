#include "sandbox/init/command_input.h"

#include "sandbox/init/rpc.h"

#include <poll.h>

#define WAITING_INPUT_MAX_BYTES (16 * MIB)

struct input_write {
    struct command_input *input;
    struct stream *stream;
    struct buffer data;
    size_t charged_bytes;
    TAILQ_ENTRY(input_write) link;
};

static void write_free(void *job)
{
    struct input_write *pending = job;
    TAILQ_REMOVE(&pending->input->writes, pending, link);
    pending->input->init->waiting_input_bytes -= pending->charged_bytes;
    buffer_done(&pending->data);
    free(pending);
}

static int not_open(struct error *err)
{
    return error_set(err, EPIPE,
                     "the command's stdin is not open: it was closed, or the command was started "
                     "without stdin");
}

/* A terminal that nobody has open takes input until it is full, and then never fails or drains. */
static bool has_hung_up(int fd)
{
    struct pollfd watched = { .fd = fd };
    return poll(&watched, 1, 0) > 0;
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct command_input *input = watcher->data;
    struct input_write *pending = TAILQ_FIRST(&input->writes);
    if (!pending) {
        ev_io_stop(loop, watcher);
        if (input->is_closing)
            command_input_done(input);
        return;
    }
    ssize_t count = write(watcher->fd, buffer_data(&pending->data), buffer_size(&pending->data));
    if (count < 0) {
        if (errno != EAGAIN || has_hung_up(watcher->fd))
            command_input_done(input);
        return;
    }
    buffer_consume(&pending->data, (size_t)count);
    if (buffer_size(&pending->data) == 0) {
        rpc_reply_empty(pending->stream);
        write_free(pending);
    }
}

void command_input_init(struct command_input *input, struct init *init, int fd)
{
    *input = (struct command_input){ .init = init };
    TAILQ_INIT(&input->writes);
    ev_io_init(&input->writer, on_writable, fd, EV_WRITE);
    input->writer.data = input;
}

void command_input_done(struct command_input *input)
{
    ev_io_stop(input->init->loop, &input->writer);
    close_fd(&input->writer.fd);
    struct error err;
    not_open(&err);
    for (struct input_write *pending; (pending = TAILQ_FIRST(&input->writes));) {
        stream_fail(pending->stream, &err);
        write_free(pending);
    }
}

int command_input_write(struct command_input *input, struct stream *stream, struct buffer *data,
                        struct error *err)
{
    static const struct stream_ops ops = { .on_close = write_free };
    struct init *init = input->init;
    if (input->writer.fd < 0 || input->is_closing)
        return not_open(err);
    if (init->waiting_input_bytes + buffer_size(data) > WAITING_INPUT_MAX_BYTES)
        return error_set(err, EAGAIN, "over %zu MiB of input are waiting in this sandbox",
                         WAITING_INPUT_MAX_BYTES / MIB);
    struct input_write *pending = malloc(sizeof *pending);
    if (!pending)
        return error_errno(err, "queue the input");

    *pending = (struct input_write){
        .input = input, .stream = stream, .data = *data, .charged_bytes = buffer_size(data)
    };
    *data = (struct buffer){ 0 };
    init->waiting_input_bytes += pending->charged_bytes;
    TAILQ_INSERT_TAIL(&input->writes, pending, link);
    stream_attach(stream, &ops, pending);
    ev_io_start(init->loop, &input->writer);
    return 0;
}

void command_input_close(struct command_input *input)
{
    input->is_closing = true;
    if (TAILQ_EMPTY(&input->writes))
        command_input_done(input);
}
