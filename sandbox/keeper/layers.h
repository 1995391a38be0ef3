/*
 * The top of a disk's file system, which no sandbox sees:
 *
 *   upper/   the sandbox's changes to its image. Code controls all that is in it
 *   work/    the overlay's own
 *
 * An attribute there names the image, and any topmost layer, that the changes were made on.
 */
#pragma once

#include "sandbox/keeper/requests.h"

#define LAYER_UPPER "upper"
#define LAYER_WORK "work"

/* Leaves the disk fit to be laid over the request's image, or fails. */
int layers_prepare(int mount_fd, const struct keeper_mount *mount, struct error *err);
