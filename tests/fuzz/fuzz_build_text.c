/* One text as a template's name, as a step's argument with variables, and as a step's output. */
#include "sandbox/step/expand.h"
#include "server/builds/build_log.h"
#include "server/builds/names.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <strings.h>

static void check_name(const char *text)
{
    struct template_reference reference;
    struct error err;
    char joined[sizeof reference + 1];
    if (names_read_reference(text, strlen(text), &reference, &err) < 0)
        return;
    snprintf(joined, sizeof joined, "%s%s%s", reference.name, *reference.tag ? ":" : "",
             reference.tag);
    REQUIRE(strcasecmp(joined, text) == 0);
}

static void check_expansion(const char *text)
{
    struct error err;
    AUTO_BUFFER struct buffer escaped = { 0 };
    REQUIRE(setenv("A", "$B", true) == 0 && setenv("B", "", true) == 0);
    free(expand_variables(text, &err));

    for (const char *at = text; *at; at++)
        REQUIRE((*at != '$' || buffer_append(&escaped, "\\", 1) == 0) &&
                buffer_append(&escaped, at, 1) == 0);
    REQUIRE(buffer_append(&escaped, "", 1) == 0);
    AUTO_FREE char *literal = expand_variables(buffer_data(&escaped), &err);
    REQUIRE(literal ? streq(literal, text) : strlen(text) >= 64 * KIB);
}

static json_t *log_in_pieces(struct bytes input, size_t piece_size)
{
    AUTO_JSON json_t *entries = json_array();
    struct build_log log = { .entries = entries };
    while (input.size > 0) {
        struct bytes piece = take_bytes(&input, piece_size);
        build_log_add_output(&log, false, piece.data, piece.size);
    }
    build_log_end_step(&log, true);
    json_t *messages = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *message = json_array_get(json_array_get(entries, i), 3);
        REQUIRE(strlen(json_string_value(message)) == json_string_length(message));
        REQUIRE(!strpbrk(json_string_value(message), "\033\r\n"));
        json_array_append(messages, message);
    }
    return messages;
}

void fuzz_one(struct bytes input)
{
    static const size_t piece_sizes[] = PIECE_SIZES;
    AUTO_FREE char *text = copy_as_text(input);
    check_name(text);
    check_expansion(text);
    AUTO_JSON json_t *whole = log_in_pieces(input, piece_sizes[0]);
    for (size_t i = 1; i < ARRAY_SIZE(piece_sizes); i++) {
        AUTO_JSON json_t *cut = log_in_pieces(input, piece_sizes[i]);
        REQUIRE(json_equal(whole, cut));
    }
}
