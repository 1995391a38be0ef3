/*
 * The Jupyter kernels that are installed in the sandbox. Code may have written their specs, so they
 * are read with the user's rights and within bounds, and one that is malformed is passed over.
 */
#pragma once

#include "common/error.h"

#include <jansson.h>

/*
 * An array in Jupyter's order of precedence. Each has the strings "name", "display_name" and
 * "language" of its spec, its "folder", and "kind". That is the name that its contexts go by: its
 * language in lower case if it is the first for that and the name is free, or else its own name.
 * taken maps each kind in use to the name of its spec, which keeps that kind, or to true if it is
 * built in. A spec with a built-in name is left out.
 */
int kernel_specs_list(const json_t *taken, json_t **out, struct error *err);
/* Whether a spec could go by this name. */
bool kernel_specs_is_name(const char *name);
