/* Executions and their streams, with the test as the cell on one side and hutchd on the other. */
#include "common/json.h"
#include "sandbox/init/history/event_lines.h"
#include "sandbox/init/history/event_stream.h"
#include "sandbox/init/history/executions.h"
#include "tests/unit/support.h"

#include <stdio.h>
#include <sys/socket.h>

struct stage {
    struct init init;
    struct executions history;
    struct execution *execution; /* the newest */
    enum follower_role role;
    uint64_t from;
    bool was_abandoned;
};

static void on_abandon(void *stage)
{
    ((struct stage *)stage)->was_abandoned = true;
}

static void ignore(UNUSED void *stage)
{
}

static bool awaits_call(UNUSED void *stage, const char *id, size_t size)
{
    return size == 4 && memcmp(id, "open", size) == 0;
}

static void begin_cell(struct stage *stage)
{
    static const struct execution_ops ops = { on_abandon, ignore, ignore, awaits_call };
    AUTO_JSON json_t *code = json_string("code");
    assert_ok(executions_add(&stage->history, code, &stage->execution, &(struct error){ 0 }));
    stage->execution->ops = &ops;
    stage->execution->cell = stage;
}

static void stage_init(struct stage *stage)
{
    *stage = (struct stage){ .init.loop = ev_loop_new(0) };
    executions_init(&stage->history, stage->init.loop, &(struct sandbox_limits){ 0 });
    begin_cell(stage);
}

static void stage_done(struct stage *stage)
{
    executions_done(&stage->history);
    ck_assert_uint_eq(stage->history.ledger.bytes, 0);
    ev_loop_destroy(stage->init.loop);
}

#define STAGE(name)                                                                                \
    AUTO(stage_done) struct stage name;                                                            \
    stage_init(&(name))

/* Each line holds its own number. */
static void write_lines(struct stage *stage, size_t count, size_t padding)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *line = NULL;
        assert_ok(asprintf(&line, "{\"type\":\"stdout\",\"n\":%ju%*s}",
                           (uintmax_t)stage->execution->line_count, (int)padding, ""));
        execution_add_line(stage->execution, line, strlen(line));
    }
}

static void end_cell(struct stage *stage)
{
    stage->execution->ended_at = ev_time();
    event_lines_end(stage->execution, EXECUTION_OK, NULL, NULL);
}

static int start(void *owner, struct job_stream *stream, UNUSED const struct frame *frame,
                 struct error *err)
{
    const struct stage *stage = owner;
    return event_stream_start(stream, stage->execution, stage->role, stage->from, err);
}

/* Returns hutchd's end, once the stream has been taken up. */
static int follow(struct stage *stage, enum follower_role role, uint64_t from)
{
    int pair[2];
    char byte;
    stage->role = role;
    stage->from = from;
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    assert_ok(job_stream_open(&stage->init, pair[0], -1, start, stage));
    assert_ok(frame_write(pair[1], MESSAGE_HISTORY, NULL, 0));
    RUN_UNTIL(stage->init.loop, recv(pair[1], &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1);
    return pair[1];
}

static void hang_up(struct stage *stage, int fd, bool cancels)
{
    size_t count = count_open_fds();
    if (cancels)
        frame_write(fd, MESSAGE_CANCEL, NULL, 0);
    close(fd);
    RUN_UNTIL(stage->init.loop, count_open_fds() == count - 2);
}

/* Moves whole DATA frames from wire to text. Returns the type of a frame that ends them, or 0. */
static uint32_t take_frames(struct buffer *wire, struct buffer *text)
{
    struct frame_header header;
    while (buffer_size(wire) >= sizeof header) {
        memcpy(&header, buffer_data(wire), sizeof header);
        if (buffer_size(wire) < sizeof header + header.size)
            break;
        if (header.type == MESSAGE_END || header.type == MESSAGE_FAILED)
            return header.type;
        if (header.type == MESSAGE_DATA)
            append(text, buffer_data(wire) + sizeof header, header.size);
        buffer_consume(wire, sizeof header + header.size);
    }
    return 0;
}

/* As a client does. Checks each line's number, and returns how many were dropped. */
static uint64_t count_lines(struct buffer *text, uint64_t *count)
{
    uint64_t dropped = 0;
    for (const char *line = as_text(text), *end; (end = strchr(line, '\n')); line = end + 1) {
        AUTO_JSON json_t *event = json_loadb(line, (size_t)(end - line), 0, NULL);
        ck_assert_ptr_nonnull(event);
        uint64_t missed = (uint64_t)json_integer_value(json_get(event, "count"));
        if (json_get(event, "n"))
            ck_assert_uint_eq((uint64_t)json_integer_value(json_get(event, "n")), *count);
        *count += missed ?: 1;
        dropped += missed;
    }
    return dropped;
}

static uint32_t read_to_end(struct stage *stage, int fd, struct buffer *text)
{
    AUTO_BUFFER struct buffer wire = { 0 };
    uint32_t last;
    RUN_UNTIL(stage->init.loop, (receive_available(fd, &wire), last = take_frames(&wire, text)));
    return last;
}

static void deliver(struct stage *stage, uint64_t from, struct buffer *text)
{
    int fd = follow(stage, FOLLOWER_READER, from);
    ck_assert_uint_eq(read_to_end(stage, fd, text), MESSAGE_END);
    hang_up(stage, fd, false);
}

TEST_ROWS(a_caller_that_leaves_abandons_its_cell_and_one_that_is_cut_off_detaches_it, 4)
{
    STAGE(stage);
    bool cancels = row % 2;
    int fd = follow(&stage, FOLLOWER_CALLER, 0);
    write_lines(&stage, row < 2 ? 1 : 100, 10 * KIB); /* unread, so that closing is a reset */
    ck_assert(execution_is_behind(stage.execution) == (row >= 2));
    hang_up(&stage, fd, cancels);
    ck_assert(stage.was_abandoned == cancels && stage.execution->is_detached != cancels);
    ck_assert(!execution_is_behind(stage.execution));
}

TEST(a_cell_is_abandoned_by_its_last_caller_and_never_by_a_reader)
{
    STAGE(stage);
    int first = follow(&stage, FOLLOWER_CALLER, 0), second = follow(&stage, FOLLOWER_CALLER, 0);
    hang_up(&stage, follow(&stage, FOLLOWER_READER, 0), true);
    hang_up(&stage, first, true);
    ck_assert(!stage.was_abandoned);
    hang_up(&stage, second, true);
    ck_assert(stage.was_abandoned);
}

TEST_ROWS(a_client_that_is_cut_off_anywhere_gets_exactly_the_rest, 6)
{
    STAGE(stage);
    uint64_t count = 0;
    for (int round = 0; round < 12; round++) {
        int fd = follow(&stage, round == 0 ? FOLLOWER_CALLER : FOLLOWER_READER, count);
        if (round < 8)
            write_lines(&stage, random_below(8), random_below(row % 2 ? 300 * KIB : 100));
        if (round == 8)
            end_cell(&stage);
        AUTO_BUFFER struct buffer wire = { 0 }, text = { 0 };
        for (size_t reads = random_below(4); reads > 0; reads--) {
            ev_run(stage.init.loop, EVRUN_NOWAIT);
            receive_available(fd, &wire);
        }
        wire.end -= random_below(buffer_size(&wire) + 1); /* what was still on its way */
        take_frames(&wire, &text);
        ck_assert_uint_eq(count_lines(&text, &count), 0);
        hang_up(&stage, fd, false);
    }
    AUTO_BUFFER struct buffer rest = { 0 };
    deliver(&stage, count, &rest);
    ck_assert_uint_eq(count_lines(&rest, &count), 0);
    ck_assert_uint_eq(count, stage.execution->line_count);
}

TEST(a_call_that_no_longer_waits_is_replayed_as_past)
{
    static const char calls[][40] = { "{\"type\":\"tool_call\",\"id\":\"done\"}",
                                      "{\"type\":\"tool_call\",\"id\":\"open\"}" };
    STAGE(stage);
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        execution_add_line(stage.execution, calls[i], strlen(calls[i]));
    int fd = follow(&stage, FOLLOWER_READER, 0);
    end_cell(&stage);
    AUTO_BUFFER struct buffer text = { 0 };
    read_to_end(&stage, fd, &text);
    hang_up(&stage, fd, false);
    assert_holds_text(&text, "{\"type\":\"past_tool_call\",\"id\":\"done\"}\n"
                             "{\"type\":\"tool_call\",\"id\":\"open\"}\n"
                             "{\"type\":\"end_of_execution\"}\n");
}

TEST_ROWS(a_flood_loses_its_own_oldest_lines_and_the_count_stays_right, 2)
{
    STAGE(stage);
    AUTO_BUFFER struct buffer small = { 0 }, text = { 0 };
    const struct execution *earlier = stage.execution;
    write_lines(&stage, 3, 0);
    end_cell(&stage);
    size_t small_bytes = tape_size(&earlier->lines);
    if (row)
        deliver(&stage, 0, &small);

    begin_cell(&stage);
    int stalled = follow(&stage, FOLLOWER_READER, 0);
    for (int i = 0; i < 40; i++) {
        write_lines(&stage, 1, MIB);
        ev_run(stage.init.loop, EVRUN_NOWAIT);
        ck_assert_uint_le(stage.history.ledger.bytes, stage.history.max_bytes);
    }
    end_cell(&stage);
    ck_assert_uint_eq(stage.history.count, 2);
    ck_assert_uint_eq(tape_size(&earlier->lines), small_bytes);

    /* It was overtaken within a line, so its stream must not look whole. */
    uint64_t count = 0;
    ck_assert_uint_eq(read_to_end(&stage, stalled, &text), MESSAGE_FAILED);
    count_lines(&text, &count);
    close(stalled);
    buffer_done(&text);
    deliver(&stage, count, &text);
    ck_assert_uint_gt(count_lines(&text, &count), 20);
    ck_assert_uint_eq(count, 41);
}

TEST_ROWS(a_cell_is_whole_until_a_while_after_it_is_delivered, 2)
{
    STAGE(stage);
    AUTO_BUFFER struct buffer text = { 0 };
    stage.history.is_off = row;
    stage.history.grace_seconds = 0.01;
    write_lines(&stage, 6, MIB / 2);
    end_cell(&stage);
    const struct execution *undelivered = stage.execution;
    begin_cell(&stage);
    write_lines(&stage, 6, MIB / 2);
    end_cell(&stage);
    deliver(&stage, 0, &text);
    ck_assert(executions_count_dropped(&stage.history) == stage.history.is_off);

    RUN_UNTIL(stage.init.loop, stage.history.count == 1 || stage.execution->dropped_lines > 0);
    ck_assert_uint_eq(stage.history.count, row ? 1 : 2);
    ck_assert_uint_le(stage.history.ledger.bytes, execution_size(undelivered) + 2 * MIB);
    ck_assert_uint_eq(undelivered->dropped_lines, 0);
    ck_assert(!ev_is_active(&stage.history.settling));
}

TEST(settled_cells_are_bounded_together_and_small_ones_set_no_timer)
{
    STAGE(stage);
    AUTO_BUFFER struct buffer text = { 0 };
    stage.history.grace_seconds = 0.01;
    for (int i = 0; i < 12; i++) {
        ck_assert(i > 7 || !ev_is_active(&stage.history.settling));
        write_lines(&stage, 1, MIB);
        end_cell(&stage);
        deliver(&stage, 1, &text);
        begin_cell(&stage);
    }
    RUN_UNTIL(stage.init.loop, !ev_is_active(&stage.history.settling));
    ck_assert_uint_eq(executions_count_dropped(&stage.history), 5);
    ck_assert_uint_eq(TAILQ_FIRST(&stage.history.all)->index, 5);
}

TEST(the_cells_that_ended_first_make_way_for_new_ones)
{
    STAGE(stage);
    struct execution *running = stage.execution;
    for (int i = 0; i < HISTORY_MAX + 10; i++) {
        begin_cell(&stage);
        end_cell(&stage);
    }
    ck_assert_uint_eq(stage.history.count, HISTORY_MAX);
    ck_assert_ptr_eq(TAILQ_FIRST(&stage.history.all), running);

    stage.execution = running;
    end_cell(&stage);
    begin_cell(&stage);
    ck_assert_uint_eq(stage.history.count, HISTORY_MAX);
    ck_assert_uint_eq(TAILQ_FIRST(&stage.history.all)->index, 0);

    AUTO_JSON json_t *code = json_string("");
    struct error err;
    while (executions_add(&stage.history, code, &stage.execution, &err) == 0)
        continue;
    assert_contains(err.message, "512 unfinished cells");
}
