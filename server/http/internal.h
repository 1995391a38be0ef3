/* What http.c, which drives libmicrohttpd, shares with request.c, which serves handlers. */
#pragma once

#include "common/buffer.h"
#include "server/http/http.h"
#include "server/http/stall.h"
#include "server/http/trace.h"
#include "server/http/tunnel.h"

#include <microhttpd.h>
#include <sys/queue.h>

enum body_state {
    BODY_OPEN,
    BODY_COMPLETE,
    BODY_ABORTED,
};

struct request {
    struct http_server *server;
    struct client *client;
    struct MHD_Connection *connection;
    const char *method, *path;
    LIST_ENTRY(request) link;
    struct trace trace;
    struct traffic *traffic; /* of the key that it was admitted for, or NULL */
    const char *admin;       /* that key's hash, if it acts across keys */

    const struct request_ops *ops; /* NULL when nobody owns it */
    void *owner;
    request_failure_fn *fail; /* may be NULL */
    bool is_shared_with_pages;
    bool body_is_read;
    struct stall stall;
    uint64_t discard_budget_bytes; /* how much more of an unwanted body is read */

    unsigned status; /* 0 until there is a reply */
    struct MHD_Response *response;
    bool reply_is_queued; /* with libmicrohttpd, so it can no longer be changed */
    bool is_chunked;
    struct buffer out; /* of a streamed reply */
    enum body_state out_state;
    struct tunnel *tunnel;             /* after a 101, until it is dropped */
    void (*say_farewell)(void *owner); /* may be NULL */
    bool tunnel_ended_well;

    bool suspended;
    bool dropped; /* the connection is to be closed */
};

static inline void request_count(const struct request *request, struct traffic traffic)
{
    if (request->traffic)
        traffic_add(request->traffic, traffic);
}

/* Only from within libmicrohttpd's callbacks for this request. */
void http_suspend(struct request *request);
/* Does nothing unless the request is suspended. With a tunnel, wakes that instead. */
void http_resume(struct request *request);
