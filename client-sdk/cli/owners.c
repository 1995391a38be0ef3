#include "owners.h"

int owners_open_client(const struct invocation *invocation, const char *name, hutch_client **out,
                       hutch_error *err)
{
    const hutch_client_options options = {
        .size = sizeof options,
        .state_dir = option_value(invocation, OPTION_STATE_DIR),
        .owner = name,
    };
    return hutch_client_new(&options, out, err);
}

static int find_sandbox(hutch_client *client, const char *id, json_t **out, hutch_error *err)
{
    AUTO_FREE char *path = api_path(ADMIN_ROUTES "/sandboxes/", id, "");
    AUTO_FREE char *ended_path = api_path(ADMIN_ROUTES "/ended-sandboxes?sandboxID=", id, "");
    AUTO_JSON json_t *ended = json_array();
    int result = api_call(client, "GET", path, NULL, out, err);
    if (result != -ENOENT || api_list(client, ended_path, ended, &(hutch_error){ 0 }) < 0 ||
        json_array_size(ended) == 0)
        return result;
    *out = json_incref(json_array_get(ended, 0));
    return 0;
}

static int find_owned_sandbox(const struct invocation *invocation, const char *id, json_t **out,
                              hutch_error *err)
{
    const char *name = option_value(invocation, OPTION_OWNER);
    int result = find_sandbox(invocation->client, id, out, err);
    if (result < 0 || !name || streq(api_text(*out, "key"), name))
        return result;
    return fail(err, EPERM, "the sandbox %s belongs to the key \"%s\", not to \"%s\"", id,
                api_text(*out, "key"), name);
}

int owners_check_sandbox(const struct invocation *invocation, const char *id, hutch_error *err)
{
    AUTO_JSON json_t *sandbox = NULL;
    return find_owned_sandbox(invocation, id, &sandbox, err);
}

int owners_open_for_sandbox(const struct invocation *invocation, const char *id, hutch_client **out,
                            hutch_error *err)
{
    if (!owners_are_asked_for(invocation))
        return owners_open_client(invocation, NULL, out, err);
    AUTO_JSON json_t *sandbox = NULL;
    return find_owned_sandbox(invocation, id, &sandbox, err)
               ?: owners_open_client(invocation, api_text(sandbox, "key"), out, err);
}

static int keep_matching(const json_t *items, const char *field, const char *name, json_t *kept,
                         hutch_error *err)
{
    size_t index;
    json_t *item;
    json_array_foreach (items, index, item)
        if ((!name || streq(api_text(item, field), name)) && json_array_append(kept, item) < 0)
            return fail_no_memory(err);
    return 0;
}

int owners_list_keys(const struct invocation *invocation, json_t *keys, hutch_error *err)
{
    if (!owners_are_asked_for(invocation)) {
        json_t *own = NULL;
        return api_call(invocation->client, "GET", "/hutch/v1/key", NULL, &own, err)
                   ?: json_array_append_new(keys, own) < 0 ? fail_no_memory(err)
                                                           : 0;
    }
    const char *name = option_value(invocation, OPTION_OWNER);
    AUTO_JSON json_t *all = json_array();
    int result = api_list(invocation->client, ADMIN_ROUTES "/keys", all, err)
                     ?: keep_matching(all, "name", name, keys, err);
    if (result == 0 && name && json_array_size(keys) == 0)
        return fail(err, ENOENT, "there is no key named \"%s\"", name);
    return result;
}

static int list_as(const struct invocation *invocation, const char *name, const char *path,
                   json_t *items, hutch_error *err)
{
    AUTO_CLIENT hutch_client *client = NULL;
    size_t first = json_array_size(items);
    int result =
        owners_open_client(invocation, name, &client, err) ?: api_list(client, path, items, err);
    for (size_t i = first; result == 0 && i < json_array_size(items); i++)
        if (json_object_set_new(json_array_get(items, i), "key", json_string(name)) < 0)
            return fail(err, EPROTO, "the server's list has an item that makes no sense");
    return result;
}

int owners_list_each(const struct invocation *invocation, const char *path, json_t *items,
                     hutch_error *err)
{
    if (!owners_are_asked_for(invocation))
        return api_list(invocation->client, path, items, err);
    AUTO_JSON json_t *keys = json_array();
    int result = owners_list_keys(invocation, keys, err);
    for (size_t i = 0; result == 0 && i < json_array_size(keys); i++) {
        result = list_as(invocation, api_text(json_array_get(keys, i), "name"), path, items, err);
        /* It has been revoked meanwhile. */
        if (result == -ENOENT)
            result = 0;
    }
    return result;
}

int owners_list_across(const struct invocation *invocation, const char *path, json_t *items,
                       hutch_error *err)
{
    const char *name = option_value(invocation, OPTION_OWNER);
    AUTO_JSON json_t *keys = json_array();
    AUTO_JSON json_t *all = json_array();
    /* A misspelt name must not pass for a key that has nothing. */
    return (name ? owners_list_keys(invocation, keys, err) : 0)
               ?: api_list(invocation->client, path, all, err)
               ?: keep_matching(all, "key", name, items, err);
}
