#include "server/api/ports/request_head.h"

#include "common/http_token.h"
#include "server/config/port_settings.h"
#include "server/http/fields.h"

#include <inttypes.h>
#include <stdio.h>

struct writer {
    const struct call *call;
    struct buffer *text;
    const char *masked_host; /* may be NULL */
    bool is_short_of_memory;
};

static void put(struct writer *writer, const char *text)
{
    writer->is_short_of_memory |= buffer_append(writer->text, text, strlen(text)) < 0;
}

static void put_header(struct writer *writer, const char *name, const char *value)
{
    put(writer, name);
    put(writer, ": ");
    put(writer, value);
    put(writer, "\r\n");
}

static bool is_hex(const char *text, size_t length)
{
    return text && strspn(text, "0123456789abcdef") == length && !text[length];
}

/*
 * Going by its form also keeps back a credential that was meant for another sandbox or server. But
 * Jupyter's tokens, in Authorization, have the form of ours.
 */
static bool is_our_credential(const struct sandbox_record *record, const char *name,
                              const char *word)
{
    return is_hex(skip_prefix(word, KEY_PREFIX), KEY_SECRET_BYTES - sizeof KEY_PREFIX) ||
           (strcasecmp(name, "X-Access-Token") == 0 && is_hex(word, SANDBOX_TOKEN_BYTES - 1)) ||
           secret_matches(word, record->envd_token) || secret_matches(word, record->traffic_token);
}

/* Applications use these three names too, so the value decides. */
static bool holds_our_credential(const struct sandbox_record *record, const char *name,
                                 const char *value)
{
    if (!field_list_has("X-API-Key, X-Access-Token, Authorization", name))
        return false;
    for (size_t length; (length = field_next_word(&value)) > 0; value += length) {
        char word[KEY_SECRET_BYTES] = ""; /* a token is shorter */
        if (length >= SANDBOX_TOKEN_BYTES - 1 && length < sizeof word &&
            is_our_credential(record, name, memcpy(word, value, length)))
            return true;
    }
    return false;
}

static bool has_prefix(const char *name, const char *prefix)
{
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

static bool is_written_by_us(const struct writer *writer, const char *name)
{
    return field_is_hop_by_hop(name) || field_list_has("Host, Expect", name) ||
           (writer->masked_host && strcasecmp(name, "X-Forwarded-Host") == 0) ||
           (request_uses_tls(writer->call->request) && strcasecmp(name, "X-Forwarded-Proto") == 0);
}

static int pass_header(void *context, const char *name, const char *value, struct error *err)
{
    struct writer *writer = context;
    const struct call *call = writer->call;
    if (!http_is_token(name) || strpbrk(value, "\r\n"))
        return error_set(err, EINVAL, "a header holds a character that HTTP does not allow");
    if (!is_written_by_us(writer, name) && !has_prefix(name, "E2b-") &&
        !has_prefix(name, "Hutch-") && !holds_our_credential(&call->sandbox->record, name, value) &&
        !field_list_has(request_header(call->request, "Connection"), name))
        put_header(writer, name, value);
    return 0;
}

static bool is_path(const char *target)
{
    for (const char *at = target; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == '\x7F')
            return false;
    return *target == '/';
}

/* Without TLS here, a proxy in front may know better. */
static void put_origin(struct writer *writer)
{
    const struct request *request = writer->call->request;
    const char *host = request_header(request, "Host") ?: "localhost";
    put_header(writer, "Host", writer->masked_host ?: host);
    if (writer->masked_host)
        put_header(writer, "X-Forwarded-Host", host);
    if (request_uses_tls(request) || !request_header(request, "X-Forwarded-Proto"))
        put_header(writer, "X-Forwarded-Proto", request_uses_tls(request) ? "https" : "http");
}

/*
 * No other upgrade is offered: after one to HTTP/2, the client's later requests would reach the
 * sandbox with their tokens.
 */
static void put_framing(struct writer *writer, struct request_head *head)
{
    const struct request *request = writer->call->request;
    char length[24];
    snprintf(length, sizeof length, "%" PRIu64, request_declared_length(request));
    head->is_chunked = request_header(request, "Transfer-Encoding") != NULL;
    head->asks_for_websocket = streq(request_method(request), "GET") && !head->is_chunked &&
                               request_declared_length(request) == 0 &&
                               field_list_has(request_header(request, "Connection"), "Upgrade") &&
                               field_list_has(request_header(request, "Upgrade"), "websocket");
    if (head->is_chunked)
        put_header(writer, "Transfer-Encoding", "chunked");
    else if (request_header(request, "Content-Length"))
        put_header(writer, "Content-Length", length);
    if (head->asks_for_websocket)
        put_header(writer, "Upgrade", "websocket");
    put_header(writer, "Connection", head->asks_for_websocket ? "Upgrade" : "close");
}

int request_head_write(const struct call *call, struct request_head *head, struct error *err)
{
    const char *method = request_method(call->request), *target = request_target(call->request);
    if (!http_is_token(method) || streq(method, "CONNECT"))
        return error_set(err, EINVAL, "the method %.20s is not passed on to a port", method);
    if (!is_path(target))
        return error_set(err, EINVAL,
                         "the URL's path must begin with / and hold no space or control character");
    char masked[MASKED_HOST_BYTES];
    struct writer writer = { .call = call,
                             .text = &head->text,
                             .masked_host = port_settings_mask_host(
                                 call->sandbox->record.ports, call->destination.port, masked) };
    put(&writer, method);
    put(&writer, " ");
    put(&writer, target);
    put(&writer, " HTTP/1.1\r\n");
    put_origin(&writer);
    if (request_visit_headers(call->request, pass_header, &writer, err) < 0)
        return error_result(err);
    put_framing(&writer, head);
    put(&writer, "\r\n");
    return writer.is_short_of_memory ? error_set(err, ENOMEM, "no memory for the request") : 0;
}
