/*
 * Who keeps a connection when there are too many, so that neither strangers nor one key can shut
 * the other clients out.
 *
 * A connection is a stranger's until one of its requests shows credentials. Those that have may
 * fill only part of the table, so a new connection always finds another to replace. The keys divide
 * that part by the rule of server/base/fairness.h. A request that has a place there is never cut
 * off here, however slow or quiet it is.
 *
 * An urgent request that finds no such place is a guest in the strangers' part, which the keys
 * divide by the same rule. Guests may fill three quarters of it, and are not cut off either.
 *
 * Requests for sandboxes' ports may come from anyone, so the keys divide only half of their part
 * among those. The rest is always left for the API. After one, its connection is a stranger's.
 *
 * To close a connection this only shuts its socket down. The socket's owner sees that and leaves.
 */
#pragma once

#include "common/error.h"
#include "server/http/claim.h"

#include <ev.h>
#include <sys/queue.h>

enum seat_state {
    SEAT_STRANGER,
    SEAT_GUEST,
    SEAT_IDLE, /* it has shown credentials, though not for the current request if there is one */
    SEAT_BUSY,
    SEAT_CLOSED, /* last, as these are neither listed nor counted */
};

TAILQ_HEAD(seat_list, seat);

struct admission {
    struct ev_loop *loop;
    unsigned max_count, max_known_count, max_guest_count;
    unsigned counts[SEAT_CLOSED];
    unsigned port_count;        /* of those that are busy */
    unsigned port_peak_count;   /* since memory was last given back */
    struct seat_list strangers; /* oldest first */
    LIST_HEAD(, holder) holders;
    ev_tstamp warned_at;
};

/* One connection's place. */
struct seat {
    struct admission *admission;
    enum seat_state state;
    struct holder *holder; /* its key, unless it is a stranger's or closed */
    size_t held_bytes;
    bool is_for_port;
    int fd;
    ev_timer deadline;
    TAILQ_ENTRY(seat) link;
};

/* Connections get at most half of open_files. */
void admission_init(struct admission *admission, struct ev_loop *loop, unsigned long open_files);
/* Whether every key's next request would be refused, unless it is urgent. */
bool admission_is_full(const struct admission *admission, size_t tenant_count);

/* If the table is full, this closes the oldest stranger's connection. */
void seat_take(struct seat *seat, struct admission *admission, int fd);
/* May be called again. */
void seat_leave(struct seat *seat);
/* Closes the connection. */
void seat_evict(struct seat *seat);

/* Closes the connection after so long, unless this is called again. 0 is for never. */
void seat_set_deadline(struct seat *seat, double seconds);

/* May close an idle connection of the key that has the most. Fails with -EAGAIN or -ENOMEM. */
int seat_begin_request(struct seat *seat, const struct claim *claim, struct error *err);
bool seat_is_admitted(const struct seat *seat);
/* Sets how much of its body the request keeps in memory. Fails with -EAGAIN. */
int seat_hold_bytes(struct seat *seat, size_t bytes, struct error *err);
/* Also for a request that showed no credentials. */
void seat_end_request(struct seat *seat);
