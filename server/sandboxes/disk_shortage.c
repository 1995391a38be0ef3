#include "server/sandboxes/disk_shortage.h"

#include "common/clock.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/sandboxes/sandbox.h"
#include "server/sandboxes/volume_mounts.h"

#include <sys/statvfs.h>

#define DISK_SHORTAGE_CAUSE "the server's own disk is short"
#define RESERVE_MIN_BYTES (1024 * MIB)
#define RESERVE_BYTES_PER_PROCESSOR (256 * MIB)
#define FASTEST_BYTES_PER_PROCESSOR_SECOND 4e9
#define LOOK_MIN_SECONDS 0.02
#define LOOK_MAX_SECONDS 2.0
/* Somebody is stopped each time that sandboxes have used up one of these. */
#define STEPS_IN_RESERVE 32

struct disk_shortage {
    ev_timer timer;
    unsigned processor_count;
    bool is_on;
    uint64_t reserve_bytes, room_bytes;
    uint64_t surveyed_room_bytes;
};

static bool measure_room(struct registry *registry)
{
    struct disk_shortage *shortage = registry->disk_shortage;
    const struct host *host = registry->supply.host;
    /* In this order, what is flushed in between is counted twice rather than not at all. */
    uint64_t unflushed_bytes = cgroup_read_all_unflushed_bytes(&host->cgroups);
    struct statvfs disk;
    if (fstatvfs(host->disks_fd, &disk) < 0)
        return false;
    uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
    shortage->room_bytes = free_bytes - MIN(free_bytes, unflushed_bytes);
    shortage->reserve_bytes =
        MIN(MAX(RESERVE_MIN_BYTES, shortage->processor_count * RESERVE_BYTES_PER_PROCESSOR),
            disk.f_blocks * disk.f_frsize / 8);
    registry->store->kept_free_bytes = shortage->reserve_bytes / 4;
    return true;
}

/* Since it was first seen in this shortage, or last stopped. */
static uint64_t measure_growth(struct sandbox *sandbox)
{
    struct instance *instance = sandbox->instance;
    uint64_t bytes =
        cgroup_read_unflushed_bytes(&instance->supply->host->cgroups, instance->serial);
    uint64_t flushed_bytes = 0;
    disks_measure(instance->supply->disks, instance->disk.id, &flushed_bytes, &(struct error){ 0 });
    bytes += flushed_bytes;
    const json_t *mounts = sandbox->record.volume_mounts;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const struct volume *volume = volume_mounts_get(&sandbox->registry->volumes, mounts, i);
        if (volume && disks_measure(instance->supply->disks, volume->disk_id, &flushed_bytes,
                                    &(struct error){ 0 }) == 0)
            bytes += flushed_bytes;
    }
    struct disk_standing *standing = &instance->disk_standing;
    standing->base_bytes = MIN(standing->base_bytes ?: bytes, bytes);
    return bytes - standing->base_bytes;
}

/* Init needs a moment to act, and deleting files makes room again. It may free the sandbox. */
static void stop_writer(struct sandbox *sandbox, uint64_t growth_bytes)
{
    struct disk_standing *standing = &sandbox->instance->disk_standing;
    standing->base_bytes += growth_bytes;
    if (standing->is_stopped) {
        standing->overrun_bytes += growth_bytes;
    } else {
        tally_incident(INCIDENT_SERVER_DISK, sandbox->record.id, sandbox->log.last_request_id);
        sandbox_log_add(&sandbox->log,
                        ENTRY_WARNING(ENTRY_LIMIT, json_pack("{ss}", "limit", "server_disk")),
                        "The sandbox cannot write more: " DISK_SHORTAGE_CAUSE ".");
    }
    standing->is_stopped = true;
    if (standing->overrun_bytes <= sandbox->registry->disk_shortage->reserve_bytes / 2)
        instance_set_ballast(sandbox->instance, true);
    else
        sandbox_lose(sandbox, error_format(&(struct error){ 0 }, ENOSPC, DISK_SHORTAGE_CAUSE));
}

/* Small writers go on, until half of the reserve has gone too. */
static void stop_writers(struct registry *registry)
{
    const struct disk_shortage *shortage = registry->disk_shortage;
    uint64_t step_bytes = shortage->reserve_bytes / STEPS_IN_RESERVE;
    bool is_critical = shortage->room_bytes < shortage->reserve_bytes / 2;
    struct sandbox *largest = NULL;
    uint64_t largest_bytes = 0, total_bytes = 0;
    for (struct sandbox *next = TAILQ_FIRST(&registry->sandboxes), *sandbox; (sandbox = next);) {
        next = TAILQ_NEXT(sandbox, link);
        if (!sandbox->instance)
            continue;
        /* What others add to its volumes meanwhile is not its doing. */
        if (sandbox->instance->is_frozen && sandbox->record.volume_mounts) {
            sandbox->instance->disk_standing.base_bytes = 0;
            continue;
        }
        uint64_t bytes = measure_growth(sandbox);
        if (bytes >= step_bytes || (is_critical && !sandbox->instance->disk_standing.is_stopped)) {
            stop_writer(sandbox, bytes);
            continue;
        }
        total_bytes += bytes;
        if (bytes > largest_bytes) {
            largest = sandbox;
            largest_bytes = bytes;
        }
    }
    if (largest && total_bytes >= 2 * step_bytes)
        stop_writer(largest, largest_bytes);
}

static void end_shortage(struct registry *registry)
{
    log_info("the disk of the state directory has room again");
    registry->disk_shortage->is_on = false;
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link) {
        struct instance *instance = sandbox->instance;
        if (!instance)
            continue;
        if (instance->disk_standing.is_stopped)
            instance_set_ballast(instance, false);
        instance->disk_standing = (struct disk_standing){ 0 };
    }
}

static void look(struct registry *registry)
{
    struct disk_shortage *shortage = registry->disk_shortage;
    uint64_t room_bytes = shortage->room_bytes, reserve_bytes = shortage->reserve_bytes;
    if (shortage->is_on && room_bytes >= reserve_bytes + reserve_bytes / 8)
        end_shortage(registry);
    if (!shortage->is_on && room_bytes >= reserve_bytes)
        return;
    if (!shortage->is_on) {
        log_warning(
            "the disk of the state directory is short: %ju MB are left, and %ju MB are kept "
            "free. No sandbox is created, and those that write most are stopped",
            (uintmax_t)(room_bytes / MIB), (uintmax_t)(reserve_bytes / MIB));
        shortage->is_on = true;
    } else if (room_bytes + reserve_bytes / STEPS_IN_RESERVE / 2 > shortage->surveyed_room_bytes &&
               room_bytes >= reserve_bytes / 2) {
        /* A survey is slow, and needless while nothing more is being used. */
        shortage->surveyed_room_bytes = MAX(shortage->surveyed_room_bytes, room_bytes);
        return;
    }
    shortage->surveyed_room_bytes = room_bytes;
    stop_writers(registry);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct registry *registry = timer->data;
    const struct disk_shortage *shortage = registry->disk_shortage;
    double began_at = monotonic_seconds();
    if (measure_room(registry))
        look(registry);
    double spare_bytes = (double)shortage->room_bytes - (double)shortage->reserve_bytes;
    double seconds = spare_bytes / (FASTEST_BYTES_PER_PROCESSOR_SECOND * shortage->processor_count);
    double shortest = MAX(LOOK_MIN_SECONDS, 4 * (monotonic_seconds() - began_at));
    timer->repeat = MIN(MAX(seconds, shortest), LOOK_MAX_SECONDS);
    ev_timer_again(loop, timer);
}

int disk_shortage_start(struct registry *registry, struct error *err)
{
    if (!registry->supply.disks)
        return 0;
    struct disk_shortage *shortage = registry->disk_shortage = calloc(1, sizeof *shortage);
    if (!shortage)
        return error_errno(err, "watch the disk");
    shortage->processor_count = (unsigned)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    ev_init(&shortage->timer, on_timer);
    shortage->timer.data = registry;
    on_timer(registry->supply.loop, &shortage->timer, 0);
    return 0;
}

void disk_shortage_stop(struct registry *registry)
{
    if (registry->disk_shortage)
        ev_timer_stop(registry->supply.loop, &registry->disk_shortage->timer);
    free(take_pointer(&registry->disk_shortage));
}

bool disk_shortage_is_on(const struct registry *registry)
{
    return registry->disk_shortage && registry->disk_shortage->is_on;
}

int disk_shortage_check(const struct registry *registry, struct error *err)
{
    if (!disk_shortage_is_on(registry))
        return 0;
    tally_refusal(REFUSAL_HOST_DISK);
    return error_set(err, ENOSPC,
                     "the server's disk is short: %ju MB are left, and %ju MB are kept free. Kill "
                     "sandboxes, or delete files or snapshots",
                     (uintmax_t)(registry->disk_shortage->room_bytes / MIB),
                     (uintmax_t)(registry->disk_shortage->reserve_bytes / MIB));
}
