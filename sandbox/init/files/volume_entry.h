/* A file of a volume, as the routes for its content describe and change it. */
#pragma once

#include "common/error.h"
#include "sandbox/init/files/file_entry.h"

/* Each is UINT32_MAX where the request leaves it as it is. */
struct volume_attributes {
    uint32_t uid, gid, mode;
};

#define VOLUME_ATTRIBUTES_UNCHANGED                                                                \
    ((struct volume_attributes){ UINT32_MAX, UINT32_MAX, UINT32_MAX })

int volume_attributes_read(const json_t *request, struct volume_attributes *out, struct error *err);
/* fd may be an O_PATH one. Returns -1 and sets errno on failure. */
int volume_attributes_apply(const struct volume_attributes *attributes, int fd);

/* A link is described itself, with its text. NULL if out of memory. */
json_t *volume_entry_describe(struct file_entry entry);
