#include "sandbox/init/history/executions.h"

#include "common/clock.h"

#include <math.h>
#include <nettle/sha2.h>
#include <stdio.h>

#define UNFINISHED_MAX 512
#define SETTLED_MAX_BYTES (8 * MIB)
#define GRACE_SECONDS 30.0
/* So that a steady run of cells is settled in batches. */
#define SETTLING_MIN_SECONDS 1.0

static void forget(struct executions *history, struct execution *execution)
{
    TAILQ_REMOVE(&history->all, execution, link);
    history->count--;
    execution_free(execution);
}

static bool can_forget(const struct execution *execution)
{
    return execution_has_ended(execution) && !execution_is_followed(execution);
}

static bool is_settled(const struct execution *execution, double delivered_by)
{
    return execution->delivered_at > 0 && execution->delivered_at <= delivered_by &&
           can_forget(execution);
}

/* Settles those that were delivered by then, oldest first, while the history is over the goal. */
static void settle(struct executions *history, double delivered_by, size_t goal_bytes)
{
    size_t settled_bytes = 0;
    struct execution *execution, *next;
    TAILQ_FOREACH (execution, &history->all, link) {
        if (!is_settled(execution, delivered_by))
            continue;
        if (history->ledger.bytes > goal_bytes)
            execution_cut(execution, HISTORY_CELL_MAX_BYTES);
        settled_bytes += execution_size(execution);
    }
    for (execution = TAILQ_FIRST(&history->all); execution; execution = next) {
        next = TAILQ_NEXT(execution, link);
        if (is_settled(execution, delivered_by) && history->ledger.bytes > goal_bytes &&
            (history->is_off || settled_bytes > SETTLED_MAX_BYTES)) {
            settled_bytes -= execution_size(execution);
            forget(history, execution);
        }
    }
}

/* Most cells are within the bounds as they are, and then no timer wakes a resting sandbox. */
static bool needs_settling(const struct executions *history, const struct execution *execution)
{
    return execution->delivered_at > 0 &&
           (history->is_off || tape_size(&execution->lines) > HISTORY_CELL_MAX_BYTES ||
            history->ledger.bytes > SETTLED_MAX_BYTES);
}

static void settle_in(struct executions *history, double seconds)
{
    ev_timer_set(&history->settling, seconds, 0);
    ev_timer_start(history->loop, &history->settling);
}

static void on_settling_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct executions *history = timer->data;
    double delivered_by = monotonic_seconds() - history->grace_seconds, seconds = INFINITY;
    settle(history, delivered_by, 0);
    const struct execution *execution;
    TAILQ_FOREACH (execution, &history->all, link)
        if (needs_settling(history, execution) && !is_settled(execution, delivered_by))
            seconds = MIN(seconds, execution->delivered_at - delivered_by);
    if (isfinite(seconds))
        settle_in(history, MAX(seconds, MIN(SETTLING_MIN_SECONDS, history->grace_seconds)));
}

/* Before any cell is forgotten, so that a flood costs its own lines and not another's result. */
static void cut_large_cells(struct executions *history, size_t goal_bytes)
{
    for (struct execution *execution = TAILQ_FIRST(&history->all);
         execution && history->ledger.bytes > goal_bytes; execution = TAILQ_NEXT(execution, link)) {
        size_t excess = history->ledger.bytes - goal_bytes, size = tape_size(&execution->lines);
        size_t spared = can_forget(execution) ? HISTORY_CELL_MAX_BYTES : history->max_bytes / 2;
        execution_cut(execution, MAX(size - MIN(size, excess), spared));
    }
}

/* It makes some room to spare, so that the next line does not bring it back. */
static void on_overflow(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct executions *history = timer->data;
    size_t goal_bytes = history->max_bytes - history->max_bytes / 16;
    settle(history, INFINITY, goal_bytes);
    cut_large_cells(history, goal_bytes);
    for (struct execution *execution = TAILQ_FIRST(&history->all), *next;
         execution && history->ledger.bytes > goal_bytes; execution = next) {
        next = TAILQ_NEXT(execution, link);
        size_t excess = history->ledger.bytes - goal_bytes, size = tape_size(&execution->lines);
        /* What is settled is within its own bound, and a flood should not cost the small cells. */
        if (is_settled(execution, INFINITY))
            continue;
        if (excess >= size && can_forget(execution))
            forget(history, execution);
        else
            execution_cut(execution, size - MIN(size, excess));
    }
}

static void on_change(struct execution_ledger *ledger, const struct execution *execution)
{
    struct executions *history = (struct executions *)ledger;
    if (ledger->bytes > history->max_bytes && !ev_is_pending(&history->overflow))
        ev_timer_start(history->loop, &history->overflow);
    if (needs_settling(history, execution) && !ev_is_active(&history->settling) &&
        !ev_is_pending(&history->settling))
        settle_in(history, history->grace_seconds);
}

void executions_init(struct executions *history, struct ev_loop *loop,
                     const struct sandbox_limits *limits)
{
    size_t one_cell_bytes = 2 * MIB * limits->max_output_mb + SETTLED_MAX_BYTES;
    size_t affordable_bytes = MIB * limits->memory_mb / 4;
    *history = (struct executions){
        .ledger.on_change = on_change,
        .loop = loop,
        .max_bytes = MAX(MIN(one_cell_bytes, affordable_bytes), 2 * SETTLED_MAX_BYTES),
        .grace_seconds = GRACE_SECONDS,
    };
    TAILQ_INIT(&history->all);
    ev_init(&history->settling, on_settling_due);
    ev_timer_init(&history->overflow, on_overflow, 0, 0);
    history->settling.data = history->overflow.data = history;
}

void executions_done(struct executions *history)
{
    ev_timer_stop(history->loop, &history->settling);
    ev_timer_stop(history->loop, &history->overflow);
    for (struct execution *execution = TAILQ_FIRST(&history->all), *next; execution;
         execution = next) {
        next = TAILQ_NEXT(execution, link);
        forget(history, execution);
    }
}

/* Of those that can be forgotten. A long cell may be the oldest, and have only just ended. */
static struct execution *find_first_ended(const struct executions *history)
{
    struct execution *execution, *first = NULL;
    TAILQ_FOREACH (execution, &history->all, link) {
        if (first && execution->submitted_at >= first->ended_at)
            break;
        if (can_forget(execution) && (!first || execution->ended_at < first->ended_at))
            first = execution;
    }
    return first;
}

int executions_add(struct executions *history, const json_t *code, struct execution **out,
                   struct error *err)
{
    if (history->ledger.unfinished_count >= UNFINISHED_MAX)
        return error_set(err, EAGAIN, "the sandbox is at its limit of %d unfinished cells",
                         UNFINISHED_MAX);
    struct execution *added = execution_new(&history->ledger, code);
    if (!added)
        return error_set(err, ENOMEM, "no memory for the cell");
    uint32_t random[2];
    arc4random_buf(random, sizeof random);
    snprintf(added->id, sizeof added->id, "%08x%08x", random[0], random[1]);
    added->index = history->next_index++;
    TAILQ_INSERT_TAIL(&history->all, added, link);
    history->count++;
    for (struct execution *first;
         history->count > HISTORY_MAX && (first = find_first_ended(history));)
        forget(history, first);
    *out = added;
    return 0;
}

int executions_find(const struct executions *history, const char *id, struct execution **out,
                    struct error *err)
{
    struct execution *execution;
    TAILQ_FOREACH_REVERSE (execution, &history->all, execution_list, link) {
        if (streq(execution->id, id)) {
            *out = execution;
            return 0;
        }
    }
    error_format(err, ENOENT, "the execution '%.100s' was not found", id);
    return history->next_index == history->count
               ? error_result(err)
               : error_advise(err, "The sandbox has forgotten %ju cells%s",
                              (uintmax_t)(history->next_index - history->count),
                              history->is_off ? ", as hutch.history is off" : "");
}

static struct execution *find_by_digest(const struct executions *history, const char *digest)
{
    struct execution *execution;
    TAILQ_FOREACH_REVERSE (execution, &history->all, execution_list, link)
        if (execution->key.is_given &&
            memcmp(execution->key.digests, digest, EXECUTION_DIGEST_BYTES) == 0)
            break;
    return execution;
}

int executions_find_repeat(const struct executions *history, const struct execution_key *key,
                           struct execution **out, struct error *err)
{
    struct execution *execution = key->is_given ? find_by_digest(history, key->digests) : NULL;
    if (execution && memcmp(execution->key.digests, key->digests, sizeof key->digests) != 0)
        return error_set(err, EALREADY,
                         "this Idempotency-Key was used for a different request, the execution %s",
                         execution->id);
    *out = execution;
    return 0;
}

bool executions_shows(const struct executions *history, const struct execution *execution,
                      const char *context_id)
{
    return !(history->is_off && execution->delivered_at > 0) &&
           (!context_id || streq(execution->context_id, context_id));
}

const struct execution *executions_next_shown(const struct executions *history,
                                              const struct execution *execution,
                                              const char *context_id)
{
    do
        execution = TAILQ_NEXT(execution, link);
    while (execution && !executions_shows(history, execution, context_id));
    return execution;
}

const struct execution *executions_first_shown(const struct executions *history, uint64_t index,
                                               const char *context_id)
{
    const struct execution *execution;
    TAILQ_FOREACH (execution, &history->all, link)
        if (execution->index >= index && executions_shows(history, execution, context_id))
            break;
    return execution;
}

uint64_t executions_index_of_newest(const struct executions *history, size_t count,
                                    const char *context_id)
{
    const struct execution *execution;
    TAILQ_FOREACH_REVERSE (execution, &history->all, execution_list, link)
        if (executions_shows(history, execution, context_id) && --count == 0)
            return execution->index;
    return 0;
}

uint64_t executions_count_dropped(const struct executions *history)
{
    uint64_t count = history->next_index;
    const struct execution *execution;
    TAILQ_FOREACH (execution, &history->all, link)
        count -= executions_shows(history, execution, NULL);
    return count;
}

uint64_t executions_count_detached(const struct executions *history)
{
    uint64_t count = 0;
    const struct execution *execution;
    TAILQ_FOREACH (execution, &history->all, link)
        count += execution->is_detached && !execution_has_ended(execution);
    return count;
}

static int hash_piece(const char *piece, size_t size, void *hash)
{
    sha256_update(hash, size, (const uint8_t *)piece);
    return 0;
}

struct execution *executions_find_by_key(const struct executions *history, const char *key)
{
    char digest[EXECUTION_DIGEST_BYTES];
    struct sha256_ctx hash;
    sha256_init(&hash);
    hash_piece(key, strlen(key), &hash);
    sha256_digest(&hash, sizeof digest, (uint8_t *)digest);
    return find_by_digest(history, digest);
}

/* The request may hold secrets, so its digest is salted with the key, which is not kept. */
int executions_make_key(const char *key, size_t key_size, const json_t *request,
                        struct execution_key *out, struct error *err)
{
    *out = (struct execution_key){ .is_given = key_size > 0 };
    if (!out->is_given)
        return 0;
    struct sha256_ctx hash;
    sha256_init(&hash);
    hash_piece(key, key_size, &hash);
    struct sha256_ctx salted = hash;
    sha256_digest(&hash, EXECUTION_DIGEST_BYTES, (uint8_t *)out->digests);
    if (json_dump_callback(request, hash_piece, &salted, JSON_COMPACT | JSON_SORT_KEYS) < 0)
        return error_set(err, ENOMEM, "no memory for the cell");
    sha256_digest(&salted, EXECUTION_DIGEST_BYTES,
                  (uint8_t *)out->digests + EXECUTION_DIGEST_BYTES);
    return 0;
}
