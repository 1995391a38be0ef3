#include "sandbox/init/core/ballast.h"

#include "sandbox/confine/disk.h"
#include "sandbox/confine/volume_roots.h"
#include "sandbox/init/core/rights.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define ROUNDS_MAX 8

/* Overlayfs has O_TMPFILE only from Linux 6.10. */
static int create(void)
{
    char path[48];
    snprintf(path, sizeof path, "/.hutch-ballast-%08x", arc4random());
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    if (rights_act_as(&scope, rights_highest_account(), &(struct error){ 0 }) < 0)
        return -1;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (fd >= 0)
        unlink(path);
    return fd;
}

static bool hold(struct ballast *ballast)
{
    ballast->is_held = ballast->is_held || (ballast->fd = create()) >= 0;
    return ballast->is_held;
}

static void fill(const struct ballast *ballast)
{
    struct statvfs disk;
    struct stat status;
    for (int round = 0; round < ROUNDS_MAX && fstatvfs(ballast->fd, &disk) == 0 &&
                        disk.f_bavail > 0 && fstat(ballast->fd, &status) == 0;
         round++)
        fallocate(ballast->fd, 0, status.st_size, (off_t)(disk.f_bavail * disk.f_frsize));
}

void ballast_take(struct ballast *ballast)
{
    if (hold(ballast))
        fill(ballast);
}

void ballast_release(struct ballast *ballast)
{
    if (ballast->is_held)
        close_fd(&ballast->fd);
    ballast->is_held = false;
}

void ballast_take_on_volumes(struct ballast ballasts[VOLUME_MOUNTS_MAX])
{
    AUTO_RIGHTS struct rights_scope scope = { 0 };
    rights_act_as(&scope, rights_highest_account(), &(struct error){ 0 });
    for (size_t i = 0; i < volume_roots_count(); i++) {
        struct ballast *ballast = &ballasts[i];
        if (!ballast->is_held)
            ballast->fd = openat(volume_roots_get(i), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0);
        if ((ballast->is_held = ballast->fd >= 0))
            fill(ballast);
    }
}

void ballast_release_on_volumes(struct ballast ballasts[VOLUME_MOUNTS_MAX])
{
    for (size_t i = 0; i < VOLUME_MOUNTS_MAX; i++)
        ballast_release(&ballasts[i]);
}

void margin_take(struct margin *margin, uint32_t disk_mb)
{
    for (size_t i = 0; i < ARRAY_SIZE(margin->files); i++)
        if (hold(&margin->files[i]) && i == 0)
            fallocate(margin->files[0].fd, 0, 0, (off_t)disk_margin_bytes(disk_mb));
}

void margin_release(struct margin *margin)
{
    for (size_t i = 0; i < ARRAY_SIZE(margin->files); i++)
        ballast_release(&margin->files[i]);
}
