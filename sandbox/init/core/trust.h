/*
 * Has the sandbox's programs trust the authority under which egress opens up connections.
 *
 * Its files are in SANDBOX_TRUST_DIR, a read-only mount of this instance alone, and variables point
 * programs at them. Neither is saved, so no copy of the sandbox inherits the trust, and nothing in
 * the sandbox's system changes.
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

struct trust {
    int folder_fd;           /* the writable side of that mount */
    struct buffer authority; /* PEM; empty if there is none */
    bool has_files;
    bool came_late; /* after kernels had started, whose copies may then lack the variables */
};

/* An empty authority withdraws the trust. Files that exist stay, as programs may name them. */
int trust_set(struct trust *trust, const char *authority, size_t size, struct error *err);
/* For after the system's own authorities may have changed. */
int trust_refresh(struct trust *trust, struct error *err);
/* The variables to set, as JSON: those that own_envs, the sandbox's, leave to us. NULL without
 * memory. */
json_t *trust_make_envs(const struct trust *trust, const struct buffer *own_envs);
