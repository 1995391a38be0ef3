/*
 * A sandbox as a kernel. Its metadata holds the kernel's name and its id gives the kernel's, so a
 * kernel is stored nowhere else, and outlasts whatever its sandbox does.
 */
#pragma once

#include "server/api/jupyter/specs.h"
#include "server/sandboxes/sandbox.h"

/* NULL unless the sandbox is a kernel. */
const char *kernel_name(const struct sandbox *sandbox);
void kernel_read_language(const struct sandbox *sandbox, char language[SPEC_LANGUAGE_BYTES]);
/* The id need not end with a NUL. Another key's kernel looks the same as none. */
int kernel_find(const struct registry *registry, const struct key *key, const char *id,
                size_t id_length, struct sandbox **out, struct error *err);

struct kernel_use {
    size_t connection_count;
    bool is_busy;
};

/* Jupyter's model of it; NULL if out of memory. */
json_t *kernel_describe(const struct sandbox *sandbox, struct kernel_use use);
/* Its idle time starts afresh. */
void kernel_note_activity(struct sandbox *sandbox);
