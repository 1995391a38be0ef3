/*
 * Layers: disks that are never written again. The seal is the file's mode, which only root can
 * change. The keeper mounts no sealed file for writing, and no other file as a layer.
 */
#pragma once

#include "sandbox/keeper/requests.h"

/* For a forked worker. Waits until the file of disk_file_open is unmounted, and answers. */
void sealed_disk_make(int disks_fd, int file_fd, int answer_fd);
/* For a forked worker. Returns a new detached mount, which shares its cache with all others. */
int sealed_disk_mount(int disks_fd, uint64_t id, int answer_fd, struct error *err);
