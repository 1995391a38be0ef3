#include "api.h"

#include <stdio.h>

#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

char *api_path(const char *before, const char *name, const char *after)
{
    char *path = malloc(strlen(before) + strlen(name) * strlen("%00") + strlen(after) + 1);
    if (!path)
        return NULL;
    char *end = stpcpy(path, before);
    for (; *name; name++)
        end += snprintf(end, sizeof "%00", strchr(PLAIN_LETTERS, *name) ? "%c" : "%%%02X",
                        (unsigned char)*name);
    stpcpy(end, after);
    return path;
}

int api_call(hutch_client *client, const char *method, const char *path, const json_t *body,
             json_t **out, hutch_error *err)
{
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    AUTO_FREE char *reply = NULL;
    if (!path || (body && !text))
        return fail_no_memory(err);
    int result = hutch_api_call(client, method, path, text, out ? &reply : NULL, err);
    if (result == 0 && out && !(*out = json_loads(reply, JSON_ALLOW_NUL, NULL)))
        return fail_no_memory(err);
    return result;
}

static int add_item(void *items, const char *json)
{
    return json_array_append_new(items, json_loads(json, JSON_ALLOW_NUL, NULL));
}

int api_list(hutch_client *client, const char *path, json_t *items, hutch_error *err)
{
    int result = path ? hutch_api_list(client, path, add_item, items, err) : -ECANCELED;
    return result == -ECANCELED ? fail_no_memory(err) : result;
}
