/* How much memory is left for new sandboxes. */
#pragma once

#include "sandbox/cgroup.h"

/* The lesser of what the machine has available and what the server's own cgroup still allows. */
uint64_t host_memory_available_bytes(const struct cgroup_tree *cgroups);
