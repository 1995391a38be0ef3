#include "sandbox/init/rpc.h"

#include "common/json.h"
#include "sandbox/init/filesystem_service.h"
#include "sandbox/init/process_service.h"

#define ARRIVING_MAX_BYTES (2 * RPC_REQUEST_MAX_BYTES)

/* Each ends with an empty method. */
static const struct rpc_method *const services[] = { process_service, filesystem_service };

struct arrival {
    struct stream *stream;
    rpc_method_fn *run;
    double timeout_seconds, keepalive_seconds;
    struct buffer body;
};

static void arrival_free(void *job)
{
    struct arrival *arrival = job;
    arrival->stream->init->arriving_rpc_bytes -= buffer_size(&arrival->body);
    buffer_done(&arrival->body);
    free(arrival);
}

static int receive_data(struct arrival *arrival, const struct frame *frame, struct error *err)
{
    struct init *init = arrival->stream->init;
    if (init->arriving_rpc_bytes + frame->size > ARRIVING_MAX_BYTES)
        return error_set(err, EAGAIN, "over %zu MiB of calls are arriving in this sandbox",
                         ARRIVING_MAX_BYTES / MIB);
    if (buffer_append(&arrival->body, frame->payload, frame->size) < 0)
        return error_set(err, ENOMEM, "no memory for the call");
    init->arriving_rpc_bytes += frame->size;
    return 0;
}

static int run_method(const struct arrival *arrival, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    const struct buffer *body = &arrival->body;
    if (json_parse_object(buffer_data(body), buffer_size(body), &request, err) < 0)
        return error_result(err);
    stream_attach(arrival->stream, NULL, NULL);
    const struct rpc rpc = { .stream = arrival->stream,
                             .request = request,
                             .timeout_seconds = arrival->timeout_seconds,
                             .keepalive_seconds = arrival->keepalive_seconds };
    return arrival->run(&rpc, err);
}

static void on_frame(void *job, const struct frame *frame)
{
    struct arrival *arrival = job;
    struct error err;
    bool is_whole = frame->type == MESSAGE_END;
    int result = is_whole ? run_method(arrival, &err) : receive_data(arrival, frame, &err);
    if (result < 0)
        stream_fail(arrival->stream, &err);
    if (result < 0 || is_whole)
        arrival_free(arrival);
}

static rpc_method_fn *find_method(const char *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(services); i++)
        for (const struct rpc_method *method = services[i]; method->path; method++)
            if (streq(method->path, path))
                return method->run;
    return NULL;
}

int rpc_start(struct stream *stream, const struct frame *head, struct error *err)
{
    static const struct stream_ops ops = { .on_frame = on_frame, .on_close = arrival_free };
    AUTO_JSON json_t *fields = NULL;
    const char *path = "";
    if (json_parse_object(head->payload, head->size, &fields, err) < 0 ||
        json_get_text(fields, "method", &path, err) < 0)
        return error_result(err);
    rpc_method_fn *run = find_method(path);
    if (!run)
        return error_set(err, ENOSYS, "there is no method %.100s", path);

    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return error_errno(err, "start a call");
    *arrival = (struct arrival){
        .stream = stream,
        .run = run,
        .timeout_seconds = json_number_value(json_get(fields, "timeout")),
        .keepalive_seconds = json_number_value(json_get(fields, "keepalive")),
    };
    stream_attach(stream, &ops, arrival);
    return 0;
}

void rpc_reply(struct stream *stream, const char *json, size_t size)
{
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    channel_send_data(stream->channel, json, size);
    stream_finish(stream);
}

void rpc_reply_empty(struct stream *stream)
{
    rpc_reply(stream, "{}", 2);
}
