#include "sandbox/init/jupyter/connection.h"

#include "sandbox/init/cells/cell_request.h"

#define CONNECTIONS_MAX 64

struct connection {
    struct jupyter_kernel *kernel;
    struct recipient recipient;
    struct request_body body;
};

static void connection_free(void *job)
{
    struct connection *connection = job;
    outbox_leave(jupyter_kernel_outbox(connection->kernel), &connection->recipient);
    jupyter_kernel_catch_up(connection->kernel);
    request_body_done(&connection->body);
    free(connection);
}

static int add_data(struct connection *connection, const struct frame *frame, struct error *err)
{
    if (buffer_size(&connection->body.data) + frame->size > CELL_REQUEST_MAX_BYTES)
        return error_set(err, EMSGSIZE, "a message may take %zu MiB at most",
                         CELL_REQUEST_MAX_BYTES / MIB);
    return request_body_add(&connection->body, frame, CELL_BACKLOG_MAX_BYTES, "cell", err);
}

static void on_frame(void *job, const struct frame *frame)
{
    struct connection *connection = job;
    struct error err;
    if (frame->type == MESSAGE_END) {
        jupyter_kernel_receive(connection->kernel, connection->recipient.id, &connection->body);
        request_body_done(&connection->body);
    } else if (frame->type == MESSAGE_DATA && add_data(connection, frame, &err) < 0) {
        job_stream_fail(connection->recipient.stream, &err);
        connection_free(connection);
    }
}

static void on_drain(void *job)
{
    jupyter_kernel_catch_up(((struct connection *)job)->kernel);
}

int jupyter_connection_start(struct jupyter_kernels *kernels, struct contexts *contexts,
                             struct job_stream *stream, const struct frame *language,
                             struct error *err)
{
    static const struct job_stream_ops ops = { on_frame, on_drain, connection_free };
    bool is_watch = language->size > 0 && language->payload[language->size - 1] == '\0';
    struct frame name = *language;
    name.size -= is_watch;
    struct jupyter_kernel *kernel;
    if (jupyter_kernel_find(kernels, contexts, &name, &kernel, err) < 0)
        return error_result(err);
    struct outbox *outbox = jupyter_kernel_outbox(kernel);
    if (outbox->recipient_count == CONNECTIONS_MAX)
        return error_set(err, EAGAIN, "a kernel may have %d connections", CONNECTIONS_MAX);
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return error_errno(err, "connect to the kernel");
    *connection = (struct connection){ .kernel = kernel,
                                       .body.backlog_bytes = &contexts->waiting_cell_bytes };
    job_stream_attach(stream, &ops, connection);
    channel_send(stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    outbox_join(outbox, &connection->recipient, stream, is_watch);
    jupyter_kernel_catch_up(kernel);
    return 0;
}
