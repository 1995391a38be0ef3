/*
 * Reads one HTTP reply from a sandbox's server, with llhttp.
 *
 * The reply is hostile. Its head is bounded, and is given out only once it is whole and every name
 * and value is sound. Its framing is never passed on, so it cannot be read in two ways.
 */
#pragma once

#include "common/buffer.h"
#include "server/http/request.h"

#include <llhttp.h>

#define REPLY_HEAD_MAX_BYTES (64 * KIB)
#define REPLY_HEADERS_MAX 256

struct reply_ops {
    void (*on_head)(void *owner, const struct foreign_head *head);
    /* The body, or after a 101 all that follows. */
    void (*on_data)(void *owner, const char *data, size_t size);
};

struct reply_reader {
    const struct reply_ops *ops;
    void *owner;
    bool answers_head, may_switch; /* what the request was */

    llhttp_t parser;
    struct buffer fields; /* names and values, each with a NUL */
    size_t field_count;
    size_t framing_bytes; /* read since the start, or since the last piece of the body */
    size_t body_bytes;    /* in the piece that is being parsed */
    const char *objection;
    bool has_head, has_switched, is_complete;
};

/* Set the first four fields before, and zero the rest. */
void reply_reader_init(struct reply_reader *reader);
void reply_reader_done(struct reply_reader *reader);

/* These fail with EBADMSG, and a message that continues "the server ...". */
int reply_reader_feed(struct reply_reader *reader, const char *data, size_t size,
                      struct error *err);
/* The server has closed the connection. */
int reply_reader_finish(struct reply_reader *reader, struct error *err);
