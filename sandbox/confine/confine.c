/*
 * The caller is pid 1 of fresh namespaces, with every capability in them and its ids mapped. The
 * order matters: ids before files, so that the user owns them; mounts and namespace settings
 * before capabilities go; the system call filter last, since it forbids the other steps.
 */
#include "sandbox/confine/confine.h"

#include "common/io.h"
#include "common/protocol.h"
#include "common/text.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/confine/network.h"
#include "sandbox/confine/privilege.h"
#include "sandbox/confine/root.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

/* Init needs a socket, a file and a pipe for each stream, however few the user's code may open. */
#define INIT_MIN_OPEN_FILES 2048
/* Half way to its children's: init also maps the template, and must still outlast small hogs. */
#define INIT_OOM_SCORE_ADJ 500
#define WEAK_NICENESS 10
/* Allocators and thread stacks reserve far more than they touch. */
#define WEAK_DATA_SLACK_BYTES (2048 * (uint64_t)MIB)

/* These are also charged to the server's account, which all sandboxes share. */
static const struct {
    const char *path;
    unsigned value;
} quotas[] = {
    { "/proc/sys/user/max_inotify_instances", 8 },
    { "/proc/sys/user/max_inotify_watches", 4096 },
};

static const struct {
    int resource;
    rlim_t value;
} fixed_limits[] = {
    { RLIMIT_CORE, 1 }, /* unlike 0, this also keeps dumps from a host's core_pattern pipe */
    { RLIMIT_SIGPENDING, 512 }, { RLIMIT_MSGQUEUE, 128 * KIB }, { RLIMIT_MEMLOCK, 64 * KIB },
    { RLIMIT_NICE, 0 },         { RLIMIT_RTPRIO, 0 },
};

/* What can stand in for a cgroup: a backstop for each process behind init's watch, and a low
 * priority. */
static int apply_weak_limits(const struct sandbox_limits *limits, struct error *err)
{
    char status[8 * KIB];
    uint64_t template_kb = 0;
    if (read_text_at(AT_FDCWD, "/proc/self/status", status, sizeof status, err) < 0)
        return error_result(err);
    find_counter(status, "VmData:", &template_kb);
    if (getpriority(PRIO_PROCESS, 0) < WEAK_NICENESS &&
        setpriority(PRIO_PROCESS, 0, WEAK_NICENESS) < 0)
        return error_errno(err, "lower the sandbox's priority");
    return privilege_lower_limit(
        RLIMIT_DATA, template_kb * KIB + limits->memory_mb * MIB + WEAK_DATA_SLACK_BYTES, err);
}

int confine_set_quotas(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(quotas); i++)
        if (write_setting(AT_FDCWD, quotas[i].path, err, "%u", quotas[i].value) < 0)
            return error_result(err);
    for (size_t i = 0; i < ARRAY_SIZE(fixed_limits); i++)
        if (privilege_lower_limit(fixed_limits[i].resource, fixed_limits[i].value, err) < 0)
            return error_result(err);
    return 0;
}

static int apply_limits(const struct sandbox_spec *spec, struct error *err)
{
    if (spec->cgroup_version == CGROUP_NONE && apply_weak_limits(&spec->limits, err) < 0)
        return error_result(err);
    if (write_setting(AT_FDCWD, "/proc/sys/user/max_user_namespaces", err, "0") < 0 ||
        confine_set_quotas(err) < 0)
        return error_result(err);
    /* Since Linux 5.14 this counts within the user namespace, so it holds without a cgroup too. */
    if (privilege_lower_limit(RLIMIT_NPROC, spec->limits.max_pids + SAVE_PIDS, err) < 0)
        return error_result(err);
    if (privilege_set_soft_limit(RLIMIT_NPROC, spec->limits.max_pids) < 0)
        return error_errno(err, "limit the number of processes");
    return privilege_lower_limit(RLIMIT_NOFILE,
                                 MAX(spec->limits.max_open_files, INIT_MIN_OPEN_FILES), err);
}

/* Other processes can lower their own scores, and only init's death frees the sandbox's files. */
static int raise_oom_score(struct error *err)
{
    static const char path[] = "/proc/self/oom_score_adj";
    char inherited[16];
    if (read_text_at(AT_FDCWD, path, inherited, sizeof inherited, err) < 0)
        return error_result(err);
    if (strtol(inherited, NULL, 10) >= INIT_OOM_SCORE_ADJ)
        return 0;
    return write_setting(AT_FDCWD, path, err, "%d", INIT_OOM_SCORE_ADJ);
}

static int become(uid_t id, struct error *err)
{
    if (setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)
        return error_errno(err, "become uid %u in the sandbox", id);
    return 0;
}

static int shed_privilege(const struct sandbox_spec *spec, struct error *err)
{
    /* A file's capabilities would outlast the sandbox, and hold on the host. */
    uint32_t allowed = spec->has_writable_share ? ~(1U << CAP_SETFCAP) : ~0U;
    if (!spec->has_root)
        allowed = 0;
    if ((spec->has_root && become(0, err) < 0) ||
        privilege_limit_bounding_set(SANDBOX_ROOT_CAPABILITIES & allowed, err) < 0 ||
        privilege_keep_capabilities(SANDBOX_INIT_CAPABILITIES & allowed, err) < 0)
        return error_result(err);
    return privilege_seal(err);
}

int confine(const struct sandbox_spec *spec, const struct filter *filter,
            struct size_files *size_files, int *trust_fd, struct error *err)
{
    /* Before the change of ids, after which the process no longer owns its files in /proc. */
    if (raise_oom_score(err) < 0 || become(SANDBOX_UID, err) < 0)
        return error_result(err);
    if (setsid() < 0)
        return error_errno(err, "start a session");

    /* The root first: in the template's /proc, finding a setting takes a step for each sandbox. */
    if (root_build(spec, size_files, trust_fd, err) < 0 ||
        network_set_up(CONTROL_FD, spec->limits.max_ports, err) < 0 ||
        apply_limits(spec, err) < 0 ||
        /* Linux lets a namespace's root change its settings without any capability. */
        mounts_bind("/proc/sys", "/proc/sys", MOUNT_READ_ONLY, err) < 0 ||
        shed_privilege(spec, err) < 0)
        return error_result(err);
    return filter_install_in_sandbox(filter, spec, err);
}
