/*
 * Tells a disk's changes from its image, one folder at a time. Any stack counts as part of the
 * image.
 *
 * The overlay's marks of emptied and renamed folders are invisible in a sandbox. So a name counts
 * as the image's only if the upper layer lacks it and it leads to the image's own inode at that
 * path.
 */
#pragma once

#include "common/error.h"
#include "sandbox/archive/cursor.h"

#include <dirent.h>

struct changes {
    struct cursor upper, image;
    uint64_t inode_mask;
};

#define AUTO_CHANGES AUTO(changes_done)
#define CHANGES_EMPTY ((struct changes){ CURSOR_EMPTY, CURSOR_EMPTY, 0 })

/* From the descriptors that init gives to a save, which it closes. */
int changes_init(struct changes *changes, struct error *err);
void changes_done(struct changes *changes);

/*
 * Lists the root's folder at path. Appends to changed the names that have to be carried, and to
 * removed those that the image must lose first, each with its NUL. Without a disk, changes is NULL
 * and every name counts as changed.
 */
int changes_list(struct changes *changes, const char *path, DIR *folder, struct buffer *changed,
                 struct buffer *removed, struct error *err);
