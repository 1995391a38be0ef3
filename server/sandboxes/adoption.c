#include "server/sandboxes/adoption.h"

#include "common/clock.h"
#include "common/json.h"
#include "server/sandboxes/live_record.h"
#include "server/sandboxes/stored_disks.h"

#include <sys/socket.h>

static int note_live_record(struct adoption *adoption, size_t index, struct error *err)
{
    const struct holding *holding = &adoption->holdings[index];
    struct instance_holding held;
    AUTO_JSON json_t *live = NULL;
    if (!holding_read_instance(holding, &held))
        return 0;
    if (live_record_read(holding->fds[HELD_LIVE_RECORD], &live, err) < 0)
        return error_result(err);
    if (!live)
        return 0;
    const json_t *row = json_get(live, "row");
    const char *id = json_plain_text(json_get(row, "id"));
    const char *name = json_plain_text(json_get(row, "template"));
    const struct template_settings *settings;
    if (!id || !name)
        return error_set(err, EIO, "a sandbox's live record is damaged");
    if (template_list_find_stored(adoption->registry->templates, name, &settings, err) < 0)
        return error_set(err, ENOENT,
                         "the sandbox %.100s runs on the template '%.100s', which the "
                         "settings no longer have",
                         id, name);
    if (json_object_set_new(live, "holding", json_integer((json_int_t)index)) < 0 ||
        json_object_set(adoption->live_records, id, live) < 0)
        return error_set(err, ENOMEM, "no memory for the running sandboxes");
    return 0;
}

int adoption_init(struct adoption *adoption, struct registry *registry,
                  struct supervision *supervision, bool is_strict, struct error *err)
{
    *adoption = (struct adoption){ .registry = registry, .live_records = json_object() };
    if (!adoption->live_records)
        return error_set(err, ENOMEM, "no memory for the running sandboxes");
    if (!supervision)
        return 0;
    adoption->holdings = (struct holding *)buffer_data(&supervision->holdings);
    adoption->count = buffer_size(&supervision->holdings) / sizeof(struct holding);
    for (size_t i = 0; i < adoption->count; i++) {
        if (note_live_record(adoption, i, err) == 0)
            continue;
        if (is_strict || err->code == ENOMEM)
            return error_result(err);
        log_error("a sandbox loses its processes: %s", err->message);
    }
    return 0;
}

void adoption_done(struct adoption *adoption)
{
    json_decref(take_pointer(&adoption->live_records));
}

static json_t *find_live(const struct adoption *adoption, const json_t *row)
{
    return json_object_get(adoption->live_records, json_string_value(json_get(row, "id")) ?: "");
}

bool adoption_has(const struct adoption *adoption, const json_t *row)
{
    return find_live(adoption, row);
}

/* Marks the live record if the row had to change. Returns 0 or -1. */
static int put(json_t *row, const char *column, json_t *value, json_t *live)
{
    const json_t *stored = json_get(row, column);
    if (stored == value || json_equal(stored, value))
        return 0;
    return json_object_set(row, column, value ?: json_null()) |
           json_object_set(live, "differs", json_true());
}

static int update_row(json_t *row, json_t *live)
{
    static const char *const settings[] = { "metadata", "network_rules", "lifecycle" };
    const json_t *newer = json_get(live, "row");
    bool was_paused = json_is_true(json_get(newer, "is_paused"));
    int result = json_object_set(live, "hasRow", json_true());
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        result |= put(row, settings[i], json_get(newer, settings[i]), live);
    if (!was_paused)
        result |= put(row, "started_at", json_get(newer, "started_at"), live) |
                  put(row, "ends_at", json_get(newer, "ends_at"), live) |
                  put(row, "is_paused", json_false(), live);
    if (!json_is_true(json_get(row, "is_paused")))
        result |= put(row, "ran_on", json_true(), live);
    return result;
}

static int compare_starts(const void *a, const void *b)
{
    double first = json_number_value(json_get(*(json_t *const *)a, "started_at"));
    double second = json_number_value(json_get(*(json_t *const *)b, "started_at"));
    return (first > second) - (first < second);
}

static int sort_by_start(json_t *rows)
{
    size_t count = json_array_size(rows);
    AUTO_JSON json_t *keeper = json_copy(rows);
    AUTO_FREE json_t **sorted = calloc(count + 1, sizeof(json_t *));
    if (!keeper || !sorted)
        return -1;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(rows, i);
    qsort(sorted, count, sizeof(json_t *), compare_starts);
    for (size_t i = 0; i < count; i++)
        json_array_set(rows, i, sorted[i]);
    return 0;
}

int adoption_merge_rows(const struct adoption *adoption, json_t *rows, struct error *err)
{
    if (json_object_size(adoption->live_records) == 0)
        return 0;
    int result = 0;
    size_t index;
    const char *id;
    json_t *row, *live;
    json_array_foreach (rows, index, row)
        if ((live = find_live(adoption, row)))
            result |= update_row(row, live);
    json_object_foreach (adoption->live_records, id, live) {
        if (json_get(live, "hasRow"))
            continue;
        /* An archive that no row names has been removed. */
        json_object_del(json_get(live, "row"), "archive");
        result |= json_array_append(rows, json_get(live, "row"));
    }
    return (result | sort_by_start(rows)) < 0
               ? error_set(err, ENOMEM, "no memory for the running sandboxes")
               : 0;
}

static void take_earlier_links(const struct adoption *adoption, const struct sandbox *sandbox)
{
    struct link_holding held;
    for (size_t i = 0; i < adoption->count; i++) {
        struct holding *holding = &adoption->holdings[i];
        if (holding_read_link(holding, &held) && held.serial == sandbox->instance->serial)
            network_link_add_earlier(sandbox->network, take_fd(&holding->fds[HELD_LINK]),
                                     held.policy);
    }
}

/* If that fails it has no network, and is otherwise whole. */
static void reconnect(const struct adoption *adoption, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_connect_network(sandbox, &err) < 0) {
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id, "sandbox has no network: %s", err.message);
        sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT),
                        "The sandbox has no network under the server's new settings.");
    } else if (sandbox->network) {
        take_earlier_links(adoption, sandbox);
    }
}

static void ignore_loss(UNUSED void *owner, UNUSED struct sandbox *sandbox,
                        UNUSED const struct error *err)
{
}

/* The earlier server may still be relaying a transfer. No row names its disk, which has gone. */
static void become_utility(struct sandbox *sandbox)
{
    sandbox->record.state = SANDBOX_NEW;
    sandbox->is_hidden = sandbox->is_utility = true;
    sandbox->on_started = ignore_loss;
    sandbox->used_at = monotonic_seconds();
}

int adoption_take(struct adoption *adoption, json_t *row, struct error *err)
{
    struct registry *registry = adoption->registry;
    const json_t *live = find_live(adoption, row);
    struct holding *holding = &adoption->holdings[json_integer_value(json_get(live, "holding"))];
    AUTO_RECORD struct sandbox_record record = { 0 };
    struct sandbox *sandbox;
    if (record_read_live(registry->store, registry->templates, row, &record, err) < 0 ||
        layer_from_row(&registry->layers, row, &record.layer, err) < 0 ||
        (record.archive && stored_disk_charge(registry, &record, &record.disk_charge, err) < 0) ||
        sandbox_new(registry, &record, &sandbox, err) < 0)
        return error_result(err);
    struct instance *instance;
    if (instance_adopt(&registry->supply, holding, sandbox->record.state == SANDBOX_PAUSED,
                       &instance, err) < 0) {
        sandbox_free(sandbox);
        return error_result(err);
    }
    sandbox_take_instance(sandbox, instance);
    /* After a crash that reading may be an old one, from a replacement that failed. */
    if (!registry->supply.host->supervision->follows_crash)
        meter_restore(&sandbox->meter, json_get(live, "meter"));
    sandbox->holds_place = true;
    registry->places_held++;
    if (json_is_true(json_get(live, "isUtility"))) {
        become_utility(sandbox);
        return 0;
    }
    sandbox->disk_is_unrecorded = sandbox->record.disk.id && !json_get(live, "hasRow");
    sandbox_keep_log(sandbox);
    history_restore(&sandbox->sampler.history, json_get(live, "samples"));
    sampler_begin_from_now(&sandbox->sampler, instance);
    sandbox_log_add(&sandbox->log, ENTRY_INFO(ENTRY_SERVER),
                    "The sandbox went on through a %s of the server.",
                    registry->supply.host->supervision->follows_crash ? "crash" : "replacement");
    reconnect(adoption, sandbox);
    if (json_get(live, "differs"))
        record_write(registry->store, &sandbox->record, NULL, err);
    sandbox_settle(sandbox, NULL);
    return 0;
}

struct sweep {
    struct instance_supply *supply;
    uint64_t *held_serials; /* sorted */
    size_t held_count;
};

static int compare_serials(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void remove_unless_held(void *owner, uint64_t serial)
{
    const struct sweep *sweep = owner;
    if (serial < sweep->supply->first_serial &&
        !bsearch(&serial, sweep->held_serials, sweep->held_count, sizeof serial, compare_serials))
        instance_remove_remains(sweep->supply, serial);
}

void adoption_finish(struct adoption *adoption)
{
    struct instance_supply *supply = &adoption->registry->supply;
    AUTO_FREE uint64_t *serials = calloc(adoption->count + 1, sizeof *serials);
    struct sweep sweep = { supply, serials, 0 };
    for (size_t i = 0; i < adoption->count; i++) {
        struct holding *holding = &adoption->holdings[i];
        struct instance_holding held;
        struct link_holding link;
        struct instance *instance;
        if (holding_read_link(holding, &link) && holding->fds[HELD_LINK] >= 0)
            shutdown(holding->fds[HELD_LINK], SHUT_RDWR);
        if (!holding_read_instance(holding, &held))
            continue;
        if (serials)
            serials[sweep.held_count++] = held.serial;
        if (holding->fds[HELD_PROCESS] >= 0 &&
            instance_adopt(supply, holding, false, &instance, &(struct error){ 0 }) == 0)
            instance_release(instance);
    }
    if (!serials || supply->first_serial == 0)
        return;
    qsort(serials, sweep.held_count, sizeof *serials, compare_serials);
    cgroup_list(&supply->host->cgroups, remove_unless_held, &sweep);
}
