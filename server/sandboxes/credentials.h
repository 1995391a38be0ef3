/* Keeps running sandboxes in step with their rules for headers, and with their key's secrets. */
#pragma once

#include "server/sandboxes/sandbox.h"

/* The on_change of struct secrets. Its context is the registry. */
void credentials_follow_secrets(void *registry, const char *owner, struct waiter *waiter);
/*
 * Has a running sandbox trust its authority if its rules now set headers, and else stop trusting
 * it. That goes on if the waiter leaves.
 */
int credentials_update_trust(struct sandbox *sandbox, struct waiter *waiter, struct error *err);
