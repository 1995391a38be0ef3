#include "server/sandboxes/host_memory.h"

#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>

/* With a NULL key the file is one number. False for "max" too. */
static bool read_counter(int dir_fd, const char *path, const char *key, uint64_t *out)
{
    char text[8 * KIB];
    struct error ignored;
    if (read_text_at(dir_fd, path, text, sizeof text, &ignored) < 0)
        return false;
    if (key)
        return find_counter(text, key, out);
    text[strcspn(text, "\n")] = '\0';
    return parse_unsigned(text, UINT64_MAX, out);
}

static uint64_t cgroup_room_bytes(const struct cgroup_tree *cgroups)
{
    bool v2 = cgroups->version == CGROUP_V2;
    int fd = cgroups->hierarchies[cgroups->hierarchy_of[CGROUP_MEMORY]].own_fd;
    uint64_t limit, used, reclaimable = 0;
    if (cgroups->version == CGROUP_NONE ||
        !read_counter(fd, v2 ? "memory.max" : "memory.limit_in_bytes", NULL, &limit) ||
        limit > INT64_MAX / 2 || /* how v1 says "none" */
        !read_counter(fd, v2 ? "memory.current" : "memory.usage_in_bytes", NULL, &used))
        return UINT64_MAX;
    read_counter(fd, "memory.stat", v2 ? "inactive_file" : "total_inactive_file", &reclaimable);
    return limit + reclaimable - MIN(used, limit + reclaimable);
}

uint64_t host_memory_available_bytes(const struct cgroup_tree *cgroups)
{
    uint64_t available_kb = 0;
    read_counter(AT_FDCWD, "/proc/meminfo", "MemAvailable:", &available_kb);
    uint64_t room_bytes = cgroup_room_bytes(cgroups);
    return MIN(available_kb * KIB, room_bytes);
}
