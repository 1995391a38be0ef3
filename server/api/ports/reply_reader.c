#include "server/api/ports/reply_reader.h"

#include "common/http_token.h"
#include "server/http/fields.h"

#define SWITCHING_PROTOCOLS 101
#define SKIP_BODY 1
#define SKIP_BODY_AND_SWITCH 2

static int object(struct reply_reader *reader, const char *objection)
{
    reader->objection = objection;
    return -1;
}

/* Trailers come by the same callbacks, and are dropped. */
static int keep(struct reply_reader *reader, const char *data, size_t size)
{
    return reader->has_head || buffer_append(&reader->fields, data, size) == 0
               ? 0
               : object(reader, "there is no memory for its headers");
}

static int on_field_text(llhttp_t *parser, const char *data, size_t size)
{
    struct reply_reader *reader = parser->data;
    for (size_t i = 0; i < size; i++)
        if (((unsigned char)data[i] < ' ' && data[i] != '\t') || data[i] == '\x7F')
            return object(reader, "a header holds a control character");
    return keep(reader, data, size);
}

static int on_field_end(llhttp_t *parser)
{
    struct reply_reader *reader = parser->data;
    if (!reader->has_head && ++reader->field_count > 2 * (size_t)REPLY_HEADERS_MAX)
        return object(reader, "it has too many headers");
    return keep(reader, "", 1);
}

static int on_message_begin(llhttp_t *parser)
{
    struct reply_reader *reader = parser->data;
    buffer_done(&reader->fields);
    reader->field_count = 0;
    return 0;
}

static size_t list_headers(const struct reply_reader *reader, struct header *all)
{
    const char *text = reader->fields.memory; /* nothing is ever taken off its front */
    for (size_t i = 0; i < reader->field_count / 2; i++) {
        all[i].name = text;
        all[i].value = strchr(text, '\0') + 1;
        text = strchr(all[i].value, '\0') + 1;
    }
    return reader->field_count / 2;
}

static const char *find_fault(const struct header *header, bool is_switch)
{
    if (!http_is_token(header->name))
        return "a header has no proper name";
    if (strcasecmp(header->name, "Transfer-Encoding") == 0 &&
        strcasecmp(header->value, "chunked") != 0)
        return "it has a Transfer-Encoding other than chunked";
    if (is_switch && strcasecmp(header->name, "Upgrade") == 0 &&
        !field_list_has(header->value, "websocket"))
        return "it switches to a protocol other than WebSocket";
    return NULL;
}

/* An nginx in front would obey X-Accel-Redirect, and serve its internal locations. */
static bool is_passed_on(const char *name)
{
    return strcasecmp(name, "X-Accel-Redirect") != 0 && !field_is_hop_by_hop(name);
}

static int give_head(struct reply_reader *reader, bool is_switch)
{
    const llhttp_t *parser = &reader->parser;
    struct header headers[REPLY_HEADERS_MAX];
    struct foreign_head head = { .status = parser->status_code, .headers = headers };
    size_t count = list_headers(reader, headers);
    for (size_t i = 0; i < count; i++) {
        if ((reader->objection = find_fault(&headers[i], is_switch)))
            return -1;
        if (is_passed_on(headers[i].name))
            headers[head.header_count++] = headers[i];
    }
    head.length =
        parser->flags & F_CONTENT_LENGTH ? parser->content_length : REQUEST_UNKNOWN_LENGTH;
    reader->has_head = true;
    reader->ops->on_head(reader->owner, &head);
    buffer_done(&reader->fields);
    return 0;
}

static int on_headers_complete(llhttp_t *parser)
{
    struct reply_reader *reader = parser->data;
    unsigned status = parser->status_code;
    bool is_switch = status == SWITCHING_PROTOCOLS;
    if (status < 100 || status > 999)
        return object(reader, "its status is out of range");
    if (is_switch && !reader->may_switch)
        return object(reader, "it switches protocols unasked");
    if (status < 200 && !is_switch)
        return SKIP_BODY; /* an interim reply, such as 103 */
    if (give_head(reader, is_switch) < 0)
        return -1;
    reader->has_switched = is_switch;
    if (is_switch)
        return SKIP_BODY_AND_SWITCH;
    return reader->answers_head || status == 204 || status == 304 ? SKIP_BODY : 0;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct reply_reader *reader = parser->data;
    reader->body_bytes += size;
    if (size > 0)
        reader->ops->on_data(reader->owner, data, size);
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    struct reply_reader *reader = parser->data;
    reader->is_complete = reader->has_head && !reader->has_switched;
    return reader->has_head ? HPE_PAUSED : 0;
}

void reply_reader_init(struct reply_reader *reader)
{
    static const llhttp_settings_t settings = {
        .on_message_begin = on_message_begin,
        .on_header_field = on_field_text,
        .on_header_field_complete = on_field_end,
        .on_header_value = on_field_text,
        .on_header_value_complete = on_field_end,
        .on_headers_complete = on_headers_complete,
        .on_body = on_body,
        .on_message_complete = on_message_complete,
    };
    llhttp_init(&reader->parser, HTTP_RESPONSE, &settings);
    /* An interim reply in HTTP/1.0 would otherwise count as the connection's last. */
    llhttp_set_lenient_keep_alive(&reader->parser, 1);
    reader->parser.data = reader;
}

void reply_reader_done(struct reply_reader *reader)
{
    buffer_done(&reader->fields);
}

/* Returns how much it took, which is at most what the limit on framing has left. */
static ssize_t parse(struct reply_reader *reader, const char *data, size_t size, struct error *err)
{
    size = MIN(size, REPLY_HEAD_MAX_BYTES - reader->framing_bytes);
    if (size == 0)
        return error_set(err, EBADMSG, "sent over %zu KiB of headers", REPLY_HEAD_MAX_BYTES / KIB);
    reader->body_bytes = 0;
    llhttp_errno_t outcome = llhttp_execute(&reader->parser, data, size);
    reader->framing_bytes = reader->body_bytes > 0 ? 0 : reader->framing_bytes + size;
    if (outcome == HPE_OK)
        return (ssize_t)size;
    if (outcome == HPE_PAUSED || (outcome == HPE_PAUSED_UPGRADE && reader->has_switched))
        return llhttp_get_error_pos(&reader->parser) - data;
    return error_set(err, EBADMSG, "sent a reply that is not sound HTTP: %s",
                     reader->objection ?: llhttp_get_error_reason(&reader->parser));
}

int reply_reader_feed(struct reply_reader *reader, const char *data, size_t size, struct error *err)
{
    while (size > 0 && !reader->is_complete && !reader->has_switched) {
        ssize_t count = parse(reader, data, size, err);
        if (count < 0)
            return error_result(err);
        data += count;
        size -= (size_t)count;
    }
    if (size > 0 && reader->has_switched)
        reader->ops->on_data(reader->owner, data, size);
    return 0;
}

int reply_reader_finish(struct reply_reader *reader, struct error *err)
{
    if (reader->has_head && !reader->is_complete && !reader->has_switched)
        llhttp_finish(&reader->parser);
    reader->is_complete |= reader->has_switched;
    if (reader->is_complete)
        return 0;
    return error_set(err, EBADMSG, "closed the connection %s",
                     reader->has_head ? "before the end of its reply" : "without a reply");
}
