/* What a sandbox sends to a host that has a rule, and after a byte 0xFF what that host replies. */
#include "sandbox/egress/name_check.h"
#include "sandbox/egress/rewriter.h"
#include "tests/fuzz/fuzz.h"

#define NAME "api.test"
#define VALUE "the-value"
#define INJECTED "\r\nX-Key: " VALUE "\r\n\r\n"
#define REPLY "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

static const struct transforms transforms = {
    .items =
        &(struct transform){
            .host = { .kind = RULE_NAME, .port = 443, .name = NAME },
            .headers = { { .name = "X-Guarded", .value = "filled", .if_sent = "asked" },
                         { .name = "X-Key", .value = VALUE } },
            .header_count = 2,
        },
    .count = 1,
};

struct result {
    struct buffer sent;
    size_t requests; /* that were sent whole */
    bool was_refused;
};

/* Each whole request is answered with all of replies. */
static struct result rewrite(struct bytes input, struct bytes replies, size_t piece_size)
{
    struct result result = { 0 };
    AUTO(rewriter_done) struct rewriter rewriter;
    struct error err;
    rewriter_init(&rewriter, NAME, 443, &transforms);
    for (ssize_t count = 1; input.size > 0 && count > 0;) {
        size_t size = MIN(piece_size, input.size);
        AUTO_FREE char *piece = copy_bytes(input.data, size);
        count = rewriter_feed(&rewriter, piece, size, &result.sent, &err);
        REQUIRE(count <= (ssize_t)size);
        result.was_refused = count < 0;
        take_bytes(&input, (size_t)MAX(count, 0));
        if (count <= 0 || rewriter.request != REQUEST_SENT || rewriter.reply != REPLY_DUE)
            continue;
        result.requests++;
        AUTO_BUFFER struct buffer passed = { 0 };
        for (struct bytes rest = replies; rest.size > 0;) {
            struct bytes part = take_bytes(&rest, piece_size);
            REQUIRE(rewriter_pass_reply(&rewriter, part.data, part.size, &passed) == 0);
        }
        size_t added = buffer_size(&passed) - replies.size;
        REQUIRE(added == 0 || (rewriter.facts.is_last && added == strlen("Connection: close\r\n")));
    }
    return result;
}

/* The name check is a second parser, which shares nothing with llhttp. */
static void check_what_was_sent(const struct result *result)
{
    const char *data = buffer_data(&result->sent);
    size_t size = buffer_size(&result->sent), injections = 0;
    for (const char *at = data;
         (at = memmem(at, size - (size_t)(at - data), INJECTED, strlen(INJECTED))); at++)
        injections++;
    REQUIRE(injections == result->requests || injections == result->requests + 1);

    struct name_check check;
    struct error err;
    name_check_init(&check, NAME, true);
    /* It knows neither trailers nor every form of target. */
    if (name_check_feed(&check, data, size, &err) >= 0)
        REQUIRE(check.requests == injections);
    else
        REQUIRE(check.requests <= injections);
}

void fuzz_one(struct bytes input)
{
    static const size_t piece_sizes[] = PIECE_SIZES;
    /* It would be counted as ours. */
    if (memmem(input.data, input.size, VALUE, strlen(VALUE)))
        return;
    const char *mark = memchr(input.data, 0xFF, input.size);
    struct bytes requests = take_bytes(&input, mark ? (size_t)(mark - input.data) : input.size);
    take_byte(&input);
    struct result whole = { 0 };
    for (size_t i = 0; i < ARRAY_SIZE(piece_sizes); i++) {
        struct result result =
            rewrite(requests, (struct bytes){ REPLY, strlen(REPLY) }, piece_sizes[i]);
        check_what_was_sent(&result);
        whole = i == 0 ? result : whole;
        REQUIRE(result.requests == whole.requests && result.was_refused == whole.was_refused);
        buffer_done(&result.sent);
        result = rewrite(requests, input, piece_sizes[i]);
        buffer_done(&result.sent);
    }
}
