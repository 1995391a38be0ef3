/*
 * Steps for assembling a root file system in a private mount namespace.
 *
 * Between mounts_begin_root and mounts_enter_root the working directory is the new root. Sources
 * are paths of the old root; targets are written as absolute paths and mean the new one.
 *
 * The new root may be a disk that code has had before. So no link is followed on the way to a
 * target, and whatever stands where one must be is moved aside. mount_points.h finds the targets
 * of shares and volumes, whose paths may have links.
 */
#pragma once

#include "common/error.h"
#include "sandbox/size/size_files.h"

#include <sys/mount.h>

#define MOUNT_WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define MOUNT_READ_ONLY (MOUNT_WRITABLE | MOUNT_ATTR_RDONLY)
/* Read-only protects the node's mode and times; the device itself can still be written. */
#define MOUNT_DEVICE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY)

int mounts_begin_root(const char *mount_point, const char *tmpfs_options, struct error *err);
/* Binds a file or a whole tree, creating the target. Attributes apply to every mount in it. */
int mounts_bind(const char *source, const char *target, uint64_t attributes, struct error *err);
/* The same, from a folder. An empty source means that folder. */
int mounts_bind_at(int folder_fd, const char *source, const char *target, uint64_t attributes,
                   struct error *err);
/* Attaches a detached tree from open_tree, creating the target. */
int mounts_attach(int tree_fd, const char *target, struct error *err);
/* Returns an O_PATH descriptor, having created what is missing. */
int mounts_open_target(const char *target, bool is_directory, struct error *err);
/* The first on the way to a target, if any. Should it fail, so will opening the target. */
void mounts_move_link_aside(const char *target);
/* Makes the new root the only one. */
int mounts_enter_root(struct error *err);
/* Once /proc and /sys are there. The folder of the files may have been covered since. */
int mounts_bind_size_files(struct size_files *files, struct error *err);
