/*
 * A disk that several sandboxes use at once. Linux gives all mounts of one device one superblock,
 * but two devices on one file would ruin it. So a file is attached only by whoever holds its lock,
 * which then stays with the loop device. No process keeps any state, so this holds across workers,
 * keepers and crashes.
 */
#pragma once

#include "common/error.h"

/*
 * For a forked worker. Returns a new detached mount of the file, which must have been opened for
 * this call, read-write. All who mount a file at one time must agree on is_writable. While it is
 * still some sandbox's own disk, this waits as disk_file_prepare does.
 */
int shared_disk_mount(int file_fd, bool is_writable, int answer_fd, struct error *err);
