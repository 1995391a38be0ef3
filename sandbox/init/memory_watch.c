#include "sandbox/init/memory_watch.h"

#include "common/io.h"
#include "common/text.h"
#include "sandbox/init/command.h"
#include "sandbox/init/context.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/shm.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define BUSY_INTERVAL_SECONDS 0.025
#define IDLE_MAX_INTERVAL_SECONDS 10.0
#define GROWTH_BYTES MIB
/* Without a cgroup a look walks page tables. It may take this share of the time at most. */
#define MAX_DUTY 0.05
/* How long after Linux counts a kill its victim may still be exiting. */
#define OOM_EXIT_SECONDS 5.0

struct memory_watch {
    struct init *init;
    ev_timer timer;
    bool busy;
    uint64_t last_used_bytes;
    uint64_t oom_kills;
    double last_oom_kill_at;
    int victim_fd; /* a pidfd: its memory is not free until it has exited */
};

struct survey {
    uint64_t total_bytes;
    uint64_t largest_bytes;
    pid_t largest;
};

static bool read_process_file(uint64_t pid, const char *name, char *text, size_t capacity)
{
    char path[64];
    struct error ignored;
    snprintf(path, sizeof path, "/proc/%ju/%s", (uintmax_t)pid, name);
    return read_text_at(AT_FDCWD, path, text, capacity, &ignored) == 0;
}

static void survey_process(struct survey *survey, uint64_t pid)
{
    char text[4 * KIB];
    uint64_t anonymous_kb = 0, shared_kb = 0, own_kb = 0;
    if (read_process_file(pid, "smaps_rollup", text, sizeof text)) {
        find_counter(text, "Pss_Anon:", &anonymous_kb);
        find_counter(text, "Pss_Shmem:", &shared_kb);
        find_counter(text, "Private_Dirty:", &own_kb);
    } else if (read_process_file(pid, "status", text, sizeof text)) {
        /* A process can hide the precise figures. It then answers for all that it maps. */
        find_counter(text, "RssAnon:", &anonymous_kb);
        find_counter(text, "RssShmem:", &shared_kb);
        own_kb = anonymous_kb + shared_kb;
    }
    survey->total_bytes += (anonymous_kb + shared_kb) * KIB;
    if (own_kb * KIB > survey->largest_bytes) {
        survey->largest_bytes = own_kb * KIB;
        survey->largest = (pid_t)pid;
    }
}

static struct survey survey_processes(void)
{
    struct survey survey = { 0 };
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    uint64_t pid;
    for (const struct dirent *entry; proc && (entry = readdir(proc));)
        if (parse_unsigned(entry->d_name, INT32_MAX, &pid) && pid != 1)
            survey_process(&survey, pid);
    return survey;
}

/* The cgroup counts each page once, and none that is still shared with the template. */
static uint64_t measure_used_bytes(const struct memory_watch *watch)
{
    enum cgroup_version version = watch->init->spec->cgroup_version;
    char text[8 * KIB];
    struct statvfs disk;
    uint64_t anonymous, shared;
    if (version == CGROUP_NONE || read_text(INIT_MEMORY_STAT_FD, text, sizeof text) < 0 ||
        !find_counter(text, version == CGROUP_V1 ? "rss" : "anon", &anonymous) ||
        !find_counter(text, "shmem", &shared) || statvfs("/", &disk) < 0)
        return survey_processes().total_bytes;
    uint64_t files = (uint64_t)(disk.f_blocks - disk.f_bfree) * disk.f_frsize;
    return anonymous + shared - MIN(shared, files);
}

/* System V segments outlive their users. Once marked, they go with the last of them. */
static void mark_segments_for_removal(void)
{
    struct shmid_ds segment;
    struct shm_info totals;
    int last_index = shmctl(0, SHM_INFO, (struct shmid_ds *)&totals);
    for (int index = 0; index <= last_index; index++) {
        int id = shmctl(index, SHM_STAT_ANY, &segment);
        if (id >= 0)
            shmctl(id, IPC_RMID, NULL);
    }
}

static void kill_largest(struct memory_watch *watch)
{
    mark_segments_for_removal();
    pid_t victim = survey_processes().largest;
    if (victim == 0 || (watch->victim_fd = pidfd_open(victim, 0)) < 0)
        return;
    bool is_claimed = commands_claim_memory_victim(watch->init, victim);
    pidfd_send_signal(watch->victim_fd, SIGKILL, NULL, 0);
    if (!is_claimed)
        context_report_memory_kill(watch->init->context, victim);
}

static bool victim_is_dying(struct memory_watch *watch)
{
    if (watch->victim_fd >= 0 && wait_readable(watch->victim_fd, 0) == 0)
        close_fd(&watch->victim_fd);
    return watch->victim_fd >= 0;
}

/* The cgroup also counts init's buffers, which are not the user's doing. */
static uint64_t measure_init_bytes(const struct memory_watch *watch)
{
    struct survey survey = { 0 };
    if (watch->init->spec->cgroup_version != CGROUP_NONE)
        survey_process(&survey, 1);
    return survey.largest_bytes;
}

static bool notice_oom_kills(struct memory_watch *watch)
{
    char text[KIB];
    uint64_t before = watch->oom_kills;
    if (watch->init->spec->cgroup_version != CGROUP_NONE &&
        read_text(INIT_OOM_COUNT_FD, text, sizeof text) == 0)
        find_counter(text, "oom_kill", &watch->oom_kills);
    if (watch->oom_kills > before)
        watch->last_oom_kill_at = ev_time();
    return watch->oom_kills > before;
}

void memory_watch_check(struct memory_watch *watch)
{
    /* Linux does not name its victim. If that may be a command, no cell is blamed for it. */
    if (notice_oom_kills(watch) && !commands_are_running(watch->init))
        context_report_memory_kill(watch->init->context, MEMORY_VICTIM_UNKNOWN);
    if (victim_is_dying(watch))
        return;
    watch->last_used_bytes = measure_used_bytes(watch);
    uint64_t limit_bytes = watch->init->spec->limits.memory_mb * (uint64_t)MIB;
    if (watch->last_used_bytes > limit_bytes &&
        watch->last_used_bytes > limit_bytes + measure_init_bytes(watch))
        kill_largest(watch);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct memory_watch *watch = timer->data;
    uint64_t before = watch->last_used_bytes;
    double started = ev_time();
    memory_watch_check(watch);
    double shortest = MAX(BUSY_INTERVAL_SECONDS, MIN((ev_time() - started) / MAX_DUTY, 1.0));

    bool active = watch->busy || commands_are_running(watch->init) || watch->victim_fd >= 0 ||
                  watch->last_used_bytes > before + GROWTH_BYTES;
    timer->repeat = active ? shortest : MIN(2 * timer->repeat, IDLE_MAX_INTERVAL_SECONDS);
    ev_timer_again(loop, timer);
}

int memory_watch_new(struct init *init, struct memory_watch **out, struct error *err)
{
    struct memory_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return error_errno(err, "create the memory watch");
    *watch = (struct memory_watch){ .init = init, .victim_fd = -1 };
    ev_init(&watch->timer, on_timer);
    watch->timer.data = watch;
    *out = watch;
    return 0;
}

void memory_watch_wake(struct memory_watch *watch)
{
    if (!ev_is_active(&watch->timer) || watch->timer.repeat > BUSY_INTERVAL_SECONDS) {
        watch->timer.repeat = BUSY_INTERVAL_SECONDS;
        ev_timer_again(watch->init->loop, &watch->timer);
    }
}

void memory_watch_set_busy(struct memory_watch *watch, bool busy)
{
    watch->busy = busy;
    if (busy)
        memory_watch_wake(watch);
}

bool memory_watch_explains(struct memory_watch *watch, int wait_status)
{
    notice_oom_kills(watch);
    return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL &&
           ev_time() - watch->last_oom_kill_at < OOM_EXIT_SECONDS;
}
