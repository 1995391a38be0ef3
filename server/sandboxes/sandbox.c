#include "server/sandboxes/sandbox.h"

#include "common/json.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/sandboxes/incidents.h"
#include "server/sandboxes/launch.h"
#include "server/sandboxes/live_record.h"
#include "server/sandboxes/network_policy.h"
#include "server/sandboxes/profile.h"
#include "server/sandboxes/saving.h"
#include "server/sandboxes/stored_disks.h"

#include <math.h>
#include <search.h>

#define TIMEOUT_ON_USE_MIN_SECONDS 300U
/* As many calls as can be waiting: 16 in each of 32 contexts. */
#define TOOL_ANSWERS_PER_SANDBOX_MAX 512
#define PORT_STREAMS_PER_SANDBOX_MAX 256 /* each takes two of init's descriptors */

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void append(struct registry *registry, struct sandbox *sandbox)
{
    const struct sandbox *last = TAILQ_LAST(&registry->sandboxes, sandbox_list);
    sandbox->serial = record_serial_after(last ? last->serial : 0, sandbox->record.started_at);
    TAILQ_INSERT_TAIL(&registry->sandboxes, sandbox, link);
}

struct sandbox *sandbox_find(const struct registry *registry, const char *id)
{
    struct sandbox **slot = tfind(id, &registry->by_id, compare_ids);
    return slot && sandbox_is_visible(*slot) && !(*slot)->is_orphan ? *slot : NULL;
}

int sandbox_new(struct registry *registry, struct sandbox_record *record, struct sandbox **out,
                struct error *err)
{
    AUTO_FREE struct sandbox *sandbox = malloc(sizeof *sandbox);
    struct key_usage *usage = usage_find(&registry->usage, record->owner);
    if (!sandbox || !usage)
        return error_set(err, ENOMEM, "no memory for a sandbox");
    *sandbox = (struct sandbox){ .record = *record, .registry = registry, .meter.key = usage };
    sandbox->limits = profile_limits(record->profile, record->settings->limits);
    struct sandbox **slot = tsearch(sandbox, &registry->by_id, compare_ids);
    if (!slot || *slot != sandbox)
        return error_set(err, ENOMEM, "cannot register the sandbox");
    *record = (struct sandbox_record){ 0 };
    append(registry, sandbox);
    TAILQ_INIT(&sandbox->waiters);
    TAILQ_INIT(&sandbox->disk_waiters);
    sampler_init(&sandbox->sampler, &sandbox->meter);
    sandbox_log_init(&sandbox->log, sandbox->record.id);
    *out = take_pointer(&sandbox);
    return 0;
}

int sandbox_not_found(struct error *err)
{
    return error_set(err, ESRCH, "The sandbox was not found");
}

struct error sandbox_public_error(const struct error *cause)
{
    struct error err = *cause;
    if (err.code != ETIMEDOUT && err.code != EAGAIN && err.code != ENOSPC && err.code != EDQUOT)
        err.code = EIO;
    return err;
}

void sandbox_keep_log(struct sandbox *sandbox)
{
    logbook_open_page(&sandbox->registry->logbook, &sandbox->log_page, &sandbox->record,
                      &sandbox->log);
}

void sandbox_log_not_carried(struct sandbox *sandbox, const json_t *sentences)
{
    size_t index;
    const json_t *sentence;
    json_array_foreach (sentences, index, sentence)
        sandbox_log_add(&sandbox->log, ENTRY_WARNING(ENTRY_NOT_CARRIED), "A note on the save: %s",
                        json_string_value(sentence));
}

static struct ev_loop *loop_of(const struct sandbox *sandbox)
{
    return sandbox->registry->supply.loop;
}

static void note_unrecorded_disk(struct sandbox *sandbox, const struct error *failure)
{
    if (!sandbox->disk_record_has_failed) {
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id,
                    "sandbox is not in the store yet, so a power cut would lose its files: %s",
                    failure->message);
        sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT),
                        "The sandbox is not in the store yet, so a power cut would end it.");
    }
    sandbox->disk_record_has_failed = true;
}

static void on_disk_recorded(void *owner, const struct error *failure)
{
    struct sandbox *sandbox = owner;
    struct waiters waiters;
    struct error err = { 0 };
    waiters_move(&waiters, &sandbox->disk_waiters);
    sandbox->disk_is_unrecorded = failure;
    if (sandbox->instance)
        instance_stop_withholding(sandbox->instance);
    if (failure) {
        note_unrecorded_disk(sandbox, failure);
        err = sandbox_public_error(failure);
        error_prefix(&err, "the sandbox's files cannot be made to last");
    }
    waiters_finish(&waiters, failure ? &err : NULL);
}

void sandbox_record_new(struct sandbox *sandbox)
{
    struct error err;
    sandbox->disk_recording = (struct waiter){ .on_done = on_disk_recorded, .owner = sandbox };
    if (record_write_first(sandbox->registry->store, &sandbox->record, &sandbox->disk_recording,
                           &err) < 0)
        note_unrecorded_disk(sandbox, &err);
    else
        instance_withhold_after_sync(sandbox->instance);
}

int sandbox_record_disk(struct sandbox *sandbox, struct waiter *waiter, struct error *err)
{
    if (!sandbox->disk_recording.list) {
        sandbox->disk_recording = (struct waiter){ .on_done = on_disk_recorded, .owner = sandbox };
        if (record_write(sandbox->registry->store, &sandbox->record, &sandbox->disk_recording,
                         err) < 0) {
            note_unrecorded_disk(sandbox, err);
            return error_result(err);
        }
    }
    waiters_add(&sandbox->disk_waiters, waiter);
    return 0;
}

/* For a change that nobody waits for. None may be made while a save's record is on the way. */
static void write_record(const struct sandbox *sandbox)
{
    struct error err;
    if (!sandbox->registry->is_retired &&
        record_write(sandbox->registry->store, &sandbox->record, NULL, &err) < 0)
        log_error("a record could not be written: %s", err.message);
}

int sandbox_write_live_record(const struct sandbox *sandbox, bool with_samples, struct error *err)
{
    if (!sandbox->instance || sandbox->instance->live_record_fd < 0 || sandbox->launch ||
        (sandbox->is_hidden && !sandbox->is_utility))
        return 0;
    AUTO_JSON json_t *live = json_pack(
        "{so sb so*}", "row", record_make_row(&sandbox->record), "isUtility", sandbox->is_utility,
        "samples", with_samples ? history_export(&sandbox->sampler.history) : NULL);
    if (with_samples && json_object_set_new(live, "meter", meter_export(&sandbox->meter)) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's live record");
    return live_record_write(sandbox->instance->live_record_fd, live, err);
}

/* Before a client can hear of the change. */
static void note_change(const struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_write_live_record(sandbox, false, &err) < 0)
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id,
                    "a crash of the server would undo the sandbox's last change: %s", err.message);
}

void sandbox_await_record(struct sandbox *sandbox, struct waiter *waiter)
{
    if (record_is_stored(&sandbox->record))
        store_await(sandbox->registry->store, waiter);
    else
        waiter_finish(waiter, NULL);
}

static void abandon_change(struct sandbox *sandbox, const struct error *cause)
{
    launch_free(take_pointer(&sandbox->launch));
    saving_abandon(take_pointer(&sandbox->saving), cause);
    waiter_cancel(&sandbox->recording);
}

void sandbox_drop_instance(struct sandbox *sandbox)
{
    struct error gone;
    sandbox_not_found(&gone);
    if (sandbox->instance)
        instance_fail_streams(sandbox->instance, &gone);
    sampler_forget_instance(&sandbox->sampler);
    meter_stop(&sandbox->meter);
    network_link_free(take_pointer(&sandbox->network));
    instance_release(take_pointer(&sandbox->instance));
    sandbox->registry->places_held -= sandbox->holds_place;
    sandbox->holds_place = false;
    sandbox->pause_retry_at = 0;
    sandbox->memory = (struct memory_standing){ 0 };
}

static void free_because(struct sandbox *sandbox, const struct error *cause)
{
    /* Out of sight first: a client whose stream is cut asks /health why. */
    tdelete(sandbox, &sandbox->registry->by_id, compare_ids);
    TAILQ_REMOVE(&sandbox->registry->sandboxes, sandbox, link);
    abandon_change(sandbox, cause);
    sandbox_drop_instance(sandbox);
    waiters_finish(&sandbox->waiters, cause);
    waiter_cancel(&sandbox->disk_recording);
    waiters_finish(&sandbox->disk_waiters, NULL);

    ev_timer_stop(loop_of(sandbox), &sandbox->deadline);
    history_done(&sandbox->sampler.history);
    logbook_close_page(&sandbox->log_page);
    sandbox_log_done(&sandbox->log);
    record_done(&sandbox->record);
    free(sandbox);
}

void sandbox_free(struct sandbox *sandbox)
{
    struct error gone;
    free_because(sandbox, error_format(&gone, ENOENT, "The sandbox %s was not found: it has ended",
                                       sandbox->record.id));
}

void sandbox_refuse(struct sandbox *sandbox, const struct error *cause)
{
    sandbox->on_started(sandbox->creator, NULL, cause);
    free_because(sandbox, cause);
}

static int delete_record(const struct sandbox *sandbox, struct waiter *waiter, struct error *err)
{
    if (registry_check_serving(sandbox->registry, err) < 0)
        return error_result(err);
    if (sandbox->record.disk.id)
        return stored_disk_delete(sandbox->registry, &sandbox->record, waiter, err);
    /* A first save may have its record on the way. */
    if (sandbox->record.archive || sandbox->saving)
        return record_delete(sandbox->registry->store, &sandbox->record, waiter, err);
    waiter_finish(waiter, NULL);
    return 0;
}

int sandbox_kill_durably(struct sandbox *sandbox, const char *reason, struct waiter *waiter,
                         struct error *err)
{
    if (sandbox_is_visible(sandbox))
        log_sandbox(LOG_LEVEL_INFO, sandbox->record.id, "sandbox ended: %s", reason);
    logbook_end_page(&sandbox->log_page, LOG_LEVEL_INFO, reason);
    int result = delete_record(sandbox, waiter, err);
    sandbox_free(sandbox);
    return result;
}

void sandbox_kill(struct sandbox *sandbox, const char *reason)
{
    struct error err;
    /* The successor ends it at its timeout. */
    if (sandbox->registry->is_retired)
        return;
    if (sandbox_kill_durably(sandbox, reason, NULL, &err) < 0)
        log_error("a killed sandbox stays in the store: %s", err.message);
}

/* A disk that has stopped running counts against the quota, whether or not there is room. */
static void charge_disk(struct sandbox *sandbox)
{
    struct error ignored;
    stored_disk_charge(sandbox->registry, &sandbox->record, &sandbox->record.disk_charge, &ignored);
}

void sandbox_lose(struct sandbox *sandbox, const struct error *cause)
{
    const struct sandbox_record *record = &sandbox->record;
    struct error err = sandbox_public_error(cause), ignored;
    tally.sandboxes_lost++;
    sandbox->registry->stop_loss_count +=
        sandbox->registry->is_stopping && sandbox_has_work_to_lose(sandbox);
    if (!record_is_stored(record)) {
        log_sandbox(LOG_LEVEL_ERROR, record->id, "sandbox was lost: %s", cause->message);
        if (record->state == SANDBOX_NEW)
            sandbox->on_started(sandbox->creator, NULL, &err);
        char reason[sizeof cause->message + 32];
        snprintf(reason, sizeof reason, "it was lost, because %s", cause->message);
        logbook_end_page(&sandbox->log_page, LOG_LEVEL_ERROR, reason);
        delete_record(sandbox, NULL, &ignored);
        free_because(sandbox, &err);
        return;
    }

    bool keeps_newer_files = record->disk.id && sandbox_has_work_to_lose(sandbox);
    const char *fate =
        keeps_newer_files ? "was lost, all but its files" : "stays as it was last saved";
    log_sandbox(LOG_LEVEL_ERROR, record->id, "sandbox %s: %s", fate, cause->message);
    sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT), "The sandbox %s: %s.", fate,
                    cause->message);
    if (sandbox->launch)
        error_prefix(&err, "the sandbox could not be resumed");
    if (record->state == SANDBOX_RUNNING && record->has_unsaved_work && !record->disk.id)
        sandbox_end_run(sandbox);
    /* First, or a save whose record is on the way would leave its file behind. */
    write_record(sandbox);
    abandon_change(sandbox, &err);
    if (keeps_newer_files) {
        struct error cut;
        error_format(&cut, EIO, "the sandbox lost its processes, but keeps its files: %s",
                     cause->message);
        instance_fail_streams(sandbox->instance, &cut);
    }
    sandbox_drop_instance(sandbox);
    charge_disk(sandbox);
    sandbox_settle(sandbox, &err);
}

double sandbox_expires_at(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    if (record->state != SANDBOX_PAUSED)
        return 0;
    uint32_t seconds = record->lifecycle.retention_seconds;
    double retained_until = seconds ? record->ends_at + seconds : 0;
    if (record->was_paused || record->lifecycle.pauses_on_timeout)
        return retained_until;
    /* Only a fault paused it, which must not make it last for ever. */
    return MIN(retained_until ?: INFINITY,
               record->started_at + sandbox->registry->options->max_lifetime_seconds);
}

static double frozen_until(const struct sandbox *sandbox)
{
    return sandbox->instance ? sandbox->record.ends_at + sandbox->registry->options->frozen_seconds
                             : INFINITY;
}

static double next_deadline(const struct sandbox *sandbox)
{
    if (sandbox->record.state == SANDBOX_RUNNING)
        return sandbox->pause_retry_at ?: sandbox->record.ends_at;
    return MIN(sandbox_expires_at(sandbox) ?: INFINITY, frozen_until(sandbox));
}

static const char *explain_deadline(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    if (record->ends_at >= record->started_at + sandbox->registry->options->max_lifetime_seconds)
        return "it ran for as long as the server allows (--max-lifetime-seconds)";
    return json_object_get(record->metadata, KERNEL_METADATA_KEY)
               ? "its timeout passed while its Jupyter kernel was idle"
               : "its timeout passed";
}

static void act_on_deadline(struct sandbox *sandbox)
{
    if (sandbox->record.state == SANDBOX_RUNNING && sandbox->record.lifecycle.pauses_on_timeout) {
        sandbox_pause_on_timeout(sandbox);
    } else if (sandbox->record.state == SANDBOX_RUNNING) {
        sandbox_kill(sandbox, explain_deadline(sandbox));
    } else if (next_deadline(sandbox) < frozen_until(sandbox)) {
        sandbox_kill(sandbox, "it was paused for its whole retention");
    } else {
        sandbox_give_memory_back(sandbox);
    }
}

/* During a change, sandbox_settle sees to it. */
static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sandbox *sandbox = timer->data;
    if (sandbox->change == CHANGE_NONE)
        act_on_deadline(sandbox);
}

static void update_meter(struct sandbox *sandbox)
{
    meter_set_running(&sandbox->meter,
                      sandbox->record.state != SANDBOX_PAUSED && sandbox->pause_retry_at == 0);
}

/* Call after any change of its state or its times. Returns how many seconds are left. */
static double arm_deadline(struct sandbox *sandbox)
{
    note_change(sandbox);
    update_meter(sandbox);
    double seconds = next_deadline(sandbox) - ev_now(loop_of(sandbox));
    ev_timer_stop(loop_of(sandbox), &sandbox->deadline);
    ev_timer_init(&sandbox->deadline, on_deadline, MAX(seconds, 0), 0);
    sandbox->deadline.data = sandbox;
    if (isfinite(seconds) && !sandbox->registry->is_retired)
        ev_timer_start(loop_of(sandbox), &sandbox->deadline);
    return seconds;
}

void sandbox_give_memory_back(struct sandbox *sandbox)
{
    sandbox_log_tell(&sandbox->log, ENTRY_INFO(ENTRY_PAUSE),
                     "gave its memory back, which ended its frozen processes");
    sandbox_drop_instance(sandbox);
    charge_disk(sandbox);
    arm_deadline(sandbox);
}

/* Their clients would otherwise wait on a frozen server, where trying again may resume it. */
static void cut_ports(struct sandbox *sandbox)
{
    struct error err;
    sandbox_not_found(&err);
    error_suffix(&err, "It was paused");
    instance_fail_port_streams(sandbox->instance, &err);
}

void sandbox_settle(struct sandbox *sandbox, const struct error *outcome)
{
    struct waiters waiters;
    waiters_move(&waiters, &sandbox->waiters);
    sandbox->change = CHANGE_NONE;
    if (sandbox->instance && sandbox->record.state == SANDBOX_PAUSED)
        cut_ports(sandbox);
    if (sandbox->instance)
        sampler_follow(&sandbox->sampler, sandbox->instance,
                       sandbox->record.state == SANDBOX_RUNNING);
    /* Now, or one change after another could put it off for ever. */
    if (arm_deadline(sandbox) <= 0) {
        ev_timer_stop(loop_of(sandbox), &sandbox->deadline);
        act_on_deadline(sandbox);
    }
    waiters_finish(&waiters, outcome);
}

void sandbox_begin_run(struct sandbox *sandbox, uint32_t timeout_seconds)
{
    struct sandbox_record *record = &sandbox->record;
    record->state = SANDBOX_RUNNING;
    sandbox->pause_retry_at = 0;
    record->started_at = ev_now(loop_of(sandbox));
    record->ends_at =
        record->started_at + MIN(timeout_seconds, sandbox->registry->options->max_lifetime_seconds);
    TAILQ_REMOVE(&sandbox->registry->sandboxes, sandbox, link);
    append(sandbox->registry, sandbox);
}

uint32_t sandbox_timeout_on_use(const struct sandbox *sandbox)
{
    return MAX(sandbox->record.lifecycle.timeout_seconds, TIMEOUT_ON_USE_MIN_SECONDS);
}

/* Clients are told that an overdue sandbox runs, so using it begins a new run. */
static int revive(struct sandbox *sandbox, struct error *err)
{
    if (sandbox->pause_retry_at == 0)
        return 0;
    if (instance_set_frozen(sandbox->instance, false, err) < 0)
        return error_result(err);
    sandbox_begin_run(sandbox, sandbox_timeout_on_use(sandbox));
    arm_deadline(sandbox);
    write_record(sandbox);
    return 0;
}

void sandbox_end_run(struct sandbox *sandbox)
{
    sandbox->record.state = SANDBOX_PAUSED;
    sandbox->record.ends_at = ev_now(loop_of(sandbox));
}

int sandbox_set_timeout(struct sandbox *sandbox, uint32_t seconds, struct error *err)
{
    if ((seconds > 0 && registry_check_timeout(sandbox->registry, seconds, err) < 0) ||
        revive(sandbox, err) < 0)
        return error_result(err);
    sandbox->record.ends_at =
        MIN(ev_now(loop_of(sandbox)) + seconds,
            sandbox->record.started_at + sandbox->registry->options->max_lifetime_seconds);
    arm_deadline(sandbox);
    write_record(sandbox);
    return 0;
}

int sandbox_extend(struct sandbox *sandbox, uint32_t seconds, struct error *err)
{
    bool is_later = ev_now(loop_of(sandbox)) + seconds > sandbox->record.ends_at;
    return is_later ? sandbox_set_timeout(sandbox, seconds, err) : 0;
}

void sandbox_keep_alive(struct sandbox *sandbox)
{
    if (!sandbox)
        return;
    const struct registry *registry = sandbox->registry;
    uint32_t seconds =
        MIN(sandbox->record.lifecycle.timeout_seconds, registry->options->max_lifetime_seconds);
    if (registry->is_retired)
        supervision_report_use(registry->supply.host->supervision, sandbox->record.id);
    else if (sandbox->record.state == SANDBOX_RUNNING && sandbox->change == CHANGE_NONE)
        sandbox_extend(sandbox, seconds, &(struct error){ 0 });
}

static void on_updated(void *owner, const struct error *failure)
{
    struct error err = failure ? *failure : (struct error){ 0 };
    if (failure)
        error_prefix(&err, "the change is in force, but a crash would undo it");
    sandbox_settle(owner, failure ? &err : NULL);
}

int sandbox_update_record(struct sandbox *sandbox, struct waiter *waiter, struct error *err)
{
    note_change(sandbox);
    if (!record_is_stored(&sandbox->record)) {
        waiter_finish(waiter, NULL);
        return 0;
    }
    sandbox->recording = (struct waiter){ .on_done = on_updated, .owner = sandbox };
    if (record_write(sandbox->registry->store, &sandbox->record, &sandbox->recording, err) < 0)
        return error_result(err);
    sandbox->change = CHANGE_SAVING;
    waiters_add(&sandbox->waiters, waiter);
    return 0;
}

int sandbox_set_retention(struct sandbox *sandbox, uint32_t seconds, struct waiter *waiter,
                          struct error *err)
{
    sandbox->record.lifecycle.retention_seconds = seconds;
    arm_deadline(sandbox);
    return sandbox_update_record(sandbox, waiter, err);
}

int sandbox_set_network_rules(struct sandbox *sandbox, json_t *rules, policy_applied_fn *on_applied,
                              void *owner, struct error *err)
{
    AUTO_JSON json_t *policy = NULL;
    if (network_policy_make(&sandbox->registry->secrets, &sandbox->record, rules, &policy, err) <
            0 ||
        network_link_set_policy(sandbox->network, policy, on_applied, owner, err) < 0)
        return error_result(err);
    json_incref(rules);
    json_decref(sandbox->record.network_rules);
    sandbox->record.network_rules = rules;
    return 0;
}

static int open_stream(struct sandbox *sandbox, size_t max_count, bool is_for_port,
                       const struct instance_stream_ops *ops, void *owner,
                       struct instance_stream **out, struct error *err)
{
    struct error logged;
    /* One that only ever runs cells would otherwise never be tried again. */
    if (sandbox->disk_is_unrecorded && sandbox->change == CHANGE_NONE)
        sandbox_record_disk(sandbox, NULL, &logged);
    if (revive(sandbox, err) < 0 ||
        instance_stream_open(sandbox->instance, max_count, is_for_port, ops, owner, out, err) < 0)
        return error_result(err);
    memcpy(sandbox->log.last_request_id, (*out)->log.request, sizeof sandbox->log.last_request_id);
    return 0;
}

int sandbox_open_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops, void *owner,
                        struct instance_stream **out, struct error *err)
{
    return open_stream(sandbox, STREAMS_PER_SANDBOX_MAX, false, ops, owner, out, err);
}

int sandbox_open_answer_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops,
                               void *owner, struct instance_stream **out, struct error *err)
{
    return open_stream(sandbox, STREAMS_PER_SANDBOX_MAX + TOOL_ANSWERS_PER_SANDBOX_MAX, false, ops,
                       owner, out, err);
}

int sandbox_open_port_stream(struct sandbox *sandbox, const struct instance_stream_ops *ops,
                             void *owner, struct instance_stream **out, struct error *err)
{
    return open_stream(sandbox, PORT_STREAMS_PER_SANDBOX_MAX, true, ops, owner, out, err);
}

/* Nobody waits for egress: until it has the policy, what the sandbox sends waits in its sockets. */
int sandbox_connect_network(struct sandbox *sandbox, struct error *err)
{
    struct registry *registry = sandbox->registry;
    const struct instance *instance = sandbox->instance;
    if (instance->socket_count == 0)
        return 0;
    sandbox->network = network_link_new(registry->supply.loop, registry->egress, instance->sockets,
                                        instance->socket_count, &sandbox->log);
    if (!sandbox->network)
        return error_set(err, ENOMEM, "no memory for the sandbox's network");
    network_link_count_in(sandbox->network, &sandbox->meter.key->totals.network,
                          &registry->last_reports);
    if (instance->serial < registry->supply.first_serial) {
        AUTO_JSON json_t *policy = network_settings_make_policy(&sandbox->record.settings->network,
                                                                sandbox->record.network_rules);
        network_link_make_do(sandbox->network, policy);
    }
    return sandbox_set_network_rules(sandbox, sandbox->record.network_rules, NULL, NULL, err);
}

static void on_instance_lost(void *owner, struct instance *instance, const struct error *err)
{
    struct sandbox *sandbox = owner;
    if (!sandbox->registry->is_retired) {
        sandbox_lose(sandbox, err);
        return;
    }
    /* Only the successor knows why. As a rule, a client has killed it. */
    struct error gone;
    sandbox_not_found(&gone);
    instance_fail_streams(instance, &gone);
}

static void on_incident(void *owner, const struct incident_report *report)
{
    struct sandbox *sandbox = owner;
    if (report->incident < INCIDENT_FIRST_UNTALLIED)
        tally_incident(report->incident, sandbox->record.id, sandbox->log.last_request_id);
    incident_log(&sandbox->log, report, sandbox_get_limits(sandbox));
}

void sandbox_take_instance(struct sandbox *sandbox, struct instance *instance)
{
    static const struct instance_ops ops = { .on_lost = on_instance_lost,
                                             .on_incident = on_incident };
    sandbox->instance = instance;
    instance_set_owner(instance, &ops, sandbox);
    meter_start(&sandbox->meter, instance);
    update_meter(sandbox);
}

void sandbox_let_go(struct sandbox *sandbox)
{
    ev_timer_stop(loop_of(sandbox), &sandbox->deadline);
    sampler_forget_instance(&sandbox->sampler);
    meter_stop(&sandbox->meter);
    network_link_let_go(take_pointer(&sandbox->network));
    sandbox->disk_is_unrecorded = false;
    sandbox->pause_retry_at = 0;
    if (sandbox->instance)
        instance_let_go(sandbox->instance);
}
