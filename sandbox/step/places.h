/* Paths and owners, as the steps name them. Variables in both are expanded. */
#pragma once

#include "sandbox/step/step.h"

#include <limits.h>

/* Makes the account's home $HOME, and cwd, or that home if cwd is empty, $PWD. */
int places_begin(const char *user, const char *cwd, struct error *err);
/* From $PWD. */
int places_resolve(const char *given, char out[PATH_MAX], struct error *err);
/* USER or USER:GROUP, each a name or a number. */
int places_find_owner(const char *given, struct owner *out, struct error *err);
/* Makes those that are missing, for the owner. Returns how many that was. */
int places_make_folders(const char *path, struct owner owner, struct error *err);
