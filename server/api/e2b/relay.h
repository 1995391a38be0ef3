/*
 * Carries a sandbox's answer to the client without parsing it: ACCEPTED, DATA... END. The slower
 * side sets the pace, so memory stays flat. If either side leaves, the other is cut off.
 */
#pragma once

#include "server/api/router/router.h"
#include "server/sandboxes/instance_stream.h"

/*
 * Begins the reply from ACCEPTED, or returns false if that is malformed. May set the number of
 * bytes that must follow; 0 says that it has completed the reply.
 */
typedef bool relay_begin_fn(struct request *request, struct instance_stream *stream,
                            const struct frame *accepted, uint64_t *length);

struct relay_kind {
    const char *content_type;
    relay_begin_fn *begin; /* in place of content_type */
    size_t max_body_bytes; /* if not 0, the request's body goes to the sandbox as DATA... END */
    bool has_envelopes;    /* a Connect stream: one around the body, and one around each DATA */
    bool has_live_body;    /* each piece of it is awaited, so none is held back for the next */
    bool is_cell;          /* see the registry's on_cell */
    bool is_answer;        /* see sandbox_open_answer_stream */
};

/* Opens a stream with the given first frame. */
int relay_start(const struct call *call, const struct relay_kind *kind, uint32_t type,
                const char *payload, struct error *err);
/* The same for a request that may name a user (see instance_stream_name_user). */
int relay_start_as(const struct call *call, const struct relay_kind *kind, const char *user,
                   uint32_t type, const char *payload, struct error *err);
