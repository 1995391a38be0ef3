/*
 * One HTTP exchange, pulled by its reader. curl's callbacks only fill a buffer, so the caller's
 * code never runs inside them and a slow reader slows the sender.
 */
#pragma once

#include "client.h"

#define AUTO_RESPONSE AUTO(http_close)
#define HTTP_UNKNOWN_SIZE (-1)
#define HTTP_SANDBOX_CUT "the sandbox ended, or the connection to it was lost"
/* The server's largest message is 32 MiB, which escaping can enlarge. */
#define HTTP_MESSAGE_MAX_BYTES (128 * MIB)

/* Fills data and returns how much, 0 at the end, or a negative errno with err filled. */
typedef ssize_t http_source_fn(void *source, char *data, size_t capacity, hutch_error *err);

struct http_request {
    const char *method;
    const char *path; /* NULL stands for a failed allocation */
    hutch_request_options options;
    const json_t *json; /* a body, in place of that of the options */
    /* Or a streamed one. The source must last as long as the response. */
    http_source_fn *read_source;
    void *source;
    int64_t source_size;
    /* To have it twice does no harm, so it may be sent again. A GET always may. */
    bool is_repeatable;
    bool (*rewind_source)(void *source); /* which a repeatable source needs */
};

/*
 * Sends it once, and returns when a head of any status has come. ECONNREFUSED means that the server
 * did not get it, and ECONNRESET that it may have.
 */
int http_open(hutch_client *client, const struct http_request *request, hutch_response **out,
              hutch_error *err);

/* The next size bytes, as hutch_response_read lends them. A cancelled call takes nothing. */
int http_read_exactly(hutch_response *response, size_t size, const char **data, hutch_error *err);
/* The rest of the body, which must be JSON unless out is NULL. */
int http_read_json(hutch_response *response, json_t **out, hutch_error *err);

static inline void http_close(hutch_response **response)
{
    hutch_response_free(*response);
}
