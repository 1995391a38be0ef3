#include "server/sandboxes/metering.h"

#include "common/clock.h"
#include "common/json.h"
#include "common/text.h"
#include "server/sandboxes/sandbox.h"

#define TICK_SECONDS 2.0
/* However often clients ask, a cgroup is read for them only this often. */
#define FRESH_SECONDS 0.1

struct late_traffic {
    char owner[SECRET_HASH_BYTES];
    struct traffic network, api;
};

static void count_storage(const struct registry *registry)
{
    struct key_usage *key;
    SLIST_FOREACH(key, &registry->usage.keys, link)
    if (!key->is_revoked)
        usage_count_storage(&registry->usage, key);
}

static void pass_on(const struct registry *registry)
{
    struct key_usage *key;
    SLIST_FOREACH(key, &registry->usage.keys, link)
    {
        struct late_traffic late = { .network = traffic_subtract(key->totals.network,
                                                                 key->written.network),
                                     .api = traffic_subtract(key->totals.api, key->written.api) };
        memcpy(late.owner, key->owner, sizeof late.owner);
        if (!key->is_revoked && !(traffic_is_none(late.network) && traffic_is_none(late.api)) &&
            supervision_report_traffic(registry->supply.host->supervision, &late, sizeof late))
            key->written = key->totals;
    }
}

void metering_take_over(struct registry *registry, const void *message, size_t size)
{
    struct late_traffic late;
    if (size != sizeof late)
        return;
    memcpy(&late, message, sizeof late);
    late.owner[sizeof late.owner - 1] = '\0';
    struct key_usage *key = usage_find(&registry->usage, late.owner);
    if (!key)
        return;
    traffic_add(&key->totals.network, late.network);
    traffic_add(&key->totals.api, late.api);
}

void metering_save(struct registry *registry)
{
    if (registry->is_retired) {
        pass_on(registry);
        return;
    }
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        meter_read(&sandbox->meter);
    count_storage(registry);
    usage_write(&registry->usage);
}

static void on_save_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    metering_save(timer->data);
}

/* The store's account has a running sandbox's disk at the size that it had when it last stopped. */
static void count_disk_growth(const struct sandbox *sandbox)
{
    const struct sample *sample = history_newest(&sandbox->sampler.history);
    uint64_t charged_bytes = sandbox->record.disk_charge.bytes;
    if (sandbox->meter.key && sandbox->instance && sandbox->record.disk.id &&
        sandbox->record.state != SANDBOX_PAUSED && sample && sample->disk_bytes > charged_bytes)
        sandbox->meter.key->totals.storage_byte_seconds +=
            (double)(sample->disk_bytes - charged_bytes) * TICK_SECONDS;
}

static void on_tick(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct registry *registry = timer->data;
    if (registry->is_retired) {
        pass_on(registry);
        return;
    }
    count_storage(registry);
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        count_disk_growth(sandbox);
        if (sandbox->is_hidden) /* the others have a sampler, which feeds their meters */
            meter_read(&sandbox->meter);
    }
}

void metering_start(struct registry *registry)
{
    double seconds = registry->options->usage_seconds;
    if (seconds == 0)
        return;
    ev_timer_init(&registry->usage_tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    ev_timer_init(&registry->usage_save, on_save_due, seconds, seconds);
    registry->usage_tick.data = registry->usage_save.data = registry;
    ev_timer_start(registry->supply.loop, &registry->usage_tick);
    ev_timer_start(registry->supply.loop, &registry->usage_save);
}

void metering_stop(struct registry *registry)
{
    ev_timer_stop(registry->supply.loop, &registry->usage_tick);
    ev_timer_stop(registry->supply.loop, &registry->usage_save);
}

static double round_to_ms(double seconds)
{
    return (double)(uint64_t)(seconds * 1000 + 0.5) / 1000;
}

void metering_refresh(struct registry *registry, const char *owner)
{
    const struct key_usage *key = owner ? usage_find(&registry->usage, owner) : NULL;
    double now = monotonic_seconds();
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if ((!owner || sandbox->meter.key == key) &&
            now - sandbox->meter.counted_at >= FRESH_SECONDS)
            meter_read(&sandbox->meter);
}

json_t *metering_describe(struct registry *registry, const char *owner)
{
    struct key_usage *key = usage_find(&registry->usage, owner);
    if (!key)
        return NULL;
    usage_count_storage(&registry->usage, key);

    const struct usage_totals *totals = &key->totals;
    char since[TIMESTAMP_BYTES];
    /* Byte-seconds stay reals: a terabyte passes the range of an integer within four months. */
    /* clang-format off */
    return json_pack("{ss sI sf sf sf sf sI sI sI sI}",
        "since", format_timestamp(key->since, since),
        "sandboxesCreated", (json_int_t)totals->sandboxes_created,
        "sandboxSeconds", round_to_ms(totals->sandbox_seconds),
        "cpuSeconds", round_to_ms(totals->cpu_seconds),
        "memoryByteSeconds", totals->memory_byte_seconds,
        "storageByteSeconds", totals->storage_byte_seconds,
        "networkSentBytes", (json_int_t)totals->network.sent_bytes,
        "networkReceivedBytes", (json_int_t)totals->network.received_bytes,
        "apiSentBytes", (json_int_t)totals->api.sent_bytes,
        "apiReceivedBytes", (json_int_t)totals->api.received_bytes);
    /* clang-format on */
}
