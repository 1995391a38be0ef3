/*
 * data/outdated: the sandboxes that an earlier server started, with other code or settings than
 * this one would give them. It is for the doctor, and has an id on each line.
 */
#pragma once

#include "server/sandboxes/sandbox.h"

bool sandbox_is_outdated(const struct sandbox *sandbox);
/* Call once the sandboxes are loaded. Writes the file, and keeps it current until none is left. */
void outdated_follow(struct registry *registry);
void outdated_stop(struct registry *registry);
/* For another process: the ids, if a server is running. NULL if out of memory. */
json_t *outdated_read(const char *state_dir);
