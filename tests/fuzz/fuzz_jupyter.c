/*
 * A client's message, or a kernel's event. Whatever it is, what init makes of it must be one object
 * of JSON in ASCII, since hutchd sends that on as a WebSocket's text without looking.
 */
#include "common/json.h"
#include "common/json_scan.h"
#include "sandbox/init/jupyter/message.h"
#include "sandbox/init/jupyter/outputs.h"
#include "sandbox/init/jupyter/replies.h"
#include "tests/fuzz/fuzz.h"

static bool accept_member(UNUSED void *context, UNUSED const char *name, UNUSED size_t name_size,
                          UNUSED const char *value, UNUSED size_t value_size)
{
    return true;
}

static void check_message(const char *data, size_t size)
{
    AUTO(jupyter_message_done) struct jupyter_message message = { 0 };
    struct error err;
    if (jupyter_message_read(data, size, &message, &err) < 0)
        return;
    AUTO_JSON json_t *question = NULL;
    AUTO_JSON json_t *content = replies_read_question(message.content, &question, &err) < 0
                                    ? jupyter_make_failure("ValueError", err.message)
                                    : replies_no_answer("complete", question);
    REQUIRE((size_t)json_integer_value(json_get(question, "cursor_pos")) <=
            json_string_length(json_get(question, "code")));

    AUTO_BUFFER struct buffer text = { 0 };
    const struct jupyter_envelope envelope = { "s", "shell", "complete_reply", message.header };
    REQUIRE(jupyter_message_begin(&text, &envelope) == 0 && json_append(&text, content) == 0 &&
            buffer_append(&text, "}", 1) == 0);
    AUTO_JSON json_t *reply =
        json_loadb(buffer_data(&text), buffer_size(&text), JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(json_get(reply, "parent_header"), message.header));
    REQUIRE(json_equal(json_get(reply, "content"), content));
}

static void check_event(const char *data, size_t size)
{
    struct event_members event;
    if (!event_lines_parse(data, size + 1, &event)) /* it does not read the newline */
        return;
    AUTO_BUFFER struct buffer content = { 0 };
    const char *type;
    REQUIRE(outputs_translate(&event, 1, &content, &type) == 0);
    /* Each value is now one level deeper at most, and fuzzers do find the limit. */
    REQUIRE(json_scan_object(buffer_data(&content), buffer_size(&content), accept_member, NULL) ||
            size > JSON_SCAN_MAX_DEPTH);

    AUTO_JSON json_t *tree = load_json(data, size);
    AUTO_JSON json_t *error = outputs_make_error(tree);
    const char *name = json_plain_text(json_get(error, "ename"));
    REQUIRE(!name || !*name || json_array_size(json_get(error, "traceback")) > 0);
}

void fuzz_one(struct bytes input)
{
    AUTO_FREE char *data = copy_bytes(input.data, input.size);
    check_message(data, input.size);
    check_event(data, input.size);
}
