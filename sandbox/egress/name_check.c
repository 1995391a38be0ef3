#include "sandbox/egress/name_check.h"

#include "common/http_token.h"
#include "sandbox/egress/http_head.h"
#include "sandbox/egress/tls_hello.h"

#include <ctype.h>

#define CHUNK_SIZE_MAX_DIGITS 15

/* Each step returns how many bytes it approves, which is 0 if it needs more or only changed state.
 */

static ssize_t check_tls(struct name_check *check, const char *data, size_t size, struct error *err)
{
    char asked[HOST_NAME_BYTES];
    int found = tls_hello_find_name((const uint8_t *)data, size, asked);
    if (found < 0)
        return error_set(err, EACCES, "its TLS hello does not give one server name");
    if (found && !streq(asked, check->name))
        return error_set(err, EACCES, "its TLS server name is %s", asked);
    if (found)
        check->state = NAME_CHECK_OFF;
    return 0;
}

/* 1 or 0, or -1 if it cannot be told yet. Redis also says "GET ", so the method is not enough. */
static int looks_like_http(const char *data, size_t size)
{
    static const char *const methods[] = { "GET ",   "HEAD ",   "POST ",    "PUT ",
                                           "PATCH ", "DELETE ", "OPTIONS ", "CONNECT " };
    const char *line_end = memchr(data, '\n', size);
    size_t line_size = line_end ? (size_t)(line_end - data) : 0;
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        if (memcmp(data, methods[i], MIN(size, strlen(methods[i]))) == 0)
            return line_end
                       ? memmem(data, line_size, "HTTP/", 5) || memmem(data, line_size, "://", 3)
                       : -1;
    return 0;
}

static ssize_t check_start(struct name_check *check, const char *data, size_t size,
                           struct error *err)
{
    if (data[0] == TLS_HANDSHAKE_RECORD)
        return check_tls(check, data, size, err);
    int is_http = check->web_only ? 1 : looks_like_http(data, size);
    if (is_http >= 0)
        check->state = is_http ? NAME_CHECK_HEAD : NAME_CHECK_BEFORE_FIRST_LINE;
    return 0;
}

static ssize_t check_before_first_line(struct name_check *check, char c)
{
    if (isspace((unsigned char)c))
        return 1;
    check->state = http_is_token_character(c) ? NAME_CHECK_FIRST_LINE : NAME_CHECK_OFF;
    return 0;
}

/*
 * A server may take any word for a method. Holding the line back would hang a protocol that ends
 * none, so it passes as it comes, and is cut if it turns out to be a request.
 */
static ssize_t check_first_line(struct name_check *check, char c, struct error *err)
{
    char *recent = check->recent;
    memmove(recent, recent + 1, sizeof check->recent - 1);
    recent[sizeof check->recent - 1] = c;
    if (strncasecmp(recent, "HTTP/", sizeof check->recent) == 0)
        return error_set(err, EACCES, "on this port, HTTP must start with a usual request");
    if (c == '\n' || c == '\0')
        check->state = NAME_CHECK_OFF;
    return 1;
}

static ssize_t check_head(struct name_check *check, const char *data, size_t size,
                          struct error *err)
{
    /* Waiting for the end of a head that is none would hang a client, where a refusal tells it. */
    const char *end = memmem(data, size, "\r\n\r\n", 4);
    if (!end && http_is_token_character(data[0]) && !memmem(data, size, "\n\n", 2))
        return 0;
    size_t head_size = end ? (size_t)(end - data) + 4 : size;
    AUTO_FREE char *text = strndup(data, head_size);
    if (!text)
        return error_errno(err, "check its request");

    struct http_head head;
    if (http_head_check(text, check->name, &head, err) < 0)
        return error_result(err);
    check->opaque_bytes = head.body_bytes;
    check->state = head.is_chunked ? NAME_CHECK_CHUNK_SIZE : NAME_CHECK_HEAD;
    /* After any other request, an earlier body could pose as the server's consent. */
    check->awaits_switch = head.wants_websocket && check->requests == 0;
    check->requests++;
    return (ssize_t)head_size;
}

static int bad_chunk(struct error *err)
{
    return error_set(err, EINVAL,
                     "its chunked HTTP body is malformed, or has extensions or trailers");
}

static ssize_t check_chunk_size(struct name_check *check, const char *data, size_t size,
                                struct error *err)
{
    size_t digits = 0;
    while (digits < size && digits < CHUNK_SIZE_MAX_DIGITS && isxdigit((unsigned char)data[digits]))
        digits++;
    if (size - digits < 2)
        return 0;
    if (digits == 0 || memcmp(data + digits, "\r\n", 2) != 0)
        return bad_chunk(err);
    check->opaque_bytes = strtoull(data, NULL, 16);
    check->state = check->opaque_bytes ? NAME_CHECK_CHUNK_END : NAME_CHECK_LAST_CHUNK_END;
    return (ssize_t)digits + 2;
}

static ssize_t check_chunk_end(struct name_check *check, const char *data, size_t size,
                               struct error *err)
{
    if (size < 2)
        return 0;
    if (memcmp(data, "\r\n", 2) != 0)
        return bad_chunk(err);
    check->state = check->state == NAME_CHECK_CHUNK_END ? NAME_CHECK_CHUNK_SIZE : NAME_CHECK_HEAD;
    return 2;
}

static ssize_t step(struct name_check *check, const char *data, size_t size, struct error *err)
{
    size_t opaque = (size_t)MIN(check->opaque_bytes, size);
    check->opaque_bytes -= opaque;
    if (opaque > 0)
        return (ssize_t)opaque;

    switch (check->state) {
    case NAME_CHECK_START:
        return check_start(check, data, MIN(size, NAME_CHECK_MAX_BYTES), err);
    case NAME_CHECK_BEFORE_FIRST_LINE:
        return check_before_first_line(check, data[0]);
    case NAME_CHECK_FIRST_LINE:
        return check_first_line(check, data[0], err);
    case NAME_CHECK_HEAD:
        return check_head(check, data, MIN(size, NAME_CHECK_MAX_BYTES), err);
    case NAME_CHECK_CHUNK_SIZE:
        return check_chunk_size(check, data, size, err);
    case NAME_CHECK_CHUNK_END:
    case NAME_CHECK_LAST_CHUNK_END:
        return check_chunk_end(check, data, size, err);
    case NAME_CHECK_OFF:
        break;
    }
    return (ssize_t)size;
}

void name_check_init(struct name_check *check, const char *name, bool web_only)
{
    *check = (struct name_check){ .name = name, .web_only = web_only, .state = NAME_CHECK_START };
}

ssize_t name_check_feed(struct name_check *check, const char *data, size_t size, struct error *err)
{
    size_t approved = 0;
    while (approved < size) {
        enum name_check_state before = check->state;
        ssize_t count = step(check, data + approved, size - approved, err);
        if (count < 0)
            return count;
        if (count == 0 && check->state == before)
            break;
        approved += (size_t)count;
    }
    if (size - approved >= NAME_CHECK_MAX_BYTES)
        return error_set(err, EMSGSIZE, "it sent %zu KiB without naming a host",
                         NAME_CHECK_MAX_BYTES / KIB);
    return (ssize_t)approved;
}

ssize_t name_check_finish(struct name_check *check, const char *data, size_t size,
                          struct error *err)
{
    if (size == 0)
        return 0;
    if (check->state != NAME_CHECK_START || data[0] == TLS_HANDSHAKE_RECORD)
        return error_set(err, EINVAL, "it stopped in the middle of a request");
    check->state = NAME_CHECK_BEFORE_FIRST_LINE;
    return name_check_feed(check, data, size, err);
}

void name_check_see_answer(struct name_check *check, const char *data, size_t size)
{
    static const char consent[] = "HTTP/1.1 101";
    if (check->awaits_switch && size >= strlen(consent) &&
        memcmp(data, consent, strlen(consent)) == 0)
        check->state = NAME_CHECK_OFF;
    check->awaits_switch = false;
}
