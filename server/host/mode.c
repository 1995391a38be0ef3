#include "server/host/mode.h"

#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/overlay.h"
#include "server/host/keeper.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define TEMPORARY_DISKS_DIR "/var/tmp/hutch-disks-XXXXXX"
#define TRIAL_DISK_ID 1

static int open_disks(struct keeper_setup *setup, const struct state_dir *state, struct error *err)
{
    const char *path = STATE_DISKS_PATH;
    if (state->fd < 0)
        path = mkdtemp(strcpy(setup->temporary_disks_dir, TEMPORARY_DISKS_DIR));
    else if (mkdirat(state->data_fd, STATE_DISKS_DIR, 0700) < 0 && errno != EEXIST)
        path = NULL;
    struct stat status;
    if (!path ||
        (setup->disks_fd = openat(state->data_fd, state->fd < 0 ? path : STATE_DISKS_DIR,
                                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0 ||
        fstat(setup->disks_fd, &status) < 0)
        return error_errno(err, "create a folder for the disks");
    if (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, EPERM, "%s must be a folder that only root can write to", path);
    if (fchown(setup->disks_fd, 0, setup->identity.server_gid) < 0 ||
        fchmod(setup->disks_fd, 0750) < 0)
        return error_errno(err, "let the server's account list %s", path);
    return 0;
}

static int open_images(struct keeper_setup *setup, const struct images *images, struct error *err)
{
    /* A server's keeper must find those that are built while it runs. */
    if (setup->state_fd >= 0)
        mkdir(images->built_dir, 0700);
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    if ((setup->image_folder_fds[0] = open(images->installed_dir, flags)) < 0)
        return error_errno(err, "open %s", images->installed_dir);
    if ((setup->image_folder_fds[1] = open(images->built_dir, flags)) < 0 && errno != ENOENT)
        return error_errno(err, "open %s", images->built_dir);
    return 0;
}

/* With the keeper's own code, before the keeper is told which privileges to keep. */
static int try_mount(const struct keeper_setup *setup, struct image_digest image, struct error *err)
{
    const struct keeper_mount mount = { .disk = { TRIAL_DISK_ID, image },
                                        .kind = MOUNT_BLANK,
                                        .slot = 1,
                                        .disk_mb = 1,
                                        .max_inodes = DISK_MIN_INODES };
    char name[DISK_NAME_BYTES];
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a socket pair");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    unlinkat(setup->disks_fd, disk_name(TRIAL_DISK_ID, name), 0);
    AUTO_CLOSE int file_fd = disk_file_open(setup->disks_fd, &mount, err);
    if (file_fd < 0)
        return file_fd;
    unlinkat(setup->disks_fd, name, 0);

    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, "fork");
    if (pid == 0) {
        int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
        dup2(null_fd, STDOUT_FILENO);
        dup2(null_fd, STDERR_FILENO);
        overlay_serve(setup, &mount, file_fd, theirs);
        _exit(EXIT_SUCCESS);
    }
    close_fd(&theirs);
    int result = keeper_await_answer(ours, DISK_FD_COUNT, err);
    waitpid(pid, NULL, 0);
    unlinkat(setup->disks_fd, disk_blank_name(mount.disk_mb, mount.max_inodes, name), 0);
    return result;
}

int mode_try_full(struct keeper_setup *setup, const struct state_dir *state,
                  const struct images *images, struct id_range range, struct slot_counts slots,
                  struct error *err)
{
    if (!setup->identity.started_as_root)
        return error_set(err, EPERM, "the server was not started as root");
    /* Linux would count the processes of each account apart. */
    if (setup->cgroups.version == CGROUP_NONE)
        return error_set(err, EPERM, "the server has no cgroup with which to limit root");
    if (identity_claim_wide_range(&setup->identity, range, slots, err) == 0 &&
        open_disks(setup, state, err) == 0 && open_images(setup, images, err) == 0 &&
        try_mount(setup, images->current, err) == 0)
        return 0;
    identity_done(&setup->identity);
    mode_close_folders(setup);
    if (*setup->temporary_disks_dir)
        rmdir(setup->temporary_disks_dir);
    *setup->temporary_disks_dir = '\0';
    return error_result(err);
}

void mode_close_folders(struct keeper_setup *setup)
{
    close_fd(&setup->disks_fd);
    for (size_t i = 0; i < KEEPER_IMAGE_FOLDER_COUNT; i++)
        close_fd(&setup->image_folder_fds[i]);
}
