#include "common/json.h"
#include "sandbox/init/cells/events.h"
#include "sandbox/init/history/event_lines.h"
#include "sandbox/init/history/executions.h"
#include "tests/unit/support.h"

#define MAX_OUTPUT_MB 1
#define MAX_OUTPUT_BYTES (MAX_OUTPUT_MB * MIB)
#define CUT_NOTE_START "\n[hutch] "

/* A cell's events, and what its caller makes of them. */
struct run {
    struct ev_loop *loop;
    struct executions history;
    struct events events;
    struct buffer lines;
    struct buffer types; /* of the events in order, each followed by a space */
    struct buffer texts[TEXT_STREAM_COUNT];
};

static void run_init(struct run *run)
{
    *run = (struct run){ .loop = ev_loop_new(0) };
    executions_init(&run->history, run->loop, &(struct sandbox_limits){ 0 });
    AUTO_JSON json_t *code = json_string("");
    struct execution *execution;
    assert_ok(executions_add(&run->history, code, &execution, &(struct error){ 0 }));
    events_init(&run->events, run->loop, execution, MAX_OUTPUT_MB);
}

static void run_done(struct run *run)
{
    executions_done(&run->history);
    ev_loop_destroy(run->loop);
    buffer_done(&run->lines);
    buffer_done(&run->types);
    buffer_done(&run->texts[TEXT_STDOUT]);
    buffer_done(&run->texts[TEXT_STDERR]);
}

#define RUN(name)                                                                                  \
    AUTO(run_done) struct run name;                                                                \
    run_init(&(name))

static void read_event(struct run *run, const char *line, size_t size)
{
    AUTO_JSON json_t *event = json_loadb(line, size, JSON_DECODE_INT_AS_REAL, NULL);
    const char *type = json_plain_text(json_object_get(event, "type"));
    ck_assert_msg(type, "not an event: %.*s", (int)MIN(size, 200), line);
    append_text(&run->types, type);
    append_text(&run->types, " ");
    if (streq(type, "stdout") || streq(type, "stderr"))
        append_text(&run->texts[streq(type, "stdout") ? TEXT_STDOUT : TEXT_STDERR],
                    json_string_value(json_object_get(event, "text")));
}

static void finish(struct run *run, const json_t *error)
{
    struct execution *execution = run->events.execution;
    events_finish(&run->events);
    event_lines_end(execution, EXECUTION_OK, error, NULL);
    append(&run->lines, tape_data(&execution->lines), tape_size(&execution->lines));
    for (const char *line = as_text(&run->lines), *end; *line; line = end + 1) {
        end = strchr(line, '\n');
        ck_assert_ptr_nonnull(end);
        read_event(run, line, (size_t)(end - line));
    }
}

static void print(struct run *run, const char *text)
{
    events_add_text(&run->events, TEXT_STDOUT, text, strlen(text));
}

static void add_result(struct run *run, const char *json)
{
    events_add_result(&run->events, json, strlen(json));
}

TEST(events_keep_their_order_and_results_their_digits)
{
    const char *result = "{\"type\":\"result\",\"json\":[123456789012345678901234567890,0.10]}";
    AUTO_JSON json_t *error = events_make_error("Name", "value", NULL);
    RUN(run);
    events_add_count(&run.events, 1);
    print(&run, "a");
    print(&run, "b");
    add_result(&run, result);
    print(&run, "c\xE2");
    finish(&run, error);
    assert_holds_text(&run.types,
                      "number_of_executions stdout result stdout error end_of_execution ");
    assert_holds_text(&run.texts[TEXT_STDOUT], "abc\xEF\xBF\xBD");
    assert_contains(as_text(&run.lines), result);
}

TEST(text_flows_before_the_end_but_half_a_character_waits)
{
    RUN(run);
    print(&run, "early\xE2\x82");
    RUN_UNTIL(run.loop, run.events.execution->line_count == 1);
    print(&run, "\xAC");
    finish(&run, NULL);
    assert_holds_text(&run.texts[TEXT_STDOUT], "early€");
}

/* Checks that received is a head of printed, a true count of what is missing, and its tail. */
static size_t assert_head_and_tail(struct buffer *received, const struct buffer *printed)
{
    const char *head = as_text(received), *note = strstr(head, CUT_NOTE_START);
    ck_assert_ptr_nonnull(note);
    size_t cut_bytes = strtoul(note + strlen(CUT_NOTE_START), NULL, 10);
    const char *tail = strchr(note + 1, '\n') + 1;
    size_t head_bytes = (size_t)(note - head), tail_bytes = strlen(tail);

    ck_assert_uint_eq(head_bytes + cut_bytes + tail_bytes, buffer_size(printed));
    ck_assert(head_bytes > 100 * KIB && tail_bytes > 60 * KIB);
    ck_assert(memcmp(head, buffer_data(printed), head_bytes) == 0);
    ck_assert(memcmp(tail, buffer_data(printed) + head_bytes + cut_bytes, tail_bytes) == 0);
    return head_bytes + tail_bytes;
}

/* A split character would arrive as U+FFFD, which is not among those printed. */
TEST_ROWS(past_the_cap_the_head_and_tail_are_kept_in_whole_characters, 12)
{
    static const char *const characters[] = { "a", "é", "€", "😀", "😀😀😀", "\n" };
    size_t choices = ARRAY_SIZE(characters) - (size_t)(row % 2); /* odd rows are one long line */
    AUTO_BUFFER struct buffer printed = { 0 };
    while (buffer_size(&printed) < MAX_OUTPUT_BYTES)
        append_text(&printed, characters[random_below(choices)]);

    RUN(run);
    size_t sent[TEXT_STREAM_COUNT] = { 0 }, total = buffer_size(&printed);
    while (sent[TEXT_STDOUT] < total || sent[TEXT_STDERR] < total) {
        for (enum text_stream stream = 0; stream < TEXT_STREAM_COUNT; stream++) {
            size_t size = random_below(row < 6 ? 100 : 100 * KIB);
            size = MIN(size, total - sent[stream]);
            events_add_text(&run.events, stream, buffer_data(&printed) + sent[stream], size);
            sent[stream] += size;
        }
    }
    finish(&run, NULL);
    size_t kept_bytes = assert_head_and_tail(&run.texts[TEXT_STDOUT], &printed) +
                        assert_head_and_tail(&run.texts[TEXT_STDERR], &printed);
    ck_assert_uint_le(kept_bytes, MAX_OUTPUT_BYTES);
}

TEST(output_that_only_reaches_into_the_tail_is_not_cut)
{
    AUTO_BUFFER struct buffer printed = { 0 };
    append_repeated(&printed, "€", (MAX_OUTPUT_BYTES - 100 * KIB) / 3);
    RUN(run);
    print(&run, as_text(&printed));
    finish(&run, NULL);
    assert_holds(&run.texts[TEXT_STDOUT], buffer_data(&printed), buffer_size(&printed));
}

TEST(results_past_the_cap_are_left_out_and_counted)
{
    AUTO_BUFFER struct buffer large = { 0 };
    append_text(&large, "{\"type\":\"result\",\"text\":\"");
    append_repeated(&large, "x", 400 * KIB);
    append_text(&large, "\"}");
    RUN(run);
    for (int i = 0; i < 5; i++)
        add_result(&run, as_text(&large));
    add_result(&run, "{\"type\":\"result\"}");
    finish(&run, NULL);
    assert_holds_text(&run.types, "result result result stderr end_of_execution ");
    assert_contains(as_text(&run.texts[TEXT_STDERR]), "] 3 results were left out");
}

static const char *const forged_results[] = {
    "",
    "[]",
    "{\"type\":\"result\"",
    "{\"type\":\"end_of_execution\"}",
    "{\"type\":\"result\\u0000\"}",
    "{\"type\":\"error\",\"type\":\"result\"}",
    "{\"type\":\"result\"}{\"type\":\"error\"}",
    "{\"type\":\"result\",\"a\":\n{\"type\":\"error\"}\n}",
    "{\"type\":\"result\",\"a\":\r{\"type\":\"error\"}\r}",
    "{\"type\":\"result\",\"a\":\"\xE2\x80\xA8\"}", /* Python's splitlines breaks here */
    "{\"type\":\"result\",\"a\":NaN}",
};

TEST_TABLE(a_forged_result_is_dropped_with_a_note, forged_results)
{
    RUN(run);
    add_result(&run, forged_results[row]);
    finish(&run, NULL);
    assert_holds_text(&run.types, "stderr end_of_execution ");
    assert_contains(as_text(&run.texts[TEXT_STDERR]), "not valid JSON events");
}

static const struct {
    const char *json;
    bool is_error;
} errors[] = {
    { "{\"type\":\"error\",\"name\":\"a\",\"value\":\"b\",\"traceback\":\"c\",\"more\":1}", true },
    { "{\"type\":\"result\",\"name\":\"a\",\"value\":\"b\",\"traceback\":\"c\"}", false },
    { "{\"type\":\"error\",\"name\":\"a\",\"value\":1,\"traceback\":\"c\"}", false },
    { "{\"type\":\"error\",\"name\":\"a\",\"value\":\"b\"}", false },
};

TEST_TABLE(an_error_from_a_kernel_is_rebuilt_from_its_three_strings, errors)
{
    AUTO_JSON json_t *error = events_parse_error(errors[row].json, strlen(errors[row].json));
    ck_assert_uint_eq(json_object_size(error), errors[row].is_error ? 4 : 0);
}
