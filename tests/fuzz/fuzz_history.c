/*
 * The history in an archive. It must load the same however it is cut, with counts that agree with
 * its lines, and give records and a notebook that are JSON. The first byte is the size of a piece.
 */
#include "common/json.h"
#include "common/json_scan.h"
#include "sandbox/init/history/notebook.h"
#include "sandbox/init/history/stored_history.h"
#include "tests/fuzz/fuzz.h"

static bool accept_any(UNUSED void *context, UNUSED const char *name, UNUSED size_t name_size,
                       UNUSED const char *value, UNUSED size_t value_size)
{
    return true;
}

static void check(const struct execution *execution)
{
    uint64_t count = execution->dropped_lines;
    size_t opener_count = 0;
    for (size_t i = 0; i < tape_size(&execution->lines); i++) {
        count += tape_data(&execution->lines)[i] == '\n';
        opener_count += strchr("[{", tape_data(&execution->lines)[i]) != NULL;
    }
    REQUIRE(execution_has_ended(execution) && count == execution->line_count);
    AUTO_JSON json_t *record = execution_describe(execution);
    AUTO_BUFFER struct buffer cell = { 0 };
    REQUIRE(record && notebook_add_cell(&cell, execution) == 0);
    /* A notebook puts a value deeper than its event had it. */
    REQUIRE(opener_count > JSON_SCAN_MAX_DEPTH - 4 ||
            json_scan_object(buffer_data(&cell), buffer_size(&cell), accept_any, NULL));
}

static void load(struct bytes input, size_t piece_size, struct buffer *all_lines)
{
    AUTO(executions_done) struct executions history;
    executions_init(&history, ev_default_loop(EVBACKEND_POLL), &(struct sandbox_limits){ 0 });
    struct history_loader loader = { .history = &history };
    while (input.size > 0) {
        struct bytes piece = take_bytes(&input, piece_size);
        REQUIRE(history_load(&loader, piece.data, piece.size) == 0);
    }
    history_loader_done(&loader);
    REQUIRE(history.next_index >= history.count);
    const struct execution *execution;
    TAILQ_FOREACH (execution, &history.all, link) {
        check(execution);
        append(all_lines, tape_data(&execution->lines), tape_size(&execution->lines));
    }
}

void fuzz_one(struct bytes input)
{
    size_t piece_size = (size_t)take_byte(&input) + 1;
    AUTO_BUFFER struct buffer whole = { 0 }, pieces = { 0 };
    load(input, input.size, &whole);
    load(input, piece_size, &pieces);
    REQUIRE(buffer_equals(&whole, buffer_data(&pieces), buffer_size(&pieces)));
}
