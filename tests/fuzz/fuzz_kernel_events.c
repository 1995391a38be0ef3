/*
 * What a kernel sends to init. Whatever it is, the caller must get whole lines of JSON, and only
 * the last may close the cell. The input is a series of a kind, a length and that many bytes.
 */
#include "common/json.h"
#include "sandbox/init/cells/events.h"
#include "sandbox/init/history/event_lines.h"
#include "sandbox/init/history/executions.h"
#include "tests/fuzz/fuzz.h"

static void play(struct events *events, struct bytes input)
{
    AUTO_JSON json_t *error = NULL;
    while (input.size > 0) {
        uint8_t kind = take_byte(&input);
        struct bytes payload = take_bytes(&input, take_byte(&input));
        AUTO_FREE char *data = copy_bytes(payload.data, payload.size);
        if (kind == 'r')
            events_add_result(events, data, payload.size);
        else if (kind == 'e' && !error)
            error = events_parse_error(data, payload.size);
        else
            events_add_text(events, kind % 2 ? TEXT_STDERR : TEXT_STDOUT, data, payload.size);
    }
    events_finish(events);
    event_lines_end(events->execution, EXECUTION_OK, error, NULL);
}

static void check_line(const char *line, size_t size, bool is_last)
{
    json_error_t fault;
    AUTO_JSON json_t *event =
        json_loadb(line, size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    if (!event) {
        /* JSON's grammar allows these, and jansson does not. */
        REQUIRE(json_error_code(&fault) == json_error_numeric_overflow ||
                json_error_code(&fault) == json_error_null_byte_in_key ||
                strstr(fault.text, "invalid Unicode"));
        return;
    }
    const char *type = json_plain_text(json_object_get(event, "type"));
    REQUIRE(type && streq(type, "end_of_execution") == is_last);
    REQUIRE(is_last || strstr("stdout stderr result error", type));
}

void fuzz_one(struct bytes input)
{
    struct ev_loop *loop = ev_default_loop(EVBACKEND_POLL);
    AUTO(executions_done) struct executions history;
    executions_init(&history, loop, &(struct sandbox_limits){ 0 });
    AUTO_JSON json_t *code = json_string("");
    struct execution *execution;
    REQUIRE(executions_add(&history, code, &execution, &(struct error){ 0 }) == 0);
    struct events events;
    events_init(&events, loop, execution, 1);
    play(&events, input);

    struct bytes rest = { tape_data(&execution->lines), tape_size(&execution->lines) };
    REQUIRE(rest.size > 0 && rest.data[rest.size - 1] == '\n');
    while (rest.size > 0) {
        const char *end = memchr(rest.data, '\n', rest.size);
        struct bytes line = take_bytes(&rest, (size_t)(end - rest.data) + 1);
        check_line(line.data, line.size, rest.size == 0);
    }
}
