/* GET /hutch/v1/overview. Only an administrator gets figures that tell of other keys. */
#include "server/api/native/routes.h"

#include "common/json.h"
#include "common/text.h"
#include "server/api/native/boundary.h"
#include "server/base/tally.h"
#include "server/sandboxes/census.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/room.h"
#include "server/store/store.h"

#include <math.h>

static json_t *describe_census(struct census census)
{
    return json_pack("{s{si si si si si}}", "sandboxes", "starting", census.starting, "running",
                     census.running, "stopped", census.stopped, "frozen", census.frozen, "paused",
                     census.paused);
}

static json_t *describe_memory(const struct registry *registry)
{
    struct memory_level level;
    if (!host_memory_read(&registry->supply.host->cgroups, &level))
        return json_null();
    return json_pack("{sI sI}", "availableBytes", (json_int_t)level.available_bytes, "totalBytes",
                     (json_int_t)level.total_bytes);
}

static json_t *describe_load(const struct registry *registry)
{
    /* clang-format off */
    return json_merge(describe_census(census_take(registry, NULL)), json_pack(
        "{sI si sb so s{sI sI}}",
        "maxSandboxes", (json_int_t)registry->options->max_sandboxes,
        "roomPercent", (int)room_free_percent(registry),
        "draining", registry->is_draining,
        "memory", describe_memory(registry),
        "store",
            "usedBytes", (json_int_t)registry->store->used_bytes,
            "limitBytes", registry->store->quota.total_mb * (json_int_t)MIB));
    /* clang-format on */
}

static json_t *describe_pools(const struct registry *registry)
{
    AUTO_JSON json_t *pools = json_array();
    for (size_t i = 0; i < registry->templates->count; i++) {
        const struct template_settings *settings = &registry->templates->items[i];
        const struct pool *pool = registry->pools[i];
        if (settings->role == TEMPLATE_DISPLACED)
            continue;
        /* clang-format off */
        json_t *described = json_pack("{ss sb sI sI sI sI}",
            "template", settings->name,
            "up", pool_is_serving(pool) && !pool_is_failing(pool),
            "size", (json_int_t)settings->pool_size,
            "ready", (json_int_t)pool_ready_count(pool),
            "misses", (json_int_t)pool_miss_count(pool),
            "created", (json_int_t)registry->spawn_counts[i]);
        /* clang-format on */
        if (json_array_append_new(pools, described) < 0)
            return NULL;
    }
    return take_pointer(&pools);
}

static json_t *describe_quantile(const struct buckets *buckets, double share)
{
    return buckets_total(buckets) == 0
               ? json_null()
               : json_real(round(buckets_quantile_seconds(buckets, share) * 1e5) / 100);
}

static json_t *describe_buckets(const struct buckets *buckets)
{
    return json_pack("{sI so so}", "count", (json_int_t)buckets_total(buckets), "medianMs",
                     describe_quantile(buckets, 0.5), "p95Ms", describe_quantile(buckets, 0.95));
}

struct durations {
    struct buckets all, recent;
};

static void include(struct durations *durations, const struct histogram *histogram)
{
    buckets_add(&durations->all, &histogram->all);
    histogram_add_recent_to(histogram, &durations->recent);
}

static json_t *describe_durations(const struct durations *durations)
{
    return json_merge(describe_buckets(&durations->all),
                      json_pack("{so}", "recent", describe_buckets(&durations->recent)));
}

static json_t *describe_latency(void)
{
    struct durations starts = { 0 }, restores = { 0 }, saves = { 0 }, requests = { 0 };
    include(&starts, &tally.fresh_starts);
    include(&restores, &tally.archive_starts);
    include(&saves, &tally.saves);
    for (size_t i = 0; i < tally.route_count; i++)
        include(&requests, &tally.routes[i].duration);
    return json_pack("{so so so so}", "starts", describe_durations(&starts), "restores",
                     describe_durations(&restores), "saves", describe_durations(&saves), "requests",
                     describe_durations(&requests));
}

static json_t *describe_refusals(void)
{
    AUTO_JSON json_t *refusals = json_object();
    for (size_t i = 0; i < REFUSAL_COUNT; i++)
        if (json_object_set_new(refusals, refusal_kinds[i].label,
                                json_integer((json_int_t)tally.refusals[i])) < 0)
            return NULL;
    return take_pointer(&refusals);
}

int native_overview(const struct call *call, UNUSED struct error *err)
{
    const struct registry *registry = call->registry;
    const char *node = registry->options->node;
    bool is_admin = key_is_admin(call->key, registry->options->metrics_key);
    char started[TIMESTAMP_BYTES];
    json_t *server =
        json_pack("{ss ss? ss so}", "version", HUTCH_VERSION, "node", *node ? node : NULL,
                  "startedAt", format_timestamp(registry->started_at, started), "boundary",
                  boundary_describe(registry, is_admin));
    json_t *figures = is_admin ? json_pack("{so so so so}", "load", describe_load(registry),
                                           "pools", describe_pools(registry), "latency",
                                           describe_latency(), "refusals", describe_refusals())
                               : json_pack("{so}", "load",
                                           describe_census(census_take(registry, call->key->hash)));
    request_reply_json(call->request, 200, json_merge(server, figures));
    return 0;
}
