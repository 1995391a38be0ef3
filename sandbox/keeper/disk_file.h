/*
 * A disk as a file: a sparse ext4 file system, copied from a blank of its size. Linux trusts what
 * it mounts, so only a file that nobody but root could have written is ever opened.
 */
#pragma once

#include "sandbox/keeper/requests.h"

/* Returns a descriptor of a file in the disks' folder, if only root can write it. */
int disk_file_open_named(int disks_fd, const char *name, int flags, struct error *err);
bool disk_file_is_sealed(int fd);
/* Quick. For MOUNT_BLANK it makes the file, empty. Returns a descriptor. */
int disk_file_open(int disks_fd, const struct keeper_mount *mount, struct error *err);
/*
 * Waits until no loop device has the file, unless whoever is at the other end of answer_fd goes
 * first. Then fills it if it is new.
 */
int disk_file_prepare(int disks_fd, int fd, const struct keeper_mount *mount, int answer_fd,
                      struct error *err);
/* Returns a loop device, which lets go of the file once it is closed and unmounted. */
int disk_file_attach(int fd, struct error *err);
/* Pauses between attempts to lock a file. False after too many, or if the asker has gone. */
bool disk_file_wait(int attempt, int answer_fd);
