#include "sandbox/init/cells/cell_processes.h"

#include "common/buffer.h"
#include "sandbox/files/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <time.h>

/* Of /proc/PID/stat, as proc(5) numbers them. */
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

pid_t process_parent(pid_t pid)
{
    char stat[KIB];
    return proc_read(pid, "stat", stat, sizeof stat) ? (pid_t)proc_stat_field(stat, FIELD_PARENT)
                                                     : 0;
}

static void list_group(pid_t kernel, bool has_shell, struct process_epoch epoch, struct buffer *out)
{
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    for (pid_t pid; proc_next_id(proc, &pid);) {
        char stat[KIB];
        if (getpgid(pid) != kernel || !proc_read(pid, "stat", stat, sizeof stat))
            continue;
        uint64_t start = proc_stat_field(stat, FIELD_START);
        struct member member = {
            .pid = pid,
            .parent = (pid_t)proc_stat_field(stat, FIELD_PARENT),
            .is_older =
                start < epoch.tick || (start == epoch.tick && (uint64_t)pid <= epoch.last_pid),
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
