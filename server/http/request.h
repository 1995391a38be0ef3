/*
 * One HTTP request, as a handler sees it.
 *
 * A handler replies at once, or attaches an owner that replies later. A reply may be given at any
 * time; whatever is left of the request's body is then read and dropped. Ending the reply detaches
 * the owner, which must forget the request. If the client leaves first, the owner gets on_close.
 */
#pragma once

#include "common/error.h"
#include "server/base/log.h"
#include "server/http/claim.h"

#define REQUEST_UNKNOWN_LENGTH UINT64_MAX

struct request;

struct header {
    const char *name, *value;
};

/* Of a reply that another server made. Its headers are sound, and none is about framing. */
struct foreign_head {
    unsigned status;
    uint64_t length; /* may be REQUEST_UNKNOWN_LENGTH */
    const struct header *headers;
    size_t header_count;
};

/* All but on_close are optional. */
struct request_ops {
    /* Returns how much it took. Taking less holds the client back until request_resume_body. */
    size_t (*on_body)(void *owner, const char *data, size_t size);
    void (*on_body_end)(void *owner);
    void (*on_drain)(void *owner); /* a streamed reply has room again */
    void (*on_close)(void *owner);
};

/* Sends an error in a protocol's own form, or returns false to leave it to the usual one. */
typedef bool request_failure_fn(struct request *request, const struct error *err);

typedef int request_header_fn(void *context, const char *name, const char *value,
                              struct error *err);

const char *request_method(const struct request *request);
const char *request_path(const struct request *request);
/* The path and the query as the client wrote them. */
const char *request_target(const struct request *request);
bool request_uses_tls(const struct request *request);
/* These give NULL if it is absent. Strings live as long as the request. */
const char *request_header(const struct request *request, const char *name);
const char *request_query(const struct request *request, const char *name);
/* Stops at the first error of visit, and returns it. */
int request_visit_headers(const struct request *request, request_header_fn *visit, void *context,
                          struct error *err);
/* 0 for a chunked body. */
uint64_t request_declared_length(const struct request *request);

/* Names it in the log and the metrics. The strings must be static; a NULL method is any. */
void request_set_route(struct request *request, const char *method, const char *pattern);
/* Has its id and its client. The caller may fill in the rest. */
struct log_context *request_log_context(struct request *request);

/* For a request that has shown credentials: it may then take as long as it likes. Or -EAGAIN. */
int request_admit(struct request *request, const struct claim *claim, struct error *err);
/* Says that an admitted request keeps so much of its body until the reply's end. Or -EAGAIN. */
int request_hold_bytes(struct request *request, size_t bytes, struct error *err);
/* Whether request_admit would refuse the ordinary requests of every key. */
bool request_server_is_full(const struct request *request, size_t tenant_count);
void request_attach(struct request *request, const struct request_ops *ops, void *owner);
void request_resume_body(struct request *request);
/* For an owner that took over a body that another held back: it gets that, and its end, afresh. */
void request_replay_body(struct request *request);
/* Gives fail, unless it is NULL, the first say in request_fail. */
void request_set_failure_form(struct request *request, request_failure_fn *fail);
/* After a 101: the owner is called just before the server goes, and may write some last bytes. */
void request_set_farewell(struct request *request, void (*say)(void *owner));
bool request_has_reply(const struct request *request);
/* Lets a web page of any origin read whatever the reply turns out to be. */
void request_share_with_pages(struct request *request);

/* Takes over the reference to json. NULL, as from a failed json_pack, gives a 500. */
void request_reply_json(struct request *request, unsigned status, json_t *json);
void request_reply_empty(struct request *request, unsigned status);
/* A 200 whose body is not copied, and so must outlive the HTTP server. */
void request_reply_static(struct request *request, const void *data, size_t size);
void request_reply_error(struct request *request, unsigned status, const char *message);
unsigned request_status_for(const struct error *err);
/* The status follows from the errno. Once a streamed reply has begun, this cuts it off instead. */
void request_fail(struct request *request, const struct error *err);
/* Call straight after one of the above, or request_begin_stream. Failing drops the reply. */
void request_add_reply_header(struct request *request, const char *name, const char *value);

void request_begin_stream(struct request *request, const char *content_type, uint64_t length);
void request_begin_stream_with_status(struct request *request, unsigned status,
                                      const char *content_type, uint64_t length);
/*
 * Adds no header of ours. 101 switches to WebSocket, for a request whose body has ended: on_body
 * and on_body_end then bring what the client goes on to send, and the stream is the other way.
 * The owner needs all four callbacks, and must take all of a piece or none.
 */
void request_begin_foreign_stream(struct request *request, const struct foreign_head *head);
void request_write(struct request *request, const void *data, size_t size);
bool request_is_congested(const struct request *request);
void request_end_stream(struct request *request);
