/*
 * Finds a file by a path that a client or code has chosen.
 *
 * Linux lets any process into its own folder of /proc, and through the links there to all that it
 * has open. So init never gives Linux such a path. This walks it a name at a time, follows links
 * only by their text, and stays out of the caller's folder. The result is a folder and a name in
 * it, for calls that follow no link.
 */
#pragma once

#include "common/base.h"

#include <limits.h>
#include <sys/stat.h>

enum lookup_flag {
    LOOKUP_FOLLOW = 1 << 0,       /* also a link at the end, even to a file that does not exist */
    LOOKUP_MAKE_FOLDERS = 1 << 1, /* those that are missing on the way */
};

struct lookup {
    int folder_fd;           /* O_PATH */
    char name[NAME_MAX + 1]; /* may be ".", and need not exist */
    char path[PATH_MAX];     /* of the file, without links */
    bool is_in_proc;
};

#define AUTO_LOOKUP AUTO(lookup_done)
#define LOOKUP_EMPTY ((struct lookup){ .folder_fd = -1 })

/*
 * From now on "/" means this folder, in paths and in links, and ".." does not lead above it. It
 * must be the root of a mount, which nothing can be moved out of. Returns 0 or -1.
 */
int lookup_set_root(int folder_fd);

/* These take an absolute path, and return -1 with errno set on failure. out must be empty. */
int lookup_path(const char *path, unsigned flags, struct lookup *out);
/* Starts at that folder, though a link may lead back to the root. */
int lookup_path_from(int start_fd, const char *path, unsigned flags, struct lookup *out);
/* As lookup_path, for a file that must exist. */
int lookup_status(const char *path, unsigned flags, struct lookup *out, struct stat *status);
/* Returns an O_PATH descriptor. It follows no link at the end. */
int lookup_open_path(const char *path);
/* Opens a folder for reading, unless it is in /proc. Returns the descriptor. */
int lookup_open_folder(int folder_fd, const char *name);
void lookup_done(struct lookup *lookup);

/* A path to the name, for calls that take no folder. It is safe in those that follow no link. */
struct short_path {
    char text[32 + NAME_MAX + 1];
};
struct short_path lookup_short_path(int folder_fd, const char *name);
