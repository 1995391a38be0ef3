/*
 * Where a sandbox's shares and volumes go, once the links on their paths have been followed.
 *
 * Code may have made those links. So they are followed only by their text, with the new root as
 * "/", and only to a place that could have been asked for by name. Any other link is moved aside,
 * since a sandbox that cannot start again would lose its work.
 */
#pragma once

#include "sandbox/confine/spec.h"

struct mount_point {
    const char *asked;
    char path[SHARE_PATH_BYTES];
    bool is_literal; /* its links could not be followed */
};

struct mount_points {
    size_t count;
    struct mount_point items[SHARES_MAX + VOLUME_MOUNTS_MAX]; /* the shares, then the volumes */
};

/* As a step of mounts.h: after Hutch's own mounts are made, and before any of these. */
void mount_points_find(const struct sandbox_spec *spec, struct mount_points *out);
