#include "server/sandboxes/saving.h"

#include "common/clock.h"
#include "server/base/log.h"
#include "server/base/tally.h"
#include "server/sandboxes/stored_disks.h"
#include "server/store/archive_transfer.h"

/* With the files, a save should end within the minute for which the SDKs wait. */
#define VARIABLES_MAX_SECONDS 40.0
#define PAUSE_RETRY_MIN_SECONDS 1.0
#define PAUSE_RETRY_MAX_SECONDS 60.0

enum purpose {
    FOR_COPY,
    FOR_PAUSE,
    FOR_TIMEOUT,
    FOR_STOP,
    FOR_MEMORY,
};

struct saving {
    struct sandbox *sandbox;
    enum purpose purpose;
    struct copy_request request;
    struct archive *archive;
    struct charge disk_charge;
    struct archive_transfer *transfer;
    const char *note;   /* of an eviction */
    const char *reason; /* of a pause that was asked for */
    json_t *not_carried;
    double recorded_at; /* Unix time */
    double began_at;
    struct log_context log;
};

static void saving_free(struct saving *saving)
{
    archive_transfer_cancel(saving->transfer);
    instance_end_save(saving->sandbox->instance);
    archive_release(&saving->archive);
    charge_done(&saving->disk_charge);
    json_decref(saving->not_carried);
    free(saving);
}

void saving_abandon(struct saving *saving, const struct error *cause)
{
    if (!saving)
        return;
    if (saving->purpose == FOR_COPY)
        saving->request.on_copied(saving->request.owner, NULL, NULL, NULL, cause);
    saving_free(saving);
}

/* Its code must stop at the deadline, but it is not called paused until it is on disk. */
static void leave_overdue(struct sandbox *sandbox, const struct error *failure)
{
    if (sandbox->pause_retry_at == 0) {
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id, "sandbox cannot pause yet: %s",
                    failure->message);
        sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT), "The timeout passed, but %s.",
                        failure->message);
    }
    double now = ev_now(sandbox->registry->supply.loop);
    sandbox->pause_retry_at =
        now + MIN(MAX((now - sandbox->record.ends_at) / 2, PAUSE_RETRY_MIN_SECONDS),
                  PAUSE_RETRY_MAX_SECONDS);
    struct error no_freezer;
    instance_set_frozen(sandbox->instance, true, &no_freezer);
    sandbox_settle(sandbox, NULL);
}

static void fail(struct sandbox *sandbox, enum purpose purpose, const struct error *cause)
{
    struct error err = sandbox_public_error(cause);
    error_prefix(&err, "the sandbox could not be saved");
    if (cause->code == EPROTO || (purpose == FOR_STOP && sandbox->stop.has_failed)) {
        sandbox_lose(sandbox, &err);
        return;
    }
    sandbox->stop.has_failed = purpose == FOR_STOP;
    saving_abandon(take_pointer(&sandbox->saving), &err);
    if (purpose == FOR_TIMEOUT) {
        leave_overdue(sandbox, &err);
        return;
    }
    sandbox_log_add(&sandbox->log, ENTRY_ERROR(ENTRY_FAULT), "The sandbox could not be saved: %s.",
                    cause->message);
    sandbox_settle(sandbox, &err);
}

static bool pauses(enum purpose purpose)
{
    return purpose == FOR_PAUSE || purpose == FOR_TIMEOUT;
}

/* What no archive can hold, such as a generator, is told to its owner and is not counted here. */
static const char *describe_loss(const struct archive *archive)
{
    if (!archive->has_variables)
        return "there was no memory to save its variables";
    return archive->is_partial ? "an interpreter failed or was too slow to save" : NULL;
}

/* What a finished save changes in a record. It takes and drops no reference. */
static void apply(const struct saving *saving, struct sandbox_record *record)
{
    record->archive = saving->archive;
    record->not_carried = saving->not_carried;
    record->has_unsaved_work = record->was_loaded = false;
    if (pauses(saving->purpose)) {
        record->state = SANDBOX_PAUSED;
        record->ends_at = saving->recorded_at;
        record->was_paused = true;
    }
}

/* Frozen, it could never let go. Init may have been told to fill them since its report. */
static bool holds_volume(const struct sandbox *sandbox)
{
    const struct instance *instance = sandbox->instance;
    return sandbox->record.archive->holds_volume ||
           (instance && sandbox->record.volume_mounts &&
            (instance->fills_volumes || instance->holds_ballast));
}

static void log_save(const struct saving *saving)
{
    struct sandbox_log *log = &saving->sandbox->log;
    const char *part = saving->archive->has_variables ? "" : ", and only its files were kept";
    if (pauses(saving->purpose)) {
        log_sandbox(LOG_LEVEL_INFO, log->sandbox_id, "sandbox paused");
        sandbox_log_add(log, ENTRY_INFO(ENTRY_PAUSE), "The sandbox paused: %s%s.",
                        saving->reason ?: "its timeout passed", part);
    } else if (saving->purpose == FOR_STOP) {
        log_sandbox(LOG_LEVEL_INFO, log->sandbox_id, "sandbox was saved");
        sandbox_log_add(log, ENTRY_INFO(ENTRY_SERVER),
                        "The sandbox was saved, as the server is stopping%s.", part);
    } else {
        sandbox_log_tell(log, ENTRY_WARNING(ENTRY_PAUSE),
                         "was moved to disk, as the server is short of memory%s", part);
    }
}

static void on_recorded(void *owner, const struct error *failure)
{
    struct sandbox *sandbox = owner;
    enum purpose purpose = sandbox->saving->purpose;
    if (failure) {
        fail(sandbox, purpose, failure);
        return;
    }
    archive_release(&sandbox->record.archive);
    json_decref(sandbox->record.not_carried);
    apply(sandbox->saving, &sandbox->record);
    charge_done(&sandbox->record.disk_charge);
    sandbox->record.disk_charge = sandbox->saving->disk_charge;
    sandbox->saving->disk_charge = (struct charge){ 0 };
    sandbox->disk_is_unrecorded = false;
    archive_hold(sandbox->record.archive);
    json_incref(sandbox->record.not_carried);
    sandbox->pause_retry_at = 0;
    sandbox->wake_note = sandbox->saving->note;
    const char *loss = purpose == FOR_STOP ? describe_loss(sandbox->record.archive) : NULL;
    if (loss) {
        log_sandbox(LOG_LEVEL_ERROR, sandbox->record.id, "sandbox was not saved whole: %s", loss);
        sandbox->registry->stop_loss_count++;
    }

    struct error no_freezer;
    if (!pauses(purpose) || !sandbox->record.archive->has_variables || holds_volume(sandbox) ||
        instance_set_frozen(sandbox->instance, true, &no_freezer) < 0)
        sandbox_drop_instance(sandbox);
    log_save(sandbox->saving);
    /* Only now, so that nothing has run since the archive's instant. */
    saving_free(take_pointer(&sandbox->saving));
    sandbox_settle(sandbox, NULL);
}

/* The store is told first, and the sandbox follows only if that is written. */
static int record(struct saving *saving, struct error *err)
{
    struct sandbox *sandbox = saving->sandbox;
    struct sandbox_record next = sandbox->record;
    saving->recorded_at = ev_now(sandbox->registry->supply.loop);
    apply(saving, &next);
    sandbox->recording = (struct waiter){ .on_done = on_recorded, .owner = sandbox };
    return record_write(sandbox->registry->store, &next, &sandbox->recording, err);
}

static int note_if_full(const struct error *err)
{
    if (err->code == EDQUOT || err->code == ENOSPC)
        tally_refusal(REFUSAL_STORE_FULL);
    return error_result(err);
}

/*
 * The disk has been synced, and so takes all that it will. Only a pause can be refused for it:
 * after anything else the disk would stay all the same, and the variables would be lost.
 */
static int charge_disk(struct saving *saving, struct error *err)
{
    const struct sandbox *sandbox = saving->sandbox;
    if (stored_disk_charge(sandbox->registry, &sandbox->record, &saving->disk_charge, err) < 0)
        return error_result(err);
    if (sandbox->record.disk.id && pauses(saving->purpose) &&
        archive_check_quota(saving->archive, saving->disk_charge.bytes, err) < 0)
        return note_if_full(err);
    return 0;
}

/* Time limits run on while it is braked. For an eviction or a stop, a part is worth having. */
static bool was_spoiled_by_brake(const struct saving *saving)
{
    return saving->archive->is_partial && saving->sandbox->instance->was_braked &&
           saving->purpose != FOR_MEMORY && saving->purpose != FOR_STOP;
}

static void on_transferred(void *owner, json_t *not_carried, const struct error *failure)
{
    struct saving *saving = owner;
    struct sandbox *sandbox = saving->sandbox;
    struct error err;
    LOG_WITHIN(&saving->log);
    saving->transfer = NULL;
    if (!failure && was_spoiled_by_brake(saving)) {
        fail(sandbox, saving->purpose, error_format(&err, EAGAIN, "the server is short of memory"));
        return;
    }
    if (failure)
        note_if_full(failure);
    else
        histogram_add(&tally.saves, monotonic_seconds() - saving->began_at);
    sandbox_log_not_carried(sandbox, not_carried);
    saving->not_carried = json_incref(not_carried);
    if (failure) {
        fail(sandbox, saving->purpose, failure);
    } else if (saving->purpose == FOR_COPY) {
        saving->request.on_copied(saving->request.owner, sandbox, saving->archive, not_carried,
                                  NULL);
        saving_free(take_pointer(&sandbox->saving));
        sandbox_settle(sandbox, NULL);
    } else if (charge_disk(saving, &err) < 0 || record(saving, &err) < 0) {
        fail(sandbox, saving->purpose, &err);
    }
}

/* More than a sandbox can hold: past this, code is making an archive up to fill the disk. */
static uint64_t exempt_bytes(const struct sandbox *sandbox, enum purpose purpose)
{
    return purpose == FOR_STOP ? 4 * cgroup_memory_cap_bytes(sandbox_get_limits(sandbox)) : 0;
}

static uint64_t replaced_bytes(const struct sandbox_record *record, enum purpose purpose)
{
    if (purpose == FOR_COPY)
        return 0;
    return archive_cost_bytes(record->archive) + record->disk_charge.bytes;
}

static int start(struct sandbox *sandbox, enum purpose purpose, const struct copy_request *request,
                 double seconds_for_variables, struct error *err)
{
    AUTO_FREE struct saving *saving = malloc(sizeof *saving);
    if (!saving)
        return error_errno(err, "save the sandbox");
    AUTO_ARCHIVE struct archive *archive = NULL;
    if (archive_new(sandbox->registry->store, sandbox->record.owner,
                    replaced_bytes(&sandbox->record, purpose), exempt_bytes(sandbox, purpose),
                    &archive, err) < 0 ||
        instance_set_frozen(sandbox->instance, false, err) < 0)
        return note_if_full(err);
    archive->has_variables = request->with_variables;
    archive->is_lasting = request->is_lasting;
    *saving = (struct saving){ .sandbox = sandbox,
                               .purpose = purpose,
                               .request = *request,
                               .began_at = monotonic_seconds(),
                               .log = log_current_context() };

    bool holds = purpose != FOR_COPY;
    const struct disk *disk = &sandbox->instance->disk;
    char image[IMAGE_NAME_BYTES];
    /* clang-format off */
    AUTO_JSON json_t *settings = json_pack("{sb sb sf sb ss*}",
        "hold", holds,
        "variables", request->with_variables,
        "seconds", seconds_for_variables,
        "files", purpose == FOR_COPY || !sandbox->record.disk.id,
        "image", disk->id ? image_name(disk->image, image) : NULL);
    /* clang-format on */
    struct archive_transfer_request transfer = { .archive = archive,
                                                 .settings = settings,
                                                 .has_no_deadline = purpose == FOR_STOP,
                                                 .on_done = on_transferred,
                                                 .owner = saving };
    struct archive_sockets sockets;
    if (instance_begin_save(sandbox->instance, holds, &sockets, err) < 0 ||
        archive_transfer_save(sockets, &transfer, &saving->transfer, err) < 0) {
        instance_end_save(sandbox->instance);
        return error_result(err);
    }
    saving->archive = take_pointer(&archive);
    sandbox->saving = take_pointer(&saving);
    sandbox->change = CHANGE_SAVING;
    return 0;
}

static int start_lasting(struct sandbox *sandbox, enum purpose purpose, bool with_variables,
                         double seconds_for_variables, struct error *err)
{
    struct copy_request request = { .with_variables = with_variables, .is_lasting = true };
    return start(sandbox, purpose, &request, seconds_for_variables, err);
}

int sandbox_copy(struct sandbox *sandbox, const struct copy_request *request, struct error *err)
{
    return start(sandbox, FOR_COPY, request, VARIABLES_MAX_SECONDS, err);
}

int sandbox_pause(struct sandbox *sandbox, bool with_memory, const char *reason,
                  struct waiter *waiter, struct error *err)
{
    if (start_lasting(sandbox, FOR_PAUSE, with_memory, VARIABLES_MAX_SECONDS, err) < 0)
        return error_result(err);
    sandbox->saving->reason = reason;
    waiters_add(&sandbox->waiters, waiter);
    return 0;
}

void sandbox_pause_on_timeout(struct sandbox *sandbox)
{
    struct error err;
    if (!sandbox->instance) {
        sandbox->record.state = SANDBOX_PAUSED;
        sandbox_log_tell(&sandbox->log, ENTRY_INFO(ENTRY_PAUSE), "paused: its timeout passed");
        record_write(sandbox->registry->store, &sandbox->record, NULL, &err);
        sandbox_settle(sandbox, NULL);
    } else if (!sandbox->registry->is_stopping && /* or else the stop saves it, with no quota */
               start_lasting(sandbox, FOR_TIMEOUT, sandbox->record.lifecycle.timeout_keeps_memory,
                             VARIABLES_MAX_SECONDS, &err) < 0) {
        fail(sandbox, FOR_TIMEOUT, &err);
    }
}

void sandbox_evict(struct sandbox *sandbox, bool with_variables, const char *note)
{
    if (sandbox->registry->is_stopping) {
        sandbox->stop.is_hurried = true;
        sandbox_save_for_stop(sandbox, VARIABLES_MAX_SECONDS);
        return;
    }
    struct error err;
    saving_abandon(take_pointer(&sandbox->saving),
                   error_format(&err, EAGAIN, "the server is short of memory"));
    if (start_lasting(sandbox, FOR_MEMORY, with_variables, VARIABLES_MAX_SECONDS, &err) < 0)
        fail(sandbox, FOR_MEMORY, &err);
    else
        sandbox->saving->note = note;
}

void sandbox_give_up_save(struct sandbox *sandbox)
{
    struct error err;
    error_format(&err, EAGAIN, "the server is short of memory");
    sandbox->stop.is_files_only = sandbox->saving->purpose == FOR_STOP;
    fail(sandbox, sandbox->saving->purpose, &err);
}

void sandbox_save_for_stop(struct sandbox *sandbox, double seconds_for_variables)
{
    struct error err;
    saving_abandon(take_pointer(&sandbox->saving),
                   error_format(&err, EIO, "the server is stopping"));
    sandbox->stop.began_at = monotonic_seconds();
    sandbox->stop.least_unflushed_bytes = 0;
    if (start_lasting(sandbox, FOR_STOP, !sandbox->stop.is_files_only, seconds_for_variables,
                      &err) < 0)
        fail(sandbox, FOR_STOP, &err);
}

bool sandbox_is_being_copied(const struct sandbox *sandbox)
{
    return sandbox->saving && sandbox->saving->purpose == FOR_COPY;
}

bool sandbox_is_writing(const struct sandbox *sandbox)
{
    return sandbox->saving && sandbox->saving->transfer;
}

bool sandbox_is_writing_for_stop(const struct sandbox *sandbox)
{
    return sandbox_is_writing(sandbox) && sandbox->saving->purpose == FOR_STOP;
}

double saving_began_at(const struct saving *saving)
{
    return saving->began_at;
}
