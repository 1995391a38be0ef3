/* A Connect call as init sees it: a method and one JSON message, answered by one or by many. */
#pragma once

#include "sandbox/init/stream.h"

/* Valid only until the method returns; the stream lives on. */
struct rpc {
    struct stream *stream;
    const json_t *request;
    double timeout_seconds, keepalive_seconds; /* 0 for none */
};

/* Replies or attaches a job to the stream, or else returns an error, which is sent. */
typedef int rpc_method_fn(const struct rpc *rpc, struct error *err);

struct rpc_method {
    const char *path;
    rpc_method_fn *run;
};

int rpc_start(struct stream *stream, const struct frame *head, struct error *err);
/* The whole answer to a unary call. Finishes the stream. */
void rpc_reply(struct stream *stream, const char *json, size_t size);
void rpc_reply_empty(struct stream *stream);
