#include "server/base/log.h"
#include "tests/unit/support.h"

#include <limits.h>
#include <sys/socket.h>

/* Stands in for stderr, and is read only when the test chooses to. */
struct capture {
    int reader, real_stderr;
    struct buffer text;
};

static struct capture capture_start(void)
{
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    AUTO_CLOSE int writer = pair[1];
    struct capture capture = { .reader = pair[0], .real_stderr = dup(STDERR_FILENO) };
    assert_ok(dup2(writer, STDERR_FILENO));
    return capture;
}

static void capture_done(struct capture *capture)
{
    dup2(capture->real_stderr, STDERR_FILENO);
    close_fd(&capture->real_stderr);
    close_fd(&capture->reader);
    buffer_done(&capture->text);
}

static const char *capture_read(struct capture *capture)
{
    buffer_done(&capture->text);
    receive_available(capture->reader, &capture->text);
    return as_text(&capture->text);
}

static const struct {
    const char *message, *line;
} lines[] = {
    { "plain %s", "hutchd: error: plain %s\n" },
    { "a\nhutchd: forged", "hutchd: error: a\\x0ahutchd: forged\n" },
    { "\r\x1b[2K\x7f", "hutchd: error: \\x0d\\x1b[2K\\x7f\n" },
    { "\xE2\x80\xA8", "hutchd: error: \\xe2\\x80\\xa8\n" }, /* Unicode's line separator */
    { "\\x0a", "hutchd: error: \\x5cx0a\n" },
};

TEST_TABLE(no_text_can_forge_a_line, lines)
{
    AUTO(capture_done) struct capture capture = capture_start();
    log_error("%s", lines[row].message);
    ck_assert_str_eq(capture_read(&capture), lines[row].line);
}

TEST_ROWS(a_long_message_is_one_line_that_a_pipe_takes_whole, 4)
{
    AUTO(capture_done) struct capture capture = capture_start();
    AUTO_BUFFER struct buffer message = { 0 };
    append_repeated(&message, "a", (size_t)row); /* moves where the last escape falls */
    append_repeated(&message, "\n", 10000);
    log_warning("%s", as_text(&message));
    const char *line = capture_read(&capture);
    ck_assert_uint_le(strlen(line), PIPE_BUF);
    ck_assert_pstr_eq(strchr(line, '\n'), "\n");
}

static const struct log_context context = { .request = "r1", .key = "alice", .sandbox = "outer" };
#define FORGERY "a\" sandbox=x\n\\ \xC3\xA9\xF0\x9F\x98\x80"

TEST(no_text_can_forge_a_field)
{
    AUTO(capture_done) struct capture capture = capture_start();
    {
        LOG_WITHIN(&context);
        log_line(LOG_LEVEL_INFO,
                 LOG_FIELDS(LOG_TEXT("a", "b c=\""), LOG_NUMBER("n", 1.5), LOG_TEXT("empty", ""),
                            LOG_TEXT("sandbox", "own")),
                 "it said key=bob");
    }
    log_info("Delegate=yes");
    ck_assert_str_eq(capture_read(&capture),
                     "hutchd: it said key\\x3dbob sandbox=own a=\"b c\\x3d\\x22\" n=1.5 "
                     "request=r1 key=alice\nhutchd: Delegate=yes\n");
}

static json_t *read_json_line(struct capture *capture)
{
    const char *line = capture_read(capture);
    ck_assert_uint_lt(strlen(line), PIPE_BUF);
    ck_assert_pstr_eq(strchr(line, '\n'), "\n");
    json_t *json = json_loads(line, JSON_REJECT_DUPLICATES, NULL);
    ck_assert_msg(json, "not JSON: %.300s", line);
    return json;
}

TEST(a_line_of_json_gives_back_any_text)
{
    AUTO(capture_done) struct capture capture = capture_start();
    log_set_format(LOG_FORMAT_JSON);
    LOG_WITHIN(&context);
    log_line(LOG_LEVEL_ERROR, LOG_FIELDS(LOG_TEXT("a", FORGERY)), "%s\xFF", FORGERY);
    log_set_format(LOG_FORMAT_TEXT);
    AUTO_JSON json_t *line = read_json_line(&capture);
    assert_ok(json_object_del(line, "time"));
    AUTO_JSON json_t *expected =
        json_pack("{ss ss ss ss ss ss}", "level", "error", "message", FORGERY "\xEF\xBF\xBD", "a",
                  FORGERY, "sandbox", "outer", "request", "r1", "key", "alice");
    ck_assert(json_equal(line, expected));
}

TEST(the_longest_line_of_json_is_still_whole)
{
    AUTO(capture_done) struct capture capture = capture_start();
    AUTO_BUFFER struct buffer buffer = { 0 };
    append_repeated(&buffer, "\xF0\x9F\x98\x80", 2000);
    const char *text = as_text(&buffer);
    struct log_context full = { 0 };
    memset(&full, '\n', sizeof full);
    full.request[64] = full.client[64] = full.key[64] = full.sandbox[64] = '\0';
    log_set_format(LOG_FORMAT_JSON);
    LOG_WITHIN(&full);
    log_line(LOG_LEVEL_WARNING,
             LOG_FIELDS(LOG_TEXT("a", text), LOG_TEXT("b", text), LOG_TEXT("c", text),
                        LOG_TEXT("d", text), LOG_TEXT("e", text), LOG_TEXT("f", text),
                        LOG_TEXT("g", text)),
             "%s", text);
    log_set_format(LOG_FORMAT_TEXT);
    json_decref(read_json_line(&capture));
}

TEST(lines_below_the_level_are_left_out)
{
    AUTO(capture_done) struct capture capture = capture_start();
    log_line(LOG_LEVEL_DEBUG, NULL, "a");
    log_set_level(LOG_LEVEL_WARNING);
    log_info("b");
    log_warning("c");
    log_set_level(LOG_LEVEL_INFO);
    ck_assert_str_eq(capture_read(&capture), "hutchd: warning: c\n");
}

TEST(a_flood_of_one_kind_is_cut_and_a_later_line_says_by_how_much)
{
    AUTO(capture_done) struct capture capture = capture_start();
    struct log_throttle throttle = { 0 };
    while (throttle.skipped < 3) {
        capture_read(&capture);
        log_throttled(&throttle, LOG_LEVEL_INFO, NULL, "x");
    }
    ck_assert_str_eq(capture_read(&capture), "");
    throttle.second--;
    log_throttled(&throttle, LOG_LEVEL_INFO, NULL, "x");
    log_throttled(&throttle, LOG_LEVEL_INFO, NULL, "x");
    ck_assert_str_eq(capture_read(&capture), "hutchd: x skipped=3\nhutchd: x\n");
}

TEST(an_unread_log_drops_lines_and_later_says_how_many)
{
    AUTO(capture_done) struct capture capture = capture_start();
    const size_t total = 20000;
    for (size_t i = 0; i < total; i++)
        log_info("x");
    size_t written = strlen(capture_read(&capture)) / strlen("hutchd: x\n");

    char expected[100];
    snprintf(expected, sizeof expected, "hutchd: warning: %zu log lines were dropped\nhutchd: y\n",
             total - written);
    log_info("y");
    ck_assert_str_eq(capture_read(&capture), expected);
    ck_assert_uint_eq(log_dropped_count(), total - written);
    log_info("z");
    ck_assert_str_eq(capture_read(&capture), "hutchd: z\n");
}
