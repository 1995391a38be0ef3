/*
 * The HTTP/1 of one connection that egress has opened up. It touches no socket.
 *
 * Requests are hostile, and are parsed and written anew. Replies are parsed only to see where they
 * end. A request is held back until the one before it has been answered, so a reply is never taken
 * for another's. Wherever we and the server might disagree on where the next request begins, there
 * is no next request, and the reply gets "Connection: close". Nothing else in a reply changes.
 */
#pragma once

#include "sandbox/egress/body_scan.h"
#include "sandbox/egress/request_head.h"

#include <llhttp.h>

#define REWRITER_HEAD_MAX_BYTES (64 * KIB)

enum request_stage {
    REQUEST_HEAD,
    REQUEST_BODY,
    REQUEST_SENT,
};

enum reply_stage {
    REPLY_NONE, /* none is due */
    REPLY_DUE,
    REPLY_UNPARSED, /* for the rest of the connection */
    REPLY_WEBSOCKET,
};

struct rewriter {
    const char *name;
    uint16_t port;
    const struct transforms *transforms; /* read anew for each request */

    llhttp_t request_parser, reply_parser;
    enum request_stage request;
    enum reply_stage reply;
    struct buffer parts; /* as in struct request_head */
    bool is_in_value, is_head_method, is_in_status_line;
    struct body_scan body_scan;
    struct request_facts facts;

    /* While requests are fed. */
    struct buffer *out;
    struct error *err;
};

/* name and transforms must outlive it. */
void rewriter_init(struct rewriter *rewriter, const char *name, uint16_t port,
                   const struct transforms *transforms);
void rewriter_done(struct rewriter *rewriter);

/*
 * Appends what may go to the server, and returns how much of data it took, which is nothing while
 * it waits for a reply. After a failure it must not be fed again.
 */
ssize_t rewriter_feed(struct rewriter *rewriter, const char *data, size_t size, struct buffer *out,
                      struct error *err);
/* Give it all that the server sends. Appends what goes to the sandbox. Returns 0 or -ENOMEM. */
int rewriter_pass_reply(struct rewriter *rewriter, const char *data, size_t size,
                        struct buffer *out);

/* Whether the server owes nothing, so that a refusal can take its turn to speak. */
bool rewriter_is_between_replies(const struct rewriter *rewriter);
/* Whether the connection's last request has had its reply. */
bool rewriter_is_finished(const struct rewriter *rewriter);
/* Appends the reply to a request that feeding refused. Returns 0 or -ENOMEM. */
int rewriter_write_refusal(const struct rewriter *rewriter, const struct error *refusal,
                           struct buffer *out);
