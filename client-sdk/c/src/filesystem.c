/* Listing, moving and removing a sandbox's files. */
#include "retry.h"

#include "common/text.h"

#define SERVICE "/filesystem.Filesystem/"

static int call(hutch_sandbox *sandbox, const char *route, json_t *body, json_t **reply,
                hutch_error *err)
{
    AUTO_JSON json_t *owned = body;
    const struct http_request request = {
        .method = "POST",
        .path = route,
        .json = owned,
        .options.sandbox = sandbox,
        .is_repeatable = !streq(route, SERVICE "Move"),
    };
    if (!owned)
        return fail(err, EINVAL, "the path is not valid UTF-8");
    return http_call(sandbox->client, &request, reply, err);
}

static int report_entry(const json_t *entry, hutch_file_fn *on_file, void *user_data,
                        hutch_error *err)
{
    if (!json_is_object(entry))
        return fail(err, EPROTO, "the server's reply does not describe a file");
    AUTO_FREE char *json = dump_json(entry);
    if (!json)
        return fail_no_memory(err);
    hutch_file_info info = {
        .name = get_text(entry, "name"),
        .path = get_text(entry, "path"),
        .modified_at = get_text(entry, "modifiedTime"),
        .json = json,
        .mode = (uint32_t)json_integer_value(json_object_get(entry, "mode")) & 0777,
        .is_folder = streq(get_text(entry, "type"), "FILE_TYPE_DIRECTORY"),
        .is_link = json_is_true(json_object_get(entry, "isSymlink")),
    };
    parse_unsigned(get_text(entry, "size"), UINT64_MAX, &info.size_bytes);
    return on_file && on_file(user_data, &info) ? fail_cancelled(err) : 0;
}

int hutch_file_stat(hutch_sandbox *sandbox, const char *path, hutch_file_fn *on_file,
                    void *user_data, hutch_error *err)
{
    AUTO_JSON json_t *reply = NULL;
    return call(sandbox, SERVICE "Stat", json_pack("{ss}", "path", path), &reply, err)
               ?: report_entry(json_object_get(reply, "entry"), on_file, user_data, err);
}

int hutch_file_list(hutch_sandbox *sandbox, const char *path, uint32_t depth,
                    hutch_file_fn *on_file, void *user_data, hutch_error *err)
{
    AUTO_JSON json_t *reply = NULL;
    int result = call(sandbox, SERVICE "ListDir",
                      json_pack("{ss sI}", "path", path, "depth", (json_int_t)depth), &reply, err);
    const json_t *entries = json_object_get(reply, "entries");
    for (size_t i = 0; result == 0 && i < json_array_size(entries); i++)
        result = report_entry(json_array_get(entries, i), on_file, user_data, err);
    return result;
}

int hutch_file_make_folder(hutch_sandbox *sandbox, const char *path, hutch_error *err)
{
    int result = call(sandbox, SERVICE "MakeDir", json_pack("{ss}", "path", path), NULL, err);
    return result == -EEXIST ? 0 : result;
}

int hutch_file_move(hutch_sandbox *sandbox, const char *from, const char *to, hutch_error *err)
{
    return call(sandbox, SERVICE "Move", json_pack("{ss ss}", "source", from, "destination", to),
                NULL, err);
}

int hutch_file_remove(hutch_sandbox *sandbox, const char *path, hutch_error *err)
{
    return call(sandbox, SERVICE "Remove", json_pack("{ss}", "path", path), NULL, err);
}
