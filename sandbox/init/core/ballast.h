/*
 * A nameless file that takes up room on the sandbox's disk. Its blocks are allotted but never
 * written, so it costs the host nothing.
 *
 * One takes all the free room while the host's own disk is short, as one does on each volume, then
 * or while the key is over its quota. Others withhold a margin.
 */
#pragma once

#include "sandbox/confine/spec.h"

#define BALLAST_NOTE                                                                               \
    "The server's own disk is short, so this sandbox's is full until there is room again. "        \
    "Delete what files you can"

struct ballast {
    bool is_held;
    int fd;
};

/*
 * A few blocks and inodes that code cannot fill. They are free when the keeper next mounts the
 * disk, which needs some, and while an archive is unpacked, as the same files may take more than
 * they did.
 */
struct margin {
    struct ballast files[4];
};

/* Again, to take up what has come free since. hutchd sees for itself whether it worked. */
void ballast_take(struct ballast *ballast);
void ballast_release(struct ballast *ballast);

void ballast_take_on_volumes(struct ballast ballasts[VOLUME_MOUNTS_MAX]);
void ballast_release_on_volumes(struct ballast ballasts[VOLUME_MOUNTS_MAX]);

/* As much of it as there is room for. */
void margin_take(struct margin *margin, uint32_t disk_mb);
void margin_release(struct margin *margin);
