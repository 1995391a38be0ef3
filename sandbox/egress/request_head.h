/*
 * Judges the head of a sandbox's request, and writes it anew with a rule's headers. Only what has
 * been checked is written, in one spelling, so the server cannot read it in another way than we
 * did.
 */
#pragma once

#include "common/buffer.h"
#include "sandbox/egress/transform.h"

struct request_head {
    const char *method;
    bool is_http_1_0;
    /* The target, and then each header's name and value. Each ends with a NUL. */
    const char *parts, *end;
};

/* What the rest of the exchange depends on. */
struct request_facts {
    bool is_chunked;
    bool wants_websocket;
    bool is_last; /* nothing may follow it on the connection */
};

/*
 * transform may be NULL. -EACCES or -EBADMSG for a request that is refused, and -ENOKEY if a header
 * cannot be filled. Appends nothing after a failure.
 */
int request_head_rewrite(const struct request_head *head, const char *name, uint16_t port,
                         const struct transform *transform, struct buffer *out,
                         struct request_facts *facts, struct error *err);
/* The same for the last chunk of a body. parts are its trailers' names and values. */
int request_trailers_rewrite(const char *parts, const char *end, const struct transform *transform,
                             struct buffer *out, struct error *err);
