/* One TCP connection from a sandbox: decided on, dialled, then relayed. */
#pragma once

#include "sandbox/egress/tenant.h"

#define CONNECTIONS_PER_SANDBOX_MAX 128

/* Takes over a socket that was accepted inside the sandbox. A refusal is a reset. */
void connection_open(struct tenant *tenant, int fd);
/* Resets those that the tenant's new policy would not allow. */
void connections_apply_policy(struct tenant *tenant);
void connections_close_all(struct tenant *tenant);
