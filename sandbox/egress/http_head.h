/*
 * Reads the head of an HTTP/1 request for the host that it asks for, and for where its body ends.
 * Anything that servers might read in two ways is refused.
 */
#pragma once

#include "common/error.h"

struct http_head {
    uint64_t body_bytes;
    bool is_chunked;
    bool wants_websocket; /* and no other protocol */
};

/* text is the whole head with its empty last line, and is overwritten. Every host in it must be
 * name. */
int http_head_check(char *text, const char *name, struct http_head *out, struct error *err);
