/*
 * A sandbox's DNS. An allowed name is resolved on the host, and answered with a stand-in address
 * in 127.0.0.0/8; a connection to that address tells us the name. A denied name is never looked up.
 */
#pragma once

#include "sandbox/egress/tenant.h"

struct name {
    char text[HOST_NAME_BYTES];
    uint32_t stand_in; /* in host order */
    struct resolved
        resolved; /* none for a service, or for a name that only the proxy can resolve */
    TAILQ_ENTRY(name) link;
};

/* Reads one query from the tenant's DNS socket, and answers it now or later. */
void names_serve_query(struct tenant *tenant);
const struct name *names_find(struct tenant *tenant, uint32_t stand_in);
/* Clients remember addresses, so a successor is sent the names that were used last. */
void names_send_recent(struct tenant *tenant);
/* False if the frame is malformed. */
bool names_receive(struct tenant *tenant, const struct frame *frame);
void names_done(struct tenant *tenant);
