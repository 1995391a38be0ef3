#include "server/sandboxes/fleet.h"

#include "common/clock.h"
#include "common/json.h"
#include "server/base/fairness.h"
#include "server/sandboxes/credentials.h"
#include "server/sandboxes/disk_shortage.h"
#include "server/sandboxes/host_memory.h"
#include "server/sandboxes/launch.h"
#include "server/sandboxes/metering.h"
#include "server/sandboxes/outdated.h"
#include "server/sandboxes/saving.h"
#include "server/sandboxes/shortage.h"
#include "server/sandboxes/stored_disks.h"
#include "server/sandboxes/volume_use.h"

#define EXIT_TIMEOUT_SECONDS 20.0
#define SERIALS_PER_SERVER UINT64_C(1000000000000)
#define STORE_DEFAULT_MB 10240
#define STORE_WITH_DISKS_DEFAULT_MB 102400

int fleet_start(struct registry *registry, struct ev_loop *loop, const struct host *host,
                const struct registry_options *options, const struct template_list *templates,
                struct error *err)
{
    *registry = (struct registry){ .options = options,
                                   .templates = templates,
                                   .last_reports = { .loop = loop },
                                   .supply = { .loop = loop, .host = host } };
    struct instance_supply *supply = &registry->supply;
    uint32_t generation = host->supervision ? host->supervision->generation : 0;
    supply->first_serial = supply->last_serial = generation * SERIALS_PER_SERVER;
    supply->is_on_trial = generation > 0;
    TAILQ_INIT(&registry->sandboxes);
    TAILQ_INIT(&registry->snapshots.list);
    registry->secrets =
        (struct secrets){ .on_change = credentials_follow_secrets, .context = registry };
    TAILQ_INIT(&registry->secrets.list);
    registry->started_at = ev_now(loop);
    registry->mb_available_at_start = host_memory_available_bytes(&host->cgroups) / MIB;
    if (host->has_disks && !(registry->supply.disks = disks_new(loop, host)))
        return error_set(err, ENOMEM, "no memory for the disks");
    volumes_init(&registry->volumes, loop, supply->disks);
    if (templates->items[0].limits.max_ports > 0 &&
        egress_new(loop, host->egress_program_fd, options->dns_servers,
                   options->upstream_authorities, &registry->egress, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < templates->count; i++) {
        registry->pools[i] = pool_new(&registry->supply, &host->views[i], &templates->items[i]);
        if (!registry->pools[i])
            return error_set(err, ENOMEM, "no memory for the pool");
    }
    return shortage_start(registry, err);
}

struct first_instance {
    bool answered;
    struct error failure; /* its code is 0 if there was none */
};

static void on_first_instance(void *owner, struct instance *instance, const struct error *err)
{
    struct first_instance *first = owner;
    first->answered = true;
    if (err)
        first->failure = *err;
    instance_release(instance);
}

/* From the pool itself: a sandbox hides a failure's errno, which diagnose_host goes by. */
int fleet_try_default(struct registry *registry, const unsigned *stop_requests, struct error *err)
{
    struct first_instance first = { 0 };
    struct pool_waiter waiter = { .on_answer = on_first_instance, .owner = &first };
    pool_wait(registry->pools[0], &waiter);
    while (!first.answered && !*stop_requests)
        ev_run(registry->supply.loop, EVRUN_ONCE);
    pool_cancel(&waiter);
    *err = first.failure;
    return -err->code;
}

/*
 * Whether a sandbox that was running when the server died comes back as paused. Without a disk its
 * archive is an earlier state. With one it runs on, unless its timeout passed while its owner could
 * do nothing, and would now take away what was once saved.
 */
static bool is_paused_by_crash(const struct sandbox_record *record, double now)
{
    return record->state == SANDBOX_RUNNING && record->has_unsaved_work && record->archive &&
           (!record->disk.id || record->ends_at <= now);
}

/* A sandbox that was paused and on disk has noticed nothing. */
static void log_restart(struct sandbox *sandbox)
{
    if (sandbox->record.state != SANDBOX_RUNNING)
        return;
    if (sandbox->record.has_unsaved_work)
        sandbox_log_add(&sandbox->log, ENTRY_WARNING(ENTRY_SERVER),
                        "The server started again, and found that the sandbox had not been saved.");
    else
        sandbox_log_add(&sandbox->log, ENTRY_INFO(ENTRY_SERVER),
                        "The server started again. The sandbox resumes when it is next used.");
}

static int load_sandbox(struct registry *registry, json_t *row, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    struct sandbox *sandbox;
    if (record_read(registry->store, registry->templates, row, &record, err) < 0 ||
        layer_from_row(&registry->layers, row, &record.layer, err) < 0)
        return error_result(err);
    if (record.disk.id && !registry->supply.host->has_disks)
        return error_set(err, ENOTSUP, "it has a disk, which needs the full mode");
    /* One whose disk is missing says so when it is used, as a copy from a backup can mend it. */
    if ((stored_disk_charge(registry, &record, &record.disk_charge, err) < 0 &&
         err->code != ENOENT) ||
        sandbox_new(registry, &record, &sandbox, err) < 0)
        return error_result(err);
    sandbox_keep_log(sandbox);
    log_restart(sandbox);
    if (is_paused_by_crash(&sandbox->record, ev_time())) {
        sandbox_end_run(sandbox);
        record_write(sandbox->registry->store, &sandbox->record, NULL, err);
    }
    sandbox_settle(sandbox, NULL);
    return 0;
}

/* A row that cannot be used today, as for want of its template, is kept for a later start. */
static void warn_of_row(struct registry *registry, const char *kind, const json_t *row,
                        const struct error *err)
{
    layers_keep_for_row(&registry->layers, row);
    logbook_keep_row(&registry->logbook, json_string_value(json_get(row, "id")) ?: "");
    log_warning("the stored %s %s is not offered: %s", kind,
                json_string_value(json_get(row, "id")) ?: "", err->message);
}

int fleet_open_store(struct registry *registry, int data_fd, struct fleet_stock *stock,
                     struct error *err)
{
    struct supervision *supervision = registry->supply.host->supervision;
    uint32_t default_mb =
        registry->supply.host->has_disks ? STORE_WITH_DISKS_DEFAULT_MB : STORE_DEFAULT_MB;
    struct store_quota quota = { registry->options->store_mb ?: default_mb,
                                 registry->options->key_store_mb };
    bool is_planned = supervision && supervision->generation > 0 && !supervision->follows_crash;
    *stock = (struct fleet_stock){ 0 };
    if (adoption_init(&stock->adoption, registry, supervision,
                      supervision && !supervision->follows_crash, err) < 0 ||
        stored_disks_check_records(registry, data_fd, err) < 0 ||
        store_open(registry->supply.loop, data_fd, quota, &registry->store, err) < 0 ||
        logbook_open(&registry->logbook, registry->supply.loop, data_fd,
                     registry->options->log_retention_seconds, err) < 0 ||
        secrets_load(&registry->secrets, registry->store, err) < 0 ||
        usage_load(&registry->usage, registry->store, is_planned, err) < 0 ||
        store_load_sandboxes(registry->store, &stock->sandboxes, err) < 0 ||
        layers_load(&registry->layers, registry->store, registry->supply.disks, err) < 0 ||
        records_read(registry->store->db, RECORDS_OF_VOLUMES, &stock->volumes, err) < 0 ||
        records_read(registry->store->db, RECORDS_OF_SNAPSHOTS, &stock->snapshots, err) < 0)
        return error_result(err);
    return adoption_merge_rows(&stock->adoption, stock->sandboxes, err);
}

int fleet_load(struct registry *registry, struct fleet_stock *stock, struct error *err)
{
    AUTO_JSON json_t *rows_with_disks = json_copy(stock->sandboxes);
    if (json_array_extend(rows_with_disks, stock->volumes) < 0)
        return error_set(err, ENOMEM, "no memory to list the disks");
    if (stored_disks_remove_strays(registry, rows_with_disks, err) < 0)
        return error_result(err);
    stored_disks_pin_images(registry, true);
    registry->snapshots.store = registry->store;
    if (disk_shortage_start(registry, err) < 0)
        return error_result(err);
    ev_now_update(registry->supply.loop);
    size_t index;
    json_t *row;
    struct error fault;
    registry->volumes.store = registry->store;
    json_array_foreach (stock->volumes, index, row)
        if (volume_load_record(&registry->volumes, row, &fault) < 0)
            warn_of_row(registry, "volume", row, &fault);
    if (json_array_size(stock->volumes) > 0)
        volume_use_start_watch(registry);
    json_array_foreach (stock->sandboxes, index, row) {
        if (!adoption_has(&stock->adoption, row)) {
            if (load_sandbox(registry, row, &fault) < 0)
                warn_of_row(registry, "sandbox", row, &fault);
        } else if (adoption_take(&stock->adoption, row, &fault) < 0) {
            /* The next try finds the sandbox as it is. */
            if (fault.code == ENOMEM)
                return error_result(memcpy(err, &fault, sizeof fault));
            warn_of_row(registry, "sandbox", row, &fault);
        }
    }
    json_array_foreach (stock->snapshots, index, row)
        if (snapshot_load_record(&registry->snapshots, &registry->layers, row, &fault) < 0)
            warn_of_row(registry, "snapshot", row, &fault);
    logbook_finish_loading(&registry->logbook, "the server stopped without recording why");
    layers_remove_unheld(&registry->layers);
    adoption_finish(&stock->adoption);
    outdated_follow(registry);
    metering_start(registry);
    registry->supply.is_on_trial = false;
    for (size_t i = 0; i < registry->templates->count; i++)
        pool_tend(registry->pools[i]);
    return 0;
}

void fleet_stock_done(struct fleet_stock *stock)
{
    json_decref(take_pointer(&stock->sandboxes));
    json_decref(take_pointer(&stock->snapshots));
    json_decref(take_pointer(&stock->volumes));
    adoption_done(&stock->adoption);
}

void fleet_follow_keys(struct registry *registry, const struct keys *keys)
{
    registry->tenant_count = fairness_count_tenants(keys, registry->options->metrics_key);
    registry->store->tenant_count = registry->tenant_count;
    struct error revoked;
    error_format(&revoked, EKEYREJECTED, "the API key was revoked");
    for (struct sandbox *next = TAILQ_FIRST(&registry->sandboxes), *sandbox; (sandbox = next);) {
        next = TAILQ_NEXT(sandbox, link);
        bool was_orphan = sandbox->is_orphan;
        sandbox->is_orphan = !keys_find_hash(keys, sandbox->record.owner);
        if (sandbox->is_orphan && keys_were_revoked(keys, sandbox->record.owner)) {
            if (sandbox->record.state == SANDBOX_NEW)
                sandbox->on_started(sandbox->creator, NULL, &revoked);
            sandbox_kill(sandbox, "its key was revoked");
        } else if (sandbox->is_orphan && !was_orphan) {
            log_sandbox(LOG_LEVEL_WARNING, sandbox->record.id, "sandbox " RECORD_ORPHAN_MESSAGE,
                        sandbox->record.owner);
        }
    }
    logbook_follow_keys(&registry->logbook, keys);
    volumes_follow_keys(&registry->volumes, keys);
    secrets_follow_keys(&registry->secrets, keys);
    snapshots_follow_keys(&registry->snapshots, keys);
    usage_follow_keys(&registry->usage, keys);
}

bool fleet_is_at_rest(const struct registry *registry)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH_REVERSE (sandbox, &registry->sandboxes, sandbox_list, link)
        if ((sandbox->record.state != SANDBOX_PAUSED && sandbox->pause_retry_at == 0 &&
             !sandbox->is_utility) ||
            sandbox->change != CHANGE_NONE)
            return false;
    return true;
}

bool fleet_is_changing(const struct registry *registry, double seconds)
{
    double now = monotonic_seconds();
    const struct sandbox *sandbox;
    TAILQ_FOREACH_REVERSE (sandbox, &registry->sandboxes, sandbox_list, link) {
        double began_at = sandbox->launch   ? launch_began_at(sandbox->launch)
                          : sandbox->saving ? saving_began_at(sandbox->saving)
                                            : now;
        if (sandbox->change != CHANGE_NONE && now - began_at >= seconds)
            return true;
    }
    return seconds == 0 && registry->volumes.changing_count > 0;
}

size_t fleet_count_streams(const struct registry *registry)
{
    size_t count = 0;
    const struct sandbox *sandbox;
    const struct instance_stream *stream;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox->instance)
            LIST_FOREACH (stream, &sandbox->instance->streams, link)
                count += !stream->has_no_request;
    return count;
}

/* A change's waiter may ask for another. */
void fleet_flush(struct registry *registry)
{
    do
        store_flush(registry->store);
    while (registry->store->last_batch);
}

static int lend_link(const struct sandbox *sandbox, int egress_fd, struct error *err)
{
    struct link_holding held = { .kind = HOLDING_OF_LINK, .serial = sandbox->instance->serial };
    const int fds[HELD_LINK_FD_COUNT] = {
        [HELD_EGRESS] = egress_fd,
        [HELD_LINK] = network_link_describe(sandbox->network, held.policy),
    };
    if (fds[HELD_LINK] < 0)
        return 0;
    return supervision_lend(sandbox->registry->supply.host->supervision, &held, sizeof held, fds,
                            ARRAY_SIZE(fds), err);
}

int fleet_prepare_handover(struct registry *registry, struct error *err)
{
    AUTO_CLOSE int egress_fd = registry->egress ? egress_open_process(registry->egress) : -1;
    metering_save(registry);
    fleet_flush(registry);
    logbook_flush(&registry->logbook);
    const struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        if (sandbox_write_live_record(sandbox, true, err) < 0 ||
            (sandbox->network && egress_fd >= 0 && lend_link(sandbox, egress_fd, err) < 0))
            return error_result(err);
    return 0;
}

static void stop_watching(struct registry *registry)
{
    registry->layers.removes_unheld = false;
    shortage_stop(registry);
    disk_shortage_stop(registry);
    outdated_stop(registry);
}

static void free_pools(struct registry *registry)
{
    for (size_t i = 0; i < ARRAY_SIZE(registry->pools); i++)
        pool_free(take_pointer(&registry->pools[i]));
}

void fleet_let_go(struct registry *registry)
{
    registry->is_retired = true;
    logbook_let_go(&registry->logbook);
    stop_watching(registry);
    if (registry->egress)
        egress_retire(registry->egress);
    struct sandbox *sandbox;
    TAILQ_FOREACH (sandbox, &registry->sandboxes, link)
        sandbox_let_go(sandbox);
    free_pools(registry);
}

bool fleet_has_let_go(const struct registry *registry)
{
    return registry->supply.count <= registry->places_held &&
           !(registry->egress && egress_is_running(registry->egress));
}

static void on_exit_timeout(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    log_error("some sandboxes had not exited %g s after being killed", EXIT_TIMEOUT_SECONDS);
}

void fleet_end(struct registry *registry)
{
    if (!registry->options)
        return;
    /* A successor that has given up must leave the store to the server that goes on. */
    bool has_served = registry->usage.store && !registry->supply.is_on_trial;
    stop_watching(registry);
    if (has_served)
        logbook_flush(&registry->logbook);
    while (!TAILQ_EMPTY(&registry->sandboxes))
        sandbox_free(TAILQ_FIRST(&registry->sandboxes));
    metering_stop(registry);
    last_reports_finish(&registry->last_reports);
    if (has_served)
        metering_save(registry);
    logbook_done(&registry->logbook);
    if (registry->store)
        store_flush(registry->store);
    if (registry->is_stopping)
        stored_disks_pin_images(registry, false);
    volume_use_stop_watch(registry);
    volumes_done(&registry->volumes);
    secrets_done(&registry->secrets);
    snapshots_free(&registry->snapshots);
    layers_free(&registry->layers);
    store_free(take_pointer(&registry->store));
    usage_done(&registry->usage);
    free_pools(registry);
    egress_free(take_pointer(&registry->egress));

    ev_timer patience;
    ev_timer_init(&patience, on_exit_timeout, EXIT_TIMEOUT_SECONDS, 0);
    ev_timer_start(registry->supply.loop, &patience);
    while (registry->supply.count > 0 && ev_is_active(&patience))
        ev_run(registry->supply.loop, EVRUN_ONCE);
    ev_timer_stop(registry->supply.loop, &patience);
    disks_free(take_pointer(&registry->supply.disks));
}
