#include "sandbox/init/history/execution.h"

#include "common/clock.h"
#include "common/json.h"
#include "common/text.h"

#include <ev.h>

#define CODE_MAX_BYTES (256 * KIB)
#define ERROR_TEXT_MAX_BYTES (2 * KIB)
/* How far a follower that the cell does not depend on may fall behind, before it waits after all.
 */
#define LAG_MAX_BYTES (16 * MIB)

const char *const execution_status_names[EXECUTION_STATUS_COUNT] = {
    [EXECUTION_QUEUED] = "queued",
    [EXECUTION_RUNNING] = "running",
    [EXECUTION_OK] = "ok",
    [EXECUTION_ERROR] = "error",
    [EXECUTION_INTERRUPTED] = "interrupted",
    [EXECUTION_TIMED_OUT] = "timed_out",
    [EXECUTION_OUT_OF_MEMORY] = "out_of_memory",
    [EXECUTION_CRASHED] = "crashed",
    [EXECUTION_ABORTED] = "aborted",
    [EXECUTION_LOST] = "lost",
};

static size_t length_of_start(const json_t *text, size_t max_bytes)
{
    size_t size = json_string_length(text);
    return size <= max_bytes ? size : utf8_complete_length(json_string_value(text), max_bytes);
}

struct execution *execution_new(struct execution_ledger *ledger, const json_t *code)
{
    AUTO_FREE struct execution *execution = malloc(sizeof *execution);
    if (!execution)
        return NULL;
    size_t kept = length_of_start(code, CODE_MAX_BYTES);
    *execution = (struct execution){ .ledger = ledger,
                                     .dropped_code_bytes = json_string_length(code) - kept,
                                     .submitted_at = ev_time(),
                                     .execution_count = EXECUTION_UNKNOWN,
                                     .wall_us = EXECUTION_UNKNOWN,
                                     .cpu_us = EXECUTION_UNKNOWN,
                                     .peak_memory_bytes = EXECUTION_UNKNOWN };
    if (tape_append(&execution->code, json_string_value(code), kept) < 0)
        return NULL;
    tape_release(&execution->code);
    ledger->unfinished_count++;
    return take_pointer(&execution);
}

void execution_free(struct execution *execution)
{
    execution->ledger->bytes -= execution_size(execution);
    execution->ledger->unfinished_count -= !execution_has_ended(execution);
    tape_done(&execution->code);
    tape_done(&execution->lines);
    json_decref(execution->error);
    free(execution);
}

size_t execution_size(const struct execution *execution)
{
    return tape_size(&execution->lines) +
           (execution_has_ended(execution) ? tape_size(&execution->code) : 0);
}

static json_t *describe_time(double unix_seconds)
{
    char text[TIMESTAMP_BYTES];
    return unix_seconds > 0 ? json_string(format_timestamp(unix_seconds, text)) : json_null();
}

static json_t *describe_number(int64_t number)
{
    return number >= 0 ? json_integer(number) : json_null();
}

json_t *execution_describe(const struct execution *execution)
{
    /* clang-format off */
    return json_pack("{ss sI ss ss sb ss% sI ss sO? so so so so so so so sI sI}",
        "id", execution->id,
        "index", (json_int_t)execution->index,
        "context_id", execution->context_id,
        "language", execution->language,
        "detached", execution->is_detached,
        "code", tape_data(&execution->code), tape_size(&execution->code),
        "code_bytes_dropped", (json_int_t)execution->dropped_code_bytes,
        "status", execution_status_names[execution->status],
        "error", execution->error,
        "execution_count", describe_number(execution->execution_count),
        "submitted_at", describe_time(execution->submitted_at),
        "started_at", describe_time(execution->started_at),
        "ended_at", describe_time(execution->ended_at),
        "wall_us", describe_number(execution->wall_us),
        "cpu_us", describe_number(execution->cpu_us),
        "peak_memory_bytes", describe_number(execution->peak_memory_bytes),
        "events", (json_int_t)execution->line_count,
        "events_dropped", (json_int_t)execution->dropped_lines);
    /* clang-format on */
}

static uint64_t end_position(const struct execution *execution)
{
    return execution->dropped_bytes + tape_size(&execution->lines);
}

static void tell_followers(struct execution *execution)
{
    execution->ledger->on_change(execution->ledger, execution);
    for (struct follower *follower = LIST_FIRST(&execution->followers), *next; follower;
         follower = next) {
        next = LIST_NEXT(follower, link);
        follower->ops->on_news(follower->owner);
    }
}

static void drop(struct execution *execution, size_t size)
{
    tape_consume(&execution->lines, size);
    tape_release(&execution->lines);
    execution->dropped_bytes += size;
    execution->ledger->bytes -= size;
}

void execution_add_line(struct execution *execution, const char *line, size_t size)
{
    if (tape_reserve(&execution->lines, size + 1) < 0) {
        execution_lose_line(execution);
        return;
    }
    tape_append(&execution->lines, line, size);
    tape_append(&execution->lines, "\n", 1);
    execution->line_count++;
    execution->ledger->bytes += size + 1;
    tell_followers(execution);
}

void execution_lose_line(struct execution *execution)
{
    drop(execution, tape_size(&execution->lines));
    execution->dropped_lines = ++execution->line_count;
    const struct follower *follower;
    LIST_FOREACH (follower, &execution->followers, link)
        if (follower->role != FOLLOWER_WAITER)
            follower->ops->on_loss(follower->owner);
}

static json_t *start_of_text(const json_t *text)
{
    return json_stringn(json_string_value(text), length_of_start(text, ERROR_TEXT_MAX_BYTES));
}

void execution_end(struct execution *execution, enum execution_status status, const json_t *error)
{
    execution->status = status;
    execution->ops = NULL;
    if (error)
        execution->error = json_pack("{so so}", "name", start_of_text(json_get(error, "name")),
                                     "value", start_of_text(json_get(error, "value")));
    if (execution->is_abandoned)
        execution->delivered_at = monotonic_seconds();
    tape_release(&execution->lines);
    execution->ledger->bytes += tape_size(&execution->code);
    execution->ledger->unfinished_count--;
    tell_followers(execution);
}

static bool sets_pace(const struct follower *follower)
{
    return follower->role == FOLLOWER_CALLER && !follower->execution->is_detached;
}

bool execution_is_behind(const struct execution *execution)
{
    const struct follower *follower;
    LIST_FOREACH (follower, &execution->followers, link)
        if (follower->role != FOLLOWER_WAITER && follower->line >= execution->dropped_lines &&
            end_position(execution) - follower->position >
                (sets_pace(follower) ? 0 : LAG_MAX_BYTES))
            return true;
    return false;
}

bool execution_is_followed(const struct execution *execution)
{
    return !LIST_EMPTY(&execution->followers);
}

bool execution_is_awaited(const struct execution *execution)
{
    const struct follower *follower;
    LIST_FOREACH (follower, &execution->followers, link)
        if (follower->role != FOLLOWER_STARTER && follower->role != FOLLOWER_ONLOOKER)
            return true;
    return false;
}

bool execution_interrupt(struct execution *execution)
{
    const struct execution_ops *ops = execution->ops;
    if (ops)
        ops->on_interrupt(execution->cell);
    return ops != NULL;
}

/* The offset of the kept line after the one at this offset. */
static size_t skip_line(const struct execution *execution, size_t offset)
{
    const char *lines = tape_data(&execution->lines);
    const char *newline = memchr(lines + offset, '\n', tape_size(&execution->lines) - offset);
    return (size_t)(newline - lines) + 1;
}

/* It stops early rather than pass max_offset, or an ended cell's closing line. */
static size_t skip_to_tail(const struct execution *execution, size_t max_bytes, size_t max_offset,
                           uint64_t *skipped)
{
    size_t size = tape_size(&execution->lines), offset = 0;
    for (*skipped = 0; size - offset > max_bytes; ++*skipped) {
        size_t next = skip_line(execution, offset);
        if (next > max_offset || (next == size && execution_has_ended(execution)))
            break;
        offset = next;
    }
    return offset;
}

size_t execution_find_tail(const struct execution *execution, size_t max_bytes, uint64_t *skipped)
{
    return skip_to_tail(execution, max_bytes, SIZE_MAX, skipped);
}

void execution_cut(struct execution *execution, size_t max_bytes)
{
    size_t max_offset = SIZE_MAX;
    const struct follower *follower;
    LIST_FOREACH (follower, &execution->followers, link)
        if (sets_pace(follower) && follower->line >= execution->dropped_lines)
            max_offset = MIN(max_offset, follower->position - execution->dropped_bytes);
    uint64_t skipped;
    size_t size = skip_to_tail(execution, max_bytes, max_offset, &skipped);
    if (size == 0)
        return;
    drop(execution, size);
    execution->dropped_lines += skipped;
    LIST_FOREACH (follower, &execution->followers, link)
        if (follower->is_mid_line && follower->line < execution->dropped_lines)
            follower->ops->on_loss(follower->owner);
    if (execution->ops)
        execution->ops->on_catch_up(execution->cell);
}

void follower_join(struct follower *follower, struct execution *execution, uint64_t from)
{
    size_t offset = 0;
    for (uint64_t line = execution->dropped_lines; line < from; line++)
        offset = skip_line(execution, offset);
    follower->execution = execution;
    follower->line = from;
    follower->position = execution->dropped_bytes + offset;
    follower->is_mid_line = false;
    LIST_INSERT_HEAD(&execution->followers, follower, link);
}

bool follower_read(struct follower *follower, size_t max_bytes, struct execution_piece *out)
{
    const struct execution *execution = follower->execution;
    if (follower->line < execution->dropped_lines) {
        *out =
            (struct execution_piece){ .dropped_lines = execution->dropped_lines - follower->line };
        follower->line = execution->dropped_lines;
        follower->position = execution->dropped_bytes;
        return true;
    }
    if (follower->line == execution->line_count)
        return false;
    const char *data =
        tape_data(&execution->lines) + (follower->position - execution->dropped_bytes);
    size_t size = MIN(max_bytes, end_position(execution) - follower->position);
    const char *newline = memchr(data, '\n', size);
    *out = (struct execution_piece){ .data = data,
                                     .size = newline ? (size_t)(newline - data) + 1 : size,
                                     .starts_line = !follower->is_mid_line };
    follower->position += out->size;
    follower->line += newline != NULL;
    follower->is_mid_line = !newline;
    return true;
}

bool follower_has_read_all(const struct follower *follower)
{
    const struct execution *execution = follower->execution;
    return execution_has_ended(execution) && follower->line == execution->line_count;
}

static bool has_caller(const struct execution *execution)
{
    const struct follower *follower;
    LIST_FOREACH (follower, &execution->followers, link)
        if (follower->role == FOLLOWER_CALLER)
            return true;
    return false;
}

void follower_leave(struct follower *follower, bool detaches)
{
    struct execution *execution = follower->execution;
    if (!execution)
        return;
    bool has_read_all = (follower->role == FOLLOWER_CALLER || follower->role == FOLLOWER_READER) &&
                        follower_has_read_all(follower);
    bool was_needed = sets_pace(follower) && !execution->is_abandoned;
    LIST_REMOVE(follower, link);
    follower->execution = NULL;
    if (was_needed && detaches && !execution_has_ended(execution))
        execution->is_detached = execution->was_cut_off = true;
    bool abandons = was_needed && !detaches && !has_caller(execution);

    if (!execution->ops) {
        if ((has_read_all || abandons) && execution->delivered_at == 0) {
            execution->delivered_at = monotonic_seconds();
            execution->ledger->on_change(execution->ledger, execution);
        }
    } else if (abandons) {
        execution->is_abandoned = true;
        execution->ops->on_abandon(execution->cell);
    } else {
        execution->ops->on_catch_up(execution->cell);
    }
}

bool execution_abandon(struct execution *execution)
{
    if (!execution->was_cut_off || !execution->ops)
        return false;
    execution->is_detached = execution->was_cut_off = false;
    /* A caller that is still there may be that sender, whose leaving has yet to be seen. */
    if (!has_caller(execution) && !execution->is_abandoned) {
        execution->is_abandoned = true;
        execution->ops->on_abandon(execution->cell);
    }
    return true;
}
