/* Opens one TCP connection on the host: to the first address that answers, or through a proxy. */
#pragma once

#include "common/buffer.h"
#include "sandbox/egress/resolver.h"

/* Gets a connected socket to own, or -1 and an error. */
typedef void dialled_fn(void *owner, int fd, const struct error *err);

/* Zero it and fill in the first part. Only these endpoints are dialled; nothing is resolved here.
 */
struct dial {
    struct endpoint endpoints[RESOLVED_MAX];
    size_t count;
    struct buffer proxy_request; /* from dial_use_proxy */

    struct ev_loop *loop;
    dialled_fn *callback;
    void *owner;
    size_t tried; /* after success, endpoints[tried - 1] is the one that answered */
    struct buffer proxy_answer;
    ev_io socket;
    ev_timer timeout;
};

/* Makes the endpoints a proxy's, which is asked for "HOST:PORT". authorization may be NULL. */
int dial_use_proxy(struct dial *dial, const struct endpoint *proxy, const char *authority,
                   const char *authorization);
/* Calls back once, perhaps before it returns, unless dial_done comes first. */
void dial_start(struct dial *dial, struct ev_loop *loop, dialled_fn *callback, void *owner);
void dial_done(struct dial *dial);
