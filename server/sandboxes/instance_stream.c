#include "server/sandboxes/instance_stream.h"

#include "server/base/tally.h"

static void lose(struct instance *instance, const struct error *err)
{
    instance->ops->on_lost(instance->owner, instance, err);
}

static void lose_for_frame(struct instance *instance, const struct frame *frame)
{
    struct error err;
    error_format(&err, EPROTO, "its init process broke the protocol with a frame of type %u",
                 frame->type);
    lose(instance, &err);
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct instance_stream *stream = owner;
    LOG_WITHIN(&stream->log);
    struct error err;
    if (frame->type == MESSAGE_END || frame->type == MESSAGE_FAILED)
        stream->needs_cancel = false;
    if (frame->type == MESSAGE_FAILED) {
        int result = error_from_wire(&err, frame->payload, frame->size);
        if (result == -EAGAIN)
            tally_refusal(REFUSAL_SANDBOX_BUSY);
        if (result == -EPROTO)
            lose(stream->instance, &err);
        else
            instance_stream_fail(stream, &err);
    } else if (!stream->ops->on_frame(stream->owner, frame)) {
        lose_for_frame(stream->instance, frame);
    }
}

static void on_close(void *owner, int code)
{
    struct instance_stream *stream = owner;
    LOG_WITHIN(&stream->log);
    struct error err;
    if (code == EPIPE)
        lose(stream->instance, error_format(&err, EIO, "its init process died"));
    else if (code == EMSGSIZE)
        lose(stream->instance,
             error_format(&err, EPROTO,
                          "its init process broke the protocol with an oversized frame"));
    else
        instance_stream_fail(stream,
                             error_format(&err, EIO, "talk to the sandbox: %s", strerror(code)));
}

static void on_drain(void *owner)
{
    struct instance_stream *stream = owner;
    if (stream->ops->on_drain)
        stream->ops->on_drain(stream->owner);
}

static bool must_withhold(void *owner)
{
    const struct instance *instance = ((const struct instance_stream *)owner)->instance;
    return instance->withholds_after_sync &&
           disks_was_written(instance->supply->disks, instance->disk.id, instance->unsynced_stamp);
}

static const struct channel_ops channel_ops = { on_frame, on_close, on_drain };

/* If init has died, the control socket says so. */
static void on_spare_close(void *owner, UNUSED int code)
{
    struct instance *instance = owner;
    channel_free(take_pointer(&instance->spare_channel));
}

static void on_spare_frame(void *instance, const struct frame *frame)
{
    if (frame->type == MESSAGE_FAILED)
        on_spare_close(instance, EIO);
    else
        lose_for_frame(instance, frame);
}

static int connect_stream(struct instance_stream *stream, struct error *err)
{
    struct instance *instance = stream->instance;
    if ((stream->channel = take_pointer(&instance->spare_channel))) {
        channel_set_owner(stream->channel, &channel_ops, stream);
        return 0;
    }
    int fd = instance_connect(instance, err);
    if (fd == -EAGAIN)
        tally_refusal(REFUSAL_SANDBOX_BUSY);
    if (fd < 0)
        return fd;
    stream->channel =
        channel_new(instance->supply->loop, fd, DATA_FRAME_MAX_BYTES, &channel_ops, stream);
    return stream->channel ? 0 : error_errno(err, "reach the sandbox");
}

int instance_stream_open(struct instance *instance, size_t max_count, bool is_for_port,
                         const struct instance_stream_ops *ops, void *owner,
                         struct instance_stream **out, struct error *err)
{
    size_t ports = instance->port_stream_count;
    if ((is_for_port ? ports : instance->stream_count - ports) >= max_count) {
        tally_refusal(REFUSAL_SANDBOX_BUSY);
        return error_set(err, EAGAIN, "the sandbox is at its limit of %zu %s at once", max_count,
                         is_for_port ? "connections to its ports" : "requests");
    }
    AUTO_FREE struct instance_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return error_errno(err, "reach the sandbox");
    *stream = (struct instance_stream){ .instance = instance,
                                        .ops = ops,
                                        .owner = owner,
                                        .log = log_current_context(),
                                        .is_for_port = is_for_port };
    if (connect_stream(stream, err) < 0)
        return error_result(err);
    channel_set_gate(stream->channel, must_withhold);
    LIST_INSERT_HEAD(&instance->streams, stream, link);
    instance->stream_count++;
    instance->port_stream_count += is_for_port;
    *out = take_pointer(&stream);
    return 0;
}

void instance_stream_name_user(struct instance_stream *stream, const char *name)
{
    channel_send(stream->channel, MESSAGE_USER, name, strlen(name));
}

void instance_stream_close(struct instance_stream *stream)
{
    if (!stream)
        return;
    LIST_REMOVE(stream, link);
    stream->instance->stream_count--;
    stream->instance->port_stream_count -= stream->is_for_port;
    stream->instance->closed_stream_count++;
    if (stream->needs_cancel)
        channel_free_with_farewell(stream->channel, MESSAGE_CANCEL);
    else
        channel_free(stream->channel);
    free(stream);
}

void instance_stream_close_for_reuse(struct instance_stream *stream)
{
    static const struct channel_ops ops = { .on_frame = on_spare_frame,
                                            .on_close = on_spare_close };
    struct instance *instance = stream->instance;
    if (!instance->spare_channel && !channel_has_carried_bulk(stream->channel)) {
        instance->spare_channel = take_pointer(&stream->channel);
        channel_set_owner(instance->spare_channel, &ops, instance);
        channel_set_paused(instance->spare_channel, false);
    }
    instance_stream_close(stream);
}

void instance_stream_fail(struct instance_stream *stream, const struct error *err)
{
    const struct instance_stream_ops *ops = stream->ops;
    void *owner = stream->owner;
    LOG_WITHIN(&stream->log);
    instance_stream_close(stream);
    ops->on_failed(owner, err);
}

void instance_withhold_after_sync(struct instance *instance)
{
    instance->withholds_after_sync = true;
    instance->unsynced_stamp = disks_stamp(instance->supply->disks, instance->disk.id);
}

void instance_stop_withholding(struct instance *instance)
{
    instance->withholds_after_sync = false;
    struct instance_stream *stream;
    LIST_FOREACH (stream, &instance->streams, link)
        channel_offer_withheld(stream->channel);
}

void instance_fail_port_streams(struct instance *instance, const struct error *err)
{
    for (struct instance_stream *next = LIST_FIRST(&instance->streams), *stream; (stream = next);) {
        next = LIST_NEXT(stream, link);
        if (stream->is_for_port)
            instance_stream_fail(stream, err);
    }
}

void instance_fail_streams(struct instance *instance, const struct error *err)
{
    while (!LIST_EMPTY(&instance->streams))
        instance_stream_fail(LIST_FIRST(&instance->streams), err);
    channel_free(take_pointer(&instance->spare_channel));
}
