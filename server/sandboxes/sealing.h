/* Ends a hidden sandbox, and makes a layer of its disk. */
#pragma once

#include "server/sandboxes/sandbox.h"

struct sealing;

struct seal_request {
    /* The layer is the folder SANDBOX_PULLED_DIR alone, as the system of a new stack. */
    bool is_pulled_image;
    /* Gets a durable layer to release, or NULL and an error. The sealing has been freed. */
    void (*on_sealed)(void *owner, struct layer *layer, const struct error *err);
    void *owner;
};

/*
 * If this returns 0 it has taken the sandbox, whose creator hears no more of it, and on_sealed
 * follows from the loop. That gets -EDQUOT if the key's share of the store has no room for it.
 */
int sandbox_seal(struct sandbox *sandbox, const struct seal_request *request, struct sealing **out,
                 struct error *err);
/* Ends the sandbox, and drops what was made. Accepts NULL. */
void sealing_cancel(struct sealing *sealing);
