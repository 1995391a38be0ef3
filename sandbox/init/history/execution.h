/*
 * The record of one cell: what it was, how it ended, and its events as lines of JSON.
 *
 * The cell writes the lines, and any number of followers read them, each at its own pace. A line
 * keeps its number for ever. Only the oldest lines are ever dropped, and a follower is told how
 * many it has missed.
 */
#pragma once

#include "common/protocol.h"
#include "sandbox/init/core/tape.h"

#include <sys/queue.h>

#define CONTEXT_ID_BYTES 33
#define EXECUTION_LANGUAGE_BYTES CONTEXT_ID_BYTES
#define EXECUTION_DIGEST_BYTES 32
#define EXECUTION_UNKNOWN (-1)

enum execution_status {
    EXECUTION_QUEUED,
    EXECUTION_RUNNING,
    /* The endings. */
    EXECUTION_OK,
    EXECUTION_ERROR,
    EXECUTION_INTERRUPTED,
    EXECUTION_TIMED_OUT,
    EXECUTION_OUT_OF_MEMORY,
    EXECUTION_CRASHED,
    EXECUTION_ABORTED,
    EXECUTION_LOST,
    EXECUTION_STATUS_COUNT,
};

extern const char *const execution_status_names[EXECUTION_STATUS_COUNT];

/* The digest of an Idempotency-Key, and then that of the request that it came with. */
struct execution_key {
    bool is_given;
    char digests[2 * EXECUTION_DIGEST_BYTES];
};

struct execution;

/* What the executions of one history share. */
struct execution_ledger {
    size_t bytes; /* the sum of execution_size */
    size_t unfinished_count;
    /* It has grown, ended or been delivered. This must not free or cut any of them. */
    void (*on_change)(struct execution_ledger *ledger, const struct execution *execution);
};

/* What an execution asks of its cell. The first two may end it. */
struct execution_ops {
    void (*on_abandon)(void *cell); /* the last caller has left, and it is not detached */
    void (*on_interrupt)(void *cell);
    void (*on_catch_up)(void *cell); /* execution_is_behind may have changed */
    bool (*awaits_call)(void *cell, const char *id, size_t size);
};

struct execution {
    struct execution_ledger *ledger;
    char id[EXECUTION_ID_LENGTH + 1], context_id[CONTEXT_ID_BYTES];
    char language[EXECUTION_LANGUAGE_BYTES];
    uint64_t index;
    struct execution_key key;
    struct tape code;
    uint64_t dropped_code_bytes;

    enum execution_status status;
    bool is_detached;
    bool was_cut_off;  /* it was sent as an ordinary cell, and detached later */
    bool is_abandoned; /* so nobody has been told what it says */
    double submitted_at, started_at, ended_at; /* Unix times; 0 for not yet */
    double delivered_at;                       /* monotonic; 0 until a follower has had it all */
    int64_t execution_count, wall_us, cpu_us, peak_memory_bytes; /* or EXECUTION_UNKNOWN */
    json_t *error; /* the start of its "name" and "value", or NULL */

    struct tape lines;
    uint64_t line_count; /* with the dropped ones */
    uint64_t dropped_lines, dropped_bytes;

    const struct execution_ops *ops; /* NULL once it has ended */
    void *cell;
    LIST_HEAD(, follower) followers;
    TAILQ_ENTRY(execution) link;
};

enum follower_role {
    FOLLOWER_CALLER,  /* it sent the cell, which unless detached waits for it and ends without it */
    FOLLOWER_STARTER, /* it sent the cell as detached, and may read nothing but its id */
    FOLLOWER_READER,
    FOLLOWER_ONLOOKER, /* a viewer: what it reads is still due to the cell's own client */
    FOLLOWER_WAITER,   /* it reads no lines */
};

struct follower_ops {
    void (*on_news)(void *owner); /* there are more lines, or it has ended. It may leave */
    /* It can no longer get what is due to it. It must stop reading, and leave later. */
    void (*on_loss)(void *owner);
};

struct follower {
    struct execution *execution; /* NULL unless it is following */
    enum follower_role role;
    const struct follower_ops *ops;
    void *owner;
    uint64_t line, position; /* of what it reads next, from the first line that there ever was */
    bool is_mid_line;
    LIST_ENTRY(follower) link;
};

/* Either a number of lines that were dropped, or bytes of one line. */
struct execution_piece {
    uint64_t dropped_lines;
    const char *data; /* valid until the execution next changes */
    size_t size;
    bool starts_line;
};

/* It is queued, and counts in the ledger. NULL if out of memory. */
struct execution *execution_new(struct execution_ledger *ledger, const json_t *code);
/* It must have no followers. */
void execution_free(struct execution *execution);

static inline bool execution_has_ended(const struct execution *execution)
{
    return execution->status > EXECUTION_RUNNING;
}

/* The memory that it answers for. Until it ends, its code counts with the waiting cells. */
size_t execution_size(const struct execution *execution);
/* The API's record, or NULL if out of memory. */
json_t *execution_describe(const struct execution *execution);

/* For the cell. A line is one JSON object, without its newline. */
void execution_add_line(struct execution *execution, const char *line, size_t size);
/* There was no memory for a line. The earlier ones go too, so that none passes for whole. */
void execution_lose_line(struct execution *execution);
/* After its last line. The error is an event, or NULL. */
void execution_end(struct execution *execution, enum execution_status status, const json_t *error);
/* Whether the cell should wait for a follower. */
bool execution_is_behind(const struct execution *execution);
bool execution_is_followed(const struct execution *execution);
/* Whether a client is there to hear how it ends. */
bool execution_is_awaited(const struct execution *execution);

/* Returns whether it had yet to end. */
bool execution_interrupt(struct execution *execution);

/* Its sender has left on purpose. Returns whether only a cut had kept it going. */
bool execution_abandon(struct execution *execution);

/* Where its last lines start that fit in max_bytes, and how many kept ones come before them. */
size_t execution_find_tail(const struct execution *execution, size_t max_bytes, uint64_t *skipped);
/* Drops old lines, but not the closing one, nor any that the cell waits for a caller to read. */
void execution_cut(struct execution *execution, size_t max_bytes);

/* Set its role, ops and owner first. from must not be past the execution's line_count. */
void follower_join(struct follower *follower, struct execution *execution, uint64_t from);
/* False if there is nothing to read yet. */
bool follower_read(struct follower *follower, size_t max_bytes, struct execution_piece *out);
bool follower_has_read_all(const struct follower *follower);
/* Does nothing if it is not following. With detaches, a caller leaves its cell running. */
void follower_leave(struct follower *follower, bool detaches);
