#include "server/api/jupyter/channels.h"

#include "server/http/websocket.h"

#define HEARTBEAT_MAX_SECONDS 30.0

struct connection {
    struct sandbox *sandbox; /* outlives the stream */
    struct instance_stream *stream;
    struct request *request;  /* until init accepts */
    struct websocket *socket; /* from then on. A watch has neither */
    ev_timer heartbeat;
    bool is_accepted, is_busy;
    bool may_be_outdated;    /* what init says next may be from before an SDK's cell */
    bool has_unsent_message; /* which init must get even if the client has left */
};

static void watch(struct sandbox *sandbox);

static struct ev_loop *loop_of(const struct connection *connection)
{
    return connection->sandbox->registry->supply.loop;
}

static void connection_free(void *owner)
{
    struct connection *connection = owner;
    ev_timer_stop(loop_of(connection), &connection->heartbeat);
    instance_stream_close(connection->stream);
    free(connection);
}

static bool has_room(void *owner)
{
    const struct connection *connection = owner;
    return !channel_is_congested(connection->stream->channel);
}

static void on_text(void *owner, const char *data, size_t size)
{
    const struct connection *connection = owner;
    channel_send_data(connection->stream->channel, data, size);
}

static void on_message_end(void *owner)
{
    struct connection *connection = owner;
    connection->has_unsent_message = true;
    sampler_expect_work(&connection->sandbox->sampler);
    channel_send(connection->stream->channel, MESSAGE_END, NULL, 0);
}

static void on_client_drain(void *owner)
{
    const struct connection *connection = owner;
    channel_set_paused(connection->stream->channel, false);
}

static void on_client_left(void *owner)
{
    struct connection *connection = owner;
    struct sandbox *sandbox = connection->sandbox;
    connection->socket = NULL;
    if (connection->has_unsent_message) {
        channel_set_paused(connection->stream->channel, false);
        return;
    }
    connection_free(connection);
    kernel_note_activity(sandbox);
    watch(sandbox);
}

static void accept_client(struct connection *connection)
{
    static const struct websocket_ops ops = { has_room, on_text, on_message_end, on_client_drain,
                                              on_client_left };
    struct request *request = take_pointer(&connection->request);
    connection->socket =
        websocket_accept(loop_of(connection), request, CELL_REQUEST_MAX_BYTES, &ops, connection);
    if (connection->socket)
        return;
    struct error err;
    request_fail(request, error_format(&err, ENOMEM, "no memory for the WebSocket"));
    connection_free(connection);
}

static bool says(const struct frame *frame, const char *word)
{
    return frame->size == strlen(word) && memcmp(frame->payload, word, frame->size) == 0;
}

static void note_state(struct connection *connection, bool is_busy)
{
    struct sandbox *sandbox = connection->sandbox;
    bool was_busy = connection->is_busy;
    connection->is_busy = is_busy;
    /* The heartbeat moves the deadline, since that costs a write to the store. */
    if (is_busy || was_busy)
        sandbox->kernel_used_at = ev_now(loop_of(connection));
    if (connection->socket || connection->has_unsent_message || is_busy)
        return;
    bool looks_again = connection->may_be_outdated;
    connection_free(connection);
    if (was_busy)
        kernel_note_activity(sandbox);
    if (looks_again)
        watch(sandbox);
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct connection *connection = owner;
    if (!connection->is_accepted) {
        if (frame->type != MESSAGE_ACCEPTED)
            return false;
        connection->is_accepted = true;
        if (connection->request)
            accept_client(connection);
    } else if (frame->type == MESSAGE_PROGRESS && (says(frame, "busy") || says(frame, "idle"))) {
        note_state(connection, says(frame, "busy"));
    } else if (frame->type != MESSAGE_DATA && frame->type != MESSAGE_END) {
        return false;
    } else if (connection->socket) {
        bool is_end = frame->type == MESSAGE_END;
        websocket_send(connection->socket, frame->payload, is_end ? 0 : frame->size, is_end);
        channel_set_paused(connection->stream->channel, websocket_is_congested(connection->socket));
    }
    return true;
}

static void on_failed(void *owner, const struct error *err)
{
    struct connection *connection = owner;
    connection->stream = NULL;
    if (connection->request)
        request_fail(connection->request, err);
    else if (connection->socket && err->code == ESRCH)
        websocket_close(connection->socket, WEBSOCKET_GOING_AWAY,
                        "the kernel's sandbox has ended or been paused");
    else if (connection->socket)
        websocket_close(connection->socket, WEBSOCKET_FAILED, err->message);
    connection_free(connection);
}

static void on_sandbox_drain(void *owner)
{
    struct connection *connection = owner;
    bool had_message = connection->has_unsent_message;
    connection->has_unsent_message = false;
    if (connection->socket)
        websocket_resume(connection->socket);
    else if (had_message)
        on_client_left(connection);
}

static void on_heartbeat(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    const struct connection *connection = timer->data;
    sandbox_keep_alive(connection->sandbox);
}

static const struct instance_stream_ops stream_ops = { on_frame, on_failed, on_sandbox_drain };

static struct connection *connection_new(struct sandbox *sandbox, bool is_watch, struct error *err)
{
    AUTO_FREE struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        error_format_errno(err, "reach the kernel");
        return NULL;
    }
    *connection = (struct connection){ .sandbox = sandbox };
    if (sandbox_open_port_stream(sandbox, &stream_ops, connection, &connection->stream, err) < 0)
        return NULL;
    connection->stream->has_no_request = true;
    char language[SPEC_LANGUAGE_BYTES];
    kernel_read_language(sandbox, language);
    channel_send(connection->stream->channel, MESSAGE_JUPYTER, language,
                 strlen(language) + is_watch);

    double seconds = MAX(sandbox->record.lifecycle.timeout_seconds, 1) / 3.0;
    ev_timer_init(&connection->heartbeat, on_heartbeat, 0, MIN(seconds, HEARTBEAT_MAX_SECONDS));
    connection->heartbeat.data = connection;
    ev_timer_again(loop_of(connection), &connection->heartbeat);
    return take_pointer(&connection);
}

int channels_open(const struct call *call, struct error *err)
{
    static const struct request_ops ops = { .on_close = connection_free };
    if (websocket_check(call->request, err) < 0)
        return error_result(err);
    struct connection *connection = connection_new(call->sandbox, false, err);
    if (!connection)
        return error_result(err);
    connection->request = call->request;
    connection->stream->has_no_request = false;
    request_attach(call->request, &ops, connection);
    kernel_note_activity(call->sandbox);
    return 0;
}

/* Returns how many streams it has, watches included. */
static size_t survey(const struct sandbox *sandbox, struct kernel_use *use)
{
    size_t count = 0;
    if (!sandbox->instance)
        return 0;
    const struct instance_stream *stream;
    LIST_FOREACH (stream, &sandbox->instance->streams, link) {
        if (stream->ops != &stream_ops)
            continue;
        const struct connection *connection = stream->owner;
        use->connection_count += connection->socket != NULL;
        use->is_busy |= connection->is_busy;
        count++;
    }
    return count;
}

struct kernel_use channels_survey(const struct sandbox *sandbox)
{
    struct kernel_use use = { 0 };
    survey(sandbox, &use);
    return use;
}

/* Without one, the kernel still has its whole idle time. */
static void watch(struct sandbox *sandbox)
{
    if (sandbox->instance && sandbox->record.state == SANDBOX_RUNNING && !sandbox->launch &&
        survey(sandbox, &(struct kernel_use){ 0 }) == 0)
        connection_new(sandbox, true, &(struct error){ 0 });
}

void channels_note_cell(struct sandbox *sandbox)
{
    if (!kernel_name(sandbox) || !sandbox->instance)
        return;
    const struct instance_stream *stream;
    LIST_FOREACH (stream, &sandbox->instance->streams, link)
        if (stream->ops == &stream_ops)
            ((struct connection *)stream->owner)->may_be_outdated = true;
    kernel_note_activity(sandbox);
    watch(sandbox);
}

void channels_watch_all(struct registry *registry)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (kernel_name(sandbox) && sandbox->pause_retry_at == 0)
            watch(sandbox);
}
