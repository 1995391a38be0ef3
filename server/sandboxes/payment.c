#include "server/sandboxes/payment.h"

#include "server/base/tally.h"
#include "server/sandboxes/saving.h"

#define GROWING_KILLS_MAX 3
/* Enough to kill an interpreter until init gives up restoring it. */
#define KILLS_MAX 8
#define PATIENCE_MIN_SECONDS 60.0
#define SLOWEST_BYTES_PER_SECOND 2e7

static const char moved[] =
    "The sandbox was moved to disk and back, because " MEMORY_SHORTAGE_CAUSE ".";
static const char moved_files[] =
    "The sandbox was moved to disk and back, because " MEMORY_SHORTAGE_CAUSE
    ". Its files are kept, but there was no room to save its variables.";
static const char went_back[] = "The sandbox is back where it was last paused or saved. Its later "
                                "work was lost, because " MEMORY_SHORTAGE_CAUSE ".";
static const char kept_files[] =
    "The sandbox was started again, because " MEMORY_SHORTAGE_CAUSE
    ". Its files are kept. Its running programs were lost, and so were its variables, except as "
    "they were when it was last paused or saved.";

static void note(struct sandbox *sandbox, const char *consequence)
{
    tally_incident(INCIDENT_SERVER_MEMORY, sandbox->record.id, sandbox->log.last_request_id);
    sandbox_log_tell(
        &sandbox->log, ENTRY_WARNING(ENTRY_LIMIT, json_pack("{ss}", "limit", "server_memory")),
        "holds %ju MB, with any files in memory, and the server is short of memory: %s",
        (uintmax_t)(sandbox->memory.charge.bytes / MIB), consequence);
}

static void kill_largest_process(struct sandbox *sandbox)
{
    sandbox->memory.payment.kill_count++;
    note(sandbox, "its largest process is killed");
    instance_demand_memory(sandbox->instance, DEMAND_LARGEST_PROCESS);
}

static void end_work(struct sandbox *sandbox)
{
    sandbox->memory.payment.work_was_ended = true;
    note(sandbox, "its running cells and programs are ended");
    instance_demand_memory(sandbox->instance, DEMAND_ALL_WORK);
}

static void evict(struct sandbox *sandbox, bool with_variables)
{
    note(sandbox, with_variables ? "it is moved to disk" : "its files are moved to disk");
    sandbox_evict(sandbox, with_variables, with_variables ? moved : moved_files);
}

void payment_take_gently(struct sandbox *sandbox)
{
    if (sandbox_can_give_way(sandbox))
        sandbox_give_memory_back(sandbox);
    else if (sandbox->is_hidden)
        payment_take_all(sandbox);
    else if (sandbox->change == CHANGE_NONE)
        evict(sandbox, true);
}

void payment_take_all(struct sandbox *sandbox)
{
    struct error err;
    error_format(&err, EAGAIN, MEMORY_SHORTAGE_CAUSE);
    if (!record_is_stored(&sandbox->record))
        registry_remember_ending(sandbox->registry, sandbox->record.id);
    else if (sandbox_has_work_to_lose(sandbox))
        sandbox->wake_note = sandbox->record.disk.id ? kept_files : went_back;
    sandbox_lose(sandbox, &err);
}

void payment_take(struct sandbox *sandbox, bool is_growing)
{
    struct payment *payment = &sandbox->memory.payment;
    struct cgroup_charge charge = sandbox->memory.charge;
    /* Killing frees no file. */
    bool can_kill = sandbox->change == CHANGE_NONE && !sandbox->instance->is_frozen;
    bool killing_helps = can_kill && charge.process_bytes > charge.bytes / 2;
    bool can_evict = !sandbox->launch && !sandbox->is_hidden && payment->eviction_count < 2;
    /* One that is not growing has its processes killed only as a last resort. */
    unsigned kills_max = !can_evict ? KILLS_MAX : is_growing ? GROWING_KILLS_MAX : 0;
    if (sandbox_can_give_way(sandbox))
        sandbox_give_memory_back(sandbox);
    else if (killing_helps && payment->kill_count < kills_max)
        kill_largest_process(sandbox);
    else if (can_kill && (is_growing || sandbox->instance->stream_count > 0) &&
             !payment->work_was_ended)
        end_work(sandbox);
    else if (can_evict)
        evict(sandbox, payment->eviction_count++ == 0);
    else
        payment_take_all(sandbox);
}

bool payment_is_overdue(const struct sandbox *sandbox)
{
    double seconds =
        PATIENCE_MIN_SECONDS + (double)sandbox->memory.charge.bytes / SLOWEST_BYTES_PER_SECOND;
    return !sandbox->registry->is_stopping && sandbox->memory.payment.seconds > seconds;
}
