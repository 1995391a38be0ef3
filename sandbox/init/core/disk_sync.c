#include "sandbox/init/core/disk_sync.h"

#include "sandbox/confine/spawner.h"
#include "sandbox/confine/volume_roots.h"
#include "sandbox/init/core/helper.h"
#include "sandbox/init/core/rights.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

struct sync_call {
    struct helper helper;
    uint64_t id;
    int listener, disk_fd;
};

/* Not the root: an overlay does not report what its upper layer has failed to write. */
int disk_sync_open(void)
{
    struct error ignored;
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_act_as(&scope, rights_highest_account(), &ignored);
    return openat(INIT_CHANGES_FD, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Returns -1 and sets errno on failure. */
static int sync_with_volumes(int disk_fd)
{
    for (size_t i = 0; i < volume_roots_count(); i++)
        if (syncfs(volume_roots_get(i)) < 0)
            return -1;
    return syncfs(disk_fd);
}

int disk_sync(struct error *err)
{
    AUTO_CLOSE int fd = disk_sync_open();
    return fd < 0 || sync_with_volumes(fd) < 0 ? error_errno(err, "write the sandbox's disk") : 0;
}

/* This fails, harmlessly, if the caller has gone or has had its answer. */
static void answer(int listener, uint64_t id, int code)
{
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){ .id = id, .error = -code });
}

/* The helper answers: a caller that waited for init's loop could not be frozen for a save. */
static void sync_and_answer(void *owner, UNUSED unsigned step)
{
    const struct sync_call *call = owner;
    answer(call->listener, call->id, sync_with_volumes(call->disk_fd) < 0 ? errno : 0);
}

static void call_free(struct sync_call *call)
{
    helper_done(&call->helper);
    close_fd(&call->listener);
    close_fd(&call->disk_fd);
    free(call);
}

static void on_synced(void *owner, bool is_lost)
{
    struct sync_call *call = owner;
    if (is_lost)
        answer(call->listener, call->id, EIO);
    call_free(call);
}

/* Returns the errno that refuses a descriptor which is on neither the disk nor a volume, or 0. */
static int check_target(const struct seccomp_notif *request)
{
    char path[64];
    struct statfs target, root;
    struct stat file;
    snprintf(path, sizeof path, "/proc/%u/fd/%d", request->pid, (int)request->data.args[0]);
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_oversee(&scope);
    if (stat(path, &file) == 0 && volume_roots_have_device(file.st_dev))
        return 0;
    if (statfs(path, &target) < 0 || statfs("/", &root) < 0)
        return errno == ENOENT ? EBADF : errno;
    return target.f_type == root.f_type && target.f_blocks == root.f_blocks &&
                   memcmp(&target.f_fsid, &root.f_fsid, sizeof root.f_fsid) == 0
               ? 0
               : EPERM;
}

/* Returns an errno, or 0. */
static int start_call(struct init *init, int listener, uint64_t id)
{
    static const struct helper_ops ops = { sync_and_answer, on_synced };
    struct sync_call *call = malloc(sizeof *call);
    if (!call)
        return ENOMEM;
    *call = (struct sync_call){ .helper = { .init = init, .ops = &ops, .owner = call },
                                .id = id,
                                .listener = fcntl(listener, F_DUPFD_CLOEXEC, 0),
                                .disk_fd = disk_sync_open() };
    if (call->listener < 0 || call->disk_fd < 0) {
        call_free(call);
        return EIO;
    }
    int fds[2 + VOLUME_MOUNTS_MAX] = { call->listener, call->disk_fd };
    for (size_t i = 0; i < volume_roots_count(); i++)
        fds[2 + i] = volume_roots_get(i);
    helper_start(&call->helper, fds, 2 + volume_roots_count());
    helper_run_step(&call->helper, true);
    return 0;
}

void disk_sync_answer(struct init *init, int listener, const struct seccomp_notif *request)
{
    int code = request->data.nr == SYS_syncfs ? check_target(request) : 0;
    if (code == 0)
        code = start_call(init, listener, request->id);
    if (code != 0)
        answer(listener, request->id, code);
}
