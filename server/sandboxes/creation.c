#include "server/sandboxes/creation.h"

#include "server/sandboxes/disk_shortage.h"
#include "server/sandboxes/launch.h"
#include "server/sandboxes/room.h"
#include "server/sandboxes/tuning.h"

static void on_first_launched(struct sandbox *sandbox)
{
    struct sandbox_record *record = &sandbox->record;
    sandbox_begin_run(sandbox, record->lifecycle.timeout_seconds);
    record->has_unsaved_work = true;
    sandbox->meter.key->totals.sandboxes_created++;
    if (sandbox->disk_is_unrecorded)
        sandbox_record_new(sandbox);
    sandbox->registry->spawn_counts[record->settings - sandbox->registry->templates->items]++;
    log_line(
        LOG_LEVEL_INFO,
        LOG_FIELDS(LOG_TEXT("sandbox", record->id), LOG_TEXT("template", record->settings->name)),
        "sandbox started");
    sandbox_keep_log(sandbox);
    sandbox_settle(sandbox, NULL); /* its deadline is still to come, so this frees nothing */
    sandbox->on_started(sandbox->creator, sandbox, NULL);
}

static void on_hidden_launched(struct sandbox *sandbox)
{
    sandbox->change = CHANGE_NONE;
    sandbox->on_started(sandbox->creator, sandbox, NULL);
}

/* Before the launch, which goes on to tell what a copy lacks. */
static void log_start(struct sandbox *sandbox, const struct sandbox_request *request)
{
    const char *id = sandbox->record.template_id;
    struct entry_head head = ENTRY_INFO(
        ENTRY_START, json_pack("{ss ss*}", "templateID", id, "source", request->source_id));
    if (request->source_id)
        sandbox_log_add(&sandbox->log, head,
                        "The sandbox started as a fork of the sandbox %s, on the template %s.",
                        request->source_id, sandbox->record.settings->name);
    else
        sandbox_log_add(&sandbox->log, head, "The sandbox started from the %s %s.",
                        request->archive ? "snapshot" : "template", id);
}

static int add_new(struct registry *registry, const struct sandbox_request *request,
                   struct sandbox **out, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { .settings = request->settings,
                                                 .lifecycle = request->lifecycle };
    record.layer = layer_hold(request->layer);
    record.metadata = json_incref(request->metadata);
    record.profile = json_incref(request->profile);
    record.network_rules = json_incref(request->network_rules);
    record.ports = json_incref(request->ports);
    record.volume_mounts = json_incref(request->volume_mounts);
    record.lifecycle.timeout_seconds = request->timeout_seconds;
    memcpy(record.owner, request->key->hash, sizeof record.owner);
    snprintf(record.template_id, sizeof record.template_id, "%s", request->template_id);
    char *digits = stpcpy(record.id, registry->options->node);
    if (secret_generate(digits, SANDBOX_ID_DIGITS + 1, err) < 0 ||
        secret_generate(record.envd_token, sizeof record.envd_token, err) < 0 ||
        secret_generate(record.traffic_token, sizeof record.traffic_token, err) < 0)
        return error_result(err);
    return sandbox_new(registry, &record, out, err);
}

/* A volume must be reachable during a drain, and to make room on a disk that is short. */
static int check_admission(struct registry *registry, const struct sandbox_request *request,
                           struct error *err)
{
    if (request->is_utility)
        return registry_check_serving(registry, err);
    if (registry_check_open(registry, err) < 0 || disk_shortage_check(registry, err) < 0 ||
        registry_check_timeout(registry, request->timeout_seconds, err) < 0 ||
        network_settings_check_ports(&request->settings->network, request->network_rules,
                                     request->settings->limits.max_ports, err) < 0)
        return error_result(err);
    return room_check_quota(registry, request->key, NULL, err);
}

int sandbox_create(struct registry *registry, const struct sandbox_request *request,
                   sandbox_started_fn *on_started, void *owner, struct sandbox **out,
                   struct error *err)
{
    struct sandbox *sandbox = NULL;
    AUTO_JSON json_t *tuning = NULL;
    if (check_admission(registry, request, err) < 0 ||
        tuning_read(request->metadata, &request->settings->limits, &tuning, err) < 0 ||
        add_new(registry, request, &sandbox, err) < 0)
        return error_result(err);

    log_start(sandbox, request);
    sandbox->on_started = on_started;
    sandbox->creator = owner;
    sandbox->is_hidden = request->is_hidden;
    sandbox->is_utility = request->is_utility;
    struct launch_request launch = { .tuning = tuning,
                                     .envs = request->envs,
                                     .archive = request->archive,
                                     .image = request->image,
                                     .with_variables = true,
                                     .on_launched = request->is_hidden ? on_hidden_launched
                                                                       : on_first_launched };
    if (room_make(sandbox, err) < 0 || launch_start(sandbox, &launch, err) < 0) {
        sandbox_free(sandbox);
        return error_result(err);
    }
    *out = sandbox;
    return 0;
}
