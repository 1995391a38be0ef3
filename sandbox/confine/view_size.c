#include "sandbox/confine/view_size.h"

#include "common/format.h"
#include "common/io.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/files/layout.h"
#include "sandbox/size/cpu_mask.h"
#include "sandbox/size/size_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>

#define OWN_DIR VIEW_PRIVATE_DIR "/size"
#define RECORD OWN_DIR "/record"
#define CPUS_DIR "/sys/devices/system/cpu"
#define CGROUP_DIR "/sys/fs/cgroup"
#define PERIOD_US 100000U
#define MAX_CACHES 8
#define PATH_BYTES 128

static const char *const cpu_facts[] = {
    "cpu_capacity",
    "regs/identification/midr_el1",
    "regs/identification/revidr_el1",
};

/* Numerical libraries choose their block sizes by these. */
static const char *const cache_facts[] = {
    "level",
    "type",
    "size",
    "coherency_line_size",
    "number_of_sets",
    "physical_line_partition",
    "ways_of_associativity",
};

/* One package, in which each processor is a core. Links are free, where a file takes a page. */
static const struct {
    const char *name, *target;
} topology_links[] = {
    { "core_cpus_list", "core_id" },     { "thread_siblings_list", "core_id" },
    { "thread_siblings", "core_cpus" },  { "core_siblings_list", "package_cpus_list" },
    { "core_siblings", "package_cpus" }, { "package_cpus_list", "../../online" },
};

static int make_parents(const char *path, struct error *err)
{
    char copy[PATH_BYTES];
    snprintf(copy, sizeof copy, "%s", path);
    return make_directories(dirname(copy), 0755, err);
}

/* Here and below, a format gives a path in the new root. */
PRINTF_LIKE(3) static int put(struct error *err, const char *text, const char *format, ...)
{
    char path[PATH_BYTES] = ".";
    format_arguments(path + 1, sizeof path - 1, format);
    if (make_parents(path, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0)
        return error_errno(err, "create %s", path + 1);
    return 0;
}

PRINTF_LIKE(3) static int put_link(struct error *err, const char *target, const char *format, ...)
{
    char path[PATH_BYTES] = ".";
    format_arguments(path + 1, sizeof path - 1, format);
    if (make_parents(path, err) < 0)
        return error_result(err);
    return symlink(target, path) < 0 ? error_errno(err, "create %s", path + 1) : 0;
}

/* Which of these files a host has, and can read, depends on its hardware. */
static int copy_fact(const char *path, struct error *err)
{
    char text[KIB];
    if (read_text_at(AT_FDCWD, path, text, sizeof text, err) < 0)
        return 0;
    *strchrnul(text, '\n') = '\0';
    return put(err, text, "%s", path);
}

/* The first processor has the host's fact, if there is one, and the others link to that. */
static int share_fact(uint32_t cpu, const char *name, struct error *err)
{
    char first[PATH_BYTES];
    snprintf(first, sizeof first, CPUS_DIR "/cpu0/%s", name);
    if (cpu == 0)
        return copy_fact(first, err);
    return access(first + 1, F_OK) < 0 ? 0 : put_link(err, first, CPUS_DIR "/cpu%u/%s", cpu, name);
}

static int add_cache(uint32_t cpu, unsigned index, struct error *err)
{
    char name[PATH_BYTES], level[8];
    snprintf(name, sizeof name, CPUS_DIR "/cpu0/cache/index%u/level", index);
    if (read_text_at(AT_FDCWD, name, level, sizeof level, err) < 0)
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(cache_facts); i++) {
        snprintf(name, sizeof name, "cache/index%u/%s", index, cache_facts[i]);
        if (share_fact(cpu, name, err) < 0)
            return error_result(err);
    }
    bool is_own = level[0] < '3';
    if (put_link(err, is_own ? "../../topology/core_cpus" : "../../topology/package_cpus",
                 CPUS_DIR "/cpu%u/cache/index%u/shared_cpu_map", cpu, index) < 0)
        return error_result(err);
    return put_link(err, is_own ? "../../topology/core_id" : "../../../online",
                    CPUS_DIR "/cpu%u/cache/index%u/shared_cpu_list", cpu, index);
}

static int add_cpu(const struct size *size, uint32_t cpu, const struct cpu_range *all,
                   struct error *err)
{
    struct cpu_range own = cpu_range_describe(cpu, cpu, size->cpu_count);
    if (put(err, "1", CPUS_DIR "/cpu%u/online", cpu) < 0 ||
        put(err, own.list, CPUS_DIR "/cpu%u/topology/core_id", cpu) < 0 ||
        put(err, own.map, CPUS_DIR "/cpu%u/topology/core_cpus", cpu) < 0 ||
        put(err, "0", CPUS_DIR "/cpu%u/topology/physical_package_id", cpu) < 0 ||
        put(err, all->map, CPUS_DIR "/cpu%u/topology/package_cpus", cpu) < 0)
        return error_result(err);
    for (size_t i = 0; i < ARRAY_SIZE(topology_links); i++)
        if (put_link(err, topology_links[i].target, CPUS_DIR "/cpu%u/topology/%s", cpu,
                     topology_links[i].name) < 0)
            return error_result(err);
    for (size_t i = 0; i < ARRAY_SIZE(cpu_facts); i++)
        if (share_fact(cpu, cpu_facts[i], err) < 0)
            return error_result(err);
    for (unsigned index = 0; index < MAX_CACHES; index++)
        if (add_cache(cpu, index, err) < 0)
            return error_result(err);
    return 0;
}

static int add_cpus(const struct size *size, const struct cpu_range *all, struct error *err)
{
    /*
     * "possible" stays the host's. It bounds what sched_getcpu returns, which nothing can replace,
     * and allocators index arrays of that length with the answer.
     */
    if (copy_fact(CPUS_DIR "/possible", err) < 0 || copy_fact(CPUS_DIR "/kernel_max", err) < 0 ||
        put(err, all->list, CPUS_DIR "/online") < 0 ||
        put(err, all->list, CPUS_DIR "/present") < 0 || put(err, "", CPUS_DIR "/offline") < 0)
        return error_result(err);
    for (uint32_t cpu = 0; cpu < size->cpu_count; cpu++)
        if (add_cpu(size, cpu, all, err) < 0)
            return error_result(err);
    return 0;
}

/* In the layouts of both versions, since /proc/self/cgroup names whichever the host has. */
static int add_cgroup(const struct size *size, const struct cpu_range *all, struct error *err)
{
    char memory[24], quota[24], period[24], both[48];
    snprintf(memory, sizeof memory, "%" PRIu64, size->memory_bytes);
    snprintf(quota, sizeof quota, "%u", size->millicpus * (PERIOD_US / 1000));
    snprintf(period, sizeof period, "%u", PERIOD_US);
    snprintf(both, sizeof both, "%s %s", quota, period);
    const struct {
        const char *name, *text;
    } files[] = {
        { "cgroup.controllers", "cpuset cpu memory" },
        { "cpu.max", both },
        { "cpuset.cpus.effective", all->list },
        { "memory.max", memory },
        { "memory.high", "max" },
        { "memory.swap.max", "0" },
        { "cpu/cpu.cfs_quota_us", quota },
        { "cpu/cpu.cfs_period_us", period },
        { "cpuset/cpuset.cpus", all->list },
        { "memory/memory.limit_in_bytes", memory },
        { "memory/memory.soft_limit_in_bytes", memory },
    };
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (put(err, files[i].text, CGROUP_DIR "/%s", files[i].name) < 0)
            return error_result(err);
    return put_link(err, "../memory.current", CGROUP_DIR "/memory/memory.usage_in_bytes");
}

/* Prints the host's description of one processor, with the numbers that place it changed. */
static int print_processor(int fd, const char *text, const struct size *size, uint32_t cpu)
{
    const struct {
        const char *key;
        uint32_t value;
    } places[] = {
        { "processor\t", cpu },
        { "physical id\t", 0 },
        { "siblings\t", size->cpu_count },
        { "core id\t", cpu },
        { "cpu cores\t", size->cpu_count },
        { "apicid\t", cpu },
        { "initial apicid\t", cpu },
    };
    for (const char *line = text, *end; (end = strchr(line, '\n')) && end > line; line = end + 1) {
        size_t i = 0;
        while (i < ARRAY_SIZE(places) && !skip_prefix(line, places[i].key))
            i++;
        if ((i < ARRAY_SIZE(places)
                 ? dprintf(fd, "%.*s: %u\n", (int)strcspn(line, ":\n"), line, places[i].value)
                 : dprintf(fd, "%.*s\n", (int)(end - line), line)) < 0)
            return -1;
    }
    return dprintf(fd, "\n");
}

static int add_cpuinfo(const struct size *size, const char *path, struct error *err)
{
    char text[16 * KIB];
    if (read_text_at(AT_FDCWD, "/proc/cpuinfo", text, sizeof text, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    for (uint32_t cpu = 0; cpu < size->cpu_count; cpu++)
        if (fd < 0 || print_processor(fd, text, size, cpu) < 0)
            return error_errno(err, "create /proc/cpuinfo");
    return 0;
}

int view_size_create(const struct size *size, struct error *err)
{
    struct cpu_range all = cpu_range_describe(0, size->cpu_count - 1, size->cpu_count);
    struct size_files files = { .size = *size };
    if (add_cpus(size, &all, err) < 0 || add_cgroup(size, &all, err) < 0 ||
        size_files_create(&files, "." OWN_DIR, err) < 0 ||
        mounts_bind_size_files(&files, err) < 0 ||
        add_cpuinfo(size, "." OWN_DIR "/cpuinfo", err) < 0 ||
        mounts_bind("." OWN_DIR "/cpuinfo", "/proc/cpuinfo", MOUNT_READ_ONLY, err) < 0)
        return error_result(err);
    AUTO_CLOSE int fd = open("." RECORD, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0 || write_all(fd, size, sizeof *size) < 0)
        return error_errno(err, "record the sandboxes' size");
    return 0;
}

int view_size_create_smaller(const struct size *size, struct error *err)
{
    struct cpu_range all = cpu_range_describe(0, size->cpu_count - 1, size->cpu_count);
    if (add_cpus(size, &all, err) < 0 || add_cgroup(size, &all, err) < 0 ||
        put(err, "", CGROUP_DIR "/memory.current") < 0 ||
        add_cpuinfo(size, "proc/cpuinfo", err) < 0)
        return error_result(err);
    int fd = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "open the sandbox's own /sys") : fd;
}

int view_size_load(struct size *out, struct error *err)
{
    AUTO_CLOSE int fd = open(RECORD, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_all(fd, out, sizeof *out) < 0)
        return error_errno(err, "read the sandboxes' size");
    return 0;
}
