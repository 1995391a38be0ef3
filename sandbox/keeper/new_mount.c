#include "sandbox/keeper/new_mount.h"

#include "sandbox/confine/mounts.h"

#include <stdio.h>

const char *mount_path_of(int fd, const char *rest, char out[FD_PATH_BYTES])
{
    snprintf(out, FD_PATH_BYTES, "/proc/self/fd/%d%s", fd, rest);
    return out;
}

int mount_new(const char *type, const struct mount_option *options, struct error *err)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0)
        return error_errno(err, "open the file system type %s", type);
    for (; options->name; options++)
        if (fsconfig(context, options->value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
                     options->name, options->value, 0) < 0)
            return error_errno(err, "set the %s option %s", type, options->name);
    int fd = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
                 ? -1
                 : fsmount(context, FSMOUNT_CLOEXEC, MOUNT_WRITABLE);
    return fd < 0 ? error_errno(err, "mount the sandbox's disk (%s)", type) : fd;
}

int mount_new_disk(int device_fd, bool is_writable, struct error *err)
{
    char source[FD_PATH_BYTES];
    const struct mount_option options[] = {
        { "source", mount_path_of(device_fd, "", source) },
        { is_writable ? "rw" : "ro", NULL },
        { "discard", NULL }, /* gives the room of deleted files back to the host */
        { "noinit_itable", NULL },
        { "no_prefetch_block_bitmaps", NULL },
        { "errors", "remount-ro" },
        { 0 },
    };
    return mount_new("ext4", options, err);
}
