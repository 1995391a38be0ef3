/* The languages of a sandbox: the table's kinds, and one for each installed Jupyter kernel. */
#pragma once

#include "sandbox/init/cells/kernel_process.h"

#include <jansson.h>

/*
 * An array with the table's kinds first. Each has the strings "name", "display_name", "language"
 * and "kind", and an installed kernel has its "folder" too (kernel_specs.h).
 */
int languages_list(const struct kernels *kernels, json_t **out, struct error *err);
/* By a kind's name, or a kernel's name or language, in any case. A kind lasts as long as init. */
int languages_find(struct kernels *kernels, const char *given, const struct kernel_kind **out,
                   struct error *err);
/* By a kind's exact name, even if its kernel is no longer installed. */
int languages_find_stored(struct kernels *kernels, const char *name, const struct kernel_kind **out,
                          struct error *err);
/* A new reference to the folder of an adapter's spec. NULL if there is none. */
json_t *languages_find_spec(const struct kernels *kernels, const struct kernel_kind *kind);
