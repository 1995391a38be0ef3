/* /volumes: creating, finding and deleting a key's volumes. */
#include "server/api/e2b/volume_routes.h"

#include "common/json.h"
#include "server/api/e2b/later.h"
#include "server/sandboxes/disk_shortage.h"
#include "server/sandboxes/volume_mounts.h"
#include "server/sandboxes/volume_use.h"

#define VOLUME_PREFIX "/volumes/"

static int check_offered(const struct call *call, struct error *err)
{
    return volume_mounts_check_offered(&call->registry->volumes, call->registry->options, err);
}

static json_t *describe(const struct volume *volume)
{
    return json_pack("{ss ss si}", "volumeID", volume->id, "name", volume->name, "sizeMB",
                     (int)volume->size_mb);
}

/* Without a domain the SDKs may send the token to a public one. */
static json_t *describe_with_token(const struct registry *registry, const struct volume *volume)
{
    const char *domain = domain_for_clients(&registry->options->domain);
    return json_merge(describe(volume),
                      json_pack("{ss ss}", "token", volume->token, "domain", domain));
}

static void reply_created(const struct later *later)
{
    const struct volume *volume = volume_find(&later->registry->volumes, later->volume_id);
    if (volume)
        request_reply_json(later->request, 201, describe_with_token(later->registry, volume));
    else
        request_reply_error(later->request, 401, "the API key was revoked");
}

static int create(const struct call *call, struct error *err)
{
    struct registry *registry = call->registry;
    struct volume_request request = { call->key->hash, "", registry->options->volume_mb };
    if (check_offered(call, err) < 0 || json_get_text(call->body, "name", &request.name, err) < 0 ||
        disk_shortage_check(registry, err) < 0)
        return error_result(err);
    struct later *later = later_new(call, reply_created, err);
    if (!later)
        return error_result(err);
    volume_use_start_watch(registry);
    return later_started(
        later, volume_create(&registry->volumes, &request, &later->waiter, later->volume_id, err));
}

static int list(const struct call *call, struct error *err)
{
    if (check_offered(call, err) < 0)
        return error_result(err);
    AUTO_JSON json_t *listed = json_array();
    const struct volume *volume;
    TAILQ_FOREACH (volume, &call->registry->volumes.list, link)
        if (volume_is_offered(volume) && streq(volume->owner, call->key->hash) &&
            json_array_append_new(listed, describe(volume)) < 0)
            return error_set(err, ENOMEM, "no memory for the list");
    request_reply_json(call->request, 200, take_pointer(&listed));
    return 0;
}

/* Another key's volume looks the same as none. */
static int find(const struct call *call, struct volume **out, struct error *err)
{
    const char *id = request_path(call->request) + strlen(VOLUME_PREFIX);
    if (check_offered(call, err) < 0)
        return error_result(err);
    struct volume *volume = volume_find(&call->registry->volumes, id);
    if (!volume || !streq(volume->owner, call->key->hash))
        return error_set(err, ENOENT, "The volume %.100s was not found", id);
    *out = volume;
    return 0;
}

static int get(const struct call *call, struct error *err)
{
    struct volume *volume;
    if (find(call, &volume, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200, describe_with_token(call->registry, volume));
    return 0;
}

static int destroy(const struct call *call, struct error *err)
{
    struct volume *volume;
    if (find(call, &volume, err) < 0)
        return error_result(err);
    struct later *later = later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(later, volume_use_delete(call->registry, volume, &later->waiter, err));
}

/* clang-format off */
const struct route e2b_volume_routes[] = {
    { "POST",   "/volumes",   .handler = create },
    { "GET",    "/volumes",   .handler = list, .act = ACT_LIST },
    { "GET",    "/volumes/*", .handler = get },
    { "DELETE", "/volumes/*", .handler = destroy },
    { 0 },
};
/* clang-format on */
