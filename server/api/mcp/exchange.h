/*
 * One JSON-RPC message, or a batch of them, from its first byte to its last answer.
 *
 * An answer is plain JSON, since clients limit the size of a server-sent event to less than an
 * image. One that is slow in coming begins with spaces, so that nothing on the way times out. Only
 * a report of progress makes the reply a stream of events, of which the answer is the last.
 */
#pragma once

#include "common/json_rpc.h"
#include "server/api/mcp/batch.h"
#include "server/api/mcp/outline.h"
#include "server/api/router/router.h"

#define MCP_SANDBOX_HEADER "Hutch-Sandbox-Id"
#define MCP_LINKS_HEADER "Hutch-Resource-Links"
#define MCP_SESSION_HEADER "Mcp-Session-Id"

/* Of whatever answers a message later than at once. */
struct exchange_ops {
    void (*on_drain)(void *work);  /* the client has caught up */
    void (*on_cancel)(void *work); /* the client no longer wants the answer */
    void (*on_end)(void *work);    /* the message is over, answered or not */
};

struct exchange {
    struct request *request;
    struct registry *registry;
    const struct keys *keys;
    char owner[SECRET_HASH_BYTES]; /* the key may be revoked meanwhile */
    LIST_ENTRY(exchange) link;

    size_t body_bytes;
    struct outline outline;
    void (*on_message)(struct exchange *exchange);
    struct batch batch;
    ev_timer next_turn;

    /* Of the message that is being served. */
    struct buffer body;
    json_t *message;     /* its outline, parsed */
    json_t *id, *params; /* within that, or NULL */
    bool is_stateless;   /* it is of a revision without the handshake */
    bool is_answering;
    bool sends_events;
    const struct exchange_ops *ops;
    void *work;                /* or NULL */
    struct file_uri *resource; /* that it reads */
};

/* Reads the body. on_message gets the exchange. */
int exchange_start(const struct call *call, void (*on_message)(struct exchange *),
                   struct error *err);
/* For one whose reply has ended. Ends its work. */
void exchange_free(struct exchange *exchange);
/* For one whose message is an array, and not empty. on_message then gets it for each item. */
void exchange_begin_batch(struct exchange *exchange);
/* Cancels the request with this id that the sender of the notification has under way, if any. */
void exchange_cancel(const struct exchange *notification, const json_t *id);

/* The sandbox that a header binds the client to, or NULL. */
const char *exchange_bound_id(const struct exchange *exchange);
/* A new object with what the revision wants said of a result that may not be cached. */
json_t *exchange_cache_hints(const struct exchange *exchange);

/* These end the message, and may free the exchange. They take over the reference to their JSON. */
void exchange_answer(struct exchange *exchange, json_t *result);
void exchange_refuse_with(struct exchange *exchange, unsigned status, enum rpc_code code,
                          const char *message, json_t *data);
PRINTF_LIKE(4)
void exchange_refuse(struct exchange *exchange, unsigned status, enum rpc_code code,
                     const char *format, ...);

/* Whether the client has asked for progress, and the reply can still carry it. */
bool exchange_takes_progress(const struct exchange *exchange);
/* These two are for before the answer. The first does nothing unless the exchange takes it. */
void exchange_report_progress(struct exchange *exchange, uint64_t step, const char *text,
                              size_t size);
void exchange_break_silence(struct exchange *exchange);

/* For an answer that is written in pieces. It begins the reply if need be. */
void exchange_write(struct exchange *exchange, const char *data, size_t size);
/*
 * Writes all but its last unwritten_bytes, so that more can go inside it. Takes over the reference.
 * Without memory it leaves a reply that does not parse.
 */
void exchange_write_json(struct exchange *exchange, json_t *json, size_t unwritten_bytes);
/* Ends the message, after those pieces or with no answer at all. It may free the exchange. */
void exchange_end_message(struct exchange *exchange);
/* The whole response around a result, whose reference it takes over. The result comes last. */
json_t *exchange_wrap_result(const struct exchange *exchange, json_t *result);
