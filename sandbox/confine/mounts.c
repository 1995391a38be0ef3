#include "sandbox/confine/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define DISPLACED_NAMES_MAX 1000

static const char *in_new_root(const char *target)
{
    return target + 1;
}

int mounts_begin_root(const char *mount_point, const char *tmpfs_options, struct error *err)
{
    umask(022);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "make the mounts private");
    if (mount("tmpfs", mount_point, "tmpfs", MS_NOSUID | MS_NODEV, tmpfs_options) < 0 ||
        chdir(mount_point) < 0)
        return error_errno(err, "mount a tmpfs on %s", mount_point);
    return 0;
}

static int open_without_links(int folder, const char *path, bool is_directory)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    struct stat status;
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = ENOTDIR;
    return S_ISDIR(status.st_mode) == is_directory ? take_fd(&fd) : -1;
}

/* An empty folder just goes, as /mnt/data does when an operator mounts a single file there. */
static int move_aside(int folder, const char *name)
{
    if (unlinkat(folder, name, AT_REMOVEDIR) == 0)
        return 0;
    for (unsigned number = 1; number <= DISPLACED_NAMES_MAX; number++) {
        char aside[NAME_MAX + 1];
        snprintf(aside, sizeof aside, "%.200s.displaced-%u", name, number);
        int result = renameat2(folder, name, folder, aside, RENAME_NOREPLACE);
        if (result == 0 || errno != EEXIST)
            return result;
    }
    return -1;
}

static int open_or_create(int folder, const char *name, bool is_directory)
{
    int fd = open_without_links(folder, name, is_directory);
    if (fd >= 0)
        return fd;
    bool is_in_the_way = errno == ELOOP || errno == ENOTDIR;
    if ((is_in_the_way ? move_aside(folder, name) < 0 : errno != ENOENT) ||
        (is_directory ? mkdirat(folder, name, 0755) : mknodat(folder, name, S_IFREG | 0444, 0)) < 0)
        return -1;
    return open_without_links(folder, name, is_directory);
}

int mounts_open_target(const char *target, bool is_directory, struct error *err)
{
    int found = open_without_links(AT_FDCWD, in_new_root(target), is_directory);
    if (found >= 0)
        return found;
    AUTO_FREE char *copy = strdup(in_new_root(target));
    AUTO_CLOSE int fd = copy ? open(".", O_PATH | O_CLOEXEC) : -1;
    for (char *rest = copy; fd >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        AUTO_CLOSE int folder = take_fd(&fd);
        fd = open_or_create(folder, name, rest || is_directory);
    }
    return fd < 0 ? error_errno(err, "create %s", target) : take_fd(&fd);
}

void mounts_move_link_aside(const char *target)
{
    AUTO_FREE char *copy = strdup(in_new_root(target));
    AUTO_CLOSE int fd = copy ? open(".", O_PATH | O_CLOEXEC) : -1;
    for (char *rest = copy; fd >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        AUTO_CLOSE int folder = take_fd(&fd);
        fd = open_without_links(folder, name, true);
        if (fd < 0 && errno == ELOOP)
            move_aside(folder, name);
    }
}

int mounts_attach(int tree_fd, const char *target, struct error *err)
{
    struct stat status;
    if (fstat(tree_fd, &status) < 0)
        return error_errno(err, "inspect the source of %s", target);
    AUTO_CLOSE int target_fd = mounts_open_target(target, S_ISDIR(status.st_mode), err);
    if (target_fd < 0)
        return target_fd;
    if (move_mount(tree_fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) <
        0)
        return error_errno(err, "mount %s", target);
    return 0;
}

int mounts_bind_at(int folder_fd, const char *source, const char *target, uint64_t attributes,
                   struct error *err)
{
    AUTO_CLOSE int tree = open_tree(
        folder_fd, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    if (tree < 0)
        return error_errno(err, "bind %s", source);
    struct mount_attr attr = { .attr_set = attributes };
    if (mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attr, sizeof attr) < 0)
        return error_errno(err, "restrict the mount of %s (needs Linux 5.12)", source);
    return mounts_attach(tree, target, err);
}

int mounts_bind(const char *source, const char *target, uint64_t attributes, struct error *err)
{
    return mounts_bind_at(AT_FDCWD, source, target, attributes, err);
}

int mounts_enter_root(struct error *err)
{
    /* With both arguments the same, the old root lands on top of the new one, ready to detach. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return error_errno(err, "pivot to the new root");
    return chdir("/") < 0 ? error_errno(err, "enter the new root") : 0;
}

int mounts_bind_size_files(struct size_files *files, struct error *err)
{
    for (size_t i = 0; i < SIZE_FILE_COUNT; i++) {
        const char *path = size_files_path(i);
        if (mounts_bind_at(files->folder_fd, strrchr(path, '/') + 1, path, MOUNT_READ_ONLY, err) <
            0)
            return error_result(err);
    }
    close_fd(&files->folder_fd);
    return 0;
}
