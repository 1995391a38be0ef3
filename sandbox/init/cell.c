/*
 * The request is parsed here and not in hutchd, so that a large cell costs its own sandbox's CPU
 * time and stalls nobody else.
 */
#include "sandbox/init/cell.h"

#include "common/envs.h"
#include "common/json.h"
#include "sandbox/init/context.h"

#include <ctype.h>

#define WAITING_CELLS_MAX_BYTES (2 * CELL_REQUEST_MAX_BYTES)

static void cell_free(struct cell *cell)
{
    cell->init->waiting_cell_bytes -= cell->body_bytes;
    events_done(&cell->events);
    buffer_done(&cell->body);
    json_decref(cell->code);
    json_decref(cell->envs);
    free(cell);
}

void cell_finish(struct cell *cell, const json_t *error)
{
    events_finish(&cell->events, error);
    if (cell->stream)
        stream_finish(cell->stream);
    cell_free(cell);
}

static bool names_python(const char *language)
{
    while (isspace((unsigned char)*language))
        language++;
    size_t length = strlen("python");
    return strncasecmp(language, "python", length) == 0 &&
           language[length + strspn(language + length, " \t\r\n")] == '\0';
}

static int check_context(const json_t *request, struct error *err)
{
    const char *id = NULL, *language = NULL;
    if (json_get_text(request, "context_id", &id, err) < 0 ||
        json_get_text(request, "language", &language, err) < 0)
        return error_result(err);
    if (id && language)
        return error_set(err, EINVAL, "give context_id or language, not both");
    if (id)
        return error_set(err, ENOENT, "the context '%.100s' was not found", id);
    if (language && !names_python(language))
        return error_set(err, EINVAL, "the language '%.100s' is not offered; use python", language);
    return 0;
}

static int parse_request(struct cell *cell, struct error *err)
{
    AUTO_JSON json_t *request = NULL;
    if (json_parse_object(buffer_data(&cell->body), buffer_size(&cell->body), &request, err) < 0)
        return error_result(err);
    buffer_done(&cell->body);

    cell->code = json_incref(json_object_get(request, "code"));
    cell->envs = json_incref(json_get(request, "env_vars"));
    if (!json_is_string(cell->code))
        return error_set(err, EINVAL, "code must be a string");
    if (cell->envs && envs_check(cell->envs, "env_vars", err) < 0)
        return error_result(err);
    return check_context(request, err);
}

static int receive_frame(struct cell *cell, const struct frame *frame, struct error *err)
{
    struct init *init = cell->init;
    if (frame->type == MESSAGE_DATA) {
        if (init->waiting_cell_bytes + frame->size > WAITING_CELLS_MAX_BYTES)
            return error_set(err, EAGAIN, "over %zu MiB of cells are waiting in this sandbox",
                             WAITING_CELLS_MAX_BYTES / MIB);
        if (buffer_append(&cell->body, frame->payload, frame->size) < 0)
            return error_set(err, ENOMEM, "no memory for the cell");
        cell->body_bytes += frame->size;
        init->waiting_cell_bytes += frame->size;
        return 0;
    }
    if (parse_request(cell, err) < 0)
        return error_result(err);
    channel_send(cell->stream->channel, MESSAGE_ACCEPTED, NULL, 0);
    events_init(&cell->events, init->loop, cell->stream->channel, init->spec->limits.max_output_mb);
    context_submit(init->context, cell);
    return 0;
}

static void on_frame(void *job, const struct frame *frame)
{
    struct cell *cell = job;
    struct error err;
    if (!cell->context && receive_frame(cell, frame, &err) < 0) {
        stream_fail(cell->stream, &err);
        cell_free(cell);
    }
}

static void on_drain(void *job)
{
    struct cell *cell = job;
    if (cell->context)
        context_update_flow(cell->context);
}

static void on_close(void *job)
{
    struct cell *cell = job;
    cell->stream = NULL;
    events_done(&cell->events);
    if (cell->context)
        context_abandon(cell->context, cell);
    else
        cell_free(cell);
}

int cell_start(struct stream *stream, struct error *err)
{
    static const struct stream_ops ops = { on_frame, on_drain, on_close };
    struct cell *cell = malloc(sizeof *cell);
    if (!cell)
        return error_errno(err, "start a cell");
    *cell = (struct cell){ .init = stream->init, .stream = stream };
    stream_attach(stream, &ops, cell);
    return 0;
}
