#include "sandbox/init/core/rpc.h"

#include "common/json.h"
#include "sandbox/files/paths.h"

struct arrival {
    struct rpc rpc;
    const struct rpc_method *method;
    struct request_body body;
};

static void arrival_free(void *job)
{
    struct arrival *arrival = job;
    request_body_done(&arrival->body);
    free(arrival);
}

static int run_method(struct arrival *arrival, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    if (rpc_schema_parse(arrival->method->request, &arrival->body.data, &request, err) < 0)
        return error_result(err);
    job_stream_attach(arrival->rpc.stream, NULL, NULL);
    arrival->rpc.request = request;
    return arrival->method->run(&arrival->rpc, err);
}

static void on_frame(void *job, const struct frame *frame)
{
    struct arrival *arrival = job;
    struct job_stream *stream = arrival->rpc.stream;
    struct error err;
    bool is_whole = frame->type == MESSAGE_END;
    int result = is_whole
                     ? run_method(arrival, &err)
                     : request_body_add(&arrival->body, frame, RPC_BACKLOG_MAX_BYTES, "call", &err);
    if (result < 0)
        job_stream_fail(stream, &err);
    if (result < 0 || is_whole)
        arrival_free(arrival);
}

static const struct rpc_method *find_method(const struct rpc_service *services, const char *path,
                                            void **state)
{
    for (const struct rpc_service *service = services; service->methods; service++) {
        *state = service->state;
        for (const struct rpc_method *method = service->methods; method->path; method++)
            if (streq(method->path, path))
                return method;
    }
    return NULL;
}

int rpc_start(const struct rpc_service *services, size_t *backlog_bytes, struct job_stream *stream,
              const struct frame *head, struct error *err)
{
    static const struct job_stream_ops ops = { .on_frame = on_frame, .on_close = arrival_free };
    AUTO_JSON json_t *fields = NULL;
    const char *path = "";
    if (json_parse_object(head->payload, head->size, &fields, err) < 0 ||
        json_get_text(fields, "method", &path, err) < 0)
        return error_result(err);
    void *state = NULL;
    const struct rpc_method *method = find_method(services, path, &state);
    if (!method)
        return error_set(err, ENOSYS, "there is no method %.100s", path);
    const struct rpc rpc = {
        .stream = stream,
        .state = state,
        .backlog_bytes = backlog_bytes,
        .timeout_seconds = json_number_value(json_get(fields, "timeout")),
        .keepalive_seconds = json_number_value(json_get(fields, "keepalive")),
    };
    if (!method->request)
        return method->run(&rpc, err);

    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return error_errno(err, "start a call");
    *arrival =
        (struct arrival){ .rpc = rpc, .method = method, .body.backlog_bytes = backlog_bytes };
    job_stream_attach(stream, &ops, arrival);
    return 0;
}

void rpc_reply(struct job_stream *stream, const char *json, size_t size)
{
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    channel_send_data(stream->channel, json, size);
    job_stream_finish(stream);
}

int rpc_reply_json(struct job_stream *stream, json_t *json, struct error *err)
{
    AUTO_JSON json_t *owned = json;
    AUTO_BUFFER struct buffer text = { 0 };
    if (json_append(&text, owned) < 0)
        return error_set(err, ENOMEM, "no memory for the reply");
    rpc_reply(stream, buffer_data(&text), buffer_size(&text));
    return 0;
}

void rpc_reply_empty(struct job_stream *stream)
{
    rpc_reply(stream, "{}", 2);
}

void rpc_time_out(struct job_stream *stream, double timeout_seconds)
{
    struct error err;
    job_stream_fail(stream,
                    error_format(&err, ETIME, "the timeout of %g s has passed", timeout_seconds));
}

int rpc_read_path(const struct rpc *rpc, const char *field, char out[PATH_MAX], struct error *err)
{
    const char *given = "";
    if (json_get_text(rpc->request, field, &given, err) < 0)
        return error_result(err);
    given = *given ? given : rpc->stream->init->default_cwd ?: "";
    return path_absolute_from(rpc->stream->account.home, given, strlen(given), out, err);
}
