/* Routes of the control plane that speak JSON, and its listings. */
#include "call.h"

#include "retry.h"

#define LIST_MAX_PAGES 10000

/* Replaces *path with that of the next page, or with NULL after the last. */
static int read_page(hutch_client *client, const char *first_path, char **path, json_t **page,
                     hutch_error *err)
{
    AUTO_RESPONSE hutch_response *response = NULL;
    const struct http_request request = { .method = "GET", .path = *path };
    int result =
        http_open_checked(client, &request, &response, err) ?: http_read_json(response, page, err);
    if (result < 0)
        return result;
    if (!json_is_array(*page))
        return fail(err, EPROTO, "the server's reply is not a list");
    const char *token = hutch_response_header(response, "X-Next-Token");
    AUTO_FREE char *query =
        make_path(strchr(first_path, '?') ? "&nextToken=" : "?nextToken=", token ?: "", "");
    free(take_pointer(path));
    if (token && (!query || asprintf(path, "%s%s", first_path, query) < 0)) {
        *path = NULL;
        return fail_no_memory(err);
    }
    return 0;
}

int call_list(hutch_client *client, const char *first_path, call_item_fn *on_item, void *context,
              hutch_error *err)
{
    AUTO_FREE char *path = strdup(first_path);
    for (unsigned pages = 0; pages < LIST_MAX_PAGES; pages++) {
        AUTO_JSON json_t *page = NULL;
        int result = read_page(client, first_path, &path, &page, err);
        for (size_t i = 0; result == 0 && i < json_array_size(page); i++)
            result = on_item(context, json_array_get(page, i), err);
        if (result < 0 || !path)
            return result;
    }
    return fail(err, EPROTO, "the server's list does not end");
}

struct listener {
    hutch_item_fn *on_item;
    void *user_data;
};

static int report_item(void *context, json_t *item, hutch_error *err)
{
    const struct listener *listener = context;
    AUTO_FREE char *json = dump_json(item);
    if (!json)
        return fail_no_memory(err);
    return listener->on_item(listener->user_data, json) ? fail_cancelled(err) : 0;
}

int hutch_api_list(hutch_client *client, const char *path, hutch_item_fn *on_item, void *user_data,
                   hutch_error *err)
{
    return call_list(client, path, report_item, &(struct listener){ on_item, user_data }, err);
}

int hutch_api_call(hutch_client *client, const char *method, const char *path,
                   const char *body_json, char **out_json, hutch_error *err)
{
    AUTO_JSON json_t *reply = NULL;
    const struct http_request request = {
        .method = method,
        .path = path,
        .options = { .body = body_json,
                     .body_size = body_json ? strlen(body_json) : 0,
                     .idle_seconds = STORE_IDLE_SECONDS },
    };
    int result = http_call(client, &request, out_json ? &reply : NULL, err);
    if (result < 0 || !out_json)
        return result;
    char *json = dump_json(reply);
    if (!json)
        return fail_no_memory(err);
    *out_json = json;
    return 0;
}
