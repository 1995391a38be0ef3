/*
 * The ctimes of a small tree's files and folders. While they all stay the same, so does the tree,
 * and one stat for each takes the place of a walk.
 *
 * A path may lead anywhere by then, so nothing but that comparison is taken from it.
 */
#pragma once

#include "common/buffer.h"

#include <sys/stat.h>

/* Zero-initialise it. */
struct file_witnesses {
    struct buffer records;
    bool are_dismissed;
};

/* Dismisses them all if there are too many. */
void file_witnesses_add(struct file_witnesses *witnesses, const char *path, struct timespec ctime);
/* Zero if the path leads nowhere. */
struct timespec file_witness_ctime(const char *path);
/* For good. This frees them too. */
void file_witnesses_dismiss(struct file_witnesses *witnesses);
/* False if there are none. */
bool file_witnesses_saw_no_change(const struct file_witnesses *witnesses);
