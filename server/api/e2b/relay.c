#include "server/api/e2b/relay.h"

#include "server/api/e2b/connect.h"
#include "server/api/e2b/envelope.h"

/* Clients often send a small body just after its headers. Init then wakes once for both. */
#define BODY_WAIT_SECONDS 0.01

enum relay_state {
    RELAY_SENDING_BODY,
    RELAY_AWAITING_ANSWER,
    RELAY_STREAMING,
};

struct relay {
    struct sandbox *sandbox; /* outlives the stream */
    const struct relay_kind *kind;
    struct request *request;
    struct instance_stream *stream;
    enum relay_state state;
    size_t body_bytes;
    struct envelope_reader envelope;
    bool has_length;
    uint64_t remaining_bytes;
};

static void relay_free(void *owner)
{
    struct relay *relay = owner;
    instance_stream_close(relay->stream);
    free(relay);
}

static int body_too_large(const struct relay_kind *kind, struct error *err)
{
    return error_set(err, EMSGSIZE, "the body is over the limit of %zu MiB",
                     kind->max_body_bytes / MIB);
}

static int send_body(struct relay *relay, const char *data, size_t size, struct error *err)
{
    if ((relay->body_bytes += size) > relay->kind->max_body_bytes)
        return body_too_large(relay->kind, err);
    if (relay->kind->has_envelopes && envelope_unwrap(&relay->envelope, &data, &size, err) < 0)
        return error_result(err);
    channel_send_data(relay->stream->channel, data, size);
    return 0;
}

static size_t on_body(void *owner, const char *data, size_t size)
{
    struct relay *relay = owner;
    if (channel_is_congested(relay->stream->channel))
        return 0;
    struct error err;
    if (send_body(relay, data, size, &err) < 0)
        instance_stream_fail(relay->stream, &err);
    return size;
}

static void on_body_end(void *owner)
{
    struct relay *relay = owner;
    struct error err;
    if (relay->kind->has_envelopes && envelope_finish(&relay->envelope, &err) < 0) {
        instance_stream_fail(relay->stream, &err);
        return;
    }
    channel_send(relay->stream->channel, MESSAGE_END, NULL, 0);
    channel_flush(relay->stream->channel);
    relay->state = RELAY_AWAITING_ANSWER;
}

static void on_client_drain(void *owner)
{
    struct relay *relay = owner;
    channel_set_paused(relay->stream->channel, false);
}

static void on_sandbox_drain(void *owner)
{
    struct relay *relay = owner;
    request_resume_body(relay->request);
}

static bool begin_reply(struct relay *relay, const struct frame *frame)
{
    const struct relay_kind *kind = relay->kind;
    relay->remaining_bytes = REQUEST_UNKNOWN_LENGTH;
    if (kind->begin ? !kind->begin(relay->request, relay->stream, frame, &relay->remaining_bytes)
                    : frame->size != 0)
        return false;
    if (kind->is_cell && relay->sandbox->registry->on_cell)
        relay->sandbox->registry->on_cell(relay->sandbox);
    relay->state = RELAY_STREAMING;
    relay->has_length = relay->remaining_bytes != REQUEST_UNKNOWN_LENGTH;
    if (!kind->begin)
        request_begin_stream(relay->request, kind->content_type, REQUEST_UNKNOWN_LENGTH);
    else if (relay->remaining_bytes == 0)
        relay_free(relay);
    return true;
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct relay *relay = owner;
    if (relay->state != RELAY_STREAMING)
        return relay->state == RELAY_AWAITING_ANSWER && frame->type == MESSAGE_ACCEPTED &&
               begin_reply(relay, frame);

    if (frame->type == MESSAGE_DATA && frame->size <= relay->remaining_bytes) {
        relay->remaining_bytes -= frame->size;
        if (!relay->kind->has_envelopes)
            request_write(relay->request, frame->payload, frame->size);
        else if (!connect_write_message(relay->request, frame->payload, frame->size))
            return false;
        channel_set_paused(relay->stream->channel, request_is_congested(relay->request));
        return true;
    }
    if (frame->type != MESSAGE_END || (relay->has_length && relay->remaining_bytes > 0))
        return false;
    if (relay->kind->has_envelopes)
        connect_end_stream(relay->request);
    else
        request_end_stream(relay->request);
    bool offers_reuse = frame->size > 0;
    if (offers_reuse)
        instance_stream_close_for_reuse(take_pointer(&relay->stream));
    relay_free(relay);
    return true;
}

static void on_failed(void *owner, const struct error *err)
{
    AUTO_FREE struct relay *relay = owner;
    request_fail(relay->request, err);
}

int relay_start(const struct call *call, const struct relay_kind *kind, uint32_t type,
                const char *payload, struct error *err)
{
    return relay_start_as(call, kind, NULL, type, payload, err);
}

int relay_start_as(const struct call *call, const struct relay_kind *kind, const char *user,
                   uint32_t type, const char *payload, struct error *err)
{
    static const struct instance_stream_ops stream_ops = { on_frame, on_failed, on_sandbox_drain };
    static const struct request_ops request_ops = { on_body, on_body_end, on_client_drain,
                                                    relay_free };
    if (kind->max_body_bytes && request_declared_length(call->request) > kind->max_body_bytes)
        return body_too_large(kind, err);

    AUTO_FREE struct relay *relay = malloc(sizeof *relay);
    if (!relay)
        return error_errno(err, "reach the sandbox");
    *relay = (struct relay){ .kind = kind,
                             .request = call->request,
                             .state = kind->max_body_bytes ? RELAY_SENDING_BODY
                                                           : RELAY_AWAITING_ANSWER };
    if ((kind->is_answer ? sandbox_open_answer_stream : sandbox_open_stream)(
            call->sandbox, &stream_ops, relay, &relay->stream, err) < 0)
        return error_result(err);
    relay->stream->needs_cancel = true;
    relay->sandbox = call->sandbox;
    sampler_expect_work(&call->sandbox->sampler);
    if (kind->max_body_bytes && !kind->has_live_body)
        channel_hold(relay->stream->channel, BODY_WAIT_SECONDS);
    if (user)
        instance_stream_name_user(relay->stream, user);
    channel_send(relay->stream->channel, type, payload, strlen(payload));
    request_attach(call->request, &request_ops, take_pointer(&relay));
    return 0;
}
