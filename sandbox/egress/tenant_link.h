/* A tenant's life: it serves its sockets from the first policy on, and ends when its link closes.
 */
#pragma once

#include "common/packet.h"
#include "sandbox/egress/tenant.h"

/* Takes the descriptors of an ATTACH packet: the link, the DNS socket, then the TCP sockets. */
int tenant_attach(struct egress *egress, struct packet *packet);
/* Takes no more connections or queries, which another egress now serves. */
void tenants_retire(struct egress *egress);
/* Whether any has a connection open, or awaits an answer about a name. */
bool tenants_are_busy(const struct egress *egress);
/* Each sends its last report of traffic. */
void tenants_close_all(struct egress *egress);
