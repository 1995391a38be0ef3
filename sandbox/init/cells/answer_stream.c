#include "sandbox/init/cells/answer_stream.h"

#include "sandbox/init/cells/answer_lines.h"
#include "sandbox/init/cells/host_calls.h"

#include <stdio.h>

struct answer_stream {
    const struct contexts *contexts;
    struct job_stream *stream;
    struct answer_lines lines;
    size_t delivered_count;
};

static struct host_call *find_call(const struct contexts *contexts, const char *id, size_t size)
{
    const struct context *context;
    TAILQ_FOREACH (context, &contexts->all, link) {
        struct host_call *call = host_calls_claim(context->host_calls, id, size);
        if (call)
            return call;
    }
    return NULL;
}

static void on_line(void *owner, const struct answer_line *line)
{
    struct answer_stream *answers = owner;
    struct host_call *call = find_call(answers->contexts, line->id, line->id_size);
    if (!call)
        return;
    host_call_answer(call, line->json, line->json_size);
    answers->delivered_count++;
}

static void answer_stream_free(void *job)
{
    struct answer_stream *answers = job;
    answer_lines_done(&answers->lines);
    free(answers);
}

static void reply(const struct answer_stream *answers)
{
    char json[48];
    snprintf(json, sizeof json, "{\"delivered\":%zu}", answers->delivered_count);
    channel_send(answers->stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    channel_send_data(answers->stream->channel, json, strlen(json));
    job_stream_finish_for_reuse(answers->stream);
}

static void on_frame(void *job, const struct frame *frame)
{
    struct answer_stream *answers = job;
    struct error err;
    bool is_end = frame->type != MESSAGE_DATA;
    if ((is_end ? answer_lines_finish(&answers->lines, &err)
                : answer_lines_feed(&answers->lines, frame->payload, frame->size, &err)) < 0)
        job_stream_fail(answers->stream, &err);
    else if (is_end)
        reply(answers);
    else
        return;
    answer_stream_free(answers);
}

static int take_lines(const struct contexts *contexts, struct job_stream *stream, struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_frame,
                                               .on_close = answer_stream_free };
    struct answer_stream *answers = malloc(sizeof *answers);
    if (!answers)
        return error_errno(err, "take the answers");
    *answers = (struct answer_stream){ .contexts = contexts,
                                       .stream = stream,
                                       .lines = { .on_line = on_line, .owner = answers } };
    job_stream_attach(stream, &ops, answers);
    return 0;
}

int answer_stream_start(const struct contexts *contexts, struct job_stream *stream,
                        const struct frame *id, struct error *err)
{
    if (id->size == 0)
        return take_lines(contexts, stream, err);
    struct host_call *call = find_call(contexts, id->payload, id->size);
    if (!call)
        return host_calls_nobody_waits(err);
    host_call_answer_from(call, stream);
    return 0;
}
