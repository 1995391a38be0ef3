#include "sandbox/init/cells/cell_stream.h"

#include "common/json.h"
#include "sandbox/init/cells/cell_request.h"
#include "sandbox/init/history/event_stream.h"

struct cell_stream {
    struct contexts *contexts;
    struct job_stream *stream;
    struct request_body body;
    size_t key_size;
    char key[IDEMPOTENCY_KEY_MAX_BYTES];
};

static void job_free(void *owner)
{
    struct cell_stream *job = owner;
    request_body_done(&job->body);
    free(job);
}

/* On success the stream has another job, or has finished. */
static int submit(struct cell_stream *job, struct error *err)
{
    const struct buffer *text = &job->body.data;
    AUTO_JSON json_t *request = NULL;
    struct execution_key key;
    struct execution *earlier;
    if (json_parse_object(buffer_data(text), buffer_size(text), &request, err) < 0 ||
        executions_make_key(job->key, job->key_size, request, &key, err) < 0 ||
        executions_find_repeat(&job->contexts->history, &key, &earlier, err) < 0)
        return error_result(err);
    enum follower_role role =
        json_is_true(json_get(request, "detach")) ? FOLLOWER_STARTER : FOLLOWER_CALLER;
    if (earlier)
        return event_stream_start(job->stream, earlier, role, 0, err);

    struct cell *cell;
    if (cell_request_read(job->contexts, request, &job->body, &cell, err) < 0)
        return error_result(err);
    if (event_stream_start(job->stream, cell->execution, role, 0, err) < 0) {
        cell_abort(cell, ENDING_ABORTED, err->message);
        return error_result(err);
    }
    cell->execution->key = key;
    context_submit(cell->context, cell);
    return 0;
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct cell_stream *job = owner;
    struct error err;
    bool is_whole = frame->type != MESSAGE_DATA;
    int result = is_whole
                     ? submit(job, &err)
                     : request_body_add(&job->body, frame, CELL_BACKLOG_MAX_BYTES, "cell", &err);
    if (result < 0)
        job_stream_fail(job->stream, &err);
    if (result < 0 || is_whole)
        job_free(job);
}

int cell_stream_start(struct contexts *contexts, struct job_stream *stream, const struct frame *key,
                      struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_frame, .on_close = job_free };
    struct cell_stream *job = malloc(sizeof *job);
    if (!job)
        return error_errno(err, "start a cell");
    *job = (struct cell_stream){ .contexts = contexts,
                                 .stream = stream,
                                 .body.backlog_bytes = &contexts->waiting_cell_bytes,
                                 .key_size = MIN(key->size, sizeof job->key) };
    memcpy(job->key, key->payload, job->key_size);
    job_stream_attach(stream, &ops, job);
    return 0;
}
