/* One sandbox's group. cgroup_tree.c makes the subtree that holds them. */
#include "sandbox/confine/cgroup.h"

#include "common/io.h"
#include "common/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define GROUP_PREFIX "sandbox-"
#define CPU_PERIOD_US 100000U
#define V1_NETWORK_BUFFER_BYTES (64 * MIB)
/* Init's buffers, and what Linux allocates on the sandbox's behalf. */
#define OVERHEAD_MB 128
#define STAT_TEXT_BYTES (8 * KIB)

struct group {
    const struct cgroup_tree *tree;
    char name[CGROUP_NAME_BYTES + sizeof "/" CGROUP_FROZEN_GROUP];
};

static struct group name_group(const struct cgroup_tree *tree, uint64_t serial)
{
    struct group group = { .tree = tree };
    snprintf(group.name, sizeof group.name, GROUP_PREFIX "%" PRIu64, serial);
    return group;
}

static struct group name_frozen_group(const struct cgroup_tree *tree, uint64_t serial)
{
    struct group group = { .tree = tree };
    snprintf(group.name, sizeof group.name, GROUP_PREFIX "%" PRIu64 "/" CGROUP_FROZEN_GROUP,
             serial);
    return group;
}

static int freezer_tree_fd(const struct cgroup_tree *tree)
{
    return tree->hierarchies[tree->hierarchy_of[CGROUP_FREEZER]].tree_fd;
}

static int open_file(const struct group *group, size_t hierarchy, const char *file, int flags,
                     struct error *err)
{
    char path[3 * CGROUP_NAME_BYTES];
    snprintf(path, sizeof path, "%s/%s", group->name, file);
    int fd = openat(group->tree->hierarchies[hierarchy].tree_fd, path, flags | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open the cgroup file %s", path) : fd;
}

static int set_text(const struct group *group, enum cgroup_controller controller, const char *file,
                    const char *text, struct error *err)
{
    AUTO_CLOSE int fd =
        open_file(group, group->tree->hierarchy_of[controller], file, O_WRONLY, err);
    if (fd < 0)
        return error_result(err);
    if (write_all(fd, text, strlen(text)) < 0)
        return error_errno(err, "set the cgroup's %s to %s", file, text);
    return 0;
}

static int set(const struct group *group, enum cgroup_controller controller, const char *file,
               uint64_t value, struct error *err)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return set_text(group, controller, file, text, err);
}

/* v1 counts TCP and UDP buffers apart from other memory, and only once they have a limit. */
static int limit_v1_network_buffers(const struct group *group, struct error *err)
{
    int result =
        set(group, CGROUP_MEMORY, "memory.kmem.tcp.limit_in_bytes", V1_NETWORK_BUFFER_BYTES, err);
    return result == -ENOENT ? 0 : result;
}

static int limit_cpu(const struct group *group, uint64_t millicpus, struct error *err)
{
    /* A new group's period is the default one under both versions. */
    uint64_t quota_us = millicpus * CPU_PERIOD_US / 1000;
    if (group->tree->version == CGROUP_V2)
        return set(group, CGROUP_CPU, "cpu.max", quota_us, err);
    /* v1 refuses a quota above an ancestor's, and that lower one then holds the sandbox too. */
    int result = set(group, CGROUP_CPU, "cpu.cfs_quota_us", quota_us, err);
    return result == -EINVAL ? 0 : result;
}

static int set_limits(const struct group *group, const struct sandbox_limits *limits,
                      struct error *err)
{
    bool v2 = group->tree->version == CGROUP_V2;
    uint64_t cap = cgroup_memory_cap_bytes(limits);
    if (set(group, CGROUP_MEMORY, v2 ? "memory.max" : "memory.limit_in_bytes", cap, err) < 0 ||
        set(group, CGROUP_PIDS, "pids.max", limits->max_pids, err) < 0 ||
        limit_cpu(group, limits->millicpus, err) < 0 ||
        (!v2 && limit_v1_network_buffers(group, err) < 0))
        return error_result(err);

    /* Swapped pages would escape the count. The file is absent where Linux cannot limit swap. */
    int result = v2 ? set(group, CGROUP_MEMORY, "memory.swap.max", 0, err)
                    : set(group, CGROUP_MEMORY, "memory.memsw.limit_in_bytes", cap, err);
    if (!v2 && result == -ENOENT)
        return set(group, CGROUP_MEMORY, "memory.swappiness", 0, err);
    return result == -ENOENT ? 0 : result;
}

static int keep(int fd, int *fds, size_t *fd_count)
{
    if (fd >= 0)
        fds[(*fd_count)++] = fd;
    return fd;
}

int cgroup_create(const struct cgroup_tree *tree, uint64_t serial,
                  const struct sandbox_limits *limits, int fds[CGROUP_MAX_FDS], size_t *fd_count,
                  struct error *err)
{
    if (tree->version == CGROUP_NONE)
        return 0;
    struct group group = name_group(tree, serial);
    for (size_t i = 0; i < tree->hierarchy_count; i++)
        if (mkdirat(tree->hierarchies[i].tree_fd, group.name, 0755) < 0)
            return error_errno(err, "create the cgroup %s", group.name);

    bool v2 = tree->version == CGROUP_V2;
    size_t memory = tree->hierarchy_of[CGROUP_MEMORY];
    const char *oom_count = v2 ? "memory.events" : "memory.oom_control";
    const char *cap_report = v2 ? "memory.events" : "memory.max_usage_in_bytes";
    if (set_limits(&group, limits, err) < 0 ||
        keep(open_file(&group, memory, "memory.stat", O_RDONLY, err), fds, fd_count) < 0 ||
        keep(open_file(&group, memory, oom_count, O_RDONLY, err), fds, fd_count) < 0 ||
        keep(open_file(&group, memory, cap_report, O_RDONLY, err), fds, fd_count) < 0)
        return error_result(err);

    /* A lone thread that writes to "tasks" skips the host-wide lock that "cgroup.procs" takes. */
    for (size_t i = 0; i < tree->hierarchy_count; i++) {
        int fd = v2 ? open_file(&group, i, ".", O_RDONLY | O_DIRECTORY, err)
                    : open_file(&group, i, "tasks", O_WRONLY, err);
        if (keep(fd, fds, fd_count) < 0)
            return fd;
    }
    return 0;
}

int cgroup_remove(const struct cgroup_tree *tree, uint64_t serial)
{
    struct group group = name_group(tree, serial);
    int result = 0;
    if (cgroup_can_freeze(tree))
        unlinkat(freezer_tree_fd(tree), name_frozen_group(tree, serial).name, AT_REMOVEDIR);
    for (size_t i = 0; i < tree->hierarchy_count; i++)
        if (unlinkat(tree->hierarchies[i].tree_fd, group.name, AT_REMOVEDIR) < 0 && errno != ENOENT)
            result = -errno;
    return result;
}

void cgroup_list(const struct cgroup_tree *tree, void (*visit)(void *owner, uint64_t serial),
                 void *owner)
{
    for (size_t i = 0; i < tree->hierarchy_count; i++) {
        AUTO_CLOSEDIR DIR *groups = open_directory_at(tree->hierarchies[i].tree_fd, ".");
        for (const struct dirent *entry; (entry = next_in_directory(groups));) {
            const char *number = skip_prefix(entry->d_name, GROUP_PREFIX);
            uint64_t serial;
            if (number && parse_unsigned(number, UINT64_MAX, &serial))
                visit(owner, serial);
        }
    }
}

bool cgroup_can_freeze(const struct cgroup_tree *tree)
{
    return tree->has[CGROUP_FREEZER];
}

static int set_frozen(const struct group *group, bool frozen, struct error *err)
{
    if (group->tree->version == CGROUP_V2)
        return set(group, CGROUP_FREEZER, "cgroup.freeze", frozen, err);
    return set_text(group, CGROUP_FREEZER, "freezer.state", frozen ? "FROZEN" : "THAWED", err);
}

int cgroup_set_frozen(const struct cgroup_tree *tree, uint64_t serial, bool frozen,
                      struct error *err)
{
    if (!cgroup_can_freeze(tree))
        return error_set(err, ENOSYS, "the server has no cgroup freezer");
    struct group group = name_group(tree, serial);
    return set_frozen(&group, frozen, err);
}

/*
 * Init has another uid, to which an unprivileged server cannot give a file. So the mode lets anyone
 * use it, and only the server can reach it by its path, through the subtree's folder.
 */
static int open_handle(const struct group *group, const char *file, mode_t mode, int *out,
                       struct error *err)
{
    char path[3 * CGROUP_NAME_BYTES];
    snprintf(path, sizeof path, "%s/%s", group->name, file);
    int tree_fd = freezer_tree_fd(group->tree);
    if (fchmodat(tree_fd, path, mode, 0) < 0 ||
        (*out = openat(tree_fd, path, O_PATH | O_CLOEXEC)) < 0)
        return error_errno(err, "open the cgroup file %s", path);
    return 0;
}

int cgroup_open_freezer(const struct cgroup_tree *tree, uint64_t serial,
                        int handles[FREEZER_FD_COUNT], struct error *err)
{
    struct group own = name_group(tree, serial), frozen = name_frozen_group(tree, serial);
    bool v2 = tree->version == CGROUP_V2;
    if (mkdirat(freezer_tree_fd(tree), frozen.name, 0755) < 0 && errno != EEXIST)
        return error_errno(err, "create the cgroup %s", frozen.name);
    if (set_frozen(&frozen, true, err) < 0 ||
        open_handle(&own, "cgroup.procs", 0646, &handles[FREEZER_FD_OWN_PROCS], err) < 0 ||
        open_handle(&frozen, "cgroup.procs", 0646, &handles[FREEZER_FD_FROZEN_PROCS], err) < 0)
        return error_result(err);
    return open_handle(&frozen, v2 ? "cgroup.events" : "freezer.state", v2 ? 0444 : 0646,
                       &handles[FREEZER_FD_STATE], err);
}

bool cgroup_has_freezer(const struct cgroup_tree *tree, uint64_t serial)
{
    return cgroup_can_freeze(tree) &&
           faccessat(freezer_tree_fd(tree), name_frozen_group(tree, serial).name, F_OK, 0) == 0;
}

int cgroup_release_freezer(const struct cgroup_tree *tree, uint64_t serial, struct error *err)
{
    struct group frozen = name_frozen_group(tree, serial);
    return set_frozen(&frozen, false, err);
}

int cgroup_limit_pids(const struct cgroup_tree *tree, uint64_t serial, uint32_t count,
                      struct error *err)
{
    struct group group = name_group(tree, serial);
    return tree->version == CGROUP_NONE ? 0 : set(&group, CGROUP_PIDS, "pids.max", count, err);
}

static int get_text(const struct group *group, enum cgroup_controller controller, const char *file,
                    char text[STAT_TEXT_BYTES], struct error *err)
{
    AUTO_CLOSE int fd =
        open_file(group, group->tree->hierarchy_of[controller], file, O_RDONLY, err);
    if (fd < 0)
        return error_result(err);
    if (read_text(fd, text, STAT_TEXT_BYTES) < 0)
        return error_errno(err, "read the cgroup's %s", file);
    return 0;
}

static bool parse_cpu_us(char *text, bool v2, uint64_t *out)
{
    if (v2)
        return find_counter(text, "usage_usec", out);
    uint64_t nanoseconds;
    if (!parse_unsigned(strsep(&text, "\n"), UINT64_MAX, &nanoseconds))
        return false;
    *out = nanoseconds / 1000;
    return true;
}

int cgroup_read_cpu_us(const struct cgroup_tree *tree, uint64_t serial, uint64_t *out,
                       struct error *err)
{
    if (!tree->has[CGROUP_CPUACCT])
        return error_set(err, ENOSYS, "the server has no cgroup that counts CPU time");
    struct group group = name_group(tree, serial);
    bool v2 = tree->version == CGROUP_V2;
    char text[STAT_TEXT_BYTES];
    if (get_text(&group, CGROUP_CPUACCT, v2 ? "cpu.stat" : "cpuacct.usage", text, err) < 0)
        return error_result(err);
    if (!parse_cpu_us(text, v2, out))
        return error_set(err, ENOSYS, "the cgroup %s lacks a counter", group.name);
    return 0;
}

int cgroup_read_usage(const struct cgroup_tree *tree, uint64_t serial, struct cgroup_usage *out,
                      struct error *err)
{
    struct group group = name_group(tree, serial);
    bool v2 = tree->version == CGROUP_V2;
    struct cgroup_usage usage = { 0 };
    char memory[STAT_TEXT_BYTES];
    if (cgroup_read_cpu_us(tree, serial, &usage.cpu_us, err) < 0 ||
        get_text(&group, CGROUP_MEMORY, "memory.stat", memory, err) < 0)
        return error_result(err);
    if (!find_counter(memory, v2 ? "anon" : "rss", &usage.memory_bytes) ||
        !find_counter(memory, v2 ? "file" : "cache", &usage.cache_bytes))
        return error_set(err, ENOSYS, "the cgroup %s lacks a counter", group.name);
    *out = usage;
    return 0;
}

int cgroup_read_charge(const struct cgroup_tree *tree, uint64_t serial, struct cgroup_charge *out,
                       struct error *err)
{
    if (tree->version == CGROUP_NONE)
        return error_set(err, ENOSYS, "the server has no cgroup");
    struct group group = name_group(tree, serial);
    bool v2 = tree->version == CGROUP_V2;
    char usage[STAT_TEXT_BYTES], counters[STAT_TEXT_BYTES];
    if (get_text(&group, CGROUP_MEMORY, cgroup_memory_usage_file(v2), usage, err) < 0 ||
        get_text(&group, CGROUP_MEMORY, "memory.stat", counters, err) < 0)
        return error_result(err);
    uint64_t bytes = strtoull(usage, NULL, 10),
             cache_bytes = cgroup_parse_file_cache_bytes(counters, v2);
    *out = (struct cgroup_charge){ .bytes = bytes - MIN(bytes, cache_bytes) };
    find_counter(counters, v2 ? "anon" : "rss", &out->process_bytes);
    return 0;
}

static uint64_t read_unflushed_bytes(const struct group *group)
{
    bool v2 = group->tree->version == CGROUP_V2;
    char counters[STAT_TEXT_BYTES] = "";
    uint64_t dirty_bytes = 0, writeback_bytes = 0;
    get_text(group, CGROUP_MEMORY, "memory.stat", counters, &(struct error){ 0 });
    find_counter(counters, v2 ? "file_dirty" : "total_dirty", &dirty_bytes);
    find_counter(counters, v2 ? "file_writeback" : "total_writeback", &writeback_bytes);
    return dirty_bytes + writeback_bytes;
}

uint64_t cgroup_read_unflushed_bytes(const struct cgroup_tree *tree, uint64_t serial)
{
    struct group group = name_group(tree, serial);
    return read_unflushed_bytes(&group);
}

uint64_t cgroup_read_all_unflushed_bytes(const struct cgroup_tree *tree)
{
    return read_unflushed_bytes(&(struct group){ .tree = tree, .name = "." });
}

uint64_t cgroup_memory_cap_bytes(const struct sandbox_limits *limits)
{
    uint32_t files_mb = limits->has_disk ? limits->memory_mb : limits->disk_mb;
    return (2 * (uint64_t)limits->memory_mb + files_mb + OVERHEAD_MB) * MIB;
}
