#include "sandbox/egress/rewriter.h"

#include <stdio.h>

#define SWITCHING_PROTOCOLS 101
#define NO_CONTENT 204
#define NOT_MODIFIED 304
#define SKIP_BODY 1 /* to llhttp */

static const struct transform *current_transform(const struct rewriter *rewriter)
{
    return transforms_find(rewriter->transforms, rewriter->name, rewriter->port);
}

static int fail(const struct rewriter *rewriter, int code, const char *reason)
{
    error_format(rewriter->err, code, "%s", reason);
    return -1;
}

static int keep(struct rewriter *rewriter, const char *data, size_t size)
{
    if (buffer_size(&rewriter->parts) + size > REWRITER_HEAD_MAX_BYTES)
        return fail(rewriter, EBADMSG, "its HTTP request's headers are over 64 KiB");
    return buffer_append(&rewriter->parts, data, size) < 0
               ? fail(rewriter, ENOMEM, "no memory for the request")
               : 0;
}

static int on_part(llhttp_t *parser, const char *data, size_t size)
{
    if (memchr(data, '\0', size))
        return fail(parser->data, EBADMSG, "its HTTP request has a NUL in its URL or headers");
    return keep(parser->data, data, size);
}

static int on_part_end(llhttp_t *parser)
{
    return keep(parser->data, "", 1);
}

static int on_name_end(llhttp_t *parser)
{
    ((struct rewriter *)parser->data)->is_in_value = true;
    return on_part_end(parser);
}

static int on_value_end(llhttp_t *parser)
{
    ((struct rewriter *)parser->data)->is_in_value = false;
    return on_part_end(parser);
}

static int on_reply_head(llhttp_t *parser)
{
    const struct rewriter *rewriter = parser->data;
    /* llhttp 8 believes the Content-Length of these. */
    return rewriter->is_head_method || parser->status_code < 200 ||
                   parser->status_code == NO_CONTENT || parser->status_code == NOT_MODIFIED
               ? SKIP_BODY
               : 0;
}

static int on_reply_end(UNUSED llhttp_t *parser)
{
    return HPE_PAUSED;
}

static void expect_reply(struct rewriter *rewriter)
{
    static const llhttp_settings_t settings = { .on_headers_complete = on_reply_head,
                                                .on_message_complete = on_reply_end };
    llhttp_init(&rewriter->reply_parser, HTTP_RESPONSE, &settings);
    rewriter->reply_parser.data = rewriter;
    rewriter->reply = REPLY_DUE;
    rewriter->is_in_status_line = true;
}

static int on_request_head(llhttp_t *parser)
{
    struct rewriter *rewriter = parser->data;
    const char *parts = buffer_data(&rewriter->parts);
    const struct request_head head = { .method = llhttp_method_name(parser->method),
                                       .is_http_1_0 = parser->http_minor == 0,
                                       .parts = parts,
                                       .end = parts + buffer_size(&rewriter->parts) };
    if (parser->http_major != 1 || parser->http_minor > 1)
        return fail(rewriter, EBADMSG, "only HTTP/1 passes to a host that has a rule");
    if (rewriter->is_in_value || head.end == parts || head.end[-1])
        return fail(rewriter, EBADMSG, "its HTTP request is malformed");
    if (request_head_rewrite(&head, rewriter->name, rewriter->port, current_transform(rewriter),
                             rewriter->out, &rewriter->facts, rewriter->err) < 0)
        return -1;
    buffer_done(&rewriter->parts);
    rewriter->is_head_method = parser->method == HTTP_HEAD;
    rewriter->request = REQUEST_BODY;
    rewriter->body_scan = (struct body_scan){ 0 };
    expect_reply(rewriter);
    return 0;
}

/* Chunks are framed anew, without their extensions. */
static int on_request_body(llhttp_t *parser, const char *data, size_t size)
{
    struct rewriter *rewriter = parser->data;
    if (!rewriter->facts.is_last)
        rewriter->facts.is_last = body_scan_feed(&rewriter->body_scan, data, size);
    char line[sizeof "ffffffffffffffff\r\n"] = "";
    bool is_chunk = rewriter->facts.is_chunked && size > 0;
    if (is_chunk)
        snprintf(line, sizeof line, "%zx\r\n", size);
    if (buffer_append(rewriter->out, line, strlen(line)) < 0 ||
        buffer_append(rewriter->out, data, size) < 0 ||
        buffer_append(rewriter->out, "\r\n", is_chunk ? 2 : 0) < 0)
        return fail(rewriter, ENOMEM, "no memory for the request");
    return 0;
}

static int on_request_end(llhttp_t *parser)
{
    struct rewriter *rewriter = parser->data;
    const char *parts = buffer_data(&rewriter->parts);
    const char *end = parts + buffer_size(&rewriter->parts);
    if (rewriter->is_in_value || (end > parts && end[-1]))
        return fail(rewriter, EBADMSG, "its HTTP request is malformed");
    if (rewriter->facts.is_chunked &&
        request_trailers_rewrite(parts, end, current_transform(rewriter), rewriter->out,
                                 rewriter->err) < 0)
        return -1;
    if (rewriter->facts.is_chunked && body_scan_feed(&rewriter->body_scan, "\n", 1))
        rewriter->facts.is_last = true; /* the chunks' own framing has line breaks */
    buffer_done(&rewriter->parts);
    rewriter->request = REQUEST_SENT;
    return HPE_PAUSED;
}

/* A new parser for each, so that nothing of one request bears on the next. */
static void expect_request(struct rewriter *rewriter)
{
    static const llhttp_settings_t settings = {
        .on_url = on_part,
        .on_url_complete = on_part_end,
        .on_header_field = on_part,
        .on_header_field_complete = on_name_end,
        .on_header_value = on_part,
        .on_header_value_complete = on_value_end,
        .on_headers_complete = on_request_head,
        .on_body = on_request_body,
        .on_message_complete = on_request_end,
    };
    llhttp_init(&rewriter->request_parser, HTTP_REQUEST, &settings);
    rewriter->request_parser.data = rewriter;
    rewriter->request = REQUEST_HEAD;
}

void rewriter_init(struct rewriter *rewriter, const char *name, uint16_t port,
                   const struct transforms *transforms)
{
    *rewriter = (struct rewriter){ .name = name, .port = port, .transforms = transforms };
    expect_request(rewriter);
}

void rewriter_done(struct rewriter *rewriter)
{
    buffer_done(&rewriter->parts);
}

static ssize_t parse_request(struct rewriter *rewriter, const char *data, size_t size,
                             struct buffer *out, struct error *err)
{
    llhttp_t *parser = &rewriter->request_parser;
    rewriter->out = out;
    rewriter->err = err;
    err->code = 0;
    llhttp_errno_t result = llhttp_execute(parser, data, size);
    if (result == HPE_OK)
        return (ssize_t)size;
    if (result == HPE_PAUSED)
        return llhttp_get_error_pos(parser) - data;
    return err->code ? error_result(err)
                     : error_set(err, EBADMSG, "its HTTP request is malformed (%s)",
                                 llhttp_get_error_reason(parser));
}

ssize_t rewriter_feed(struct rewriter *rewriter, const char *data, size_t size, struct buffer *out,
                      struct error *err)
{
    if (rewriter->reply == REPLY_WEBSOCKET)
        return buffer_append(out, data, size) < 0 ? error_set(err, ENOMEM, "no memory to relay")
                                                  : (ssize_t)size;
    if (size == 0)
        return 0;
    if (rewriter->reply == REPLY_UNPARSED && rewriter->request != REQUEST_BODY)
        return error_set(err, EPROTO,
                         "the server's last reply was not sound HTTP; a new connection will work");
    if (rewriter->request == REQUEST_SENT) {
        if (rewriter->reply != REPLY_NONE || rewriter->facts.is_last)
            return 0;
        expect_request(rewriter);
    }
    return parse_request(rewriter, data, size, out, err);
}

static void end_reply(struct rewriter *rewriter)
{
    unsigned status = rewriter->reply_parser.status_code;
    if (status == SWITCHING_PROTOCOLS)
        rewriter->reply = rewriter->facts.wants_websocket && rewriter->request == REQUEST_SENT
                              ? REPLY_WEBSOCKET
                              : REPLY_UNPARSED;
    else if (status < 200)
        expect_reply(rewriter);
    else
        rewriter->reply = REPLY_NONE;
}

/* Returns how much it took. It stops at the end of a reply. */
static size_t parse_reply(struct rewriter *rewriter, const char *data, size_t size)
{
    llhttp_t *parser = &rewriter->reply_parser;
    llhttp_errno_t result = llhttp_execute(parser, data, size);
    if (result == HPE_PAUSED) {
        size = (size_t)(llhttp_get_error_pos(parser) - data);
        end_reply(rewriter);
    } else if (result != HPE_OK) {
        rewriter->reply = REPLY_UNPARSED;
    }
    return size;
}

static int end_status_line(struct rewriter *rewriter, struct buffer *out)
{
    static const char closing[] = "Connection: close\r\n";
    unsigned status = rewriter->reply_parser.status_code;
    rewriter->is_in_status_line = status == 0; /* only an empty line */
    if (status < 200)
        return 0;
    /* The server may not have read the body, and would then take it for a request. */
    if (rewriter->request != REQUEST_SENT)
        rewriter->facts.is_last = true;
    /* Or the client might send its next request just as we close. */
    return rewriter->facts.is_last ? buffer_append(out, closing, strlen(closing)) : 0;
}

int rewriter_pass_reply(struct rewriter *rewriter, const char *data, size_t size,
                        struct buffer *out)
{
    while (size > 0 && rewriter->reply == REPLY_DUE) {
        const char *line_end = rewriter->is_in_status_line ? memchr(data, '\n', size) : NULL;
        size_t count = parse_reply(rewriter, data, line_end ? (size_t)(line_end + 1 - data) : size);
        if (buffer_append(out, data, count) < 0 ||
            (line_end && rewriter->reply == REPLY_DUE && end_status_line(rewriter, out) < 0))
            return -ENOMEM;
        data += count;
        size -= count;
    }
    /* It answers something that we did not send. */
    if (size > 0 && rewriter->reply == REPLY_NONE)
        rewriter->reply = REPLY_UNPARSED;
    return buffer_append(out, data, size);
}

bool rewriter_is_between_replies(const struct rewriter *rewriter)
{
    return rewriter->reply == REPLY_NONE && rewriter->request != REQUEST_BODY;
}

bool rewriter_is_finished(const struct rewriter *rewriter)
{
    return rewriter->facts.is_last && rewriter->reply == REPLY_NONE &&
           rewriter->request == REQUEST_SENT;
}

int rewriter_write_refusal(const struct rewriter *rewriter, const struct error *refusal,
                           struct buffer *out)
{
    char body[ERROR_MESSAGE_MAX_BYTES + 400], head[200];
    const char *status = refusal->code == EBADMSG  ? "400 Bad Request"
                         : refusal->code == EACCES ? "403 Forbidden"
                                                   : "502 Bad Gateway";
    snprintf(body, sizeof body, "[hutch] This request was not sent to %s: %s.\n", rewriter->name,
             refusal->message);
    snprintf(head, sizeof head,
             "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %zu\r\n"
             "Connection: close\r\n\r\n",
             status, strlen(body));
    return buffer_append(out, head, strlen(head)) ?: buffer_append(out, body, strlen(body));
}
