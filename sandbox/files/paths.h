/* Paths that clients name. Those that open a file take an absolute one, and go by lookup.h. */
#pragma once

#include "common/error.h"
#include "sandbox/files/lookup.h"

#include <fts.h>
#include <limits.h>
#include <sys/stat.h>

/* Whether a resolved path is the folder itself or lies inside it. */
bool path_is_within(const char *path, const char *folder);
bool paths_overlap(const char *a, const char *b);

/* Makes a path absolute, from the home folder, and removes "." and ".." without following links. */
int path_absolute_from(const char *home, const char *path, size_t size, char out[PATH_MAX],
                       struct error *err);
/* The same, from the home folder of `user`. */
int path_absolute(const char *path, size_t size, char out[PATH_MAX], struct error *err);
/* Opens a regular file for reading. Returns the descriptor. */
int path_open_file(const char *path, struct stat *status, struct error *err);
/* The same, and tells where it was. */
int path_find_file(const char *path, struct lookup *out, struct stat *status, struct error *err);
/* Fails unless path leads to a folder outside /proc. resolved is path without links. */
int path_resolve_folder(const char *path, char resolved[PATH_MAX], struct error *err);
/* Fails unless status is that of a regular file. */
int path_check_regular(const char *path, const struct stat *status, struct error *err);

/* For AUTO. */
void path_close_tree(FTS **tree);

/*
 * Puts into words what a mount refuses, and EOVERFLOW, by which a share refuses ids. Call it as the
 * account that failed.
 */
int path_explain_refusal(struct error *err);
