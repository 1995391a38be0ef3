/*
 * wslay's event interface reads the client's frames and answers its control frames. Our messages go
 * through its frame interface, which needs no queue. Each frame is written whole, so the two mix.
 */
#include "server/http/websocket.h"

#include "common/base64.h"
#include "common/text.h"
#include "server/http/fields.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <wslay/wslay.h>

#define KEY_HEADER "Sec-WebSocket-Key"
#define KEY_LENGTH 24
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11" /* RFC 6455, section 1.3 */
#define REASON_MAX_BYTES 123
/* No pong is required, as a blocking client sends none between its calls. TCP finds dead peers. */
#define PING_SECONDS 30.0
/* Closing a socket that has unread input resets it, and the client might never see why. */
#define CLOSING_SECONDS 2.0

struct websocket {
    struct ev_loop *loop;
    struct request *request;
    const struct websocket_ops *ops; /* NULL once it is closing */
    void *owner;
    wslay_event_context_ptr events;
    wslay_frame_context_ptr frames;
    ev_timer timer; /* for the next ping, or the end of closing */

    const char *input;
    size_t input_bytes;
    size_t message_bytes, max_message_bytes;
    bool frame_is_text, frame_is_last;
    bool is_refused; /* a close is queued, for a message that cannot be taken */
    bool is_in_sent_message;
};

int websocket_check(const struct request *request, struct error *err)
{
    const char *key = request_header(request, KEY_HEADER) ?: "";
    if (!field_list_has(request_header(request, "Connection"), "Upgrade") ||
        !field_list_has(request_header(request, "Upgrade"), "websocket"))
        return error_set(err, EINVAL, "this route is a WebSocket, but the request asks for none");
    if (!streq(request_header(request, "Sec-WebSocket-Version") ?: "", "13"))
        return error_set(err, EINVAL, "Sec-WebSocket-Version must be 13");
    if (strlen(key) != KEY_LENGTH)
        return error_set(err, EINVAL, KEY_HEADER " must be 16 bytes in base64");
    return 0;
}

static void websocket_free(struct websocket *socket)
{
    ev_timer_stop(socket->loop, &socket->timer);
    wslay_event_context_free(socket->events);
    wslay_frame_context_free(socket->frames);
    free(socket);
}

static void tell_owner(struct websocket *socket)
{
    const struct websocket_ops *ops = take_pointer(&socket->ops);
    if (ops)
        ops->on_close(socket->owner);
}

static void on_dropped(void *socket)
{
    tell_owner(socket);
    websocket_free(socket);
}

static void end(void *owner)
{
    struct websocket *socket = owner;
    request_end_stream(socket->request);
    on_dropped(socket);
}

static ssize_t write_frame(const uint8_t *data, size_t size, UNUSED int flags, void *owner)
{
    const struct websocket *socket = owner;
    request_write(socket->request, data, size);
    return (ssize_t)size;
}

static ssize_t write_control_frame(UNUSED wslay_event_context_ptr events, const uint8_t *data,
                                   size_t size, int flags, void *socket)
{
    return write_frame(data, size, flags, socket);
}

static ssize_t read_input(wslay_event_context_ptr events, uint8_t *out, size_t capacity,
                          UNUSED int flags, void *owner)
{
    struct websocket *socket = owner;
    size_t size = MIN(capacity, socket->input_bytes);
    if (size == 0) {
        wslay_event_set_error(events, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(out, socket->input, size);
    socket->input += size;
    socket->input_bytes -= size;
    return (ssize_t)size;
}

static void queue_close(struct websocket *socket, enum websocket_code code, const char *reason)
{
    size_t size = utf8_valid_length(reason, MIN(strlen(reason), REASON_MAX_BYTES));
    wslay_event_queue_close(socket->events, (uint16_t)code, (const uint8_t *)reason, size);
    socket->is_refused = true;
}

static void on_frame_start(UNUSED wslay_event_context_ptr events,
                           const struct wslay_event_on_frame_recv_start_arg *frame, void *owner)
{
    struct websocket *socket = owner;
    bool is_data = !wslay_is_ctrl_frame(frame->opcode);
    if (frame->opcode == WSLAY_BINARY_FRAME) {
        queue_close(socket, WEBSOCKET_NOT_TEXT, "only text messages are accepted");
    } else if (is_data &&
               frame->payload_length > socket->max_message_bytes - socket->message_bytes) {
        char reason[REASON_MAX_BYTES];
        snprintf(reason, sizeof reason, "the message is over the limit of %zu MiB",
                 socket->max_message_bytes / MIB);
        queue_close(socket, WEBSOCKET_TOO_BIG, reason);
    }
    socket->frame_is_text = is_data;
    socket->frame_is_last = frame->fin;
}

static bool passes_frame_on(const struct websocket *socket)
{
    return socket->frame_is_text && !socket->is_refused;
}

static void on_frame_piece(UNUSED wslay_event_context_ptr events,
                           const struct wslay_event_on_frame_recv_chunk_arg *piece, void *owner)
{
    struct websocket *socket = owner;
    if (!passes_frame_on(socket) || piece->data_length == 0)
        return;
    socket->message_bytes += piece->data_length;
    socket->ops->on_text(socket->owner, (const char *)piece->data, piece->data_length);
}

static void on_frame_end(UNUSED wslay_event_context_ptr events, void *owner)
{
    struct websocket *socket = owner;
    if (!passes_frame_on(socket) || !socket->frame_is_last)
        return;
    socket->message_bytes = 0;
    socket->ops->on_message_end(socket->owner);
}

static void await_client_close(struct websocket *socket)
{
    socket->timer.repeat = CLOSING_SECONDS;
    ev_timer_again(socket->loop, &socket->timer);
    request_resume_body(socket->request);
}

static size_t on_input(void *owner, const char *data, size_t size)
{
    struct websocket *socket = owner;
    /* Pings are answered, so a client that does not read must not be read either. */
    if (socket->ops && (websocket_is_congested(socket) || !socket->ops->has_room(socket->owner)))
        return 0;
    socket->input = data;
    socket->input_bytes = size;
    if (wslay_event_recv(socket->events) < 0 || wslay_event_send(socket->events) < 0 ||
        wslay_event_get_close_received(socket->events)) {
        end(socket);
    } else if (socket->ops && wslay_event_get_close_sent(socket->events)) {
        tell_owner(socket);
        await_client_close(socket);
    }
    return size;
}

static void on_drain(void *owner)
{
    const struct websocket *socket = owner;
    request_resume_body(socket->request);
    if (socket->ops)
        socket->ops->on_drain(socket->owner);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct websocket *socket = timer->data;
    struct wslay_frame_iocb ping = { .fin = 1, .opcode = WSLAY_PING };
    if (!socket->ops)
        end(socket);
    else if (!websocket_is_congested(socket))
        wslay_frame_send(socket->frames, &ping);
}

static void send_close(struct websocket *socket, enum websocket_code code, const char *reason)
{
    queue_close(socket, code, reason);
    wslay_event_send(socket->events);
}

static void say_farewell(void *socket)
{
    send_close(socket, WEBSOCKET_RESTARTING, "the server is stopping, or has been replaced");
}

static int make_accept_value(const struct request *request, struct buffer *out)
{
    char text[KEY_LENGTH + sizeof KEY_SUFFIX];
    unsigned char digest[SHA_DIGEST_LENGTH];
    snprintf(text, sizeof text, "%s" KEY_SUFFIX, request_header(request, KEY_HEADER));
    if (!SHA1((const unsigned char *)text, strlen(text), digest) ||
        base64_encode(out, digest, sizeof digest) < 0)
        return -ENOMEM;
    return buffer_append(out, "", 1);
}

struct websocket *websocket_accept(struct ev_loop *loop, struct request *request,
                                   size_t max_message_bytes, const struct websocket_ops *ops,
                                   void *owner)
{
    static const struct request_ops request_ops = { on_input, end, on_drain, on_dropped };
    static const struct wslay_frame_callbacks frame_callbacks = { .send_callback = write_frame };
    static const struct wslay_event_callbacks event_callbacks = {
        .recv_callback = read_input,
        .send_callback = write_control_frame,
        .on_frame_recv_start_callback = on_frame_start,
        .on_frame_recv_chunk_callback = on_frame_piece,
        .on_frame_recv_end_callback = on_frame_end,
    };
    struct websocket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (struct websocket){ .loop = loop,
                                  .request = request,
                                  .ops = ops,
                                  .owner = owner,
                                  .max_message_bytes = max_message_bytes };
    ev_timer_init(&socket->timer, on_timer, 0, PING_SECONDS);
    socket->timer.data = socket;
    AUTO_BUFFER struct buffer value = { 0 };
    wslay_event_context_ptr events; /* a failure leaves it dangling */
    if (wslay_event_context_server_init(&events, &event_callbacks, socket) == 0)
        socket->events = events;
    if (!socket->events ||
        wslay_frame_context_init(&socket->frames, &frame_callbacks, socket) < 0 ||
        make_accept_value(request, &value) < 0) {
        websocket_free(socket);
        return NULL;
    }
    wslay_event_config_set_no_buffering(socket->events, 1);
    ev_timer_again(loop, &socket->timer);

    const struct header header = { "Sec-WebSocket-Accept", buffer_data(&value) };
    request_attach(request, &request_ops, socket);
    request_set_farewell(request, say_farewell);
    request_begin_foreign_stream(
        request, &(struct foreign_head){ .status = 101, .headers = &header, .header_count = 1 });
    return socket;
}

void websocket_send(struct websocket *socket, const char *data, size_t size, bool ends_message)
{
    struct wslay_frame_iocb frame = {
        .fin = ends_message,
        .opcode = socket->is_in_sent_message ? WSLAY_CONTINUATION_FRAME : WSLAY_TEXT_FRAME,
        .payload_length = size,
        .data = (const uint8_t *)data,
        .data_length = size,
    };
    socket->is_in_sent_message = !ends_message;
    wslay_frame_send(socket->frames, &frame);
}

bool websocket_is_congested(const struct websocket *socket)
{
    return request_is_congested(socket->request);
}

void websocket_resume(struct websocket *socket)
{
    request_resume_body(socket->request);
}

void websocket_close(struct websocket *socket, enum websocket_code code, const char *reason)
{
    socket->ops = NULL;
    send_close(socket, code, reason);
    await_client_close(socket);
}
