/*
 * A volume's disk. Its whole file system is the volume, with no overlay. Both calls are for a
 * forked worker, take the file of disk_file_open, and answer on answer_fd, with FAILED if need be.
 */
#pragma once

#include "sandbox/keeper/requests.h"

/* Answers READY once the empty volume is durable. */
void volume_disk_make(const struct keeper_setup *setup, const struct keeper_mount *mount,
                      int file_fd, int answer_fd);
/* Answers VOLUME_MOUNT, with the ids shifted into the sandbox's range. */
void volume_disk_serve(const struct keeper_setup *setup, const struct keeper_mount *mount,
                       int file_fd, int answer_fd);
