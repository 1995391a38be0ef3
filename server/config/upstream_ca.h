/* --upstream-ca: authorities that egress trusts besides the host's. */
#pragma once

#include "common/error.h"

/* Gives the file's certificates, and nothing else of it, as PEM for the caller to free. */
int upstream_ca_load(const char *path, char **out, struct error *err);
