/*
 * A connection to a host that has a rule for headers, relayed in place of the pump. The sandbox's
 * TLS ends here, and a second one goes on to the host. No request is read until that host has
 * proved its name. Each direction holds one read at most.
 */
#pragma once

#include "sandbox/egress/tenant.h"

struct interception;

/* The last call. Unless is_finished, both sockets should be reset. */
typedef void interception_end_fn(void *owner, bool is_finished);

/* The sockets and name are borrowed. NULL if out of memory. */
struct interception *interception_start(struct tenant *tenant, const char *name, uint16_t port,
                                        int sandbox_fd, int remote_fd, interception_end_fn *on_end,
                                        void *owner);
void interception_free(struct interception *interception);
