#include "sandbox/init/usage.h"

#include "common/io.h"
#include "common/text.h"
#include "sandbox/init/memory_watch.h"

#include <stdio.h>
#include <sys/statvfs.h>

/* In /proc/PID/stat: user and system time, then the same for the children that it waited for. */
#define FIRST_TIME_FIELD 14
#define LAST_TIME_FIELD 17

static uint64_t read_ticks(int proc_fd, uint64_t pid)
{
    char path[32], text[KIB];
    struct error ignored;
    snprintf(path, sizeof path, "%ju/stat", (uintmax_t)pid);
    if (read_text_at(proc_fd, path, text, sizeof text, &ignored) < 0)
        return 0;
    uint64_t ticks = 0;
    const char *at = strrchr(text, ')'); /* ends the second field, a name that may hold anything */
    for (int field = 3; field <= LAST_TIME_FIELD && at && (at = strchr(at + 1, ' ')); field++)
        if (field >= FIRST_TIME_FIELD)
            ticks += strtoull(at, NULL, 10);
    return ticks;
}

static int measure_cpu_us(uint64_t *out, struct error *err)
{
    uint64_t ticks = 0, pid;
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    for (const struct dirent *entry; (entry = next_in_directory(proc));)
        if (parse_unsigned(entry->d_name, INT32_MAX, &pid))
            ticks += read_ticks(dirfd(proc), pid);
    if (errno)
        return error_errno(err, "list the sandbox's processes");
    *out = ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    return 0;
}

int usage_report(struct stream *stream, struct error *err)
{
    struct init *init = stream->init;
    memory_watch_prompt(init->memory_watch);
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return error_errno(err, "measure the sandbox's files");
    bool is_full = disk.f_bfree == 0 || disk.f_ffree == 0;
    if (is_full && !init->disk_was_full)
        init_report_incident(init, INCIDENT_DISK_LIMIT);
    init->disk_was_full = is_full;
    uint64_t cpu_us = 0;
    if (init->spec->cgroup_version == CGROUP_NONE && measure_cpu_us(&cpu_us, err) < 0)
        return error_result(err);
    const struct sandbox_usage usage = {
        .disk_used_bytes = (uint64_t)(disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        .disk_total_bytes = (uint64_t)disk.f_blocks * disk.f_frsize,
        .memory_bytes = memory_watch_measure(init->memory_watch),
        .cpu_us = cpu_us,
    };
    channel_send(stream->channel, MESSAGE_ACCEPTED, &usage, sizeof usage);
    return 0;
}
