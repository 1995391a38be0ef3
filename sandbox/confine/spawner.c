#include "sandbox/confine/spawner.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "common/text.h"
#include "sandbox/confine/confine.h"
#include "sandbox/confine/web_ports.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

struct spawner {
    const struct filter *filter;
    const struct size *size;
    spawner_entry_fn *entry;
    bool has_set_quotas;
};

/* Libraries such as OpenBLAS stop their thread pools before a fork, and start them again on use. */
static void run_fork_handlers(void)
{
    pid_t pid = fork();
    if (pid == 0)
        _exit(EXIT_SUCCESS);
    if (pid > 0)
        waitpid(pid, NULL, 0);
}

int spawner_check_single_threaded(struct error *err)
{
    run_fork_handlers();
    char status[8 * KIB];
    uint64_t threads = 0;
    if (read_text_at(AT_FDCWD, "/proc/self/status", status, sizeof status, err) < 0)
        return error_result(err);
    if (!find_counter(status, "Threads:", &threads) || threads != 1)
        return error_set(err, EBUSY,
                         "the template has %ju threads, and a fork would keep only one: a "
                         "preloaded package or the start-up script starts one in compiled code",
                         (uintmax_t)threads);
    return 0;
}

/* Under v2 the clone was born in its cgroup. Under v1 it joins while it has the opener's uid. */
static int enter_cgroups(const struct sandbox_spec *spec, const struct packet *request,
                         struct error *err)
{
    if (spec->cgroup_version == CGROUP_V1)
        for (size_t i = SPAWN_FD_CGROUP; i < request->fd_count - spec->limits.has_disk; i++)
            if (write_all(request->fds[i], "0", 1) < 0)
                return error_errno(err, "join the sandbox's cgroup");
    if (unshare(CLONE_NEWCGROUP) < 0)
        return error_errno(err, "create a cgroup namespace");
    return 0;
}

static int keep_init_fds(const struct sandbox_spec *spec, const struct packet *request,
                         struct error *err)
{
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0)
        return error_errno(err, "open /dev/null");
    bool has_cgroup = spec->cgroup_version != CGROUP_NONE;
    int keeper_fd = spec->limits.has_disk ? request->fds[request->fd_count - 1] : -1;
    const int fds[] = {
        [STDIN_FILENO] = null_fd,
        [STDOUT_FILENO] = null_fd,
        /* The template's leads to the server's log, which only a sanitizer's report may reach. */
        [STDERR_FILENO] = SANITIZED ? STDERR_FILENO : null_fd,
        [CONTROL_FD] = request->fds[SPAWN_FD_CONTROL],
        [INIT_MEMORY_STAT_FD] = has_cgroup ? request->fds[SPAWN_FD_MEMORY_STAT] : null_fd,
        [INIT_OOM_COUNT_FD] = has_cgroup ? request->fds[SPAWN_FD_OOM_COUNT] : null_fd,
        [INIT_CAP_REPORT_FD] = has_cgroup ? request->fds[SPAWN_FD_CAP_REPORT] : null_fd,
        /* The keeper's socket holds both places until it has brought the layers. */
        [INIT_CHANGES_FD] = keeper_fd,
        [INIT_IMAGE_FD] = keeper_fd,
    };
    return keep_only_fds(fds, keeper_fd < 0 ? INIT_CHANGES_FD : ARRAY_SIZE(fds), err);
}

_Noreturn static void become_init(const struct spawner *spawner, const struct sandbox_spec *spec,
                                  const struct packet *request, int mapped_fd)
{
    /* The interpreter's handlers are still installed, and would let the user signal pid 1. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    char mapped;
    if (read_all(mapped_fd, &mapped, 1) < 0)
        _exit(EXIT_FAILURE);

    struct error err;
    if (enter_cgroups(spec, request, &err) < 0 || keep_init_fds(spec, request, &err) < 0) {
        packet_send_error(request->fds[SPAWN_FD_CONTROL], &err);
        _exit(EXIT_FAILURE);
    }
    struct size_files size_files = { .size = *spawner->size };
    int trust_fd = -1;
    if (confine(spec, spawner->filter, &size_files, &trust_fd, &err) < 0 ||
        spawner->entry(spec, &size_files, trust_fd, &err) < 0) {
        packet_send_error(CONTROL_FD, &err);
        _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

/*
 * One clone makes every namespace. It skips glibc's fork handlers, which is sound with a single
 * thread that holds no lock; init makes kernels with a real fork. CLONE_PARENT makes init a child
 * of hutchd, which can then reap it whatever becomes of the template.
 */
static pid_t clone_init(const struct sandbox_spec *spec, const struct packet *request)
{
    const uint64_t namespaces =
        CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    struct clone_args arguments = { .flags = CLONE_PARENT | namespaces };
    if (spec->cgroup_version == CGROUP_V2) {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = (unsigned)request->fds[SPAWN_FD_CGROUP];
    }
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

static uint32_t first_id(const struct sandbox_spec *spec)
{
    return spec->slot ? 1 + (spec->slot - 1) * (spec->limits.has_disk ? SANDBOX_ID_COUNT : 1) : 0;
}

/*
 * Root could have a quota for each of its uids. But Linux also sums them for the namespace's owner,
 * within the quotas of the process that made it. So each such sandbox gets an owner of its own.
 */
static int become_owner(struct spawner *spawner, const struct sandbox_spec *spec, struct error *err)
{
    if (!spawner->has_set_quotas && confine_set_quotas(err) < 0)
        return error_result(err);
    spawner->has_set_quotas = true;
    /* Not the sandbox's root: init would lose its capabilities on becoming the user. */
    if (seteuid(first_id(spec) + SANDBOX_UID) < 0)
        return error_errno(err, "become the owner of the sandbox's namespaces");
    setfsuid(getuid()); /* which may start a process in the sandbox's cgroup */
    return 0;
}

/* A change of uid also undoes these two settings. Keeps errno. */
static void stop_being_owner(void)
{
    int saved = errno;
    if (seteuid(getuid()) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        _exit(EXIT_FAILURE);
    errno = saved;
}

static int map_ids(pid_t pid, const struct sandbox_spec *spec, struct error *err)
{
    uint32_t count = spec->limits.has_disk ? SANDBOX_ID_COUNT : 1;
    uint32_t inside = spec->limits.has_disk ? 0 : SANDBOX_UID;
    static const char *const maps[] = { "uid_map", "gid_map" };
    for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
        char path[48];
        snprintf(path, sizeof path, "/proc/%d/%s", pid, maps[i]);
        if (write_setting(AT_FDCWD, path, err, "%u %u %u\n", inside, first_id(spec), count) < 0)
            return error_result(err);
    }
    return 0;
}

/* After an error, no process goes on. Later failures go to the sandbox's own socket. */
static int spawn(struct spawner *spawner, const struct packet *request, struct error *err)
{
    struct sandbox_spec spec;
    if (request->type != MESSAGE_SPAWN || request->size != sizeof spec)
        return error_set(err, EPROTO, "the template and the server come from different builds");
    memcpy(&spec, request->payload, sizeof spec);
    size_t last_fd = spec.cgroup_version == CGROUP_NONE ? SPAWN_FD_CONTROL : SPAWN_FD_CGROUP;
    if (request->fd_count <= last_fd + spec.limits.has_disk)
        return error_set(err, EPROTO, "a request for a sandbox lacks descriptors");

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO_CLOSE int mapped_reader = ends[0];
    AUTO_CLOSE int mapped_writer = ends[1];

    if (spec.has_root && become_owner(spawner, &spec, err) < 0)
        return error_result(err);
    pid_t pid = clone_init(&spec, request);
    if (spec.has_root && pid != 0)
        stop_being_owner();
    if (pid < 0)
        return error_errno(err, "create the sandbox's namespaces");
    if (pid == 0) {
        close_fd(&mapped_writer);
        become_init(spawner, &spec, request, mapped_reader);
    }

    /* Init goes no further until hutchd has its pid, so none runs that hutchd cannot kill. */
    if (packet_send(CONTROL_FD, MESSAGE_SPAWNED, &pid, sizeof pid, NULL, 0) < 0)
        return error_errno(err, "tell the server of a new sandbox");
    if (map_ids(pid, &spec, err) < 0)
        packet_send_error(request->fds[SPAWN_FD_CONTROL], err);
    else
        write_all(mapped_writer, "", 1);
    return 0;
}

int spawner_serve(const struct filter *filter, const struct size *size, spawner_entry_fn *entry,
                  struct error *err)
{
    struct spawner spawner = { .filter = filter, .size = size, .entry = entry };
    web_ports_divert(); /* in the template's own empty network, to learn whether Linux can */

    int result = packet_send(CONTROL_FD, MESSAGE_READY, NULL, 0, NULL, 0);
    while (result == 0) {
        AUTO_PACKET struct packet request = { 0 };
        result = packet_receive(CONTROL_FD, PACKET_MAX_FDS, &request);
        if (result == 0 && spawn(&spawner, &request, err) < 0)
            result = packet_send_error(CONTROL_FD, err);
    }
    errno = -result;
    return result == -EPIPE ? 0 : error_errno(err, "talk to the server");
}
