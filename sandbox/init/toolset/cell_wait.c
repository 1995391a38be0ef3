#include "sandbox/init/toolset/cell_wait.h"

#include "common/json.h"
#include "sandbox/init/toolset/cell_report.h"

#include <math.h>
#include <stdio.h>

#define PROGRESS_SECONDS 2.0
#define PROGRESS_LINE_BYTES 200
/* After progress the answer is a server-sent event, and clients limit those to 1 MiB. */
#define STREAMED_IMAGES_MAX_BYTES (600 * KIB)

struct cell_wait {
    struct toolset_call *call;
    struct follower follower;
    uint64_t from;
    struct cell_report report;
    ev_timer deadline, progress;
    bool has_sent_progress;
};

static void cell_wait_free(void *work)
{
    struct cell_wait *wait = work;
    const struct job_stream *stream = wait->call->stream;
    ev_timer_stop(stream->init->loop, &wait->deadline);
    ev_timer_stop(stream->init->loop, &wait->progress);
    follower_leave(&wait->follower, stream->was_cut);
    cell_report_done(&wait->report);
    free(wait);
}

static void note_large_images(struct cell_wait *wait, const char *id)
{
    size_t count = toolset_drop_images(wait->call, STREAMED_IMAGES_MAX_BYTES);
    if (count > 0)
        cell_report_note(&wait->report,
                         "%zu images were too large for this answer. Once the cell has ended, "
                         "get_execution shows them, with execution_id \"%s\" and from_event %ju.",
                         count, id, (uintmax_t)wait->from);
}

static void answer(struct cell_wait *wait)
{
    const struct execution *execution = wait->follower.execution;
    bool has_failed = execution_has_ended(execution) && execution->status != EXECUTION_OK;
    if (wait->has_sent_progress)
        note_large_images(wait, execution->id);
    if (!execution_has_ended(execution))
        cell_report_note(&wait->report,
                         "The cell is still %s, and goes on. For the rest, call get_execution with "
                         "execution_id \"%s\" and from_event %ju. interrupt_execution stops it.",
                         execution_status_names[execution->status], execution->id,
                         (uintmax_t)wait->follower.line);
    follower_leave(&wait->follower, true);
    cell_report_send(&wait->report, has_failed ? TOOLSET_FAILED : TOOLSET_SUCCEEDED);
}

static void on_news(void *work)
{
    struct cell_wait *wait = work;
    for (struct execution_piece piece; follower_read(&wait->follower, SIZE_MAX, &piece);)
        cell_report_add(&wait->report, &piece);
    if (follower_has_read_all(&wait->follower))
        answer(wait);
}

static void on_loss(void *work)
{
    ((struct cell_wait *)work)->report.has_loss = true;
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    answer(timer->data);
}

static void on_progress_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct cell_wait *wait = timer->data;
    const struct execution *execution = wait->follower.execution;
    struct channel *channel = wait->call->stream->channel;
    char line[PROGRESS_LINE_BYTES], text[TOOLSET_PROGRESS_MAX_BYTES];
    excerpt_last_line(&wait->report.output, line, sizeof line);
    snprintf(text, sizeof text, "Execution %s has been %s for %.0f s%s%s", execution->id,
             execution_status_names[execution->status],
             ev_time() - (execution->started_at ?: execution->submitted_at), *line ? ": " : "",
             line);
    if (!channel_is_congested(channel))
        channel_send(channel, MESSAGE_PROGRESS, text, strlen(text));
    wait->has_sent_progress = true;
}

int cell_wait_read_seconds(const json_t *arguments, double *out, struct error *err)
{
    const json_t *given = json_get(arguments, "wait_seconds");
    if (given && (!json_is_number(given) || json_number_value(given) < 0))
        return error_set(err, EINVAL, "wait_seconds must be a number, from 0");
    if (given)
        *out = json_number_value(given);
    return 0;
}

int cell_wait_start(struct toolset_call *call, struct execution *execution, enum follower_role role,
                    uint64_t from, double seconds, struct error *err)
{
    static const struct follower_ops ops = { on_news, on_loss };
    struct ev_loop *loop = call->stream->init->loop;
    struct cell_wait *wait = malloc(sizeof *wait);
    if (!wait)
        return error_set(err, ENOMEM, "no memory for the cell");
    *wait = (struct cell_wait){ .call = call,
                                .follower = { .role = role, .ops = &ops, .owner = wait },
                                .from = from };
    call->work = wait;
    call->free_work = cell_wait_free;
    cell_report_init(&wait->report, call, execution);
    ev_timer_init(&wait->deadline, on_deadline, seconds, 0);
    ev_timer_init(&wait->progress, on_progress_due, PROGRESS_SECONDS, PROGRESS_SECONDS);
    wait->deadline.data = wait->progress.data = wait;
    if (isfinite(seconds))
        ev_timer_start(loop, &wait->deadline);
    if (call->wants_progress)
        ev_timer_start(loop, &wait->progress);
    follower_join(&wait->follower, execution, from);
    on_news(wait);
    return 0;
}
