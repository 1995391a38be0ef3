#include "sandbox/init/files/file_receiver.h"

#include "sandbox/init/core/rpc.h"
#include "sandbox/init/files/upload_queue.h"

struct file_receiver {
    struct file_receivers *receivers;
    struct job_stream *stream;
    struct queued_upload *arriving; /* NULL between files */
    bool has_failed;                /* the queue is about to say why */
    struct buffer backlog;          /* the rest of one read, which came when the queue was full */
    LIST_ENTRY(file_receiver) link;
};

static void release(struct file_receiver *receiver, bool keeps_whole_files)
{
    upload_queue_disown(receiver->receivers->queue, receiver, keeps_whole_files);
    LIST_REMOVE(receiver, link);
    buffer_done(&receiver->backlog);
    free(receiver);
}

static void on_close(void *job)
{
    release(job, true);
}

static void fail(struct file_receiver *receiver, struct error err, bool keeps_whole_files)
{
    channel_set_paused(receiver->stream->channel, false); /* to see hutchd close it */
    job_stream_fail(receiver->stream, &err);
    release(receiver, keeps_whole_files);
}

/* Such a stream has only the one file. */
static void reply_with_entry(struct file_receiver *receiver, const struct upload *upload)
{
    struct error err;
    const struct file_entry entry = { .path = upload->path, .status = &upload->placed };
    channel_set_paused(receiver->stream->channel, false); /* to see hutchd close it */
    if (rpc_reply_json(receiver->stream, volume_entry_describe(entry), &err) < 0)
        fail(receiver, err, false);
    else
        release(receiver, false);
}

static void on_settled(void *owner, const struct upload *upload, const struct error *err)
{
    struct file_receiver *receiver = owner;
    if (err)
        fail(receiver, *err, false);
    else if (upload->is_content)
        reply_with_entry(receiver, upload);
    else
        channel_send(receiver->stream->channel, MESSAGE_ACCEPTED, upload->path,
                     strlen(upload->path));
}

static int apply_frame(struct file_receiver *receiver, const struct frame *frame, struct error *err)
{
    if (receiver->has_failed)
        return 0;
    if ((frame->type == MESSAGE_UPLOAD || frame->type == MESSAGE_VOLUME_UPLOAD) &&
        !receiver->arriving)
        return upload_queue_begin(receiver->receivers->queue, receiver, &receiver->stream->account,
                                  frame, &receiver->arriving, err);
    if (frame->type == MESSAGE_END && receiver->arriving)
        receiver->has_failed = !upload_queue_end(take_pointer(&receiver->arriving));
    else if (frame->type == MESSAGE_DATA && receiver->arriving)
        receiver->has_failed = !upload_queue_write(receiver->arriving, frame->payload, frame->size);
    else
        return error_set(err, EPROTO, "an upload's frames are out of order");
    return 0;
}

static int put_off(struct file_receiver *receiver, const struct frame *frame, struct error *err)
{
    const struct frame_header header = { frame->type, (uint32_t)frame->size };
    if (buffer_append(&receiver->backlog, &header, sizeof header) < 0 ||
        buffer_append(&receiver->backlog, frame->payload, frame->size) < 0)
        return error_set(err, ENOMEM, "no memory for the upload");
    channel_set_paused(receiver->stream->channel, true);
    return 0;
}

static void on_frame(void *job, const struct frame *frame)
{
    struct file_receiver *receiver = job;
    struct error err;
    bool must_wait =
        buffer_size(&receiver->backlog) > 0 || upload_queue_is_full(receiver->receivers->queue);
    if ((must_wait ? put_off : apply_frame)(receiver, frame, &err) < 0)
        fail(receiver, err, true);
}

static void catch_up(struct file_receiver *receiver)
{
    struct buffer *backlog = &receiver->backlog;
    while (buffer_size(backlog) > 0 && !upload_queue_is_full(receiver->receivers->queue)) {
        struct error err;
        struct frame_header header;
        memcpy(&header, buffer_data(backlog), sizeof header);
        const struct frame frame = { header.type, header.size,
                                     buffer_data(backlog) + sizeof header };
        if (apply_frame(receiver, &frame, &err) < 0) {
            fail(receiver, err, true);
            return;
        }
        buffer_consume(backlog, sizeof header + header.size);
    }
    channel_set_paused(receiver->stream->channel, buffer_size(backlog) > 0);
}

static void on_round_over(void *listener)
{
    struct file_receivers *receivers = listener;
    for (struct file_receiver *receiver = LIST_FIRST(&receivers->all), *next; receiver;
         receiver = next) {
        next = LIST_NEXT(receiver, link);
        catch_up(receiver);
    }
}

int file_receiver_start(struct file_receivers *receivers, struct job_stream *stream,
                        const struct frame *path, struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_frame, .on_close = on_close };
    static const struct upload_queue_ops queue_ops = { on_settled, on_round_over };
    receivers->queue = receivers->queue ?: upload_queue_new(stream->init, &queue_ops, receivers);
    struct file_receiver *receiver = receivers->queue ? malloc(sizeof *receiver) : NULL;
    if (!receiver)
        return error_errno(err, "start an upload");
    *receiver = (struct file_receiver){ .receivers = receivers, .stream = stream };
    LIST_INSERT_HEAD(&receivers->all, receiver, link);
    job_stream_attach(stream, &ops, receiver);
    on_frame(receiver, path);
    return 0;
}

void file_receivers_name_unfinished(const struct file_receivers *receivers,
                                    void (*name)(void *owner, const char *path), void *owner)
{
    if (receivers->queue)
        upload_queue_name_unfinished(receivers->queue, name, owner);
}
