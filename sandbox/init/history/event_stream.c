#include "sandbox/init/history/event_stream.h"

#include <stdio.h>

#define KEEPALIVE_SECONDS 5.0
/* A cell that ends within this time is answered in one write. */
#define QUICK_CELL_SECONDS 0.01
/* As host_calls.c writes it. */
#define CALL_START "{\"type\":\"tool_call\",\"id\":\""
#define PAST_CALL_START "{\"type\":\"past_tool_call\",\"id\":\""

struct event_stream {
    struct job_stream *stream;
    struct follower follower;
    ev_timer keepalive;
    bool is_failing;
};

static void event_stream_free(void *job)
{
    struct event_stream *events = job;
    ev_timer_stop(events->stream->init->loop, &events->keepalive);
    follower_leave(&events->follower, events->stream->was_cut);
    free(events);
}

static void send_text(const struct event_stream *events, const char *text)
{
    channel_send_data(events->stream->channel, text, strlen(text));
}

/* A call that has had its answer must not be run again, and one that waits must not be held. */
static void send_call(const struct event_stream *events, const struct execution_piece *piece)
{
    const struct execution *execution = events->follower.execution;
    const char *id = piece->data + strlen(CALL_START);
    size_t rest = piece->size - strlen(CALL_START);
    const char *quote = memchr(id, '"', rest);
    if (quote && execution->ops &&
        execution->ops->awaits_call(execution->cell, id, (size_t)(quote - id))) {
        channel_send_data(events->stream->channel, piece->data, piece->size);
        channel_flush(events->stream->channel);
    } else {
        send_text(events, PAST_CALL_START);
        channel_send_data(events->stream->channel, id, rest);
    }
}

static void send_piece(const struct event_stream *events, const struct execution_piece *piece)
{
    if (piece->dropped_lines > 0) {
        char line[64];
        snprintf(line, sizeof line, "{\"type\":\"dropped\",\"count\":%ju}\n",
                 (uintmax_t)piece->dropped_lines);
        send_text(events, line);
    } else if (piece->starts_line && piece->size > strlen(CALL_START) &&
               memcmp(piece->data, CALL_START, strlen(CALL_START)) == 0) {
        send_call(events, piece);
    } else {
        channel_send_data(events->stream->channel, piece->data, piece->size);
    }
}

static void on_loss(void *job)
{
    struct event_stream *events = job;
    events->is_failing = true;
    channel_fail(events->stream->channel, ENOMEM);
}

/* Returns false if that was the last of it, and the job has been freed. */
static bool send_news(struct event_stream *events)
{
    struct job_stream *stream = events->stream;
    struct execution_piece piece;
    if (events->is_failing)
        return true;
    while (!channel_is_congested(stream->channel) &&
           follower_read(&events->follower, DATA_FRAME_MAX_BYTES, &piece)) {
        send_piece(events, &piece);
        ev_timer_again(stream->init->loop, &events->keepalive);
    }
    if (!follower_has_read_all(&events->follower))
        return true;
    job_stream_finish_for_reuse(stream);
    event_stream_free(events);
    return false;
}

static void on_news(void *job)
{
    send_news(job);
}

static void on_drain(void *job)
{
    struct event_stream *events = job;
    const struct execution *execution = events->follower.execution;
    if (send_news(events) && execution->ops)
        execution->ops->on_catch_up(execution->cell);
}

static void on_silence(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int revents)
{
    const struct event_stream *events = timer->data;
    if (!events->follower.is_mid_line && !channel_is_congested(events->stream->channel))
        send_text(events, "{\"type\":\"keepalive\"}\n");
}

int event_stream_start(struct job_stream *stream, struct execution *execution,
                       enum follower_role role, uint64_t from, struct error *err)
{
    static const struct job_stream_ops stream_ops = { .on_drain = on_drain,
                                                      .on_close = event_stream_free };
    static const struct follower_ops follower_ops = { on_news, on_loss };
    struct event_stream *events = malloc(sizeof *events);
    if (!events)
        return error_errno(err, "follow the cell");
    *events = (struct event_stream){
        .stream = stream, .follower = { .role = role, .ops = &follower_ops, .owner = events }
    };
    ev_timer_init(&events->keepalive, on_silence, 0, KEEPALIVE_SECONDS);
    events->keepalive.data = events;
    ev_timer_again(stream->init->loop, &events->keepalive);
    job_stream_attach(stream, &stream_ops, events);
    follower_join(&events->follower, execution, from);
    channel_hold(stream->channel, QUICK_CELL_SECONDS);
    channel_send(stream->channel, MESSAGE_ACCEPTED, execution->id, EXECUTION_ID_LENGTH);
    send_news(events);
    return 0;
}
