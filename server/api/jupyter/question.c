#include "server/api/jupyter/question.h"

#include "common/json.h"
#include "server/api/jupyter/kernel.h"

#define ANSWER_MAX_BYTES (64 * KIB)

struct question {
    struct request *request;
    struct registry *registry;
    char sandbox_id[SANDBOX_ID_BYTES];
    struct instance_stream *stream;
    question_answered_fn *on_answered;
    bool is_accepted;
    struct buffer answer;
};

static void finish(struct question *question, const json_t *answer, const struct error *err)
{
    instance_stream_close(question->stream);
    question->on_answered(question->request, sandbox_find(question->registry, question->sandbox_id),
                          answer, err);
    buffer_done(&question->answer);
    free(question);
}

static bool on_frame(void *owner, const struct frame *frame)
{
    struct question *question = owner;
    struct buffer *text = &question->answer;
    struct error err;
    AUTO_JSON json_t *answer = NULL;
    if (!question->is_accepted)
        return question->is_accepted = frame->type == MESSAGE_ACCEPTED;
    if (frame->type == MESSAGE_END) {
        answer = json_loadb(buffer_data(text), buffer_size(text), 0, NULL);
        finish(question, answer,
               answer ? NULL : error_format(&err, EIO, "the sandbox's answer cannot be read"));
    } else if (frame->type != MESSAGE_DATA || buffer_size(text) + frame->size > ANSWER_MAX_BYTES) {
        return false;
    } else if (buffer_append(text, frame->payload, frame->size) < 0) {
        finish(question, NULL, error_format(&err, ENOMEM, "no memory for the sandbox's answer"));
    }
    return true;
}

static void on_failed(void *owner, const struct error *err)
{
    struct question *question = owner;
    question->stream = NULL;
    finish(question, NULL, err);
}

static void on_client_left(void *owner)
{
    struct question *question = owner;
    question->request = NULL;
}

int question_ask(struct request *request, struct sandbox *sandbox, const char *action,
                 question_answered_fn *on_answered, struct error *err)
{
    static const struct instance_stream_ops stream_ops = { on_frame, .on_failed = on_failed };
    static const struct request_ops request_ops = { .on_close = on_client_left };
    char language[SPEC_LANGUAGE_BYTES];
    kernel_read_language(sandbox, language);
    AUTO_JSON json_t *json = json_pack("{ss ss}", "action", action, "id", language);
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_FREE struct question *question = malloc(sizeof *question);
    if (!question || json_append(&text, json) < 0)
        return error_set(err, ENOMEM, "no memory for the request");
    *question = (struct question){ .request = request,
                                   .registry = sandbox->registry,
                                   .on_answered = on_answered };
    memcpy(question->sandbox_id, sandbox->record.id, sizeof question->sandbox_id);
    if (sandbox_open_stream(sandbox, &stream_ops, question, &question->stream, err) < 0)
        return error_result(err);
    channel_send(question->stream->channel, MESSAGE_CONTEXTS, buffer_data(&text),
                 buffer_size(&text));
    request_attach(request, &request_ops, take_pointer(&question));
    return 0;
}
