#include "server/sandboxes/host_memory.h"

#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>

bool host_memory_read(const struct cgroup_tree *cgroups, struct memory_level *out)
{
    char text[KIB];
    struct error ignored;
    uint64_t total_kb = 0, available_kb = 0;
    if (read_text_at(AT_FDCWD, "/proc/meminfo", text, sizeof text, &ignored) < 0 ||
        !find_counter(text, "MemTotal:", &total_kb) ||
        !find_counter(text, "MemAvailable:", &available_kb))
        return false;
    struct memory_level level = { total_kb * KIB, available_kb * KIB };
    if (!cgroup_gauge_read(&cgroups->gauge, &level))
        return false;
    *out = level;
    return true;
}

uint64_t host_memory_available_bytes(const struct cgroup_tree *cgroups)
{
    struct memory_level level = { 0 };
    host_memory_read(cgroups, &level);
    return level.available_bytes;
}
