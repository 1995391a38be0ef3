#include "sandbox/keeper/disk_file.h"

#include "common/io.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MKE2FS "/sbin/mke2fs"
#define BLOCK_BYTES (4 * KIB)
#define INODE_BYTES 256
#define SMALLEST_MB 6 /* a journal may take only half of a file system */
#define LOCK_ATTEMPTS 2500
#define LOCK_PAUSE_MS 10
#define ATTACH_ATTEMPTS 100
/* Named in full, so that neither the host's mke2fs.conf nor its release changes a disk's format. */
#define FEATURES                                                                                   \
    ("none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,"             \
     "sparse_super2,large_file,huge_file,dir_nlink,extra_isize,ea_inode,metadata_csum")
/* A hole reads as zeros, so nothing needs clearing. */
#define LAYOUT "lazy_itable_init,lazy_journal_init,nodiscard,num_backup_sb=0,packed_meta_blocks=1"

int disk_file_open_named(int disks_fd, const char *name, int flags, struct error *err)
{
    struct stat status;
    AUTO_CLOSE int fd = openat(disks_fd, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "open data/disks/%s", name);
    if (!S_ISREG(status.st_mode) || status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, EPERM, "data/disks/%s must be a file that only root can write", name);
    return take_fd(&fd);
}

bool disk_file_is_sealed(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && !(status.st_mode & S_IWUSR);
}

int disk_file_open(int disks_fd, const struct keeper_mount *mount, struct error *err)
{
    char name[DISK_NAME_BYTES];
    return disk_file_open_named(disks_fd, disk_name(mount->disk.id, name),
                                O_RDWR | (mount->kind == MOUNT_BLANK ? O_CREAT | O_EXCL : 0), err);
}

static unsigned journal_mb(const struct keeper_mount *mount)
{
    return MIN(MAX(mount->disk_mb / 64, 4), 32);
}

/* With room for ext4's own tables and reserve, so that files have disk_mb. */
static uint64_t file_bytes(const struct keeper_mount *mount)
{
    uint64_t files = MAX(mount->disk_mb, SMALLEST_MB) * MIB,
             inodes = (uint64_t)mount->max_inodes * INODE_BYTES;
    uint64_t bytes = files + inodes + journal_mb(mount) * MIB + disk_margin_bytes(mount->disk_mb);
    return roundup(bytes + MIN(bytes / 49, 16 * MIB) + bytes / 4096 + 64 * KIB, BLOCK_BYTES);
}

static int format(int fd, const struct keeper_mount *mount, struct error *err)
{
    char inodes[16], journal[32], withheld[32], how[WAIT_STATUS_TEXT_BYTES];
    snprintf(inodes, sizeof inodes, "%u", mount->max_inodes);
    snprintf(journal, sizeof journal, "size=%u", journal_mb(mount));
    snprintf(withheld, sizeof withheld, "%f",
             100.0 * (SMALLEST_MB - MIN(mount->disk_mb, SMALLEST_MB)) * MIB /
                 (double)file_bytes(mount));
    /* clang-format off */
    char *arguments[] = { MKE2FS, "-qF", "-b4096", "-I256", "-m", withheld, "-Tdefault",
                          "-O", FEATURES, "-E", LAYOUT, "-N", inodes, "-J", journal,
                          "/proc/self/fd/0", NULL };
    /* clang-format on */
    pid_t pid;
    int status;
    if (ftruncate(fd, (off_t)file_bytes(mount)) < 0 || dup2(fd, STDIN_FILENO) < 0 ||
        (errno = posix_spawn(&pid, MKE2FS, NULL, NULL, arguments,
                             (char *[]){ "MKE2FS_CONFIG=/dev/null", NULL })) ||
        waitpid(pid, &status, 0) < 0)
        return error_errno(err, "make a disk of %u MB with " MKE2FS, mount->disk_mb);
    if (status != 0)
        return error_set(err, EIO, MKE2FS " ended with %s, making a disk of %u MB and %u inodes",
                         describe_wait_status(status, how), mount->disk_mb, mount->max_inodes);
    return 0;
}

/* It gets its name only once it is whole. Of several that are made at once, any one will do. */
static int open_blank(int disks_fd, const struct keeper_mount *mount, struct error *err)
{
    char name[DISK_NAME_BYTES];
    disk_blank_name(mount->disk_mb, mount->max_inodes, name);
    int found = disk_file_open_named(disks_fd, name, O_RDONLY, err);
    if (found != -ENOENT)
        return found;
    AUTO_CLOSE int fd = openat(disks_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "create a blank disk");
    if (format(fd, mount, err) < 0)
        return error_result(err);
    if (linkat(fd, "", disks_fd, name, AT_EMPTY_PATH) < 0 && errno != EEXIST)
        return error_errno(err, "name a blank disk");
    return take_fd(&fd);
}

static int copy_sparsely(int from, int to)
{
    off_t size = lseek(from, 0, SEEK_END), start = 0;
    while ((start = lseek(from, start, SEEK_DATA)) >= 0) {
        off_t target = start, end = lseek(from, start, SEEK_HOLE);
        if (end < 0 || copy_file_range(from, &start, to, &target, (size_t)(end - start), 0) <= 0)
            return -1;
    }
    return errno == ENXIO ? ftruncate(to, size) : -1;
}

bool disk_file_wait(int attempt, int answer_fd)
{
    return attempt < LOCK_ATTEMPTS && wait_readable(answer_fd, LOCK_PAUSE_MS) == -ETIMEDOUT;
}

/* The loop device shares this lock, and two mounts of one file system would ruin it. */
static int lock(int fd, int answer_fd, struct error *err)
{
    for (int attempt = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; attempt++)
        if (errno != EWOULDBLOCK || !disk_file_wait(attempt, answer_fd))
            return error_set(err, EAGAIN, "the sandbox's disk is still in use");
    return 0;
}

int disk_file_prepare(int disks_fd, int fd, const struct keeper_mount *mount, int answer_fd,
                      struct error *err)
{
    if (lock(fd, answer_fd, err) < 0)
        return error_result(err);
    if (disk_file_is_sealed(fd))
        return error_set(err, EROFS, "the sandbox's disk has been sealed as a layer");
    if (mount->kind != MOUNT_BLANK)
        return 0;
    AUTO_CLOSE int blank = open_blank(disks_fd, mount, err);
    if (blank < 0)
        return error_result(err);
    return copy_sparsely(blank, fd) < 0 ? error_errno(err, "copy a blank disk") : 0;
}

int disk_file_attach(int fd, struct error *err)
{
    /* Direct I/O, where the host's file system has it, keeps pages from being cached twice. */
    const struct loop_config config = { .fd = (unsigned)fd,
                                        .block_size = BLOCK_BYTES,
                                        .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO };
    AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0)
        return error_errno(err, "open /dev/loop-control");
    for (int attempt = 0;; attempt++) {
        char path[32];
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            return error_errno(err, "find a free loop device");
        snprintf(path, sizeof path, "/dev/loop%d", number);
        AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return take_fd(&device);
        /* Another process took it first, or is removing it. */
        if ((errno != EBUSY && errno != ENXIO) || attempt == ATTACH_ATTEMPTS)
            return error_errno(err, "attach %s", path);
    }
}
