/*
 * Volumes as sandboxes use them.
 *
 * hutchd never opens a volume's files. Their content is served by the init of a utility sandbox: a
 * hidden one that mounts only that volume, has no network, runs no code, and ends when it is idle.
 */
#pragma once

#include "server/sandboxes/sandbox.h"

/* Finds the volume's utility sandbox, or starts one. It may not be ready yet. */
int volume_use_find_utility(struct registry *registry, const struct volume *volume,
                            const struct key *key, struct sandbox **out, struct error *err);
/* A replaced server is still relaying a transfer of the sandbox with this id. */
void volume_use_note_elsewhere(struct registry *registry, const char *sandbox_id);
/* As volume_delete, but -EALREADY while a sandbox mounts it, even a paused one. */
int volume_use_delete(struct registry *registry, struct volume *volume, struct waiter *waiter,
                      struct error *err);

/* Each second: ends idle utility sandboxes, and holds volumes full while their key is over quota.
 */
void volume_use_start_watch(struct registry *registry);
void volume_use_stop_watch(struct registry *registry);
