/*
 * A sandbox sees a share as the folder's owner would, and what it writes belongs to that owner.
 * Started as root, the server gets this from id-mapped mounts. Making one takes root, so it makes
 * them all at start-up, one for each slot. Otherwise sandboxes run as the user who started
 * the server, and a plain bind does it.
 */
#pragma once

#include "sandbox/confine/identity.h"
#include "sandbox/confine/mount_points.h"
#include "sandbox/confine/share.h"

/* While the view's root is being assembled: mounts every share for every slot. */
int shares_mount_in_view(const struct share_list *list, const struct identity *identity,
                         struct error *err);
/* Likewise: shows the shares to the template itself, read-only, where sandboxes will see them. */
int shares_mount_for_script(const struct share_list *list, const struct identity *identity,
                            struct error *err);
/* While a sandbox's root is being assembled: takes its own mounts from the view. */
int shares_mount_in_sandbox(const struct sandbox_spec *spec, const struct mount_point *points,
                            struct error *err);
