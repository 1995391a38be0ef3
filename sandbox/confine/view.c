#include "sandbox/confine/view.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/confine/mounts.h"
#include "sandbox/confine/namespace_holder.h"
#include "sandbox/confine/share_mount.h"
#include "sandbox/confine/system.h"
#include "sandbox/confine/view_devices.h"
#include "sandbox/confine/view_size.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define BUILD_TIMEOUT_MS 120000
#define BUILDS_DIR VIEW_PRIVATE_DIR "/builds"

static int add_builds(const struct view_sources *sources, struct error *err)
{
    if (!sources->builds_dir)
        return 0;
    if (mounts_bind(sources->builds_dir, BUILDS_DIR, MOUNT_READ_ONLY, err) < 0)
        return error_result(err);
    return make_directories("." SANDBOX_PACKAGES_DIR, 0755, err);
}

static int add_script(const struct view_sources *sources, const struct identity *identity,
                      struct error *err)
{
    if (!sources->script)
        return 0;
    AUTO_CLOSE int fd = open("." VIEW_SCRIPT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    if (fd < 0 || write_all(fd, sources->script, sources->script_size) < 0)
        return error_errno(err, "copy the start-up script");
    return shares_mount_for_script(sources->shares, identity, err);
}

static int add_text(const char *path, const char *text, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
        return error_errno(err, "create %s", path + 1);
    return 0;
}

/* The image links to mirror.conf. No disk or snapshot holds the mirror, so it can change. */
static int add_apt_mirror(const char *list, struct error *err)
{
    static const char setting[] = "Dir::Etc::SourceList \"" SANDBOX_APT_DIR "/sources.list\";\n";
    if (make_directories("." SANDBOX_APT_DIR, 0755, err) < 0 ||
        (list && add_text("." SANDBOX_APT_DIR "/sources.list", list, err) < 0))
        return error_result(err);
    return add_text("." SANDBOX_APT_DIR "/mirror.conf", list ? setting : "", err);
}

static int add_proc_and_sys(const struct view_sources *sources, struct error *err)
{
    struct size size;
    /* Linux lets a sandbox mount a /proc of its own only while an uncovered one is in view. */
    if (mounts_bind("/proc", VIEW_PRIVATE_DIR "/proc", MOUNT_WRITABLE, err) < 0 ||
        mounts_bind("/proc", "/proc", MOUNT_WRITABLE, err) < 0 ||
        size_from_limits(sources->limits->memory_mb, sources->limits->millicpus, &size, err) < 0)
        return error_result(err);
    return view_size_create(&size, err);
}

static int assemble_root(const struct view_sources *sources, const struct identity *identity,
                         struct error *err)
{
    if (mounts_begin_root(sources->scratch_dir, "mode=0755,size=64m", err) < 0 ||
        mounts_bind(sources->image_root, VIEW_IMAGE_DIR, MOUNT_READ_ONLY, err) < 0 ||
        system_lay_out("." VIEW_IMAGE_DIR, err) < 0 || view_devices_create(err) < 0 ||
        mounts_bind(sources->kernel_dir, SANDBOX_KERNEL_DIR, MOUNT_READ_ONLY, err) < 0 ||
        mounts_bind(sources->runtime_dir, SANDBOX_RUNTIME_DIR, MOUNT_READ_ONLY, err) < 0 ||
        add_proc_and_sys(sources, err) < 0 || add_builds(sources, err) < 0 ||
        shares_mount_in_view(sources->shares, identity, err) < 0 ||
        make_directories("." VIEW_SCRATCH_DIR, 0755, err) < 0 ||
        make_directories("." SANDBOX_OWN_SYSTEM_DIR, 0755, err) < 0 ||
        make_directories("." SANDBOX_TRUST_DIR, 0755, err) < 0 ||
        add_apt_mirror(sources->apt_sources, err) < 0 || add_script(sources, identity, err) < 0)
        return error_result(err);
    return mounts_enter_root(err);
}

/* Makes the namespaces, and waits while the parent writes their id maps. */
static int enter_user_namespace(int parent, struct error *err)
{
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return error_errno(err, "create a user namespace");
    AUTO_PACKET struct packet answer = { 0 };
    if (packet_send(parent, MESSAGE_READY, NULL, 0, NULL, 0) < 0 ||
        packet_receive(parent, 0, &answer) < 0)
        return error_errno(err, "wait for the id maps");
    return 0;
}

/*
 * The template is root of the user namespace that made these mounts, and so could make them
 * writable again. Linux locks the flags of mounts that have passed through another user namespace.
 */
static int lock_mounts(struct error *err)
{
    pid_t pid = namespace_holder_start(CLONE_NEWNS, err);
    if (pid < 0)
        return error_result(err);
    AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    int result = pid_fd < 0 || setns(pid_fd, CLONE_NEWNS) < 0 || unshare(CLONE_NEWNS) < 0
                     ? error_errno(err, "lock the template's mounts")
                     : 0;
    namespace_holder_end(pid);
    return result;
}

static int send_namespaces(int parent, struct error *err)
{
    int fds[] = { open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC),
                  open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC) };
    if (fds[0] < 0 || fds[1] < 0 ||
        packet_send(parent, MESSAGE_READY, NULL, 0, fds, ARRAY_SIZE(fds)) < 0)
        return error_errno(err, "hand over the namespaces");
    return 0;
}

/*
 * Root mounts first, while it can reach sources that only root may read. Anyone else needs the
 * user namespace before it may mount at all.
 */
static int build(int parent, const struct view_sources *sources, const struct identity *identity,
                 struct error *err)
{
    if (!identity->started_as_root) {
        if (enter_user_namespace(parent, err) < 0 || assemble_root(sources, identity, err) < 0 ||
            lock_mounts(err) < 0)
            return error_result(err);
        return send_namespaces(parent, err);
    }
    if (unshare(CLONE_NEWNS) < 0)
        return error_errno(err, "create a mount namespace (root needs CAP_SYS_ADMIN; without it, "
                                "start as another user)");
    if (identity_assume(identity, err) < 0 || assemble_root(sources, identity, err) < 0 ||
        enter_user_namespace(parent, err) < 0)
        return error_result(err);
    return send_namespaces(parent, err);
}

static int await_builder(int socket, size_t fd_count, struct packet *packet, struct error *err)
{
    if (wait_readable(socket, BUILD_TIMEOUT_MS) < 0 || packet_receive(socket, fd_count, packet) < 0)
        return error_errno(err, "wait for the sandboxes' root to be built");
    if (packet->type != MESSAGE_READY || packet->fd_count != fd_count)
        return error_from_wire(err, packet->payload, packet->size);
    return 0;
}

static int supervise(struct view *view, int socket, pid_t builder, const struct identity *identity,
                     struct error *err)
{
    AUTO_PACKET struct packet packet = { 0 };
    if (await_builder(socket, 0, &packet, err) < 0 ||
        identity_write_maps(identity, builder, err) < 0)
        return error_result(err);
    if (packet_send(socket, MESSAGE_READY, NULL, 0, NULL, 0) < 0)
        return error_errno(err, "confirm the id maps");
    if (await_builder(socket, 2, &packet, err) < 0)
        return error_result(err);
    *view = (struct view){ .user_namespace_fd = take_fd(&packet.fds[0]),
                           .mount_namespace_fd = take_fd(&packet.fds[1]) };
    return 0;
}

int view_init(struct view *view, const struct view_sources *sources,
              const struct identity *identity, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket pair");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];

    pid_t builder = fork();
    if (builder < 0)
        return error_errno(err, "fork");
    if (builder == 0) {
        close_fd(&ours);
        if (build(theirs, sources, identity, err) < 0)
            packet_send_error(theirs, err);
        _exit(EXIT_SUCCESS);
    }
    close_fd(&theirs);

    int result = supervise(view, ours, builder, identity, err);
    close_fd(&ours); /* Ends its wait for us, should root lack CAP_KILL. */
    kill(builder, SIGKILL);
    waitpid(builder, NULL, 0);
    view->image = sources->image;
    if (result == 0 && sources->build_name)
        snprintf(view->build_name, sizeof view->build_name, "%s", sources->build_name);
    return result < 0 ? result : filter_init_for_template(&view->filter, err);
}

void view_done(struct view *view)
{
    filter_done(&view->filter);
    close_fd(&view->user_namespace_fd);
    close_fd(&view->mount_namespace_fd);
}

/* In a namespace of its own, so that the view is the same for the next start. */
static int mount_build(const char *name, struct error *err)
{
    char path[sizeof BUILDS_DIR + NAME_MAX + 1];
    snprintf(path, sizeof path, BUILDS_DIR "/%s", name);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return error_set(err, ENOPKG, VIEW_NOT_BUILT);
    if (unshare(CLONE_NEWNS) < 0 || chdir("/") < 0)
        return error_errno(err, "create the template's mount namespace");
    return mounts_bind(path, SANDBOX_PACKAGES_DIR, MOUNT_READ_ONLY, err);
}

int view_enter(const struct view *view, struct error *err)
{
    if (setns(view->user_namespace_fd, CLONE_NEWUSER) < 0 ||
        setns(view->mount_namespace_fd, CLONE_NEWNS) < 0)
        return error_errno(err, "enter the template's namespaces");
    /* With a single uid Linux forbids dropping groups, since some of them may deny access. */
    if (setgroups(0, NULL) < 0 && errno != EPERM)
        return error_errno(err, "drop supplementary groups");
    if (unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return error_errno(err, "create the template's network namespace");
    if (sethostname(SANDBOX_HOSTNAME, strlen(SANDBOX_HOSTNAME)) < 0 || setdomainname("", 0) < 0)
        return error_errno(err, "set the host name");
    if (*view->build_name && mount_build(view->build_name, err) < 0)
        return error_result(err);
    if (chdir(SANDBOX_HOME) < 0)
        return error_errno(err, "enter " SANDBOX_HOME);
    /* Before the exec, as even the loader and libc may come from the template's build. */
    return filter_install_in_template(&view->filter, err);
}
