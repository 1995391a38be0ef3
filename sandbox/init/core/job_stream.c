#include "sandbox/init/core/job_stream.h"

#include "sandbox/init/core/rights.h"

/* The largest is CONFIGURE, where JSON may spend six bytes on each byte of a variable. */
#define REQUEST_FRAME_MAX_BYTES (4 * MIB)

static int name_account(struct job_stream *stream, const struct frame *frame, struct error *err)
{
    char name[ACCOUNT_NAME_BYTES] = "";
    if (frame->size >= sizeof name)
        return error_set(err, EPROTO, "the user's name is too long");
    memcpy(name, frame->payload, frame->size);
    if (rights_find_account(*name ? name : stream->init->default_user, &stream->account, err) < 0)
        return error_result(err);
    stream->started = false;
    return 0;
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct job_stream *stream = owner;
    if (frame->type == MESSAGE_CANCEL) {
        stream->was_cancelled = true;
        return;
    }
    if (stream->started) {
        if (stream->ops && stream->ops->on_frame)
            stream->ops->on_frame(stream->job, frame);
        return;
    }
    stream->started = true;
    struct error err;
    int result = frame->type == MESSAGE_USER ? name_account(stream, frame, &err)
                                             : stream->start(stream->starter, stream, frame, &err);
    if (result < 0)
        job_stream_fail(stream, &err);
}

static void on_drain(void *owner)
{
    struct job_stream *stream = owner;
    if (stream->ops && stream->ops->on_drain)
        stream->ops->on_drain(stream->job);
}

/* hutchd takes a stream that just ends for init's death, so a fault of our own is named first. */
static void on_close(void *owner, int code)
{
    struct job_stream *stream = owner;
    struct error err;
    stream->was_cut = code == EPIPE && !stream->was_cancelled;
    if (stream->ops)
        stream->ops->on_close(stream->job);
    if (code == EPIPE)
        channel_free(stream->channel);
    else
        channel_free_with_error(
            stream->channel,
            error_format(&err, EIO, "the sandbox dropped the request: %s", strerror(code)));
    close_fd(&stream->archive_fd);
    free(stream);
}

static int turn_away(int fd)
{
    struct error err;
    error_format(&err, ENOMEM, "the sandbox has no memory for a request");
    frame_write(fd, MESSAGE_FAILED, &err, error_wire_size(&err));
    return -ENOMEM;
}

int job_stream_open(struct init *init, int fd, int archive_fd, job_start_fn *start, void *owner)
{
    static const struct channel_ops ops = { on_frame, on_close, on_drain };
    AUTO_CLOSE int socket = fd;
    AUTO_CLOSE int archive_socket = archive_fd;
    AUTO_FREE struct job_stream *stream = calloc(1, sizeof *stream);
    if (!stream || !(stream->channel = channel_try_new(init->loop, &socket, REQUEST_FRAME_MAX_BYTES,
                                                       &ops, stream)))
        return turn_away(socket);
    stream->init = init;
    stream->archive_fd = take_fd(&archive_socket);
    stream->account = account_of_user;
    stream->start = start;
    take_pointer(&stream)->starter = owner;
    return 0;
}

void job_stream_attach(struct job_stream *stream, const struct job_stream_ops *ops, void *job)
{
    stream->ops = ops;
    stream->job = job;
}

void job_stream_finish(struct job_stream *stream)
{
    channel_send(stream->channel, MESSAGE_END, NULL, 0);
    channel_flush(stream->channel);
    job_stream_attach(stream, NULL, NULL);
}

void job_stream_finish_for_reuse(struct job_stream *stream)
{
    channel_send(stream->channel, MESSAGE_END, &(bool){ true }, sizeof(bool));
    channel_flush(stream->channel);
    job_stream_attach(stream, NULL, NULL);
    stream->account = account_of_user;
    stream->started = false;
}

void job_stream_fail(struct job_stream *stream, const struct error *err)
{
    channel_send_error(stream->channel, err);
    channel_flush(stream->channel);
    job_stream_attach(stream, NULL, NULL);
}
