#include "sandbox/confine/cgroup_gauge.h"

#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>

#define STAT_TEXT_BYTES (8 * KIB)

const char *cgroup_memory_usage_file(bool is_v2)
{
    return is_v2 ? "memory.current" : "memory.usage_in_bytes";
}

/* The active list too, as in MemAvailable: a file that is read twice stays there until needed. */
uint64_t cgroup_parse_file_cache_bytes(const char *text, bool is_v2)
{
    uint64_t inactive = 0, active = 0;
    find_counter(text, is_v2 ? "inactive_file" : "total_inactive_file", &inactive);
    find_counter(text, is_v2 ? "active_file" : "total_active_file", &active);
    return inactive + active;
}

void cgroup_gauge_init(struct cgroup_gauge *gauge, int tree_fd, bool is_v2)
{
    const int flags = O_RDONLY | O_CLOEXEC;
    *gauge = (struct cgroup_gauge){ .is_v2 = is_v2 };
    AUTO_CLOSE int ancestor_fd = -1;
    for (int fd = tree_fd; gauge->level_count < CGROUP_GAUGE_LEVELS_MAX;) {
        int usage_fd = openat(fd, cgroup_memory_usage_file(is_v2), flags);
        if (usage_fd < 0)
            break;
        gauge->levels[gauge->level_count++] = (struct gauge_files){
            .usage_fd = usage_fd,
            .limit_fd = openat(fd, is_v2 ? "memory.max" : "memory.limit_in_bytes", flags),
            .high_fd = is_v2 ? openat(fd, "memory.high", flags) : -1,
            .stat_fd = openat(fd, "memory.stat", flags),
        };
        fd = openat(fd, "..", O_PATH | O_CLOEXEC);
        close_fd(&ancestor_fd);
        ancestor_fd = fd;
    }
}

void cgroup_gauge_done(struct cgroup_gauge *gauge)
{
    while (gauge->level_count > 0) {
        struct gauge_files *files = &gauge->levels[--gauge->level_count];
        close_fd(&files->usage_fd);
        close_fd(&files->limit_fd);
        close_fd(&files->high_fd);
        close_fd(&files->stat_fd);
    }
}

/* UINT64_MAX for "max" too. */
static uint64_t read_number(int fd)
{
    char text[32], *rest = text;
    uint64_t number = UINT64_MAX;
    if (fd >= 0 && read_text(fd, text, sizeof text) == 0)
        parse_unsigned(strsep(&rest, "\n"), UINT64_MAX, &number);
    return number;
}

/*
 * Linux refreshes a group's memory.stat on a read only if it has counted enough changes, and stops
 * counting them above a group that has enough already. One unread group can thus leave those above
 * it stale for two seconds.
 */
static void refresh_counts(const struct gauge_files *files)
{
    char text[STAT_TEXT_BYTES];
    if (files->stat_fd >= 0)
        read_text(files->stat_fd, text, sizeof text);
}

bool cgroup_gauge_read(const struct cgroup_gauge *gauge, struct memory_level *level)
{
    for (size_t i = 0, unread = 0; i < gauge->level_count; i++) {
        const struct gauge_files *files = &gauge->levels[i];
        /* Past memory.high nothing is killed, but every process is throttled, the server too. */
        uint64_t max = read_number(files->limit_fd), high = read_number(files->high_fd);
        uint64_t limit = MIN(max, high);
        if (limit > INT64_MAX / 2) /* how v1 says "none" */
            continue;
        for (; unread < i; unread++)
            refresh_counts(&gauge->levels[unread]);
        unread++;
        char text[STAT_TEXT_BYTES] = "";
        uint64_t used = read_number(files->usage_fd);
        if (used == UINT64_MAX ||
            (files->stat_fd >= 0 && read_text(files->stat_fd, text, sizeof text) < 0))
            return false;
        uint64_t cache = cgroup_parse_file_cache_bytes(text, gauge->is_v2);
        used -= MIN(used, cache);
        level->total_bytes = MIN(level->total_bytes, limit);
        level->available_bytes = MIN(level->available_bytes, limit - MIN(used, limit));
    }
    return true;
}
