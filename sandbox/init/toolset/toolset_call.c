#include "sandbox/init/toolset/toolset_call.h"

#include "common/base64.h"

void toolset_call_free(void *job)
{
    struct toolset_call *call = job;
    if (call->work)
        call->free_work(call->work);
    request_body_done(&call->body);
    for (size_t i = 0; i < call->image_count; i++)
        buffer_done(&call->images[i].base64);
    json_decref(call->files);
    free(call);
}

bool toolset_add_image(struct toolset_call *call, const char *base64, size_t size)
{
    const size_t head_size = (size_t)TOOLSET_SIGNATURE_BYTES / 3 * 4;
    AUTO_BUFFER struct buffer head = { 0 };
    if (call->image_count == TOOLSET_IMAGES_MAX || size > TOOLSET_IMAGE_MAX_BYTES ||
        call->image_bytes + size > TOOLSET_IMAGES_MAX_BYTES || size % 4 != 0 ||
        !toolset_is_base64(base64, size) || base64_decode(&head, base64, MIN(size, head_size)) < 0)
        return false;
    const char *type = toolset_sniff_image(buffer_data(&head), buffer_size(&head));
    if (!type || buffer_append(&call->images[call->image_count].base64, base64, size) < 0)
        return false;
    call->images[call->image_count++].type = type;
    call->image_bytes += size;
    return true;
}

size_t toolset_drop_images(struct toolset_call *call, size_t max_bytes)
{
    size_t count = 0;
    for (; call->image_bytes > max_bytes; count++) {
        struct buffer *last = &call->images[--call->image_count].base64;
        call->image_bytes -= buffer_size(last);
        buffer_done(last);
    }
    return count;
}

void toolset_finish(struct toolset_call *call, enum toolset_outcome outcome, const char *text,
                    size_t size)
{
    struct channel *channel = call->stream->channel;
    char result[1 + TOOLSET_TEXT_MAX_BYTES];
    size = MIN(size, TOOLSET_TEXT_MAX_BYTES);
    result[0] = (char)outcome;
    memcpy(result + 1, text, size);
    channel_send(channel, MESSAGE_ACCEPTED, result, 1 + size);
    for (size_t i = 0; i < call->image_count; i++) {
        const struct buffer *base64 = &call->images[i].base64;
        channel_send(channel, MESSAGE_IMAGE, call->images[i].type, strlen(call->images[i].type));
        channel_send_data(channel, buffer_data(base64), buffer_size(base64));
    }
    for (size_t i = 0; i < json_array_size(call->files); i++) {
        const json_t *path = json_array_get(call->files, i);
        channel_send(channel, MESSAGE_FILE, json_string_value(path), json_string_length(path));
    }
    job_stream_finish(call->stream);
    toolset_call_free(call);
}

void toolset_fail(struct toolset_call *call, const struct error *err)
{
    toolset_finish(call, TOOLSET_FAILED, err->message, strlen(err->message));
}
