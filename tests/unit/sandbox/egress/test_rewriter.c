#include "sandbox/egress/rewriter.h"
#include "tests/unit/support.h"

#include <stdio.h>

#define HOST "Host: api.test\r\n"
#define KEY "X-Key: value\r\n"
#define GET "GET / HTTP/1.1\r\n" HOST
#define POST "POST / HTTP/1.1\r\n" HOST
#define CHUNKED POST "Transfer-Encoding: chunked\r\n"
#define UPGRADE GET "Connection: Upgrade\r\nUpgrade: websocket\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

static const struct transforms transforms = {
    .items = &(struct transform){ .host = { .kind = RULE_NAME, .port = 443, .name = "api.test" },
                                  .headers = { { .name = "X-Key", .value = "value" } },
                                  .header_count = 1 },
    .count = 1,
};

static struct rewriter rewriter;
static struct buffer sent, passed;

static ssize_t feed(const char *text)
{
    struct error err;
    return rewriter_feed(&rewriter, text, strlen(text), &sent, &err);
}

static ssize_t begin(const char *text)
{
    rewriter_init(&rewriter, "api.test", 443, &transforms);
    return feed(text);
}

static void reply(const char *text)
{
    ck_assert_int_eq(rewriter_pass_reply(&rewriter, text, strlen(text), &passed), 0);
}

static const struct {
    const char *given, *sent;
} rewritings[] = {
    { GET "x-key: a\r\nA:\r\nX-KEY: b\r\nB: \t c \r\n\r\n", GET "A: \r\nB: c\r\n" KEY "\r\n" },
    { CHUNKED "\r\n01;a=b\r\nx\r\n0\r\n\r\n", CHUNKED KEY "\r\n1\r\nx\r\n0\r\n\r\n" },
    { GET "Upgrade: h2c\r\n\r\n", GET KEY "\r\n" },
    { GET "Connection: keep-alive\r\nContent-Length: 1\r\n\r\nx",
      GET "Content-Length: 1\r\nConnection: close\r\n" KEY "\r\nx" },
};

TEST_TABLE(a_request_is_written_in_one_spelling, rewritings)
{
    ck_assert_int_eq(begin(rewritings[row].given), (ssize_t)strlen(rewritings[row].given));
    assert_holds_text(&sent, rewritings[row].sent);
}

static const char *const refused[] = {
    GET HOST "\r\n",
    "GET / HTTP/1.1\r\nHost: api.test:444\r\n\r\n",
    "GET / HTTP/1.1\r\nHost: api.test.other.test\r\n\r\n",
    "GET https://api.test@other.test/ HTTP/1.1\r\n" HOST "\r\n",
    "GET https://api.test:443@other.test/ HTTP/1.1\r\n" HOST "\r\n",
    "GET http://api.test/ HTTP/1.1\r\n" HOST "\r\n",
    "GET /\r\n" HOST "\r\n",
    GET "A: b\rHost: other.test\r\n\r\n",
    GET "Content-Length : 1\r\n\r\nx",
    POST "Content-Length: +1\r\n\r\nx",
    POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "POST / HTTP/1.0\r\n" HOST "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    CHUNKED "\r\n0\r\nHost: other.test\r\n\r\n",
    CHUNKED "\r\n0\r\nx-key: mine\r\n\r\n",
};

TEST_TABLE(a_request_with_two_readings_is_refused, refused)
{
    ck_assert_int_lt(begin(refused[row]), 0);
}

TEST(a_head_is_bounded)
{
    ssize_t result = begin(GET);
    for (size_t size = 0; size <= REWRITER_HEAD_MAX_BYTES && result > 0; size += 4)
        result = feed("A: b\r\n");
    ck_assert_int_eq(result, -EBADMSG);
}

static const struct {
    const char *request, *unfinished_reply, *rest;
} exchanges[] = {
    { GET "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nx", "x" },
    { GET "\r\n", "HTTP/1.1 103 Hints\r\n\r\n", OK },
    { GET "\r\n", "", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n" },
    { "HEAD / HTTP/1.1\r\n" HOST "\r\n", "", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n" },
    { UPGRADE "\r\n", "", OK },
};

TEST_TABLE(a_request_waits_for_the_whole_reply_before_it, exchanges)
{
    begin(exchanges[row].request);
    reply(exchanges[row].unfinished_reply);
    ck_assert_int_eq(feed(GET "\r\n"), 0);
    reply(exchanges[row].rest);
    ck_assert(rewriter_is_between_replies(&rewriter));
    ck_assert_int_eq(feed("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"), -EACCES);
}

TEST_ROWS(nothing_follows_a_body_that_the_server_may_have_ignored, 2)
{
    begin(row ? POST "Content-Length: 2\r\n\r\nx" : GET "Content-Length: 2\r\n\r\nxx");
    reply(OK);
    ck_assert_int_eq(feed("x"), row);
    ck_assert_int_eq(feed(GET "\r\n"), 0);
    ck_assert(rewriter_is_finished(&rewriter));
}

static const struct {
    const char *text;
    bool is_last;
} bodies[] = {
    { "POST /a HTTP/1.1\r\nContent-Length: 99\r\n\r\n", true },
    { "{} PUT /a http/1.1 \rA: ", true },
    { "GET /a\nA: ", true },
    { "{\"text\": \"GET /a HTTP/1.1\\r\\n\"}", false },
    { "some\r\nlines\r\n", false },
};

TEST_TABLE(nothing_follows_a_body_that_could_begin_a_request, bodies)
{
    char head[100];
    snprintf(head, sizeof head, POST "Content-Length: %zu\r\n\r\n", strlen(bodies[row].text));
    begin(head);
    for (const char *c = bodies[row].text; *c; c++)
        ck_assert_int_eq(feed((char[]){ *c, '\0' }), 1);
    reply(OK);
    ck_assert_int_eq(feed(GET "\r\n") == 0, bodies[row].is_last);
}

TEST(the_end_of_a_chunk_counts_as_a_line_break)
{
    begin(CHUNKED "\r\n6\r\nGET /a\r\n0\r\n\r\n");
    reply(OK);
    ck_assert(rewriter_is_finished(&rewriter));
}

TEST(the_last_reply_says_that_it_is)
{
    begin(POST "Content-Length: 1\r\n\r\n");
    reply("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No");
    reply("ne\r\nA: b\r\n\r\n");
    assert_holds_text(&passed, "HTTP/1.1 100 Continue\r\n\r\n"
                               "HTTP/1.1 204 None\r\nConnection: close\r\nA: b\r\n\r\n");
}

static const char *const stray_replies[] = { OK OK, "nonsense", "HTTP/1.1 101 Unasked\r\n\r\n" };

TEST_TABLE(nothing_follows_a_reply_that_was_not_asked_for, stray_replies)
{
    begin(GET "\r\n");
    reply(stray_replies[row]);
    ck_assert_int_eq(feed(GET "\r\n"), -EPROTO);
}
