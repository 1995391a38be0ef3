/*
 * A request that needs a sandbox: this finds, wakes or makes it, and keeps it alive meanwhile. What
 * is then asked of its init depends on the call's kind.
 */
#pragma once

#include "server/api/mcp/result.h"

struct sandbox_call;

struct sandbox_call_kind {
    /* The sandbox runs, and the stream is open. This may end the call. */
    void (*begin)(struct sandbox_call *call);
    /* False for a frame that is malformed or out of order. */
    bool (*on_frame)(struct sandbox_call *call, const struct frame *frame);
    /* Answers with the error. Without it, that is a tool's error result. */
    void (*refuse)(struct exchange *exchange, const struct error *err);
};

/* The answer to resources/read. */
struct blob_writer {
    bool has_begun;
    uint64_t bytes_left;
    struct buffer pending; /* too few bytes for a group of base64 */
};

struct sandbox_call {
    struct exchange *exchange;
    const struct sandbox_call_kind *kind;
    const char *wanted_id;             /* as the client gave it, or NULL for a new sandbox */
    char sandbox_id[SANDBOX_ID_BYTES]; /* once it is known to be the caller's */
    struct sandbox *starting;
    bool has_answered;

    struct wake_waiter wake;
    struct instance_stream *stream;
    ev_timer heartbeat;
    uint64_t progress_count;

    struct result_writer writer;
    struct blob_writer blob;
};

/*
 * The exchange owns the call, which in time ends the exchange. wanted_id must last as long, and is
 * NULL for a new sandbox.
 */
void sandbox_call_start(struct exchange *exchange, const struct sandbox_call_kind *kind,
                        const char *wanted_id);

/* The rest is for the kinds. */

/* NULL if it has gone. */
struct sandbox *sandbox_call_sandbox(const struct sandbox_call *call);
/* Holds the sandbox back while the client is behind. */
void sandbox_call_pace(struct sandbox_call *call);
/* These end the call: with what its writer has begun, with a tool's text, or with an error. */
void sandbox_call_end_result(struct sandbox_call *call);
void sandbox_call_answer(struct sandbox_call *call, bool is_error, const char *text);
void sandbox_call_fail(struct sandbox_call *call, const struct error *err);
