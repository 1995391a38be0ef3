#include "sandbox/init/usage.h"

#include "sandbox/init/core/memory_watch.h"
#include "sandbox/init/core/process_totals.h"

#include <sys/statvfs.h>

int usage_report(struct job_stream *stream, const struct executions *history, struct error *err)
{
    struct init *init = stream->init;
    memory_watch_prompt(init->memory_watch);
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return error_errno(err, "measure the sandbox's files");
    init_report_if_disk_filled(init);
    struct process_totals totals = { 0 };
    if (init->spec->cgroup_version == CGROUP_NONE && process_totals_take(NULL, &totals, err) < 0)
        return error_result(err);
    const struct sandbox_usage usage = {
        .disk_used_bytes = (uint64_t)(disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        .disk_total_bytes = (uint64_t)disk.f_blocks * disk.f_frsize,
        .memory_bytes = memory_watch_measure(init->memory_watch),
        .cpu_us =
            (totals.user_ticks + totals.system_ticks) * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK),
        .detached_cells = executions_count_detached(history),
    };
    channel_send(stream->channel, MESSAGE_ACCEPTED, &usage, sizeof usage);
    return 0;
}
