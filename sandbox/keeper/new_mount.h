/* Makes mounts that are attached nowhere. Each is nosuid and nodev. */
#pragma once

#include "common/error.h"

#define FD_PATH_BYTES 48

struct mount_option {
    const char *name, *value; /* the value of a flag is NULL */
};

/* File systems take paths. These also keep the host's own out of a sandbox's mountinfo. */
const char *mount_path_of(int fd, const char *rest, char out[FD_PATH_BYTES]);
/* The options end with an empty one. Returns the mount's descriptor. */
int mount_new(const char *type, const struct mount_option *options, struct error *err);
/* The same for the ext4 file system on a loop device. */
int mount_new_disk(int device_fd, bool is_writable, struct error *err);
