#include "call.h"
#include "common/json.h"
#include "retry.h"

#include <stdio.h>
#include <time.h>

#define LOG_MAX_PAGES 10000
#define LOG_PAGE_ENTRIES 1000

static int call_by_id(hutch_client *client, const char *method, const char *id, const char *action,
                      const json_t *body, json_t **reply, hutch_error *err)
{
    if (!*id || strchr(id, '/'))
        return fail(err, ENOENT, "\"%s\" is not a sandbox's id", id);
    AUTO_FREE char *path = make_path("/sandboxes/", id, action);
    const struct http_request request = {
        .method = method,
        .path = path,
        .json = body,
        .options.idle_seconds = STORE_IDLE_SECONDS,
        /* Somebody may have resumed it since a first pause. */
        .is_repeatable = !streq(action, "/pause"),
    };
    return streq(method, "DELETE") ? http_call_to_end(client, &request, false, err)
                                   : http_call(client, &request, reply, err);
}

static int make_handle(hutch_client *client, json_t *access, hutch_sandbox **out, hutch_error *err)
{
    const hutch_sandbox made = {
        .client = client,
        .access = access,
        .id = get_text(access, "sandboxID"),
        .envd_token = get_text(access, "envdAccessToken"),
        .traffic_token = get_text(access, "trafficAccessToken"),
    };
    bool has_tokens = is_token(made.envd_token) && is_token(made.traffic_token);
    if (!is_token(made.id) || !(has_tokens || client->owner))
        return fail(err, EPROTO, "the server's reply lacks the sandbox's id or tokens");
    hutch_sandbox *sandbox = malloc(sizeof *sandbox);
    if (!sandbox)
        return fail_no_memory(err);
    json_incref(access);
    *sandbox = made;
    *out = sandbox;
    return 0;
}

int hutch_sandbox_create(hutch_client *client, const hutch_sandbox_options *options,
                         hutch_sandbox **out, hutch_error *err)
{
    hutch_sandbox_options own;
    AUTO_FREE char *key_header = NULL;
    int result =
        options_import(&own, options, err) ?: retry_make_key_header(NULL, &key_header, err);
    if (result < 0)
        return result;
    AUTO_JSON json_t *access = NULL;
    const char *extra = own.extra_json ?: "{}";
    AUTO_JSON json_t *body = json_parse(extra, strlen(extra), 0, NULL);
    if (!json_is_object(body))
        return fail(err, EINVAL, "extra_json must be a JSON object");
    const struct http_request request = {
        .method = "POST",
        .path = "/sandboxes",
        .json = body,
        .options = { .headers = (const char *[]){ key_header, NULL },
                     .idle_seconds = STORE_IDLE_SECONDS },
        .is_repeatable = true,
    };
    return set_text(body, "templateID", own.template_name ?: "code-interpreter-v1", err)
               ?: set_seconds(body, "timeout", own.timeout_seconds, err)
               ?: set_pairs(body, "envVars", own.envs, err)
               ?: set_pairs(body, "metadata", own.metadata, err)
               ?: http_call(client, &request, &access, err)
               ?: make_handle(client, access, out, err);
}

int hutch_sandbox_connect(hutch_client *client, const char *id, uint64_t timeout_seconds,
                          hutch_sandbox **out, hutch_error *err)
{
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *access =
        client->owner ? json_pack("{so}", "sandboxID", json_from_text(id)) : NULL;
    if (client->owner)
        return is_token(id) ? make_handle(client, access, out, err)
                            : fail(err, ENOENT, "\"%s\" is not a sandbox's id", id);
    return set_seconds(body, "timeout", timeout_seconds, err)
               ?: call_by_id(client, "POST", id, "/connect", body, &access, err)
               ?: make_handle(client, access, out, err);
}

int hutch_sandbox_as(const hutch_sandbox *sandbox, const char *account, hutch_sandbox **out,
                     hutch_error *err)
{
    /* The server would cut the name at a colon, and take an empty one for the default. */
    if (!*account || strchr(account, ':'))
        return fail(err, EINVAL, "\"%s\" is not an account's name", account);
    AUTO_FREE char *name = strdup(account);
    int result =
        name ? make_handle(sandbox->client, sandbox->access, out, err) : fail_no_memory(err);
    if (result == 0)
        (*out)->account = take_pointer(&name);
    return result;
}

void hutch_sandbox_free(hutch_sandbox *sandbox)
{
    if (!sandbox)
        return;
    json_decref(sandbox->access);
    free(sandbox->account);
    free(sandbox);
}

const char *hutch_sandbox_id(const hutch_sandbox *sandbox)
{
    return sandbox->id;
}

int hutch_sandbox_kill(hutch_client *client, const char *id, hutch_error *err)
{
    return call_by_id(client, "DELETE", id, "", NULL, NULL, err);
}

int hutch_sandbox_pause(hutch_client *client, const char *id, hutch_error *err)
{
    AUTO_JSON json_t *body = json_object();
    return call_by_id(client, "POST", id, "/pause", body, NULL, err);
}

int hutch_sandbox_set_timeout(hutch_client *client, const char *id, uint64_t seconds,
                              hutch_error *err)
{
    AUTO_JSON json_t *body = json_object();
    return set_seconds(body, "timeout", seconds, err)
               ?: call_by_id(client, "POST", id, "/timeout", body, NULL, err);
}

struct listener {
    hutch_sandbox_fn *on_sandbox;
    void *user_data;
};

static int report_sandbox(void *context, json_t *entry, hutch_error *err)
{
    const struct listener *listener = context;
    AUTO_JSON json_t *pairs = json_array();
    json_t *metadata = json_object_get(entry, "metadata"), *value;
    const char *key;
    json_object_foreach (metadata, key, value)
        if (json_array_append_new(pairs,
                                  json_sprintf("%s=%s", key, json_string_value(value) ?: "")))
            return fail_no_memory(err);
    AUTO_FREE const char **list = list_texts(pairs);
    AUTO_FREE char *json = dump_json(entry);
    if (!list || !json)
        return fail_no_memory(err);
    const hutch_sandbox_info info = {
        .id = get_text(entry, "sandboxID"),
        .template_name = get_text(entry, "templateID"),
        .state = get_text(entry, "state"),
        .started_at = get_text(entry, "startedAt"),
        .ends_at = get_text(entry, "endAt"),
        .metadata = list,
        .json = json,
    };
    return listener->on_sandbox(listener->user_data, &info) ? fail_cancelled(err) : 0;
}

int hutch_sandbox_list(hutch_client *client, hutch_sandbox_fn *on_sandbox, void *user_data,
                       hutch_error *err)
{
    return call_list(client, "/v2/sandboxes", report_sandbox,
                     &(struct listener){ on_sandbox, user_data }, err);
}

/* A page starts at a millisecond, and so repeats the entries of that one that came before. */
struct log_cursor {
    int64_t time_ms;
    size_t seen_count;
};

static int64_t parse_time_ms(const char *text)
{
    struct tm fields = { 0 };
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S.", &fields);
    char digits[sizeof "999"];
    snprintf(digits, sizeof digits, "%.3s", rest ?: "");
    return (int64_t)timegm(&fields) * 1000 + strtol(digits, NULL, 10);
}

/* Returns whether any entry was new. */
static int report_log_page(const json_t *entries, struct log_cursor *cursor, hutch_log_fn *on_entry,
                           void *user_data, hutch_error *err)
{
    const struct log_cursor start = *cursor;
    bool has_news = false;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *fields = json_array_get(entries, i);
        AUTO_FREE char *json = dump_json(fields);
        if (!json)
            return fail_no_memory(err);
        const hutch_log_entry entry = {
            .time = get_text(fields, "timestamp"),
            .message = get_text(fields, "message"),
            .json = json,
        };
        int64_t time_ms = parse_time_ms(entry.time);
        if (i < start.seen_count && time_ms <= start.time_ms)
            continue;
        if (time_ms > cursor->time_ms)
            *cursor = (struct log_cursor){ .time_ms = time_ms };
        cursor->seen_count++;
        has_news = true;
        if (on_entry(user_data, &entry))
            return fail_cancelled(err);
    }
    return has_news;
}

int hutch_sandbox_logs(hutch_client *client, const char *id, hutch_log_fn *on_entry,
                       void *user_data, hutch_error *err)
{
    struct log_cursor cursor = { 0 };
    for (unsigned pages = 0; pages < LOG_MAX_PAGES; pages++) {
        AUTO_JSON json_t *reply = NULL;
        char action[64];
        snprintf(action, sizeof action, "/logs?limit=%d&start=%jd", LOG_PAGE_ENTRIES,
                 (intmax_t)cursor.time_ms);
        int result = call_by_id(client, "GET", id, action, NULL, &reply, err);
        const json_t *entries = json_object_get(reply, "logEntries");
        if (result == 0)
            result = report_log_page(entries, &cursor, on_entry, user_data, err);
        if (result <= 0 || json_array_size(entries) < LOG_PAGE_ENTRIES)
            return MIN(result, 0);
    }
    return fail(err, EPROTO, "the sandbox's log does not end");
}
