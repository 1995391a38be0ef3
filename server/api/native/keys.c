/* GET /hutch/v1/key and /hutch/v1/admin/keys: quotas, load and usage, but never a hash. */
#include "server/api/native/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/sandboxes/metering.h"
#include "server/store/quota.h"

struct key_load {
    const struct key *key;
    int running, paused;
    uint64_t memory_bytes;
};

static int compare_hashes(const void *a, const void *b)
{
    return strcmp(((const struct key_load *)a)->key->hash, ((const struct key_load *)b)->key->hash);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct key_load *)a)->key->name, ((const struct key_load *)b)->key->name);
}

static int compare_with_owner(const void *owner, const void *load)
{
    return strcmp(owner, ((const struct key_load *)load)->key->hash);
}

/* Memory comes from the last samples. Leaves the loads in order of name. */
static void count_loads(const struct registry *registry, struct key_load *loads, size_t count)
{
    qsort(loads, count, sizeof *loads, compare_hashes);
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        struct key_load *load =
            bsearch(sandbox->record.owner, loads, count, sizeof *loads, compare_with_owner);
        if (!load || !sandbox_is_visible(sandbox))
            continue;
        ++*(sandbox->record.state == SANDBOX_PAUSED ? &load->paused : &load->running);
        const struct sample *sample = history_newest(&sandbox->sampler.history);
        load->memory_bytes += sandbox->instance && sample ? sample->memory_bytes : 0;
    }
    qsort(loads, count, sizeof *loads, compare_names);
}

static json_t *describe_quota(uint64_t limit)
{
    return limit ? json_integer((json_int_t)limit) : json_null();
}

static json_t *describe(struct registry *registry, const struct key_load *load)
{
    const struct key *key = load->key;
    const struct account *account = quota_find_account(registry->store, key->hash);
    if (!account)
        return NULL;
    char created[TIMESTAMP_BYTES];
    /* clang-format off */
    return json_pack("{ss sb ss? s{so so} s{si si si sI sI} so}",
        "name", key->name,
        "admin", key_is_admin(key, registry->options->metrics_key),
        "createdAt", key->created_at ? format_timestamp(key->created_at, created) : NULL,
        "quotas",
            "maxSandboxes", describe_quota(key->max_sandboxes),
            "maxStorageBytes", describe_quota((uint64_t)registry->store->quota.per_key_mb * MIB),
        "current",
            "sandboxes", load->running + load->paused,
            "running", load->running,
            "paused", load->paused,
            "memoryBytes", (json_int_t)load->memory_bytes,
            "storageBytes", (json_int_t)account->used_bytes,
        "usage", metering_describe(registry, key->hash));
    /* clang-format on */
}

int native_get_key(const struct call *call, UNUSED struct error *err)
{
    struct key_load load = { .key = call->key };
    count_loads(call->registry, &load, 1);
    metering_refresh(call->registry, call->key->hash);
    request_reply_json(call->request, 200, describe(call->registry, &load));
    return 0;
}

int native_list_keys(const struct call *call, struct error *err)
{
    size_t count = call->keys->count;
    AUTO_FREE struct key_load *loads = calloc(count, sizeof *loads);
    if (!loads)
        return error_errno(err, "list the keys");
    for (size_t i = 0; i < count; i++)
        loads[i].key = &call->keys->items[i];
    count_loads(call->registry, loads, count);
    metering_refresh(call->registry, NULL);

    AUTO_JSON json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(list, describe(call->registry, &loads[i])) < 0)
            return error_set(err, ENOMEM, "no memory for the list");
    request_reply_json(call->request, 200, take_pointer(&list));
    return 0;
}
