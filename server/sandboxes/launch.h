/*
 * Gives a sandbox an instance: takes one from the pool or has one started on the sandbox's disk,
 * configures it, and restores any archive. A sandbox that has no disk yet keeps the instance's.
 * One that has a disk starts without its archive if that is damaged.
 */
#pragma once

#include "server/sandboxes/sandbox.h"

struct launch_request {
    json_t *tuning;            /* from tuning_read; the launch adds to it */
    json_t *envs;              /* what the creator gave, or NULL */
    struct archive *archive;   /* or NULL */
    struct image_digest image; /* on which the archive was made, if the sandbox has no disk */
    bool with_variables;
    const char *note; /* static; for the next cell's stderr, or NULL */
    void (*on_launched)(struct sandbox *sandbox);
};

/*
 * Begins CHANGE_STARTING, for one that room_make has admitted. If it returns 0, on_launched or
 * sandbox_lose follows from the loop.
 */
int launch_start(struct sandbox *sandbox, const struct launch_request *request, struct error *err);
void launch_free(struct launch *launch);
/* Monotonic. */
double launch_began_at(const struct launch *launch);
