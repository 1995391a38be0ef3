/* Lays a disk over a stack and an image, with the ids of all shifted into a sandbox's range. */
#pragma once

#include "sandbox/keeper/requests.h"

/*
 * For a forked worker, which it leaves fit only to exit. Takes the file of disk_file_open, and
 * answers with the mounts of enum disk_fd or with FAILED.
 */
void overlay_serve(const struct keeper_setup *setup, const struct keeper_mount *mount, int file_fd,
                   int answer_fd);
