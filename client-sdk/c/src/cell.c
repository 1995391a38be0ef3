/* Sending a cell and reading its events, over as many connections as that takes. */
#include "event.h"
#include "retry.h"
#include "tool.h"

#include <stdio.h>

#define ID_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789"
#define ABANDON_SECONDS 3

struct reader {
    struct event_sink sink;
    struct tool_service service;
    const struct http_request *submission; /* NULL for a cell that was sent earlier */
    bool was_joined, has_failed, has_ended;
};

static int copy_id(struct event_sink *sink, const char *id, hutch_error *err)
{
    if (!*id || strlen(id) >= sizeof sink->execution_id || id[strspn(id, ID_LETTERS)])
        return fail(err, ENOENT, "\"%s\" is not an execution's id", id);
    memcpy(sink->execution_id, id, strlen(id) + 1);
    return 0;
}

static void note_id(struct event_sink *sink, hutch_response *response)
{
    copy_id(sink, hutch_response_header(response, "Hutch-Execution-Id") ?: "", NULL);
}

static int take_line(struct reader *reader, const char *line, size_t size, hutch_error *err)
{
    AUTO_JSON json_t *fields = NULL;
    int result = parse_reply(line, size, &fields, err);
    if (result < 0)
        return result;
    reader->sink.next_event += event_count(fields);
    reader->has_failed |= event_find_type(fields) == HUTCH_EVENT_ERROR;
    reader->has_ended |= event_find_type(fields) == HUTCH_EVENT_END;
    return streq(get_text(fields, "type"), "tool_call")
               ? tools_serve(&reader->service, line, fields, err)
               : event_report(&reader->sink, line, fields, err);
}

/* Once its id is known, the cell is never sent again: a sandbox that forgot it would run it anew.
 */
static int join(struct reader *reader, hutch_response **out, hutch_error *err)
{
    struct event_sink *sink = &reader->sink;
    char path[128];
    snprintf(path, sizeof path, "/hutch/v1/executions/%s/events?from=%ju", sink->execution_id,
             (uintmax_t)sink->next_event);
    const struct http_request following = { .method = "GET",
                                            .path = path,
                                            .options = reader->service.sending };
    int result = http_open_stream(
        reader->submission && !reader->was_joined ? reader->submission : &following, out, err);
    if (result == 0 && !*sink->execution_id)
        note_id(sink, *out);
    reader->was_joined |= result == 0;
    return result;
}

/* Returns 0 at the cell's end, 1 if the connection failed, or an error that no other would cure. */
static int read_connection(struct reader *reader, hutch_error *err)
{
    AUTO_RESPONSE hutch_response *response = NULL;
    bool may_be_empty = !reader->was_joined && reader->sink.next_event > 0;
    int result = join(reader, &response, err);
    if (result < 0)
        return 1;
    const char *line;
    size_t size;
    while ((result = hutch_response_read_line(response, &line, &size, err)) > 0) {
        may_be_empty = false;
        if ((result = take_line(reader, line, size, err)) < 0)
            return result;
    }
    if (reader->has_ended || (result == 0 && may_be_empty))
        return 0;
    if (result == 0)
        fail(err, ECONNRESET, "the cell's events stopped before its end");
    return *reader->sink.execution_id ? 1 : negative(-err->code);
}

static int read_events(struct reader *reader, hutch_error *err)
{
    struct retry retry = { 0 };
    hutch_error cause;
    int result;
    while ((result = read_connection(reader, &cause)) > 0) {
        retry.is_patient = reader->was_joined;
        if (cause.code == ENOENT && reader->was_joined)
            return fail(err, ECONNRESET,
                        "the connection was lost, and the sandbox no longer knows the cell: %s",
                        cause.message);
        if ((result = retry_stream(&retry, &reader->service.sending, &cause)) < 0)
            break;
    }
    if (result < 0)
        return fail_as(err, &cause);
    return reader->has_failed ? HUTCH_CELL_FAILED : 0;
}

static int describe_cell(json_t *body, const char *code, const hutch_run_options *options,
                         hutch_error *err)
{
    return set_text(body, "code", code, err)
               ?: set_text(body, "context_id", options->context_id, err)
               ?: set_text(body, "language", options->language, err)
               ?: set_pairs(body, "env_vars", options->envs, err)
               ?: set_seconds(body, "timeout", options->timeout_seconds, err)
               ?: tools_declare(body, options->tools, err);
}

/* What /execute is sent. */
struct submission {
    hutch_run_options options;
    json_t *body;
    char *key_header;
    const char *headers[2];
    struct http_request request;
};

static void submission_done(struct submission *submission)
{
    json_decref(submission->body);
    free(submission->key_header);
}

static int submission_init(struct submission *submission, hutch_sandbox *sandbox, const char *code,
                           const hutch_run_options *given, hutch_error *err)
{
    const hutch_run_options *options = &submission->options;
    submission->body = json_object();
    int result = options_import(&submission->options, given, err)
                     ?: describe_cell(submission->body, code, options, err)
                     ?: retry_make_key_header(options->idempotency_key, &submission->key_header, err);
    submission->headers[0] = submission->key_header;
    submission->request = (struct http_request){
        .method = "POST",
        .path = "/execute",
        .json = submission->body,
        .options = { .sandbox = sandbox,
                     .headers = submission->headers,
                     .is_cancelled = options->is_cancelled,
                     .user_data = options->user_data },
        .is_repeatable = true,
    };
    return result;
}

/* Closing the connection is not enough if a server that was killed or replaced had let go of it. */
static void abandon(const struct submission *submission)
{
    hutch_sandbox *sandbox = submission->request.options.sandbox;
    const struct http_request request = {
        .method = "POST",
        .path = "/hutch/v1/executions/abandon",
        .options = { .sandbox = sandbox,
                     .headers = submission->headers,
                     .idle_seconds = ABANDON_SECONDS },
    };
    AUTO_RESPONSE hutch_response *response = NULL;
    if (http_open(sandbox->client, &request, &response, NULL) == 0)
        http_read_json(response, NULL, NULL);
}

int hutch_run(hutch_sandbox *sandbox, const char *code, const hutch_run_options *options,
              hutch_error *err)
{
    AUTO(submission_done) struct submission submission = { 0 };
    int result = submission_init(&submission, sandbox, code, options, err);
    if (result < 0)
        return result;
    const hutch_run_options *own = &submission.options;
    struct reader reader = {
        .sink = { .on_event = own->on_event, .user_data = own->user_data },
        .service = { .tools = own->tools,
                     .sending = { .sandbox = sandbox,
                                  .is_cancelled = own->is_cancelled,
                                  .user_data = own->user_data },
                     .is_caller = true },
        .submission = &submission.request,
    };
    result = read_events(&reader, err);
    if (result < 0 && !reader.has_ended && (result == -ECANCELED || reader.was_joined))
        abandon(&submission);
    return result;
}

int hutch_execution_start(hutch_sandbox *sandbox, const char *code,
                          const hutch_run_options *options, char **out_id, hutch_error *err)
{
    AUTO(submission_done) struct submission submission = { 0 };
    AUTO_RESPONSE hutch_response *response = NULL;
    int result = submission_init(&submission, sandbox, code, options, err);
    if (result == 0 && json_object_set_new(submission.body, "detach", json_true()) < 0)
        result = fail_no_memory(err);
    if (result < 0 ||
        (result = http_open_checked(sandbox->client, &submission.request, &response, err)) < 0)
        return result;
    struct event_sink named = { 0 };
    note_id(&named, response);
    if (!*named.execution_id)
        return fail(err, ENOTSUP, "the server cannot detach a cell, and has interrupted this one");
    char *id = strdup(named.execution_id);
    if (!id)
        return fail_no_memory(err);
    *out_id = id;
    return 0;
}

int hutch_execution_follow(hutch_sandbox *sandbox, const char *id,
                           const hutch_follow_options *options, hutch_error *err)
{
    hutch_follow_options own;
    int result = options_import(&own, options, err);
    if (result < 0)
        return result;
    struct reader reader = {
        .sink = { .on_event = own.on_event,
                  .user_data = own.user_data,
                  .next_event = own.from_event },
        .service = { .tools = own.tools,
                     .sending = { .sandbox = sandbox,
                                  .is_cancelled = own.is_cancelled,
                                  .user_data = own.user_data } },
    };
    return copy_id(&reader.sink, id, err) ?: read_events(&reader, err);
}
