#include "sandbox/init/cells/cell_processes.h"

#include "common/buffer.h"
#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

/* Of /proc/PID/stat, as proc(5) numbers them. */
#define FIELD_NAME 2
#define FIELD_PARENT 4
#define FIELD_START 22

struct member {
    pid_t pid, parent;
    bool is_interpreter, is_older, is_spared;
};

struct process_epoch process_epoch_now(void)
{
    char load[128];
    struct error ignored;
    const char *last = read_text_at(AT_FDCWD, "/proc/loadavg", load, sizeof load, &ignored) < 0
                           ? NULL
                           : strrchr(load, ' ');
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    long rate = sysconf(_SC_CLK_TCK);
    return (struct process_epoch){
        .tick = (uint64_t)(now.tv_sec * rate + now.tv_nsec / (1000000000 / rate)),
        .last_pid = last ? strtoull(last, NULL, 10) : 0,
    };
}

static uint64_t read_field(const char *stat, int number)
{
    const char *at = strrchr(stat, ')');
    for (int field = FIELD_NAME; at && field < number; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static void list_group(pid_t kernel, bool has_shell, struct process_epoch epoch, struct buffer *out)
{
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    for (const struct dirent *entry; (entry = next_in_directory(proc));) {
        char path[32], stat[KIB];
        struct error ignored;
        uint64_t pid;
        if (!parse_unsigned(entry->d_name, INT32_MAX, &pid) || getpgid((pid_t)pid) != kernel)
            continue;
        snprintf(path, sizeof path, "/proc/%d/stat", (pid_t)pid);
        if (read_text_at(AT_FDCWD, path, stat, sizeof stat, &ignored) < 0)
            continue;
        uint64_t start = read_field(stat, FIELD_START);
        struct member member = {
            .pid = (pid_t)pid,
            .parent = (pid_t)read_field(stat, FIELD_PARENT),
            .is_older = start < epoch.tick || (start == epoch.tick && pid <= epoch.last_pid),
        };
        member.is_interpreter = member.pid == kernel || (has_shell && member.parent == kernel);
        if (buffer_append(out, &member, sizeof member) < 0)
            break;
    }
    /* With a part of the list, some of the cell's own would run on. */
    if (errno)
        buffer_done(out);
}

static const struct member *find(const struct member *members, size_t count, pid_t pid)
{
    for (size_t i = 0; i < count; i++)
        if (members[i].pid == pid)
            return &members[i];
    return NULL;
}

static bool is_spared(const struct member *members, size_t count, const struct member *member)
{
    for (size_t depth = 0; depth < count && member && !member->is_interpreter; depth++) {
        if (member->is_older)
            return true;
        member = find(members, count, member->parent);
    }
    return false;
}

bool cell_processes_interrupt(pid_t kernel, bool has_shell, struct process_epoch cell_start)
{
    AUTO_BUFFER struct buffer list = { 0 }; /* --max-pids bounds it */
    list_group(kernel, has_shell, cell_start, &list);
    struct member *members = (struct member *)(void *)list.memory;
    size_t count = buffer_size(&list) / sizeof *members;
    bool spares_any = false;
    for (size_t i = 0; i < count; i++)
        spares_any |= members[i].is_spared = is_spared(members, count, &members[i]);
    if (!spares_any)
        return false;

    /* The interpreter goes first, or it could take its child's death for the end of a step. */
    kill(kernel, SIGINT);
    for (size_t i = 0; i < count; i++)
        if (members[i].is_interpreter && members[i].pid != kernel)
            kill(members[i].pid, SIGINT);
    for (size_t i = 0; i < count; i++)
        if (!members[i].is_interpreter && !members[i].is_spared)
            kill(members[i].pid, SIGINT);
    return true;
}
