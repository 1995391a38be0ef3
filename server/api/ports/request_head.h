/* The head of a request as a sandbox's server gets it: the client's, less our credentials. */
#pragma once

#include "server/api/router/router.h"

struct request_head {
    struct buffer text;
    bool is_chunked; /* its body is to be sent so */
    bool asks_for_websocket;
};

/* Fills a zeroed head, whose text the caller frees even after a failure. */
int request_head_write(const struct call *call, struct request_head *head, struct error *err);
