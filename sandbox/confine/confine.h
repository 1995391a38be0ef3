/* Turns a process that was just cloned into new namespaces into the inside of a sandbox. */
#pragma once

#include "sandbox/confine/filter.h"
#include "sandbox/confine/spec.h"
#include "sandbox/size/size_files.h"

/* Limits what each uid of the caller's user namespace may hold. confine() calls this. */
int confine_set_quotas(struct error *err);

/* Every step must succeed; after a failure the process may only report it and exit. */
int confine(const struct sandbox_spec *spec, const struct filter *filter,
            struct size_files *size_files, int *trust_fd, struct error *err);
