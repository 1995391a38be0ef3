/* Looks up names on the host without blocking, through c-ares. */
#pragma once

#include "common/error.h"
#include "sandbox/egress/address.h"

#include <ev.h>

/* Each takes two of the 65,536 query ids, and c-ares would search for a free one without end. */
#define RESOLVER_LOOKUPS_MAX 24000U
#define RESOLVED_MAX 8

struct resolved {
    struct address addresses[RESOLVED_MAX]; /* IPv4 first, as it is the likelier to work */
    size_t count;
    bool no_such_name; /* with a count of 0: the answer was "no", rather than none */
};

struct resolver;

/* Each is called exactly once, in this order. */
struct lookup_ops {
    /* With all the addresses, or at a short deadline with those that have come. */
    void (*on_resolved)(void *owner, const struct resolved *resolved);
    /* No query is under way any longer. */
    void (*on_end)(void *owner);
};

/* Reads the host's resolv.conf. servers, "ADDRESS[:PORT],...", replaces its list unless empty. */
int resolver_new(struct ev_loop *loop, const char *servers, struct resolver **out,
                 struct error *err);
size_t resolver_count_lookups(const struct resolver *resolver);
/* Only while there are fewer than the most. It may call back at once, and cannot be cancelled. */
void resolver_look_up(struct resolver *resolver, const char *name, const struct lookup_ops *ops,
                      void *owner);
