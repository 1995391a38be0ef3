#include "server/api/jupyter/question.h"

#include "common/json.h"
#include "server/api/jupyter/kernel.h"

struct question {
    struct request *request;
    struct sandbox *sandbox; /* outlives the stream */
    struct instance_stream *stream;
    question_answered_fn *on_answered;
};

static bool on_frame(void *owner, const struct frame *frame)
{
    if (frame->type != MESSAGE_END)
        return frame->type == MESSAGE_ACCEPTED || frame->type == MESSAGE_DATA;
    AUTO_FREE struct question *question = owner;
    instance_stream_close(question->stream);
    question->on_answered(question->request, question->sandbox, NULL);
    return true;
}

/* EINVAL is init's refusal of the language. Other failures can come from the sandbox's own end. */
static void on_failed(void *owner, const struct error *err)
{
    AUTO_FREE struct question *question = owner;
    question->on_answered(question->request, err->code == EINVAL ? question->sandbox : NULL, err);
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
    AUTO_JSON json_t *json = json_pack("{ss ss}", "action", action, "language", language);
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_FREE struct question *question = malloc(sizeof *question);
    if (!question || json_append(&text, json) < 0)
        return error_set(err, ENOMEM, "no memory for the request");
    *question =
        (struct question){ .request = request, .sandbox = sandbox, .on_answered = on_answered };
    if (sandbox_open_stream(sandbox, &stream_ops, question, &question->stream, err) < 0)
        return error_result(err);
    channel_send(question->stream->channel, MESSAGE_CONTEXTS, buffer_data(&text),
                 buffer_size(&text));
    request_attach(request, &request_ops, take_pointer(&question));
    return 0;
}
