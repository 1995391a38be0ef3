/* The descriptors that the supervisor keeps, so that sandboxes outlive their server. */
#pragma once

#include "common/packet.h"

#include <ev.h>
#include <sys/queue.h>

struct holdings {
    struct ev_loop *loop;
    TAILQ_HEAD(, holding) items;
    size_t count;
};

void holdings_init(struct holdings *holdings, struct ev_loop *loop);
/* Takes the packet's descriptors. */
int holdings_add(struct holdings *holdings, struct packet *packet, struct error *err);
/* Ends the loans: they are either kept as any other holding, or dropped. */
void holdings_settle_loans(struct holdings *holdings, bool keeps);
/* Sends a copy of each. Blocks, for as long as the socket allows. */
int holdings_send(const struct holdings *holdings, int socket, struct error *err);
void holdings_drop_all(struct holdings *holdings);
