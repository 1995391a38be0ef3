#include "server/sandboxes/waking.h"

#include "server/base/log.h"
#include "server/sandboxes/launch.h"
#include "server/sandboxes/room.h"
#include "server/sandboxes/tuning.h"

static const char went_back[] = "The sandbox is back where it was last paused or saved. It had run "
                                "on from there, and that work was lost when it or the server died.";
static const char lost_memory[] =
    "The sandbox was started again, because it or the server died. Its files are kept. Its "
    "variables, its other contexts and its running programs were lost.";
static const char lost_later_memory[] =
    "The sandbox was started again, because it or the server died. Its files are kept, but its "
    "variables and contexts are back where it was last paused or saved, and so may be older than "
    "the files. Its running programs were lost.";

/* On a full disk the sandbox must still run, since that is how its owner gets the work out. */
static void on_recorded(void *owner, const struct error *failure)
{
    struct sandbox *sandbox = owner;
    if (failure)
        log_sandbox(LOG_LEVEL_WARNING, sandbox->record.id,
                    "the store does not know that the sandbox runs: %s", failure->message);
    /* Until it knows, it takes the archive to be as new as the disk. */
    sandbox->disk_is_unrecorded = failure && sandbox->record.disk.id;
    struct error err;
    if (instance_set_frozen(sandbox->instance, false, &err) < 0)
        sandbox_lose(sandbox, &err);
    else
        sandbox_settle(sandbox, NULL);
}

/*
 * The archive stays, to fall back on. The record must say that it is no longer the latest state,
 * before frozen processes go on and change the disk.
 */
static void on_awake(struct sandbox *sandbox)
{
    if (sandbox->record.state == SANDBOX_PAUSED)
        sandbox_begin_run(sandbox, sandbox->resume_timeout_seconds);
    sandbox->record.has_unsaved_work = true;
    sandbox->wake_note = NULL;
    sandbox_log_tell(&sandbox->log, ENTRY_INFO(ENTRY_RESUME), "resumed");

    struct error err;
    sandbox->recording = (struct waiter){ .on_done = on_recorded, .owner = sandbox };
    if (record_write(sandbox->registry->store, &sandbox->record, &sandbox->recording, &err) < 0)
        on_recorded(sandbox, &err);
}

static const char *describe_loss(const struct sandbox_record *record, bool with_variables)
{
    if (!record->has_unsaved_work)
        return NULL;
    if (!record->disk.id)
        return went_back;
    return with_variables && record->archive && record->archive->has_variables ? lost_later_memory
                                                                               : lost_memory;
}

static int restore(struct sandbox *sandbox, bool with_variables, struct error *err)
{
    const struct sandbox_record *record = &sandbox->record;
    AUTO_JSON json_t *tuning = NULL;
    if (tuning_read(record->metadata, &record->settings->limits, &tuning, err) < 0 ||
        room_make(sandbox, err) < 0)
        return error_result(err);
    struct launch_request request = {
        .tuning = tuning,
        .envs = record->envs,
        .archive = record->archive,
        .with_variables = with_variables,
        .note = sandbox->wake_note ?: describe_loss(record, with_variables),
        .on_launched = on_awake,
    };
    return launch_start(sandbox, &request, err);
}

int sandbox_resume(struct sandbox *sandbox, const struct resume_request *request,
                   struct waiter *waiter, struct error *err)
{
    if (room_check_quota(sandbox->registry, request->key, sandbox, err) < 0 ||
        (sandbox->instance && room_check_share(sandbox, err) < 0))
        return error_result(err);
    if (sandbox->instance && !request->with_memory)
        sandbox_give_memory_back(sandbox);
    if (!sandbox->instance && restore(sandbox, request->with_memory, err) < 0)
        return error_result(err);

    sandbox->resume_timeout_seconds = request->timeout_seconds;
    sandbox->change = CHANGE_STARTING;
    waiters_add(&sandbox->waiters, waiter);
    if (!sandbox->launch)
        on_awake(sandbox);
    return 0;
}

bool sandbox_is_ready(const struct sandbox *sandbox, enum need need)
{
    if (!sandbox || need == NEED_NOTHING)
        return true;
    if (sandbox->change != CHANGE_NONE)
        return false;
    if (sandbox->record.state == SANDBOX_PAUSED)
        return need == NEED_RUNNING_OR_PAUSED;
    return sandbox->instance && (need != NEED_RUNNING || !sandbox->disk_is_unrecorded);
}

static int resume_for_traffic(const struct keys *keys, struct sandbox *sandbox,
                              struct waiter *waiter, struct error *err)
{
    struct resume_request request = {
        .key = keys_find_hash(keys, sandbox->record.owner),
        .timeout_seconds = sandbox_timeout_on_use(sandbox),
        .with_memory = true,
    };
    const struct sandbox_record *record = &sandbox->record;
    /* A crash is not a choice to keep only the files. */
    bool is_files_only = !sandbox->instance && record->archive && !record->archive->has_variables &&
                         !(record->disk.id && record->has_unsaved_work);
    if (request.key && record->lifecycle.resumes_on_use && !is_files_only)
        return sandbox_resume(sandbox, &request, waiter, err);
    sandbox_not_found(err);
    return error_advise(err, "It is paused; connect to it to resume it");
}

/* Another's failed save is nothing to this request, but a failed start would only be repeated. */
static void on_settled(void *owner, const struct error *outcome)
{
    struct wake_waiter *waiter = owner;
    waiter->on_done(waiter->owner, waiter->awaits_start ? outcome : NULL);
}

int sandbox_await(struct sandbox *sandbox, const struct keys *keys, bool is_traffic,
                  struct wake_waiter *waiter, struct error *err)
{
    if (registry_check_serving(sandbox->registry, err) < 0)
        return error_result(err);
    waiter->waiter = (struct waiter){ .on_done = on_settled, .owner = waiter };
    waiter->awaits_start = sandbox->change != CHANGE_SAVING;
    if (sandbox->change == CHANGE_NONE && sandbox->record.state == SANDBOX_PAUSED) {
        if (is_traffic)
            return resume_for_traffic(keys, sandbox, &waiter->waiter, err);
        return error_set(err, EALREADY, "the sandbox %s is paused; connect to it to resume it",
                         sandbox->record.id);
    }
    if (sandbox->change == CHANGE_NONE && sandbox->instance)
        return sandbox_record_disk(sandbox, &waiter->waiter, err);
    /* It runs, as clients see it, but has no instance. Its deadline stands. */
    if (sandbox->change == CHANGE_NONE && restore(sandbox, true, err) < 0)
        return error_result(err);
    waiters_add(&sandbox->waiters, &waiter->waiter);
    return 0;
}
