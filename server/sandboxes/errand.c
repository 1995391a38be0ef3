#include "server/sandboxes/errand.h"

#include "common/base64.h"
#include "common/json.h"

#include <fcntl.h>
#include <sys/uio.h>

#define FILE_RETRY_SECONDS 0.002

static void forget_stream(struct errand *errand)
{
    ev_timer_stop(errand->loop, &errand->file_retry);
    errand->stream = NULL;
}

void errand_leave(struct errand *errand)
{
    if (!errand->stream)
        return;
    instance_stream_close(errand->stream);
    forget_stream(errand);
}

static void end(struct errand *errand, const struct error *err)
{
    errand_leave(errand);
    errand->ops->on_end(errand->owner, err);
}

static void on_failed(void *owner, const struct error *err)
{
    forget_stream(owner);
    end(owner, err);
}

static int begin(struct errand *errand, struct instance *instance,
                 const struct instance_stream_ops *ops, const char *user, struct error *err)
{
    if (instance_stream_open(instance, STREAMS_PER_SANDBOX_MAX, false, ops, errand, &errand->stream,
                             err) < 0)
        return error_result(err);
    errand->is_accepted = false;
    errand->loop = instance->supply->loop;
    instance_stream_name_user(errand->stream, user);
    return 0;
}

static bool pass_output(const struct errand *errand, const json_t *encoded, bool is_stderr)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    if (!encoded || !errand->ops->on_output)
        return true;
    if (!json_is_string(encoded) ||
        base64_decode(&bytes, json_string_value(encoded), json_string_length(encoded)) < 0)
        return false;
    errand->ops->on_output(errand->owner, is_stderr, buffer_data(&bytes), buffer_size(&bytes));
    return true;
}

static void on_command_end(struct errand *errand, const json_t *event)
{
    const json_t *code = json_get(event, "exitCode");
    struct error err;
    error_format(&err, ECHILD, "%.300s",
                 json_plain_text(json_get(event, "error")) ?: "it gave no status");
    end(errand, json_is_integer(code) && json_integer_value(code) == 0 ? NULL : &err);
}

static bool on_command_frame(void *owner, const struct frame *frame)
{
    struct errand *errand = owner;
    if (!errand->is_accepted)
        return errand->is_accepted = frame->type == MESSAGE_ACCEPTED;
    if (frame->type != MESSAGE_DATA)
        return false;
    AUTO_JSON json_t *message = json_loadb(frame->payload, frame->size, 0, NULL);
    const json_t *event = json_get(message, "event"), *data = json_get(event, "data");
    if (json_get(event, "end")) {
        on_command_end(errand, json_get(event, "end"));
        return true;
    }
    return event && pass_output(errand, json_get(data, "stdout"), false) &&
           pass_output(errand, json_get(data, "stderr"), true);
}

int errand_run(struct errand *errand, struct instance *instance,
               const struct errand_command *command, struct error *err)
{
    static const struct instance_stream_ops ops = { on_command_frame, .on_failed = on_failed };
    AUTO_JSON json_t *request = json_pack(
        "{s{ss so sO* ss*} ss* sb}", "process", "cmd", command->program, "args", command->args,
        "envs", command->envs, "cwd", command->cwd, "tag", command->tag, "stdin", false);
    AUTO_JSON json_t *call = json_pack("{ss sf}", "method", "/process.Process/Start", "timeout",
                                       command->timeout_seconds);
    AUTO_BUFFER struct buffer head = { 0 }, body = { 0 };
    if (json_append(&head, call) < 0 || json_append(&body, request) < 0)
        return error_set(err, ENOMEM, "no memory for a command");
    if (begin(errand, instance, &ops, command->user, err) < 0)
        return error_result(err);
    /* Or else init would hold the command's output back, for a listener that might return. */
    errand->stream->needs_cancel = true;
    channel_send(errand->stream->channel, MESSAGE_RPC, buffer_data(&head), buffer_size(&head));
    channel_send_data(errand->stream->channel, buffer_data(&body), buffer_size(&body));
    channel_send(errand->stream->channel, MESSAGE_END, NULL, 0);
    return 0;
}

/* EAGAIN while the bytes are on their way from the disk. */
static ssize_t read_without_waiting(int fd, struct iovec *chunk, off_t offset)
{
    ssize_t size = preadv2(fd, chunk, 1, offset, RWF_NOWAIT);
    if (size < 0 && errno == EAGAIN) {
        posix_fadvise(fd, offset, (off_t)MIB, POSIX_FADV_WILLNEED);
        errno = EAGAIN;
        return -1;
    }
    /* Not every file system has the flag, and some releases of Linux give 0 before the end. */
    return size > 0 ? size : preadv(fd, chunk, 1, offset);
}

static void send_file(void *owner)
{
    struct errand *errand = owner;
    char bytes[DATA_FRAME_MAX_BYTES];
    struct iovec chunk = { bytes, sizeof bytes };
    struct channel *channel = errand->stream->channel;
    struct error err;
    while (errand->file_offset >= 0 && !channel_is_congested(channel)) {
        ssize_t size = read_without_waiting(errand->file_fd, &chunk, errand->file_offset);
        if (size < 0 && errno == EAGAIN) {
            ev_timer_again(errand->loop, &errand->file_retry);
            return;
        }
        if (size < 0) {
            end(errand, error_format_errno(&err, "read the file"));
            return;
        }
        channel_send(channel, size ? MESSAGE_DATA : MESSAGE_END, bytes, (size_t)size);
        errand->file_offset = size ? errand->file_offset + size : -1;
    }
}

static void on_file_retry(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    ev_timer_stop(loop, timer);
    send_file(timer->data);
}

static bool on_upload_frame(void *owner, const struct frame *frame)
{
    if (frame->type != MESSAGE_ACCEPTED)
        return false;
    end(owner, NULL);
    return true;
}

int errand_upload(struct errand *errand, struct instance *instance, const char *user, int fd,
                  const char *path, struct error *err)
{
    static const struct instance_stream_ops ops = { on_upload_frame, on_failed, send_file };
    if (begin(errand, instance, &ops, user, err) < 0)
        return error_result(err);
    channel_send(errand->stream->channel, MESSAGE_UPLOAD, path, strlen(path));
    errand->file_fd = fd;
    errand->file_offset = 0;
    ev_timer_init(&errand->file_retry, on_file_retry, 0, FILE_RETRY_SECONDS);
    errand->file_retry.data = errand;
    ev_timer_start(errand->loop, &errand->file_retry);
    return 0;
}
