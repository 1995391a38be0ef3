/* /secrets. A value comes in, and no reply or error ever has it. */
#include "server/api/e2b/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/e2b/later.h"
#include "server/api/e2b/page.h"

#define METADATA_MAX_ENTRIES 32
#define METADATA_KEY_MAX_BYTES 128
#define METADATA_VALUE_MAX_BYTES 1024
#define METADATA_MAX_BYTES 8192

struct change {
    struct request *request;
    struct waiter waiter;
    struct secret secret; /* as it will be */
};

/* Each node has a store of its own, and a sandbox may start on any. */
static int check_offered(const struct call *call, struct error *err)
{
    if (*call->registry->options->node)
        return error_set(err, ENOSYS,
                         "Hutch does not offer stored secrets in a cluster. Give the value itself "
                         "in the sandbox's network rules");
    return registry_check_serving(call->registry, err);
}

static json_t *describe(const struct secret *secret, bool with_placeholder)
{
    char created[TIMESTAMP_BYTES], updated[TIMESTAMP_BYTES];
    /* clang-format off */
    json_t *json = json_pack("{ss ss sI sO ss ss sb}",
        "secretID", secret->id,
        "name", secret->name,
        "currentVersion", (json_int_t)secret->version,
        "metadata", secret->metadata,
        "createdAt", format_timestamp(secret->created_at, created),
        "updatedAt", format_timestamp(secret->updated_at, updated),
        "randomizedPlaceholder", !streq(secret->reference, secret->name));
    /* clang-format on */
    if (!with_placeholder)
        return json;
    return json_merge(
        json, json_pack("{ss++}", "placeholder", PLACEHOLDER_START, secret->reference, "}"));
}

static int find_secret(const struct call *call, const struct secret **out, struct error *err)
{
    if (check_offered(call, err) < 0)
        return error_result(err);
    *out = secrets_find(&call->registry->secrets, call->key->hash,
                        skip_prefix(request_path(call->request), "/secrets/"));
    return *out ? 0 : error_set(err, ENOENT, "The secret was not found");
}

static bool is_metadata(json_t *metadata)
{
    size_t total_bytes = 0;
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value) || strlen(key) > METADATA_KEY_MAX_BYTES ||
            json_string_length(value) > METADATA_VALUE_MAX_BYTES)
            return false;
        total_bytes += strlen(key) + json_string_length(value);
    }
    return json_is_object(metadata) && json_object_size(metadata) <= METADATA_MAX_ENTRIES &&
           total_bytes <= METADATA_MAX_BYTES;
}

static int read_request(const struct call *call, struct secret_request *out, struct error *err)
{
    *out = (struct secret_request){ .owner = call->key->hash,
                                    .value = "",
                                    .metadata = json_get(call->body, "metadata") };
    if (out->metadata && !is_metadata(out->metadata))
        return error_set(
            err, EINVAL,
            "metadata must be an object of up to %d strings and %d bytes, with keys of "
            "up to %d bytes and values of up to %d",
            METADATA_MAX_ENTRIES, METADATA_MAX_BYTES, METADATA_KEY_MAX_BYTES,
            METADATA_VALUE_MAX_BYTES);
    return json_get_text(call->body, "value", &out->value, err);
}

static void change_free(void *owner)
{
    AUTO_FREE struct change *change = owner;
    waiter_cancel(&change->waiter);
    secret_done(&change->secret);
}

static void on_changed(void *owner, const struct error *err)
{
    struct change *change = owner;
    bool is_new = change->secret.version == 1;
    if (err)
        request_fail(change->request, err);
    else
        request_reply_json(change->request, is_new ? 201 : 200, describe(&change->secret, is_new));
    change_free(change);
}

static int read_change(const struct call *call, struct secret_request *request, struct change **out,
                       struct error *err)
{
    if (read_request(call, request, err) < 0)
        return error_result(err);
    if (!(*out = malloc(sizeof **out)))
        return error_errno(err, "change the secret");
    **out = (struct change){ .request = call->request,
                             .waiter = { .on_done = on_changed, .owner = *out } };
    return 0;
}

/* Takes the result of the call that was given the waiter, and returns it. */
static int await_change(struct change *change, int result)
{
    static const struct request_ops ops = { .on_close = change_free };
    if (result < 0)
        change_free(change);
    else
        request_attach(change->request, &ops, change);
    return result;
}

int e2b_create_secret(const struct call *call, struct error *err)
{
    const char *name = "";
    bool is_randomised = false;
    struct secret_request request;
    struct change *change = NULL;
    if (check_offered(call, err) < 0 || json_get_text(call->body, "name", &name, err) < 0 ||
        json_get_bool(call->body, "randomizedPlaceholder", &is_randomised, err) < 0 ||
        read_change(call, &request, &change, err) < 0)
        return error_result(err);
    return await_change(change, secrets_create(&call->registry->secrets, name, is_randomised,
                                               &request, &change->secret, &change->waiter, err));
}

int e2b_update_secret(const struct call *call, struct error *err)
{
    const struct secret *secret = NULL;
    struct secret_request request;
    struct change *change = NULL;
    if (find_secret(call, &secret, err) < 0 || read_change(call, &request, &change, err) < 0)
        return error_result(err);
    return await_change(change, secrets_update(&call->registry->secrets, secret, &request,
                                               &change->secret, &change->waiter, err));
}

int e2b_delete_secret(const struct call *call, struct error *err)
{
    const struct secret *secret = NULL;
    struct later *later = find_secret(call, &secret, err) < 0 ? NULL : later_new(call, NULL, err);
    if (!later)
        return error_result(err);
    return later_started(later,
                         secrets_delete(&call->registry->secrets, secret, &later->waiter, err));
}

int e2b_get_secret(const struct call *call, struct error *err)
{
    const char *wish = request_query(call->request, "includePlaceholder") ?: "true";
    const struct secret *secret = NULL;
    if (!streq(wish, "true") && !streq(wish, "false"))
        return error_set(err, EINVAL, "includePlaceholder must be true or false");
    if (find_secret(call, &secret, err) < 0)
        return error_result(err);
    request_reply_json(call->request, 200, describe(secret, streq(wish, "true")));
    return 0;
}

int e2b_list_secrets(const struct call *call, struct error *err)
{
    struct page page;
    if (check_offered(call, err) < 0 || page_read(call->request, &page, err) < 0)
        return error_result(err);
    const struct secret *secret;
    TAILQ_FOREACH_REVERSE (secret, &call->registry->secrets.list, secret_list, link)
        if (streq(secret->owner, call->key->hash) &&
            (!page.cursor || secret->serial < page.cursor) &&
            !page_add(&page, describe(secret, !call->admin), secret->serial))
            break;
    page_reply(call->request, &page);
    return 0;
}
