/* The lines of tools' answers, which must join up into the input again, however that was cut. */
#include "sandbox/init/cells/answer_lines.h"
#include "tests/fuzz/fuzz.h"

static void rejoin(void *joined, const struct answer_line *line)
{
    REQUIRE(line->id_size > 0 && line->id_size + 1 + line->json_size <= ANSWER_LINE_MAX_BYTES);
    REQUIRE(!memchr(line->id, ' ', line->id_size) && !memchr(line->id, '\n', line->id_size));
    REQUIRE(!memchr(line->json, '\n', line->json_size));
    append(joined, line->id, line->id_size);
    append(joined, " ", 1);
    append(joined, line->json, line->json_size);
    append(joined, "\n", 1);
}

static bool split(struct bytes input, size_t piece_size, struct buffer *joined)
{
    AUTO(answer_lines_done) struct answer_lines lines = { .on_line = rejoin, .owner = joined };
    struct error err;
    while (input.size > 0) {
        struct bytes piece = take_bytes(&input, piece_size);
        AUTO_FREE char *copy = copy_bytes(piece.data, piece.size);
        if (answer_lines_feed(&lines, copy, piece.size, &err) < 0)
            return false;
    }
    return answer_lines_finish(&lines, &err) == 0;
}

void fuzz_one(struct bytes input)
{
    static const size_t piece_sizes[] = PIECE_SIZES;
    AUTO_BUFFER struct buffer first = { 0 };
    bool is_whole = split(input, piece_sizes[0], &first);
    size_t size = buffer_size(&first);
    REQUIRE(size <= input.size && is_whole == (size == input.size));
    REQUIRE(buffer_equals(&first, input.data, size));
    for (size_t i = 1; i < ARRAY_SIZE(piece_sizes); i++) {
        AUTO_BUFFER struct buffer joined = { 0 };
        REQUIRE(split(input, piece_sizes[i], &joined) == is_whole);
        REQUIRE(buffers_equal(&joined, &first));
    }
}
