#include "sandbox/keeper/shared_disk.h"

#include "sandbox/keeper/disk_file.h"
#include "sandbox/keeper/new_mount.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Tells others the device's number, by locking that byte. This lock too ends with the device. */
static int attach(int file_fd, struct error *err)
{
    struct loop_info64 info;
    AUTO_CLOSE int device = disk_file_attach(file_fd, err);
    if (device < 0)
        return device;
    if (ioctl(device, LOOP_GET_STATUS64, &info) < 0 ||
        fcntl(file_fd, F_OFD_SETLK,
              &(struct flock){ .l_type = F_RDLCK, .l_start = info.lo_number, .l_len = 1 }) < 0)
        return error_errno(err, "mark the loop device of a shared disk");
    return take_fd(&device);
}

/* -1 if it has none yet, or no longer. A device keeps its file for as long as it is open. */
static int open_attached(int file_fd)
{
    struct flock mark = { .l_type = F_WRLCK };
    if (fcntl(file_fd, F_OFD_GETLK, &mark) < 0 || mark.l_type == F_UNLCK)
        return -1;
    char path[32];
    struct loop_info64 info;
    struct stat file;
    snprintf(path, sizeof path, "/dev/loop%jd", (intmax_t)mark.l_start);
    AUTO_CLOSE int device = open(path, O_RDONLY | O_CLOEXEC);
    if (device < 0 || ioctl(device, LOOP_GET_STATUS64, &info) < 0 || fstat(file_fd, &file) < 0)
        return -1;
    return info.lo_device == file.st_dev && info.lo_inode == file.st_ino ? take_fd(&device) : -1;
}

static int open_device(int file_fd, int answer_fd, struct error *err)
{
    for (int attempt = 0; flock(file_fd, LOCK_EX | LOCK_NB) < 0; attempt++) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "lock a shared disk");
        int device = open_attached(file_fd);
        if (device >= 0)
            return device;
        if (!disk_file_wait(attempt, answer_fd))
            return error_set(err, EAGAIN, "a shared disk is still in use by something else");
    }
    return attach(file_fd, err);
}

int shared_disk_mount(int file_fd, bool is_writable, int answer_fd, struct error *err)
{
    AUTO_CLOSE int device = open_device(file_fd, answer_fd, err);
    return device < 0 ? device : mount_new_disk(device, is_writable, err);
}
