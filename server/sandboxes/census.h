/* How many sandboxes are in each state, as the metrics and the overview tell them apart. */
#pragma once

#include "server/sandboxes/registry.h"

struct census {
    int starting;
    int running, stopped; /* to clients both run, but a stopped one has no instance */
    int frozen, paused;   /* to clients both are paused, but a frozen one has its instance */
};

/* Of the key with that hash, or with NULL of all keys. */
struct census census_take(const struct registry *registry, const char *owner);
