/*
 * /volumecontent: a volume's files, for whoever has its token. The arguments are checked here. The
 * path means something only in the volume's utility sandbox, whose answer is relayed.
 */
#include "server/api/e2b/volume_routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/relay.h"
#include "server/api/e2b/sandbox_routes.h"
#include "server/sandboxes/volume_mounts.h"
#include "server/sandboxes/volume_use.h"

#define CONTENT_PREFIX "/volumecontent/"
#define JSON_TYPE "application/json"

static const struct {
    const char *name;
    uint32_t min, max;
} numbers[] = {
    { "uid", 0, SANDBOX_ID_COUNT - 1 },
    { "gid", 0, SANDBOX_ID_COUNT - 1 },
    { "mode", 0, ALLPERMS },
    { "depth", 1, UINT32_MAX },
};

/* Here a code is text. */
static bool fail(struct request *request, const struct error *err)
{
    if (request_has_reply(request))
        return false;
    unsigned status = err->code == EEXIST || err->code == ENOTEMPTY ? 409 : request_status_for(err);
    request_reply_json(request, status,
                       json_pack("{so so}", "code", json_sprintf("%u", status), "message",
                                 json_from_text(err->message)));
    return true;
}

static struct volume *find_volume(const struct call *call)
{
    char id[VOLUME_ID_BYTES + 1]; /* one more, so that a longer id is not cut to a real one */
    const char *rest = request_path(call->request) + strlen(CONTENT_PREFIX);
    snprintf(id, sizeof id, "%.*s", (int)MIN(strcspn(rest, "/"), sizeof id), rest);
    return volume_find(&call->registry->volumes, id);
}

/* The router then waits for the utility sandbox, as it would for any other. */
static int authorize(struct call *call, struct error *err)
{
    const struct volume *volume = find_volume(call);
    if (!volume ||
        !secret_matches(router_find_credential(call->request, "Bearer"), volume->token) ||
        !(call->key = keys_find_hash(call->keys, volume->owner)))
        return error_set(err, EKEYREJECTED,
                         "the volume's token in Authorization: Bearer is missing or wrong, or the "
                         "volume has been deleted");
    if (volume_mounts_check_offered(&call->registry->volumes, call->registry->options, err) < 0)
        return error_result(err);
    return volume_use_find_utility(call->registry, volume, call->key, &call->sandbox, err);
}

/* Every path starts at the volume's root. */
static int read_path(const struct request *request, char out[PATH_MAX], struct error *err)
{
    const char *path = request_query(request, "path");
    if (!path || !*path)
        return error_set(err, EINVAL, "the query parameter path is required");
    if (utf8_valid_length(path, strlen(path)) != strlen(path))
        return error_set(err, EINVAL, "the path is not valid UTF-8");
    if (snprintf(out, PATH_MAX, "%s%s", *path == '/' ? "" : "/", path) >= PATH_MAX)
        return error_set(err, ENAMETOOLONG, "the path is over %d bytes", PATH_MAX - 1);
    return 0;
}

static int add_number(const struct call *call, size_t index, json_t *head, struct error *err)
{
    const char *name = numbers[index].name, *text = request_query(call->request, name);
    const json_t *field = json_get(call->body, name);
    if (!text && !field)
        return 0;
    uint64_t value = json_is_integer(field) ? (uint64_t)json_integer_value(field) : UINT64_MAX;
    if ((!field && !parse_unsigned(text, UINT64_MAX, &value)) || value < numbers[index].min ||
        value > numbers[index].max)
        return error_set(err, EINVAL, "%s must be a decimal number from %u to %u", name,
                         numbers[index].min, numbers[index].max);
    return json_object_set_new(head, name, json_integer((json_int_t)value)) < 0
               ? error_set(err, ENOMEM, "no memory for the call")
               : 0;
}

static int start(const struct call *call, const struct relay_kind *kind, uint32_t type,
                 const char *action, struct error *err)
{
    char path[PATH_MAX];
    const char *force = request_query(call->request, "force");
    if (read_path(call->request, path, err) < 0)
        return error_result(err);
    if (force && !streq(force, "true") && !streq(force, "false"))
        return error_set(err, EINVAL, "force must be true or false");
    AUTO_JSON json_t *head = json_pack("{ss* ss so*}", "action", action, "path", path, "force",
                                       force ? json_boolean(streq(force, "true")) : NULL);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (add_number(call, i, head, err) < 0)
            return error_result(err);
    AUTO_FREE char *text = json_dumps(head, JSON_COMPACT);
    return text ? relay_start(call, kind, type, text, err)
                : error_set(err, ENOMEM, "no memory for the call");
}

static bool begin_created(struct request *request, UNUSED struct instance_stream *stream,
                          UNUSED const struct frame *accepted, UNUSED uint64_t *length)
{
    request_begin_stream_with_status(request, 201, JSON_TYPE, REQUEST_UNKNOWN_LENGTH);
    return true;
}

static bool reply_empty(struct request *request, UNUSED struct instance_stream *stream,
                        UNUSED const struct frame *accepted, uint64_t *length)
{
    request_reply_empty(request, 204);
    *length = 0;
    return true;
}

static int write_file(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = begin_created, .max_body_bytes = SIZE_MAX };
    const char *encoding = request_header(call->request, "Content-Encoding") ?: "identity";
    if (strcasecmp(encoding, "identity") != 0)
        return error_set(err, EINVAL, "the Content-Encoding '%.50s' is not supported", encoding);
    struct volume *volume = find_volume(call);
    uint64_t length = request_declared_length(call->request);
    if (length > volume->size_mb * (uint64_t)MIB)
        return error_set(err, ENOSPC, "the file is larger than the volume's %u MB (--volume-mb)",
                         volume->size_mb);
    if (volume_check_quota(volume, length, err) < 0)
        return error_result(err);
    return start(call, &kind, MESSAGE_VOLUME_UPLOAD, NULL, err);
}

static int read_file(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = e2b_begin_download };
    char path[PATH_MAX];
    return read_path(call->request, path, err) < 0
               ? error_result(err)
               : relay_start(call, &kind, MESSAGE_DOWNLOAD, path, err);
}

static int make_folder(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = begin_created };
    return start(call, &kind, MESSAGE_VOLUME_CALL, "makeFolder", err);
}

static int remove_path(const struct call *call, struct error *err)
{
    static const struct relay_kind kind = { .begin = reply_empty };
    return start(call, &kind, MESSAGE_VOLUME_CALL, "remove", err);
}

static const struct relay_kind json_answer = { .content_type = JSON_TYPE };

static int list(const struct call *call, struct error *err)
{
    return start(call, &json_answer, MESSAGE_VOLUME_CALL, "list", err);
}

static int describe(const struct call *call, struct error *err)
{
    return start(call, &json_answer, MESSAGE_VOLUME_CALL, "describe", err);
}

static int change(const struct call *call, struct error *err)
{
    return start(call, &json_answer, MESSAGE_VOLUME_CALL, "change", err);
}

#define BY_TOKEN .authorize = authorize, .fail = fail

/* clang-format off */
const struct route e2b_content_routes[] = {
    { "PUT",    "/volumecontent/{id}/file", write_file,  BY_TOKEN, .streams_body = true },
    { "GET",    "/volumecontent/{id}/file", read_file,   BY_TOKEN },
    { "POST",   "/volumecontent/{id}/dir",  make_folder, BY_TOKEN },
    { "GET",    "/volumecontent/{id}/dir",  list,        BY_TOKEN },
    { "GET",    "/volumecontent/{id}/path", describe,    BY_TOKEN },
    { "PATCH",  "/volumecontent/{id}/path", change,      BY_TOKEN },
    { "DELETE", "/volumecontent/{id}/path", remove_path, BY_TOKEN },
    { 0 },
};
/* clang-format on */
