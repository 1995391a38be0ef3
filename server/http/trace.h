/* A request's id, and what the log and the metrics learn of it: never its path, query or body. */
#pragma once

#include "server/base/log.h"

#include <sys/socket.h>

#define TRACE_HEADER "X-Request-Id"

struct trace {
    struct log_context log;
    const char *method, *pattern; /* of its route */
    double began_at;
    bool is_foreign; /* the reply is a sandbox's own */
};

/* Takes offered_id, which may be NULL, if it is well formed. Otherwise it makes one. */
void trace_begin(struct trace *trace, const char *offered_id, const struct sockaddr *client);
/* status is 0 if there was no reply. */
void trace_end(const struct trace *trace, unsigned status, bool was_cut);
