/*
 * Going on after a lost connection, as when the server was killed or replaced. A request is sent
 * again only if that is harmless, and only once the server answers.
 */
#pragma once

#include "http.h"

/* The losses of one request or stream. Zero it first. */
struct retry {
    /*
     * Also waits for a server that has stopped listening. That one may come back without the
     * sandbox's memory, and so without its record of what has been done.
     */
    bool is_patient;
    int64_t deadline_ms; /* the caller's own, by monotonic_ms, or 0 */
    unsigned loss_count; /* in quick succession */
    int64_t resumed_at_ms;
};

/*
 * Takes the failure of a try, in cause. If that was a lost connection, it waits for the server and
 * returns 0. Otherwise, or if it gives up, it returns the final error, in cause too.
 */
int retry_after(struct retry *retry, hutch_client *client, const hutch_request_options *options,
                hutch_error *cause);
/* Likewise for a stream that is being joined again, whose sandbox may have ended meanwhile. */
int retry_stream(struct retry *retry, const hutch_request_options *options, hutch_error *cause);

/*
 * Returns once the head has come. Any status other than 2xx is an error. A repeatable request is
 * sent again after a lost connection, or when a 503 asks for that.
 */
int http_open_checked(hutch_client *client, const struct http_request *request,
                      hutch_response **out, hutch_error *err);
/* Likewise for a sandbox's stream, whose lost connections are left to retry_stream. */
int http_open_stream(const struct http_request *request, hutch_response **out, hutch_error *err);
/* The whole exchange, which is repeated likewise. reply may be NULL. */
int http_call(hutch_client *client, const struct http_request *request, json_t **reply,
              hutch_error *err);
/*
 * For a request that ends something, and so gets ENOENT once it has worked: from a repeat, that is
 * a success. The request need not say that it is repeatable.
 */
int http_call_to_end(hutch_client *client, const struct http_request *request, bool is_patient,
                     hutch_error *err);

/* A random name for one piece of work, by which the server knows a repeat. */
#define RETRY_NAME_BYTES (sizeof "hutch-" + 32)
void retry_make_name(char name[RETRY_NAME_BYTES]);
/* The header line with the given key, or with a random one for NULL. Yours to free(). */
int retry_make_key_header(const char *key, char **out, hutch_error *err);
