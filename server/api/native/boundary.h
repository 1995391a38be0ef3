/* The boundary in force, layer by layer, for the overview. */
#pragma once

#include "server/sandboxes/registry.h"

/* Only with_causes may it name a path of the host. NULL if out of memory. */
json_t *boundary_describe(const struct registry *registry, bool with_causes);
