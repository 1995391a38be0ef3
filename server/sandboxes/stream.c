#include "server/sandboxes/stream.h"

static void on_frame(void *owner, const struct frame *frame)
{
    struct stream *stream = owner;
    struct error err;
    if (frame->type == MESSAGE_FAILED) {
        if (error_from_wire(&err, frame->payload, frame->size) == -EPROTO)
            sandbox_lose(stream->sandbox, &err);
        else
            stream_fail(stream, &err);
    } else if (!stream->ops->on_frame(stream->owner, frame)) {
        error_format(&err, EPROTO, "its init process broke the protocol with a frame of type %u",
                     frame->type);
        sandbox_lose(stream->sandbox, &err);
    }
}

static void on_close(void *owner, int code)
{
    struct stream *stream = owner;
    struct error err;
    if (code == EPIPE)
        sandbox_lose(stream->sandbox, error_format(&err, EIO, "its init process died"));
    else if (code == EMSGSIZE)
        sandbox_lose(stream->sandbox,
                     error_format(&err, EPROTO,
                                  "its init process broke the protocol with an oversized frame"));
    else
        stream_fail(stream, error_format(&err, EIO, "talk to the sandbox: %s", strerror(code)));
}

static void on_drain(void *owner)
{
    struct stream *stream = owner;
    if (stream->ops->on_drain)
        stream->ops->on_drain(stream->owner);
}

int stream_open(struct sandbox *sandbox, const struct stream_ops *ops, void *owner,
                struct stream **out, struct error *err)
{
    static const struct channel_ops channel_ops = { on_frame, on_close, on_drain };
    if (sandbox->stream_count >= STREAMS_PER_SANDBOX_MAX)
        return error_set(err, EAGAIN, "the sandbox is at its limit of %d requests at once",
                         STREAMS_PER_SANDBOX_MAX);
    AUTO_FREE struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return error_errno(err, "reach the sandbox");
    int fd = instance_open_stream(sandbox->instance, err);
    if (fd < 0)
        return fd;

    *stream = (struct stream){ .sandbox = sandbox, .ops = ops, .owner = owner };
    stream->channel =
        channel_new(sandbox->registry->supply.loop, fd, DATA_FRAME_MAX_BYTES, &channel_ops, stream);
    if (!stream->channel)
        return error_errno(err, "reach the sandbox");
    LIST_INSERT_HEAD(&sandbox->streams, stream, link);
    sandbox->stream_count++;
    *out = take_pointer(&stream);
    return 0;
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    LIST_REMOVE(stream, link);
    stream->sandbox->stream_count--;
    channel_free(stream->channel);
    free(stream);
}

void stream_fail(struct stream *stream, const struct error *err)
{
    const struct stream_ops *ops = stream->ops;
    void *owner = stream->owner;
    stream_close(stream);
    ops->on_failed(owner, err);
}
