/*
 * Keeps the keys' usage up to date and in the store. A server that has been replaced may no longer
 * write, so it passes on the traffic of its last streams to the one that serves.
 */
#pragma once

#include "server/sandboxes/registry.h"

/* Call once the sandboxes are loaded. */
void metering_start(struct registry *registry);
void metering_stop(struct registry *registry);
/* Reads every meter, and asks the store to write the totals, or if retired passes them on. */
void metering_save(struct registry *registry);
/* For what a retired server has passed on. */
void metering_take_over(struct registry *registry, const void *message, size_t size);

/* Reads the meters of the key with that hash, or with NULL those of every key. */
void metering_refresh(struct registry *registry, const char *owner);
/* The API's `usage` object of a key, as of the last readings. NULL if out of memory. */
json_t *metering_describe(struct registry *registry, const char *owner);
