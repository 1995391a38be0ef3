#include "server/sandboxes/volume_use.h"

#include "common/clock.h"
#include "server/sandboxes/creation.h"
#include "server/sandboxes/volume_mounts.h"

#define UTILITY_MOUNT_PATH "/volume"
#define UTILITIES_PER_KEY_MAX 16U
#define UTILITY_IDLE_SECONDS 5.0
#define WATCH_SECONDS 1.0
/* A volume's file goes on changing while its last mount is flushed. */
#define SETTLING_SECONDS 60.0

static void on_utility_started(UNUSED void *owner, struct sandbox *sandbox,
                               UNUSED const struct error *err)
{
    if (!sandbox)
        return;
    struct waiters waiters;
    sandbox->used_at = monotonic_seconds();
    sandbox_write_live_record(sandbox, false, &(struct error){ 0 });
    waiters_move(&waiters, &sandbox->waiters);
    waiters_finish(&waiters, NULL);
}

/* They have a quota of their own, so that a key whose sandboxes all run can reach its volumes. */
static int make_room_for_utility(struct registry *registry, const struct key *key,
                                 struct error *err)
{
    uint32_t count = 0, max_count = MIN(key->max_sandboxes ?: UINT32_MAX, UTILITIES_PER_KEY_MAX);
    struct sandbox *sandbox, *idle = NULL;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        if (!sandbox->is_utility || !streq(sandbox->record.owner, key->hash))
            continue;
        count++;
        if (sandbox_is_idle_utility(sandbox) && (!idle || sandbox->used_at < idle->used_at))
            idle = sandbox;
    }
    if (count < max_count)
        return 0;
    if (!idle)
        return error_set(err, EAGAIN,
                         "the API key '%s' can use the content of only %u volumes at once",
                         key->name, max_count);
    sandbox_free(idle);
    return 0;
}

static struct sandbox *find_utility(const struct registry *registry, const struct volume *volume)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH_REVERSE (sandbox, &registry->sandboxes, sandbox_list, link)
        if (sandbox->is_utility && volume_mounts_include(sandbox->record.volume_mounts, volume))
            return sandbox;
    return NULL;
}

int volume_use_find_utility(struct registry *registry, const struct volume *volume,
                            const struct key *key, struct sandbox **out, struct error *err)
{
    struct sandbox *sandbox = find_utility(registry, volume);
    if (!sandbox) {
        AUTO_JSON json_t *mounts = volume_mounts_of_one(volume, UTILITY_MOUNT_PATH);
        const struct sandbox_request request = { .key = key,
                                                 .settings = registry->templates->items,
                                                 .template_id = TEMPLATE_DEFAULT_NAME,
                                                 .volume_mounts = mounts,
                                                 .is_hidden = true,
                                                 .is_utility = true };
        if (!mounts)
            return error_set(err, ENOMEM, "no memory to reach the volume");
        if (make_room_for_utility(registry, key, err) < 0 ||
            sandbox_create(registry, &request, on_utility_started, NULL, &sandbox, err) < 0)
            return error_wrap(err, "a volume's content is served by a sandbox");
    }
    sandbox->used_at = monotonic_seconds();
    *out = sandbox;
    return 0;
}

void volume_use_note_elsewhere(struct registry *registry, const char *sandbox_id)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox->is_utility && streq(sandbox->record.id, sandbox_id))
            sandbox->used_at = monotonic_seconds();
}

int volume_use_delete(struct registry *registry, struct volume *volume, struct waiter *waiter,
                      struct error *err)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (!sandbox->is_utility && volume_mounts_include(sandbox->record.volume_mounts, volume))
            return error_set(err, EALREADY,
                             "the volume '%s' is mounted by the sandbox %s. Kill that first",
                             volume->name, sandbox->record.id);
    struct sandbox *utility = find_utility(registry, volume);
    if (volume_delete(volume, waiter, err) < 0)
        return error_result(err);
    if (utility && utility->instance)
        instance_fail_streams(utility->instance,
                              error_format(&(struct error){ 0 }, ENOENT, "the volume was deleted"));
    if (utility)
        sandbox_free(utility);
    return 0;
}

/* It may free the sandbox. */
static void watch_utility(struct sandbox *sandbox, double now)
{
    const struct registry *registry = sandbox->registry;
    bool is_idle = sandbox_is_idle_utility(sandbox);
    if (registry->is_retired && !is_idle)
        supervision_report_use(registry->supply.host->supervision, sandbox->record.id);
    else if (!is_idle)
        sandbox->used_at = now;
    else if (!registry->is_retired && now - sandbox->used_at > UTILITY_IDLE_SECONDS)
        sandbox_free(sandbox);
}

/* A frozen one writes nothing, and could not give the room back. */
static void watch_mounts(struct sandbox *sandbox, double now)
{
    const json_t *mounts = sandbox->record.volume_mounts;
    struct instance *instance = sandbox->instance;
    bool is_over_quota = false;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        struct volume *volume = volume_mounts_get(&sandbox->registry->volumes, mounts, i);
        if (!volume)
            continue;
        if (volume->mounted_at != now)
            volume->is_over_quota = volume_check_quota(volume, 0, &(struct error){ 0 }) == -EDQUOT;
        volume->mounted_at = now;
        is_over_quota |= volume->is_over_quota;
    }
    if (instance->is_frozen || !(is_over_quota || instance->fills_volumes))
        return;
    if (!instance->fills_volumes)
        sandbox_log_add(
            &sandbox->log, ENTRY_WARNING(ENTRY_LIMIT, json_pack("{ss}", "limit", "store")),
            "The sandbox cannot add to its volumes: its key is over its share of the store.");
    instance->fills_volumes = is_over_quota;
    instance_set_ballast(instance, instance->holds_ballast);
}

static void on_watch(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct registry *registry = timer->data;
    double now = monotonic_seconds();
    for (struct sandbox *next = TAILQ_FIRST(&registry->sandboxes), *sandbox; (sandbox = next);) {
        next = TAILQ_NEXT(sandbox, link);
        if (sandbox->record.volume_mounts && sandbox->instance && !registry->is_retired)
            watch_mounts(sandbox, now);
        if (sandbox->is_utility)
            watch_utility(sandbox, now);
    }
    struct volume *volume;
    TAILQ_FOREACH (volume, &registry->volumes.list, link)
        if (volume->mounted_at < now && now - volume->mounted_at < SETTLING_SECONDS)
            volume_check_quota(volume, 0, &(struct error){ 0 });
}

void volume_use_start_watch(struct registry *registry)
{
    ev_timer *watch = &registry->volumes.watch;
    if (ev_is_active(watch))
        return;
    ev_timer_init(watch, on_watch, 0, WATCH_SECONDS);
    watch->data = registry;
    ev_timer_again(registry->supply.loop, watch);
}

void volume_use_stop_watch(struct registry *registry)
{
    ev_timer_stop(registry->supply.loop, &registry->volumes.watch);
}
