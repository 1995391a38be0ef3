/*
 * Each request has a connection of its own to the sandbox's server, which init makes and carries.
 * Either side is held back while the other is slow.
 *
 * libmicrohttpd can start a reply only once it has read the whole request. A server that answers
 * sooner may not read on until its answer is taken, so that much is kept here, up to a limit.
 */
#include "server/api/ports/routes.h"

#include "sandbox/confine/network.h"
#include "server/api/ports/inner_tls.h"
#include "server/api/ports/reply_reader.h"
#include "server/api/ports/request_head.h"
#include "server/config/port_settings.h"

#include <stdio.h>

#define EARLY_REPLY_MAX_BYTES (32 * MIB)
#define HANDSHAKE_SECONDS 10.0
#define BAD_GATEWAY 502

struct forward {
    struct request *request;
    struct instance_stream *stream;
    struct inner_tls *tls; /* NULL for plain HTTP */
    struct ev_loop *loop;
    ev_timer handshake; /* a server that expects plain HTTP may just wait */
    uint16_t port;
    bool is_named, exposes_localhost;
    struct request_head head; /* its text, until that is sent */
    bool body_has_ended;
    struct buffer early; /* of the reply, until then */
    struct reply_reader reply;
};

static void forward_free(void *owner)
{
    struct forward *forward = owner;
    ev_timer_stop(forward->loop, &forward->handshake);
    inner_tls_free(forward->tls);
    instance_stream_close(forward->stream);
    reply_reader_done(&forward->reply);
    buffer_done(&forward->head.text);
    buffer_done(&forward->early);
    free(forward);
}

static void fail(struct forward *forward, const struct error *cause)
{
    struct error err;
    if (cause->code == ECONNREFUSED)
        error_format(
            &err, EBADMSG, "The sandbox is running but port %u is not open%s", forward->port,
            forward->exposes_localhost ? ""
                                       : " on all addresses, and exposeLocalhostPorts is false");
    else if (cause->code == ECONNRESET)
        error_format(&err, EBADMSG, "the server on port %u reset the connection", forward->port);
    else if (cause->code == EBADMSG)
        error_format(&err, EBADMSG, "the server on port %u %s", forward->port, cause->message);
    else
        err = *cause;
    if (err.code == EBADMSG && !request_has_reply(forward->request))
        request_reply_error(forward->request, BAD_GATEWAY, err.message);
    else
        request_fail(forward->request, &err);
    forward_free(forward);
}

static void on_handshake_overdue(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct error err;
    fail(timer->data, error_format(&err, EBADMSG, "did not begin TLS, which httpsPorts asks for"));
}

static bool can_send(const struct forward *forward)
{
    return !forward->tls || inner_tls_is_open(forward->tls);
}

static void send_bytes(struct forward *forward, const char *data, size_t size)
{
    if (forward->tls)
        inner_tls_send(forward->tls, data, size);
    else
        channel_send_data(forward->stream->channel, data, size);
}

static void send_text(struct forward *forward, const char *text)
{
    send_bytes(forward, text, strlen(text));
}

#define LAST_CHUNK "0\r\n\r\n"

/* A body with anything in it is held back until then, but an empty one may have ended. */
static void send_head(struct forward *forward)
{
    struct buffer *text = &forward->head.text;
    send_bytes(forward, buffer_data(text), buffer_size(text));
    buffer_done(text);
    ev_timer_stop(forward->loop, &forward->handshake);
    if (forward->body_has_ended && forward->head.is_chunked)
        send_text(forward, LAST_CHUNK);
    request_resume_body(forward->request);
}

static void on_reply_head(void *owner, const struct foreign_head *head)
{
    const struct forward *forward = owner;
    request_begin_foreign_stream(forward->request, head);
    /* No cache may take it for what the API has at that URL. */
    if (!forward->is_named)
        request_add_reply_header(forward->request, "Vary", "E2b-Sandbox-Id, E2b-Sandbox-Port");
}

static void on_reply_data(void *owner, const char *data, size_t size)
{
    const struct forward *forward = owner;
    request_write(forward->request, data, size);
}

static int read_early_reply(struct forward *forward, struct error *err)
{
    AUTO_BUFFER struct buffer early = forward->early;
    forward->early = (struct buffer){ 0 };
    return reply_reader_feed(&forward->reply, buffer_data(&early), buffer_size(&early), err);
}

static int take_reply(struct forward *forward, const char *data, size_t size, struct error *err)
{
    if (forward->body_has_ended)
        return reply_reader_feed(&forward->reply, data, size, err);
    size_t total = buffer_size(&forward->early) + size;
    if (total > EARLY_REPLY_MAX_BYTES)
        return error_set(err, EBADMSG, "sent over %zu MiB before it had read the request",
                         EARLY_REPLY_MAX_BYTES / MIB);
    if (request_hold_bytes(forward->request, total, err) < 0)
        return error_result(err);
    return buffer_append(&forward->early, data, size) < 0
               ? error_set(err, ENOMEM, "no memory for the reply")
               : 0;
}

static int take_end(struct forward *forward, struct error *err)
{
    return read_early_reply(forward, err) < 0 ? error_result(err)
                                              : reply_reader_finish(&forward->reply, err);
}

static int take_records(struct forward *forward, const struct frame *frame, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    bool was_open = inner_tls_is_open(forward->tls);
    if (inner_tls_receive(forward->tls, frame->payload, frame->size, &text, err) < 0)
        return error_result(err);
    if (!was_open && inner_tls_is_open(forward->tls))
        send_head(forward);
    if (take_reply(forward, buffer_data(&text), buffer_size(&text), err) < 0)
        return error_result(err);
    return inner_tls_has_ended(forward->tls) ? take_end(forward, err) : 0;
}

/* After each step in reading the reply. It may free the forward. */
static void go_on(struct forward *forward, int result, const struct error *err)
{
    if (forward->reply.is_complete) {
        request_end_stream(forward->request);
        forward_free(forward);
    } else if (result < 0) {
        fail(forward, err);
    } else {
        channel_set_paused(forward->stream->channel, request_is_congested(forward->request));
    }
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct forward *forward = owner;
    struct error err;
    if (frame->type == MESSAGE_END)
        go_on(forward, take_end(forward, &err), &err);
    else if (frame->type != MESSAGE_DATA)
        return false;
    else if (forward->tls)
        go_on(forward, take_records(forward, frame, &err), &err);
    else
        go_on(forward, take_reply(forward, frame->payload, frame->size, &err), &err);
    return true;
}

/* A server that refuses an upload often resets the connection just after its reply. */
static void on_failed(void *owner, const struct error *err)
{
    struct forward *forward = owner;
    forward->stream = NULL;
    read_early_reply(forward, &(struct error){ 0 });
    go_on(forward, error_result(err), err);
}

static void on_sandbox_drain(void *owner)
{
    const struct forward *forward = owner;
    request_resume_body(forward->request);
}

static size_t on_body(void *owner, const char *data, size_t size)
{
    struct forward *forward = owner;
    if (!can_send(forward) || channel_is_congested(forward->stream->channel))
        return 0;
    char line[24];
    snprintf(line, sizeof line, "%zx\r\n", size);
    if (forward->head.is_chunked)
        send_text(forward, line);
    send_bytes(forward, data, size);
    if (forward->head.is_chunked)
        send_text(forward, "\r\n");
    return size;
}

static void on_body_end(void *owner)
{
    struct forward *forward = owner;
    if (forward->reply.has_switched) {
        channel_send(forward->stream->channel, MESSAGE_END, NULL, 0);
        return;
    }
    forward->body_has_ended = true;
    if (forward->head.is_chunked && can_send(forward))
        send_text(forward, LAST_CHUNK);
    struct error err;
    go_on(forward, read_early_reply(forward, &err), &err);
}

static void on_client_drain(void *owner)
{
    const struct forward *forward = owner;
    channel_set_paused(forward->stream->channel, false);
}

/* Where egress listens on the port, nothing of the sandbox's own can, except by IPv6. */
static uint16_t choose_addresses(const struct forward *forward, const struct instance *instance)
{
    bool is_egress = false;
    for (size_t i = 1; i < instance->socket_count; i++)
        is_egress |= network_holds_port(instance->sockets[i], forward->port);
    if (!forward->exposes_localhost)
        return is_egress ? 0 : PORT_AT_ANY_ADDRESS;
    return PORT_AT_LOCALHOST_V6 | (is_egress ? 0 : PORT_AT_LOCALHOST);
}

static int connect_to_port(struct forward *forward, const struct call *call, struct error *err)
{
    static const struct instance_stream_ops ops = { on_frame, on_failed, on_sandbox_drain };
    struct sandbox *sandbox = call->sandbox;
    if (request_head_write(call, &forward->head, err) < 0 ||
        sandbox_open_port_stream(sandbox, &ops, forward, &forward->stream, err) < 0)
        return error_result(err);
    forward->reply.may_switch = forward->head.asks_for_websocket;
    sampler_expect_work(&sandbox->sampler);
    const struct port_request wanted = { forward->port,
                                         choose_addresses(forward, sandbox->instance) };
    channel_send(forward->stream->channel, MESSAGE_PORT, &wanted, sizeof wanted);
    if (!port_settings_use_tls(sandbox->record.ports, forward->port)) {
        send_head(forward);
        return 0;
    }
    ev_timer_init(&forward->handshake, on_handshake_overdue, HANDSHAKE_SECONDS, 0);
    forward->handshake.data = forward;
    ev_timer_start(forward->loop, &forward->handshake);
    return inner_tls_new(forward->stream->channel, &forward->tls, err);
}

static int forward_start(const struct call *call, struct error *err)
{
    static const struct reply_ops reply_ops = { on_reply_head, on_reply_data };
    static const struct request_ops ops = { on_body, on_body_end, on_client_drain, forward_free };
    struct forward *forward = malloc(sizeof *forward);
    if (!forward)
        return error_errno(err, "reach the sandbox");
    *forward = (struct forward){
        .request = call->request,
        .loop = call->registry->supply.loop,
        .port = call->destination.port,
        .is_named = call->destination.is_named,
        .exposes_localhost = port_settings_expose_localhost(call->sandbox->record.ports),
        .reply = { .ops = &reply_ops,
                   .owner = forward,
                   .answers_head = streq(request_method(call->request), "HEAD") },
    };
    reply_reader_init(&forward->reply);
    if (connect_to_port(forward, call, err) < 0) {
        forward_free(forward);
        return error_result(err);
    }
    request_attach(call->request, &ops, forward);
    return 0;
}

const struct route port_routes[] = {
    { NULL, "/*", forward_start, .service = SERVICE_PORT, .streams_body = true },
    { 0 },
};
