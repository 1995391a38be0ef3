#include "sandbox/egress/request_head.h"

#include "common/http_token.h"
#include "common/text.h"

#define SCHEME "https://"

struct draft {
    struct buffer text;
    bool is_out_of_memory;
};

struct field {
    const char *name, *value;
    size_t value_size; /* without the blanks at its end */
};

struct survey {
    unsigned hosts, lengths, upgrades;
    bool has_body, is_chunked, wants_websocket;
    /* For each of the rule's headers: how often it was sent, and whether as the rule asks. */
    unsigned sent[TRANSFORM_HEADERS_MAX];
    bool was_matched[TRANSFORM_HEADERS_MAX];
};

static void draft_done(struct draft *draft)
{
    buffer_done(&draft->text);
}

static void put_bytes(struct draft *draft, const char *data, size_t size)
{
    draft->is_out_of_memory |= buffer_append(&draft->text, data, size) < 0;
}

static void put(struct draft *draft, const char *text)
{
    put_bytes(draft, text, strlen(text));
}

static void put_field(struct draft *draft, const struct field *field)
{
    put(draft, field->name);
    put(draft, ": ");
    put_bytes(draft, field->value, field->value_size);
    put(draft, "\r\n");
}

static int finish(struct draft *draft, struct buffer *out, struct error *err)
{
    put(draft, "\r\n");
    if (draft->is_out_of_memory ||
        buffer_append(out, buffer_data(&draft->text), buffer_size(&draft->text)) < 0)
        return error_set(err, ENOMEM, "no memory for the request");
    return 0;
}

static const char *next_part(const char *part)
{
    return part + strlen(part) + 1;
}

static bool take_field(const char **parts, const char *end, struct field *out)
{
    if (*parts >= end || next_part(*parts) >= end)
        return false;
    const char *value = next_part(*parts);
    *out = (struct field){ .name = *parts, .value = value + strspn(value, " \t") };
    out->value_size = strlen(out->value);
    while (out->value_size > 0 && strchr(" \t", out->value[out->value_size - 1]))
        out->value_size--;
    *parts = next_part(value);
    return true;
}

static bool is_named(const struct field *field, const char *name)
{
    return strcasecmp(field->name, name) == 0;
}

static bool has_word(const struct field *field, const char *word)
{
    return field->value_size == strlen(word) &&
           strncasecmp(field->value, word, field->value_size) == 0;
}

static int malformed(struct error *err)
{
    return error_set(err, EBADMSG, "its HTTP request is malformed or ambiguous");
}

static bool is_sound(const struct field *field)
{
    return http_is_token(field->name) && transform_is_header_text(field->value, field->value_size);
}

static int check_authority(const char *text, size_t size, const char *name, uint16_t port,
                           struct error *err)
{
    char host[HOST_NAME_BYTES], digits[sizeof "65535"] = "";
    const char *colon = memchr(text, ':', size);
    size_t host_size = colon ? (size_t)(colon - text) : size;
    uint64_t number = port;
    if (colon && size - host_size <= sizeof digits)
        memcpy(digits, colon + 1, size - host_size - 1);
    if ((colon && !parse_unsigned(digits, UINT16_MAX, &number)) || number != port ||
        !host_name_normalise(text, host_size, host) || !streq(host, name))
        return error_set(err, EACCES, "its HTTP request asks for another host");
    return 0;
}

static int check_request_line(const struct request_head *head, const char *name, uint16_t port,
                              struct error *err)
{
    const char *target = head->parts;
    if (streq(head->method, "TRACE") || streq(head->method, "CONNECT"))
        return error_set(err, EACCES, "a %s request could give away the headers of its rule",
                         head->method);
    for (const char *c = target; *c; c++)
        if ((unsigned char)*c <= ' ' || *c == 0x7f)
            return malformed(err);
    if (*target == '/' || (streq(target, "*") && streq(head->method, "OPTIONS")))
        return 0;
    if (strncasecmp(target, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, EACCES, "its HTTP request asks for another host");
    target += strlen(SCHEME);
    return check_authority(target, strcspn(target, "/?"), name, port, err);
}

static int survey_field(const struct field *field, const char *name, uint16_t port,
                        struct survey *survey, struct error *err)
{
    if (!is_sound(field))
        return malformed(err);
    if (is_named(field, "Host")) {
        survey->hosts++;
        return check_authority(field->value, field->value_size, name, port, err);
    }
    if (is_named(field, "Content-Length")) {
        survey->lengths++;
        survey->has_body = strspn(field->value, "0") < field->value_size;
        if (field->value_size == 0 || strspn(field->value, "0123456789") != field->value_size)
            return malformed(err);
    } else if (is_named(field, "Transfer-Encoding")) {
        survey->lengths++;
        survey->has_body = survey->is_chunked = true;
        if (!has_word(field, "chunked"))
            return malformed(err);
    } else if (is_named(field, "Upgrade")) {
        survey->wants_websocket = ++survey->upgrades == 1 && has_word(field, "websocket");
    }
    return 0;
}

static const struct transform_header *find_header(const struct transform *transform,
                                                  const struct field *field)
{
    for (size_t i = 0; transform && i < transform->header_count; i++)
        if (is_named(field, transform->headers[i].name))
            return &transform->headers[i];
    return NULL;
}

/* Leaves out the rule's headers, and any way to a protocol in which another host could be named. */
static void put_own_fields(struct draft *draft, const struct request_head *head,
                           const struct transform *transform, const struct request_facts *facts,
                           struct survey *survey)
{
    struct field field;
    for (const char *rest = next_part(head->parts); take_field(&rest, head->end, &field);) {
        const struct transform_header *header = find_header(transform, &field);
        if (header) {
            size_t index = (size_t)(header - transform->headers);
            survey->sent[index]++;
            survey->was_matched[index] =
                header->if_sent && strlen(header->if_sent) == field.value_size &&
                memcmp(header->if_sent, field.value, field.value_size) == 0;
        } else if (!(is_named(&field, "Upgrade") && !facts->wants_websocket) &&
                   !(is_named(&field, "Connection") && facts->is_last)) {
            put_field(draft, &field);
        }
    }
    if (facts->is_last)
        put(draft, "Connection: close\r\n");
}

static int put_rule_fields(struct draft *draft, const struct transform *transform,
                           const struct survey *survey, struct error *err)
{
    if (transform && transform->fault)
        return error_set(err, ENOKEY, "its rule cannot be applied: %s", transform->fault);
    for (size_t i = 0; transform && i < transform->header_count; i++) {
        const struct transform_header *header = &transform->headers[i];
        if (header->if_sent && (survey->sent[i] != 1 || !survey->was_matched[i]))
            continue;
        if (header->fault)
            return error_set(err, ENOKEY, "its header %s cannot be filled: %s", header->name,
                             header->fault);
        put_field(draft, &(struct field){ header->name, header->value, strlen(header->value) });
    }
    return 0;
}

/*
 * A server that ignores a body reads it as the start of another request, whose own body could then
 * swallow the next head that we send, with its secrets.
 */
static bool may_have_body_ignored(const char *method)
{
    return !streq(method, "POST") && !streq(method, "PUT") && !streq(method, "PATCH");
}

int request_head_rewrite(const struct request_head *head, const char *name, uint16_t port,
                         const struct transform *transform, struct buffer *out,
                         struct request_facts *facts, struct error *err)
{
    struct survey survey = { 0 };
    struct field field;
    if (check_request_line(head, name, port, err) < 0)
        return error_result(err);
    for (const char *rest = next_part(head->parts); take_field(&rest, head->end, &field);)
        if (survey_field(&field, name, port, &survey, err) < 0)
            return error_result(err);
    if (survey.hosts == 0)
        return error_set(err, EACCES, "its HTTP request has no Host");
    if (survey.hosts > 1 || survey.lengths > 1 || (survey.is_chunked && head->is_http_1_0))
        return malformed(err);
    *facts = (struct request_facts){
        .is_chunked = survey.is_chunked,
        .wants_websocket = survey.wants_websocket && !survey.has_body,
        .is_last = survey.has_body && may_have_body_ignored(head->method),
    };

    AUTO(draft_done) struct draft draft = { 0 };
    put(&draft, head->method);
    put(&draft, " ");
    put(&draft, head->parts);
    put(&draft, head->is_http_1_0 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n");
    put_own_fields(&draft, head, transform, facts, &survey);
    if (put_rule_fields(&draft, transform, &survey, err) < 0)
        return error_result(err);
    return finish(&draft, out, err);
}

int request_trailers_rewrite(const char *parts, const char *end, const struct transform *transform,
                             struct buffer *out, struct error *err)
{
    AUTO(draft_done) struct draft draft = { 0 };
    struct field field;
    put(&draft, "0\r\n");
    while (take_field(&parts, end, &field)) {
        /* Some servers merge trailers into the head. */
        if (!is_sound(&field) || transform_check_name(field.name, err) < 0 ||
            find_header(transform, &field))
            return malformed(err);
        put_field(&draft, &field);
    }
    return finish(&draft, out, err);
}
