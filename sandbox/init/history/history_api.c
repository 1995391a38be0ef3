#include "sandbox/init/history/history_api.h"

#include "common/json.h"
#include "sandbox/init/core/rpc.h"
#include "sandbox/init/history/event_stream.h"
#include "sandbox/init/history/history_listing.h"

struct wait {
    struct job_stream *stream;
    struct follower follower;
    ev_timer deadline;
};

static void wait_free(void *job)
{
    struct wait *wait = job;
    ev_timer_stop(wait->stream->init->loop, &wait->deadline);
    follower_leave(&wait->follower, false);
    free(wait);
}

static void end_wait(struct wait *wait)
{
    struct error err;
    if (rpc_reply_json(wait->stream, execution_describe(wait->follower.execution), &err) < 0)
        job_stream_fail(wait->stream, &err);
    wait_free(wait);
}

static void on_news(void *job)
{
    struct wait *wait = job;
    if (execution_has_ended(wait->follower.execution))
        end_wait(wait);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    end_wait(timer->data);
}

static int describe(struct job_stream *stream, struct execution *execution, uint64_t wait_seconds,
                    struct error *err)
{
    static const struct job_stream_ops stream_ops = { .on_close = wait_free };
    static const struct follower_ops follower_ops = { .on_news = on_news };
    if (wait_seconds == 0 || execution_has_ended(execution))
        return rpc_reply_json(stream, execution_describe(execution), err);
    struct wait *wait = malloc(sizeof *wait);
    if (!wait)
        return error_errno(err, "wait for the cell");
    *wait = (struct wait){
        .stream = stream,
        .follower = { .role = FOLLOWER_WAITER, .ops = &follower_ops, .owner = wait },
    };
    ev_timer_init(&wait->deadline, on_deadline, (double)wait_seconds, 0);
    wait->deadline.data = wait;
    ev_timer_start(stream->init->loop, &wait->deadline);
    follower_join(&wait->follower, execution, 0);
    job_stream_attach(stream, &stream_ops, wait);
    return 0;
}

static int follow(struct job_stream *stream, struct execution *execution, enum follower_role role,
                  uint64_t from, struct error *err)
{
    if (from > execution->line_count)
        return error_set(err, EINVAL, "from is %ju, but the cell has had only %ju events",
                         (uintmax_t)from, (uintmax_t)execution->line_count);
    return event_stream_start(stream, execution, role, from, err);
}

static int abandon(const struct executions *history, struct job_stream *stream, const char *key,
                   struct error *err)
{
    struct execution *execution = executions_find_by_key(history, key);
    return rpc_reply_json(
        stream, json_pack("{sb}", "abandoned", execution && execution_abandon(execution)), err);
}

int history_api_start(struct executions *history, struct job_stream *stream,
                      const struct frame *frame, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    const char *action = "", *id = NULL;
    if (json_parse_object(frame->payload, frame->size, &request, err) < 0 ||
        json_get_text(request, "action", &action, err) < 0 ||
        json_get_text(request, "id", &id, err) < 0)
        return error_result(err);
    uint64_t number = (uint64_t)json_integer_value(json_get(request, "number"));
    if (streq(action, "list"))
        return history_send_records(history, stream, id, number, err);
    if (streq(action, "abandon"))
        return abandon(history, stream, id ?: "", err);

    struct execution *execution;
    if (executions_find(history, id ?: "", &execution, err) < 0)
        return error_result(err);
    if (streq(action, "follow"))
        return follow(stream, execution,
                      json_is_true(json_get(request, "onlooker")) ? FOLLOWER_ONLOOKER
                                                                  : FOLLOWER_READER,
                      number, err);
    if (streq(action, "describe"))
        return describe(stream, execution, number, err);
    return rpc_reply_json(
        stream, json_pack("{ss sb}", "id", id, "interrupted", execution_interrupt(execution)), err);
}
