/* The file of variables that points the E2B SDKs at this server. */
#pragma once

#include "server/base/keys.h"
#include "server/base/state_dir.h"

/*
 * Writes it under its stopped name; the keeper renames it when the server is ready. It keeps its
 * key from the last start, and gets a new one if it had none or that one is no longer valid.
 * host is the URL's name or IP address, without brackets.
 */
int env_file_prepare(const struct state_dir *state, struct keys *keys, const char *url,
                     const char *host, const char *domain, struct error *err);
