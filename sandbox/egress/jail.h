/* Egress parses what sandboxes and remote servers send, so it keeps the host's network and little
 * else. */
#pragma once

#include "common/error.h"

/* Afterwards it sees only /etc/hosts, and can start, signal and trace nothing. */
int jail_enter(struct error *err);
