#include "retry.h"

/* A fork waits for the running cell, which the server's own limit ends. */
#define FORK_IDLE_SECONDS 86400

static int call_by_id(hutch_sandbox *sandbox, const char *method, const char *prefix,
                      const char *id, const char *action, json_t **reply, hutch_error *err)
{
    if (!*id || strchr(id, '/'))
        return fail(err, ENOENT, "\"%s\" is not a context's id", id);
    AUTO_FREE char *path = make_path(prefix, id, action);
    const struct http_request request = {
        .method = method,
        .path = path,
        .options = { .sandbox = sandbox,
                     .idle_seconds = streq(action, "/fork") ? FORK_IDLE_SECONDS : 0 },
    };
    return http_call(sandbox->client, &request, reply, err);
}

static int copy_id(const json_t *context, char **out_id, hutch_error *err)
{
    if (!*get_text(context, "id"))
        return fail(err, EPROTO, "the server's reply lacks the context's id");
    char *id = strdup(get_text(context, "id"));
    if (!id)
        return fail_no_memory(err);
    *out_id = id;
    return 0;
}

int hutch_context_create(hutch_sandbox *sandbox, const hutch_context_options *options,
                         char **out_id, hutch_error *err)
{
    hutch_context_options own;
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *reply = NULL;
    const struct http_request request = {
        .method = "POST", .path = "/contexts", .json = body, .options.sandbox = sandbox
    };
    return options_import(&own, options, err)
               ?: set_text(body, "language", own.language, err)
               ?: set_text(body, "cwd", own.cwd, err)
               ?: http_call(sandbox->client, &request, &reply, err)
               ?: copy_id(reply, out_id, err);
}

int hutch_context_fork(hutch_sandbox *sandbox, const char *id, char **out_id, hutch_error *err)
{
    AUTO_JSON json_t *reply = NULL;
    return call_by_id(sandbox, "POST", "/hutch/v1/contexts/", id, "/fork", &reply, err)
               ?: copy_id(reply, out_id, err);
}

int hutch_context_interrupt(hutch_sandbox *sandbox, const char *id, hutch_error *err)
{
    return call_by_id(sandbox, "POST", "/hutch/v1/contexts/", id, "/interrupt", NULL, err);
}

int hutch_context_restart(hutch_sandbox *sandbox, const char *id, hutch_error *err)
{
    return call_by_id(sandbox, "POST", "/contexts/", id, "/restart", NULL, err);
}

int hutch_context_remove(hutch_sandbox *sandbox, const char *id, hutch_error *err)
{
    return call_by_id(sandbox, "DELETE", "/contexts/", id, "", NULL, err);
}

int hutch_context_list(hutch_sandbox *sandbox, hutch_context_fn *on_context, void *user_data,
                       hutch_error *err)
{
    AUTO_JSON json_t *reply = NULL;
    const struct http_request request = { .method = "GET",
                                          .path = "/contexts",
                                          .options.sandbox = sandbox };
    int result = http_call(sandbox->client, &request, &reply, err);
    for (size_t i = 0; result == 0 && i < json_array_size(reply); i++) {
        const json_t *fields = json_array_get(reply, i);
        const hutch_context_info info = {
            .id = get_text(fields, "id"),
            .language = get_text(fields, "language"),
            .cwd = get_text(fields, "cwd"),
        };
        if (on_context(user_data, &info))
            result = fail_cancelled(err);
    }
    return result;
}
