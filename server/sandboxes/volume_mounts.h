/* The volumes that a sandbox mounts. Its record has them as an array of {"id", "name", "path"}. */
#pragma once

#include "server/sandboxes/volume.h"

/* -ENOSYS, with the reason, if this server has no volumes. */
int volume_mounts_check_offered(const struct volumes *volumes,
                                const struct registry_options *options, struct error *err);
/* Reads a create's volumeMounts. Their paths are checked when they are planned. */
int volume_mounts_read(const struct volumes *volumes, const char *owner, const json_t *given,
                       json_t **out, struct error *err);
/* An array with that one mount, or NULL if out of memory. */
json_t *volume_mounts_of_one(const struct volume *volume, const char *path);
/* For each start, since the operator's mounts may have changed. shares may be NULL. */
int volume_mounts_plan(const struct volumes *volumes, const json_t *mounts,
                       const struct share_list *shares, struct volume_plan *out, struct error *err);

/* NULL if it is not offered, or the index is too large. mounts may be NULL. */
struct volume *volume_mounts_get(const struct volumes *volumes, const json_t *mounts, size_t index);
bool volume_mounts_include(const json_t *mounts, const struct volume *volume);
/* As clients see them: an array of {"name", "path"}. NULL if out of memory. */
json_t *volume_mounts_describe(const json_t *mounts);
