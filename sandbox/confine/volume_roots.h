/* The volumes of this sandbox. Init keeps a descriptor of each, since code can move its path. */
#pragma once

#include "common/packet.h"
#include "sandbox/confine/mount_points.h"

/* Takes their mounts from the keeper's answers, which come in any order. Gives the one other. */
int volume_roots_receive(int keeper_fd, const struct volume_plan *plan, struct packet *other,
                         struct error *err);
/* As a step of mounts.h. There is a point for each mount of the plan. */
int volume_roots_attach(const struct mount_point *points, struct error *err);

/* These are for afterwards. A descriptor is open for reading, and stays this file's. */
size_t volume_roots_count(void);
int volume_roots_get(size_t index);
bool volume_roots_have_device(dev_t device);
