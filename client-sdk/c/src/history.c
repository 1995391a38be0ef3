/* The records of a sandbox's cells. */
#include "retry.h"

#include "common/clock.h"

#include <stdio.h>

#define ROUTE "/hutch/v1/executions"
#define WAIT_STEP_SECONDS 30 /* less than proxies let a request be silent */

static int make_route(const char *id, const char *action, char **out, hutch_error *err)
{
    if (!*id || strchr(id, '/'))
        return fail(err, ENOENT, "\"%s\" is not an execution's id", id);
    *out = make_path(ROUTE "/", id, action);
    return 0;
}

static bool has_ended(const json_t *record)
{
    const char *status = get_text(record, "status");
    return !streq(status, "queued") && !streq(status, "running");
}

static int report_record(const json_t *record, hutch_execution_fn *on_execution, void *user_data,
                         hutch_error *err)
{
    if (!*get_text(record, "status"))
        return fail(err, EPROTO, "the server's reply does not describe a cell");
    if (!on_execution)
        return 0;
    AUTO_FREE char *json = dump_json(record);
    if (!json)
        return fail_no_memory(err);
    const json_t *error = json_object_get(record, "error");
    const hutch_execution_info info = {
        .id = get_text(record, "id"),
        .context_id = get_text(record, "context_id"),
        .code = json_string_value(json_object_get(record, "code")) ?: "",
        .status = get_text(record, "status"),
        .error_name = get_text(error, "name"),
        .error_value = json_string_value(json_object_get(error, "value")) ?: "",
        .submitted_at = get_text(record, "submitted_at"),
        .started_at = get_text(record, "started_at"),
        .ended_at = get_text(record, "ended_at"),
        .json = json,
        .wall_us = get_count(record, "wall_us"),
        .event_count = get_count(record, "events"),
        .is_detached = json_is_true(json_object_get(record, "detached")),
        .has_ended = has_ended(record),
    };
    return on_execution(user_data, &info) ? fail_cancelled(err) : 0;
}

int hutch_execution_list(hutch_sandbox *sandbox, const char *context_id,
                         hutch_execution_fn *on_execution, void *user_data, hutch_error *err)
{
    AUTO_FREE char *path =
        context_id ? make_path(ROUTE "?context_id=", context_id, "") : strdup(ROUTE);
    AUTO_JSON json_t *reply = NULL;
    const struct http_request request = { .method = "GET",
                                          .path = path,
                                          .options.sandbox = sandbox };
    int result = http_call(sandbox->client, &request, &reply, err);
    for (size_t i = 0; result == 0 && i < json_array_size(reply); i++)
        result = report_record(json_array_get(reply, i), on_execution, user_data, err);
    return result;
}

int hutch_execution_get(hutch_sandbox *sandbox, const char *id, hutch_execution_fn *on_execution,
                        void *user_data, hutch_error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_JSON json_t *record = NULL;
    int result = make_route(id, "", &path, err);
    const struct http_request request = { .method = "GET",
                                          .path = path,
                                          .options.sandbox = sandbox };
    return result
               ?: http_call(sandbox->client, &request, &record, err)
               ?: report_record(record, on_execution, user_data, err);
}

int hutch_execution_interrupt(hutch_sandbox *sandbox, const char *id, hutch_error *err)
{
    AUTO_FREE char *path = NULL;
    int result = make_route(id, "/interrupt", &path, err);
    const struct http_request request = {
        .method = "POST", .path = path, .options.sandbox = sandbox, .is_repeatable = true
    };
    return result ?: http_call(sandbox->client, &request, NULL, err);
}

struct wait {
    hutch_wait_options options;
    int64_t deadline_ms; /* or 0 */
};

static bool is_overdue(const struct wait *wait)
{
    return wait->deadline_ms && monotonic_ms() >= wait->deadline_ms;
}

static bool must_stop(void *context)
{
    const struct wait *wait = context;
    const hutch_wait_options *options = &wait->options;
    return is_overdue(wait) || (options->is_cancelled && options->is_cancelled(options->user_data));
}

/* Writes out only once the cell has ended. */
static int await_record(const struct http_request *request, json_t **out, hutch_error *err)
{
    AUTO_RESPONSE hutch_response *response = NULL;
    AUTO_JSON json_t *record = NULL;
    int result =
        http_open_stream(request, &response, err) ?: http_read_json(response, &record, err);
    if (result == 0 && has_ended(record))
        *out = take_pointer(&record);
    return result;
}

int hutch_execution_wait(hutch_sandbox *sandbox, const char *id, const hutch_wait_options *options,
                         hutch_error *err)
{
    struct wait wait = { 0 };
    AUTO_FREE char *path = NULL;
    char query[32];
    snprintf(query, sizeof query, "?wait=%d", WAIT_STEP_SECONDS);
    int result = options_import(&wait.options, options, err) ?: make_route(id, query, &path, err);
    if (result < 0)
        return result;
    uint64_t seconds = MIN(wait.options.timeout_seconds, UINT32_MAX);
    wait.deadline_ms = seconds ? monotonic_ms() + (int64_t)seconds * 1000 : 0;
    const struct http_request request = {
        .method = "GET",
        .path = path,
        .options = { .sandbox = sandbox, .is_cancelled = must_stop, .user_data = &wait },
    };

    AUTO_JSON json_t *record = NULL;
    struct retry retry = { .is_patient = true };
    hutch_error cause;
    while (result == 0 && !record)
        if (await_record(&request, &record, &cause) < 0)
            result = retry_after(&retry, sandbox->client, &request.options, &cause);
    if (result == -ECANCELED && is_overdue(&wait))
        return fail(err, ETIMEDOUT, "the cell has not ended after %ju s, and goes on",
                    (uintmax_t)seconds);
    if (result < 0)
        return fail_as(err, &cause);
    return report_record(record, wait.options.on_execution, wait.options.user_data, err)
               ?: streq(get_text(record, "status"), "ok") ? 0
                                                          : HUTCH_CELL_FAILED;
}
