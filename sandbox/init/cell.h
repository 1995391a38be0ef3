/* One request to run code, from its first byte to its last event. */
#pragma once

#include "sandbox/init/events.h"
#include "sandbox/init/stream.h"

#include <sys/queue.h>

struct cell {
    struct init *init;
    struct stream *stream;   /* NULL once the caller has gone */
    struct context *context; /* set once it is queued; the context then owns the cell */
    struct buffer body;
    size_t body_bytes;
    json_t *code;
    json_t *envs; /* may be NULL */
    struct events events;
    TAILQ_ENTRY(cell) link;
};

int cell_start(struct stream *stream, struct error *err);
/* Sends the last events to the caller, if it is still there, and frees the cell. */
void cell_finish(struct cell *cell, const json_t *error);
