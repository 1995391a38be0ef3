#include "server/sandboxes/launch.h"

#include "common/clock.h"
#include "common/json.h"
#include "sandbox/files/layout.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/sandboxes/network_policy.h"
#include "server/sandboxes/profile.h"
#include "server/sandboxes/startup.h"
#include "server/sandboxes/template_exec.h"
#include "server/sandboxes/volume_mounts.h"
#include "server/store/archive_transfer.h"

/* Under the minute for which the SDKs wait. A restore has a deadline of its own. */
#define START_TIMEOUT_SECONDS 45.0
#define LOAD_MIN_SECONDS 30.0
#define LOAD_MAX_SECONDS 240.0
#define LOAD_BYTES_PER_CPU_SECOND 5e6

static const char system_moved[] =
    "The image that the sandbox ran on can no longer be used, so it is on a newer one. Its files "
    "and Python packages are kept. Any changes to the system, such as Debian packages and "
    "accounts, are not in force: their files were moved to " SANDBOX_PREVIOUS_SYSTEM_DIR ".";

struct launch {
    struct sandbox *sandbox;
    struct launch_request request;
    struct disk_request disk; /* unless a spare will do */
    char note[2 * KIB];
    json_t *restored_envs;
    ev_timer deadline;
    struct pool_waiter waiter;
    struct instance_stream *stream;
    struct waiter recording;
    struct archive_transfer *transfer;
    struct startup startup;
    double began_at;
    bool is_second_try;
    struct log_context log;
};

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    ev_timer_stop(launch->sandbox->registry->supply.loop, &launch->deadline);
    pool_cancel(&launch->waiter);
    instance_stream_close(launch->stream);
    waiter_cancel(&launch->recording);
    startup_cancel(&launch->startup);
    archive_transfer_cancel(launch->transfer);
    archive_release(&launch->request.archive);
    json_decref(launch->restored_envs);
    json_decref(launch->request.envs);
    json_decref(launch->request.tuning);
    free(launch);
}

static size_t template_index(const struct sandbox *sandbox)
{
    return (size_t)(sandbox->record.settings - sandbox->registry->templates->items);
}

static struct pool *pool_of(const struct sandbox *sandbox)
{
    return sandbox->registry->pools[template_index(sandbox)];
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct sandbox *sandbox = timer->data;
    LOG_WITHIN(&sandbox->launch->log);
    const struct pool *pool = pool_of(sandbox);
    struct error err;
    error_format(&err, ETIMEDOUT, "no sandbox was ready in %g s", START_TIMEOUT_SECONDS);
    if (pool_failure(pool))
        error_suffix(&err, "Earlier, %s", pool_failure(pool)->message);
    else if (!pool_is_serving(pool))
        error_suffix(&err, "The template '%s' is still starting", sandbox->record.settings->name);
    sandbox_lose(sandbox, &err);
}

/* Only now that the disk has all its files may a row name it. */
static void keep_disk(const struct launch *launch)
{
    struct sandbox *sandbox = launch->sandbox;
    struct sandbox_record *record = &sandbox->record;
    if (!record->disk.id)
        record->envs = json_incref(launch->restored_envs ?: launch->request.envs);
    sandbox->disk_is_unrecorded |= !record->disk.id;
    record->disk = sandbox->instance->disk;
    sandbox->instance->keeps_disk = true;
}

/* A trial, such as the doctor's, has no store. */
static bool has_disk_to_keep(const struct sandbox *sandbox)
{
    return sandbox->instance->disk.id && sandbox->registry->store && !sandbox->is_hidden;
}

static void finish(struct sandbox *sandbox)
{
    if (has_disk_to_keep(sandbox))
        keep_disk(sandbox->launch);
    if (*sandbox->launch->note)
        sandbox_log_add(&sandbox->log, ENTRY_WARNING(ENTRY_RESUME), "%s", sandbox->launch->note);
    void (*on_launched)(struct sandbox *) = sandbox->launch->request.on_launched;
    histogram_add(sandbox->launch->request.archive ? &tally.archive_starts : &tally.fresh_starts,
                  monotonic_seconds() - sandbox->launch->began_at);
    launch_free(take_pointer(&sandbox->launch));
    on_launched(sandbox);
}

/* One that holds its owner's work starts even so, as that is how the work gets out. */
static void on_started_up(void *owner, const struct error *failure)
{
    struct launch *launch = owner;
    struct sandbox *sandbox = launch->sandbox;
    LOG_WITHIN(&launch->log);
    if (failure && sandbox->record.state == SANDBOX_NEW && !launch->request.archive) {
        sandbox_refuse(sandbox, failure);
        return;
    }
    if (failure)
        sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT), "The sandbox started, but %s",
                        failure->message);
    finish(sandbox);
}

static void start_up(struct launch *launch)
{
    static const struct startup_ops ops = { .on_done = on_started_up };
    struct sandbox *sandbox = launch->sandbox;
    struct error err;
    launch->startup = (struct startup){ .ops = &ops, .owner = launch };
    if (sandbox->is_hidden || !startup_is_needed(sandbox->record.profile))
        finish(sandbox);
    else if (startup_begin(&launch->startup, sandbox->instance, sandbox->record.profile,
                           sandbox->registry->options->max_ready_seconds, &err) < 0)
        on_started_up(launch, &err);
}

/* Adds the sandbox's ids, then what its creator gave, to envs. Takes over that reference. */
static json_t *with_own_envs(const struct launch *launch, json_t *envs)
{
    const struct sandbox *sandbox = launch->sandbox;
    envs = json_merge(envs, json_pack("{ss ss}", "E2B_SANDBOX_ID", sandbox->record.id,
                                      "E2B_TEMPLATE_ID", sandbox->record.template_id));
    return launch->request.envs ? json_merge(envs, json_incref(launch->request.envs)) : envs;
}

static void await_instance(struct launch *launch)
{
    struct sandbox *sandbox = launch->sandbox;
    sandbox->holds_place = true;
    sandbox->registry->places_held++;
    ev_timer_init(&launch->deadline, on_deadline, START_TIMEOUT_SECONDS, 0);
    launch->deadline.data = sandbox;
    ev_timer_start(sandbox->registry->supply.loop, &launch->deadline);
    pool_wait(pool_of(sandbox), &launch->waiter);
}

static void write_note(struct launch *launch, const char *loss)
{
    const char *moved = launch->disk.sheds_system ? system_moved : "";
    snprintf(launch->note, sizeof launch->note, "%s%s%s", loss, *loss && *moved ? " " : "", moved);
}

static void try_new_instance(struct launch *launch)
{
    ev_timer_stop(launch->sandbox->registry->supply.loop, &launch->deadline);
    sandbox_drop_instance(launch->sandbox);
    await_instance(launch);
}

/* The disk has the files, so only the variables go with the archive. */
static void do_without_archive(struct launch *launch, const struct error *damage)
{
    char loss[KIB];
    snprintf(loss, sizeof loss,
             "The sandbox's files are kept, but its variables and its other contexts were lost, "
             "because %.500s.",
             damage->message);
    log_sandbox(LOG_LEVEL_ERROR, launch->sandbox->record.id, "sandbox keeps only its files: %s",
                damage->message);
    write_note(launch, loss);
    archive_release(&launch->request.archive);
    try_new_instance(launch);
}

/* The time for loading variables runs on while a sandbox is frozen for a shortage of memory. */
static bool may_have_lost_time(const struct launch *launch, const json_t *not_carried)
{
    return launch->sandbox->instance->was_braked && launch->request.with_variables &&
           json_array_size(not_carried) > json_array_size(launch->sandbox->record.not_carried) &&
           monotonic_seconds() - launch->began_at > LOAD_MIN_SECONDS / 3;
}

static void on_restored(void *owner, json_t *not_carried, const struct error *err)
{
    struct launch *launch = owner;
    LOG_WITHIN(&launch->log);
    launch->transfer = NULL;
    if (err && err->code == EBADMSG && launch->sandbox->record.disk.id) {
        do_without_archive(launch, err);
        return;
    }
    if (err) {
        sandbox_lose(launch->sandbox, err);
        return;
    }
    if (!launch->is_second_try && may_have_lost_time(launch, not_carried)) {
        launch->is_second_try = true;
        try_new_instance(launch);
        return;
    }
    sandbox_log_not_carried(launch->sandbox, not_carried);
    start_up(launch);
}

/* What took long to save must not be dropped for taking long to load. */
static double seconds_for_variables(const struct launch *launch)
{
    double cpus = MIN(launch->sandbox->record.settings->limits.millicpus / 1000.0 ?: 1, 1);
    double seconds = LOAD_MIN_SECONDS +
                     (double)launch->request.archive->bytes / (LOAD_BYTES_PER_CPU_SECOND * cpus);
    return MIN(seconds, LOAD_MAX_SECONDS);
}

static int start_transfer(struct launch *launch, bool ran_on, struct error *err)
{
    const struct sandbox *sandbox = launch->sandbox;
    const struct sandbox_record *record = &sandbox->record;
    const struct disk *disk = &sandbox->instance->disk;
    struct archive *archive = launch->request.archive;
    /* Its row keeps them, as a later start may have only the disk. */
    bool tells_envs = has_disk_to_keep(sandbox) && !record->disk.id;
    char image[IMAGE_NAME_BYTES];
    /* clang-format off */
    AUTO_JSON json_t *settings = json_pack("{sf sb so ss sb sb ss* sb}",
        "seconds", seconds_for_variables(launch),
        "variables", launch->request.with_variables && archive->has_variables,
        "envs", with_own_envs(launch, json_object()),
        "note", launch->note,
        "files", !record->disk.id,
        "ranOn", ran_on,
        "image", disk->id ? image_name(disk->image, image) : NULL,
        "tellsEnvs", tells_envs);
    /* clang-format on */
    json_decref(take_pointer(&launch->restored_envs));
    struct archive_transfer_request request = { .archive = archive,
                                                .settings = settings,
                                                .envs = tells_envs ? &launch->restored_envs : NULL,
                                                .on_done = on_restored,
                                                .owner = launch };
    struct archive_sockets sockets;
    if (instance_connect_for_archive(launch->sandbox->instance, &sockets, err) < 0)
        return error_result(err);
    return archive_transfer_restore(sockets, &request, &launch->transfer, err);
}

/* Even if that failed: on a full disk the sandbox must still run. */
static void on_loading_recorded(void *owner, UNUSED const struct error *failure)
{
    struct launch *launch = owner;
    struct error err;
    if (start_transfer(launch, false, &err) < 0)
        sandbox_lose(launch->sandbox, &err);
}

/* Only the first load finds the disk as the archive left it, so the store hears of that one first.
 */
static int restore(struct launch *launch, struct error *err)
{
    struct sandbox_record *record = &launch->sandbox->record;
    if (!record->disk.id || record->has_unsaved_work || record->was_loaded)
        return start_transfer(launch, record->disk.id, err);
    record->was_loaded = true;
    launch->recording = (struct waiter){ .on_done = on_loading_recorded, .owner = launch };
    return record_write(launch->sandbox->registry->store, record, &launch->recording, err);
}

static bool on_configured(void *owner, const struct frame *frame)
{
    struct launch *launch = owner;
    if (frame->type != MESSAGE_ACCEPTED)
        return false;
    instance_stream_close(take_pointer(&launch->stream));
    ev_timer_stop(launch->sandbox->registry->supply.loop, &launch->deadline);
    struct error err;
    if (!launch->request.archive)
        start_up(launch);
    else if (restore(launch, &err) < 0)
        sandbox_lose(launch->sandbox, &err);
    return true;
}

static void on_configure_failed(void *owner, const struct error *err)
{
    struct launch *launch = owner;
    launch->stream = NULL;
    sandbox_lose(launch->sandbox, err);
}

static int add_authority(const struct launch *launch, struct error *err)
{
    AUTO_BUFFER struct buffer pem = { 0 };
    const struct sandbox *sandbox = launch->sandbox;
    if (network_policy_write_authority(&sandbox->registry->secrets, &sandbox->record, &pem, err) <
        0)
        return error_result(err);
    if (buffer_size(&pem) > 0 &&
        json_object_set_new(launch->request.tuning, "authority",
                            json_stringn(buffer_data(&pem), buffer_size(&pem))) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's authority");
    return 0;
}

static int configure(struct launch *launch, struct error *err)
{
    static const struct instance_stream_ops ops = { .on_frame = on_configured,
                                                    .on_failed = on_configure_failed };
    const struct template_settings *settings = launch->sandbox->record.settings;
    const json_t *profile = launch->sandbox->record.profile;
    uint32_t millicpus = launch->sandbox->limits.millicpus;
    AUTO_JSON json_t *envs = json_object();
    AUTO_JSON json_t *defaults = json_pack("{ss* ss*}", "user", profile_text(profile, "user"),
                                           "cwd", profile_text(profile, "cwd"));
    AUTO_BUFFER struct buffer text = { 0 };
    if (add_authority(launch, err) < 0)
        return error_result(err);
    if (network_settings_add_envs(&settings->network, envs) < 0 ||
        (millicpus < settings->limits.millicpus &&
         template_exec_add_thread_counts(envs, millicpus / 1000) < 0) ||
        (settings->envs && json_object_update(envs, settings->envs) < 0) ||
        (json_get(profile, "envs") && json_object_update(envs, json_get(profile, "envs")) < 0) ||
        json_object_update(launch->request.tuning, defaults) < 0 ||
        json_object_set_new(launch->request.tuning, "envs",
                            with_own_envs(launch, json_incref(envs))) < 0 ||
        (*launch->note && !launch->request.archive &&
         json_object_set_new(launch->request.tuning, "note", json_string(launch->note)) < 0) ||
        json_append(&text, launch->request.tuning) < 0)
        return error_set(err, ENOMEM, "no memory for the sandbox's variables");
    if (sandbox_open_stream(launch->sandbox, &ops, launch, &launch->stream, err) < 0)
        return error_result(err);
    channel_send(launch->stream->channel, MESSAGE_CONFIGURE, buffer_data(&text),
                 buffer_size(&text));
    return 0;
}

static struct image_digest usual_image(const struct sandbox *sandbox)
{
    return sandbox->registry->supply.host->views[template_index(sandbox)].view.image;
}

/* A start that moved the disk to another image, and then failed, has left the record behind. */
static void follow_moved_disk(struct launch *launch)
{
    launch->disk.disk.image = usual_image(launch->sandbox);
    launch->disk.sheds_system = true;
    write_note(launch, launch->request.note ?: "");
    try_new_instance(launch);
}

static void on_pool_answer(void *owner, struct instance *instance, const struct error *failure)
{
    struct launch *launch = owner;
    struct sandbox *sandbox = launch->sandbox;
    LOG_WITHIN(&launch->log);
    if (!instance && failure->code == ESTALE && launch->disk.disk.id &&
        !launch->disk.sheds_system && !sandbox->record.layer) {
        follow_moved_disk(launch);
        return;
    }
    if (!instance) {
        sandbox_lose(sandbox, failure);
        return;
    }
    sandbox_take_instance(sandbox, instance);
    struct error err;
    if (configure(launch, &err) < 0 || sandbox_connect_network(sandbox, &err) < 0)
        sandbox_lose(sandbox, &err);
}

/* Changes to a system mean something only on the image that they were made on. */
static void choose_disk(struct launch *launch)
{
    const struct sandbox *sandbox = launch->sandbox;
    const struct host *host = sandbox->registry->supply.host;
    if (!host->has_disks)
        return;
    uint64_t id = sandbox->record.disk.id;
    const struct layer *layer = sandbox->record.layer;
    if (layer) {
        launch->disk =
            (struct disk_request){ .disk = { id, layer->image }, .stack = layer_list_stack(layer) };
        /* Layers cannot move to a newer image, so one that is too old counts as a pulled one. */
        launch->disk.has_foreign_system =
            image_is_none(layer->image) || (!image_is_same(layer->image, usual_image(sandbox)) &&
                                            !images_can_run(&host->images, layer->image));
        launch->waiter.disk = &launch->disk;
        return;
    }
    struct image_digest usual = usual_image(sandbox);
    struct image_digest wanted = id ? sandbox->record.disk.image : launch->request.image;
    bool is_usual = image_is_same(wanted, usual);
    bool can_run = is_usual || images_can_run(&host->images, wanted);
    bool has_usual_size = sandbox->limits.memory_mb == sandbox->record.settings->limits.memory_mb &&
                          sandbox->limits.millicpus == sandbox->record.settings->limits.millicpus;
    if (!id && !can_run) {
        wanted = usual;
        is_usual = can_run = true;
    }
    if (!id && is_usual && has_usual_size)
        return;
    launch->disk = (struct disk_request){ .disk = { .id = id, .image = can_run ? wanted : usual },
                                          .sheds_system = !can_run };
    launch->waiter.disk = &launch->disk;
}

/* A sandbox can mount nothing once it is confined, so no spare will do. */
static void add_volumes(struct launch *launch, const struct volume_plan *volumes)
{
    if (volumes->count == 0)
        return;
    if (!launch->waiter.disk)
        launch->disk.disk.image = usual_image(launch->sandbox);
    launch->disk.volumes = *volumes;
    launch->waiter.disk = &launch->disk;
}

int launch_start(struct sandbox *sandbox, const struct launch_request *request, struct error *err)
{
    struct volume_plan volumes = { .is_utility = sandbox->is_utility };
    const struct share_list *shares = &sandbox->record.settings->shares;
    if (volume_mounts_plan(&sandbox->registry->volumes, sandbox->record.volume_mounts,
                           sandbox->is_utility ? NULL : shares, &volumes, err) < 0)
        return error_result(err);
    struct launch *launch = malloc(sizeof *launch);
    if (!launch)
        return error_errno(err, "start a sandbox");
    *launch = (struct launch){
        .sandbox = sandbox,
        .request = *request,
        .began_at = monotonic_seconds(),
        .log = log_current_context(),
        .waiter = { .on_answer = on_pool_answer, .owner = launch, .limits = &sandbox->limits }
    };
    json_incref(request->tuning);
    json_incref(request->envs);
    archive_hold(request->archive);
    choose_disk(launch);
    add_volumes(launch, &volumes);
    write_note(launch, request->note ?: "");

    sandbox->launch = launch;
    sandbox->change = CHANGE_STARTING;
    await_instance(launch);
    return 0;
}

double launch_began_at(const struct launch *launch)
{
    return launch->began_at;
}
