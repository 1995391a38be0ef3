/* What a sandbox's server sends in reply. The first byte says what the request was. */
#include "common/http_token.h"
#include "server/api/ports/reply_reader.h"
#include "server/http/fields.h"
#include "tests/fuzz/fuzz.h"

struct seen {
    struct buffer head, body;
    unsigned status;
    uint64_t length;
    bool is_whole;
};

static void on_head(void *owner, const struct foreign_head *head)
{
    struct seen *seen = owner;
    REQUIRE(seen->status == 0 &&
            (head->status == 101 || (head->status >= 200 && head->status <= 999)));
    seen->status = head->status;
    seen->length = head->length;
    for (size_t i = 0; i < head->header_count; i++) {
        const struct header *header = &head->headers[i];
        REQUIRE(http_is_token(header->name) && !field_is_hop_by_hop(header->name));
        REQUIRE(!strpbrk(header->value, "\r\n"));
        append(&seen->head, header->name, strlen(header->name) + 1);
        append(&seen->head, header->value, strlen(header->value) + 1);
    }
}

static void on_data(void *owner, const char *data, size_t size)
{
    struct seen *seen = owner;
    REQUIRE(seen->status != 0);
    append(&seen->body, data, size);
}

static void seen_done(struct seen *seen)
{
    buffer_done(&seen->head);
    buffer_done(&seen->body);
}

static void read_reply(uint8_t request, struct bytes input, size_t piece_size, struct seen *seen)
{
    static const struct reply_ops ops = { on_head, on_data };
    AUTO(reply_reader_done)
    struct reply_reader reader = {
        .ops = &ops, .owner = seen, .answers_head = request == 'h', .may_switch = request == 'w'
    };
    reply_reader_init(&reader);
    struct error err;
    int result = 0;
    while (input.size > 0 && result == 0) {
        struct bytes piece = take_bytes(&input, piece_size);
        AUTO_FREE char *copy = copy_bytes(piece.data, piece.size);
        result = reply_reader_feed(&reader, copy, piece.size, &err);
    }
    seen->is_whole = result == 0 && reply_reader_finish(&reader, &err) == 0;

    size_t size = buffer_size(&seen->body);
    if (seen->status == 101)
        REQUIRE(reader.may_switch);
    else if (reader.answers_head || seen->status == 204 || seen->status == 304)
        REQUIRE(size == 0);
    else if (seen->status && seen->length != REQUEST_UNKNOWN_LENGTH)
        REQUIRE(seen->is_whole ? size == seen->length : size < seen->length);
}

void fuzz_one(struct bytes input)
{
    static const size_t piece_sizes[] = PIECE_SIZES;
    uint8_t request = take_byte(&input);
    AUTO(seen_done) struct seen first = { 0 };
    read_reply(request, input, piece_sizes[0], &first);
    for (size_t i = 1; i < ARRAY_SIZE(piece_sizes); i++) {
        AUTO(seen_done) struct seen other = { 0 };
        read_reply(request, input, piece_sizes[i], &other);
        REQUIRE(other.status == first.status && other.is_whole == first.is_whole);
        REQUIRE(buffers_equal(&other.head, &first.head) && buffers_equal(&other.body, &first.body));
    }
}
