/*
 * A sandbox's history: its recent executions, within bounds.
 *
 * All of a cell's events are held until a while after a client has had them, as they may still be
 * in a socket when its server dies. The cell is then settled, and only its tail is kept. Executions
 * are cut and freed only from the loop or by executions_add, and never freed while they are
 * followed.
 */
#pragma once

#include "common/error.h"
#include "sandbox/confine/spec.h"
#include "sandbox/init/history/execution.h"

#include <ev.h>

#define HISTORY_MAX 1000
#define HISTORY_CELL_MAX_BYTES (2 * MIB) /* of a settled cell's events */

struct executions {
    struct execution_ledger ledger; /* first */
    struct ev_loop *loop;
    TAILQ_HEAD(execution_list, execution) all; /* the oldest first */
    size_t count;
    uint64_t next_index;
    size_t max_bytes;
    double grace_seconds; /* from its delivery until a cell is settled */
    bool is_off;          /* a settled cell is forgotten */
    ev_timer settling, overflow;
    size_t notebook_count; /* that are being sent */
};

void executions_init(struct executions *history, struct ev_loop *loop,
                     const struct sandbox_limits *limits);
void executions_done(struct executions *history);

/* A queued execution, with a new id and the next index. The caller fills in the rest. */
int executions_add(struct executions *history, const json_t *code, struct execution **out,
                   struct error *err);
int executions_find(const struct executions *history, const char *id, struct execution **out,
                    struct error *err);
/* The execution that was sent with this Idempotency-Key, or NULL. */
struct execution *executions_find_by_key(const struct executions *history, const char *key);
/* The earlier execution with this key, or NULL. It is an error if that had another request. */
int executions_find_repeat(const struct executions *history, const struct execution_key *key,
                           struct execution **out, struct error *err);

/* Whether it is listed and saved. With a context's id, it must be of that context too. */
bool executions_shows(const struct executions *history, const struct execution *execution,
                      const char *context_id);
/* The first that it shows from this index on, or NULL. */
const struct execution *executions_first_shown(const struct executions *history, uint64_t index,
                                               const char *context_id);
const struct execution *executions_next_shown(const struct executions *history,
                                              const struct execution *execution,
                                              const char *context_id);
/* The index from which it shows the newest so many. */
uint64_t executions_index_of_newest(const struct executions *history, size_t count,
                                    const char *context_id);
uint64_t executions_count_dropped(const struct executions *history);
/* Of those that have not ended. */
uint64_t executions_count_detached(const struct executions *history);

/* The request's members may come in any order. An empty key is none. */
int executions_make_key(const char *key, size_t key_size, const json_t *request,
                        struct execution_key *out, struct error *err);
