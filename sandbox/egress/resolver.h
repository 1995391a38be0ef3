/* Looks up names on the host without blocking, through c-ares. */
#pragma once

#include "common/error.h"
#include "sandbox/egress/address.h"

#include <ev.h>

#define RESOLVED_MAX 8

struct resolved {
    struct address addresses[RESOLVED_MAX]; /* IPv4 first, as it is the likelier to work */
    size_t count;
    bool no_such_name; /* with a count of 0: the answer was "no", rather than none */
};

struct resolver;
typedef void resolved_fn(void *owner, const struct resolved *resolved);

/* Reads the host's resolv.conf. servers, "ADDRESS[:PORT],...", replaces its list unless empty. */
int resolver_new(struct ev_loop *loop, const char *servers, struct resolver **out,
                 struct error *err);
/* Calls back exactly once, perhaps before it returns. It cannot be cancelled. */
void resolver_look_up(struct resolver *resolver, const char *name, resolved_fn *callback,
                      void *owner);
