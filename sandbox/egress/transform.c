#include "sandbox/egress/transform.h"

#include "common/http_token.h"
#include "common/json.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443

static const char *const reserved_names[] = {
    "Connection", "Content-Length",    "Expect", "Host",
    "Keep-Alive", "Proxy-Connection",  "TE",     "Trailer",
    "Upgrade",    "Transfer-Encoding",
};

int transform_parse_host(const char *text, struct rule *out, struct error *err)
{
    if (rule_parse(text, out, err) < 0 || !rule_is_about_names(out))
        return error_set(err, EINVAL,
                         "expected a host's name or *.name, as a certificate must vouch for it");
    if (out->port == HTTP_PORT)
        return error_set(err, EINVAL, "headers are added only over HTTPS, and so not on port 80");
    out->port = out->port ?: HTTPS_PORT;
    return 0;
}

int transform_check_name(const char *name, struct error *err)
{
    if (!http_is_token(name) || strlen(name) > TRANSFORM_NAME_MAX_LENGTH)
        return error_set(err, EINVAL,
                         "a header's name must be up to %d letters, digits and marks such as '-'",
                         TRANSFORM_NAME_MAX_LENGTH);
    for (size_t i = 0; i < ARRAY_SIZE(reserved_names); i++)
        if (strcasecmp(name, reserved_names[i]) == 0)
            return error_set(err, EINVAL,
                             "a rule cannot set %s, which decides where a request goes or ends",
                             reserved_names[i]);
    return 0;
}

bool transform_is_header_text(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (((unsigned char)text[i] < ' ' && text[i] != '\t') || text[i] == 0x7f)
            return false;
    return true;
}

static int parse_header(const json_t *json, struct transform_header *out, struct error *err)
{
    *out = (struct transform_header){ .name = json_plain_text(json_get(json, "name")) ?: "",
                                      .value = json_plain_text(json_get(json, "value")),
                                      .fault = json_plain_text(json_get(json, "fault")),
                                      .if_sent = json_plain_text(json_get(json, "ifSent")) };
    if (!out->value == !out->fault ||
        (out->value && !transform_is_header_text(out->value, strlen(out->value))))
        return error_set(err, EPROTO, "a header's value is malformed");
    return transform_check_name(out->name, err);
}

static int parse_transform(const json_t *json, struct transform *out, struct error *err)
{
    const json_t *headers = json_get(json, "headers");
    if (json_array_size(headers) > TRANSFORM_HEADERS_MAX)
        return error_set(err, EPROTO, "a host has too many headers");
    out->fault = json_plain_text(json_get(json, "fault"));
    out->header_count = json_array_size(headers);
    for (size_t i = 0; i < out->header_count; i++)
        if (parse_header(json_array_get(headers, i), &out->headers[i], err) < 0)
            return error_result(err);
    return transform_parse_host(json_plain_text(json_get(json, "host")) ?: "", &out->host, err);
}

int transforms_parse(json_t *json, struct transforms *out, struct error *err)
{
    const json_t *hosts = json_get(json, "hosts");
    size_t count = json_array_size(hosts);
    *out = (struct transforms){ .json = json_incref(json),
                                .authority_seed = json_plain_text(json_get(json, "authority")) };
    if (count == 0)
        return 0;
    if (count > TRANSFORM_HOSTS_MAX || !out->authority_seed)
        return error_set(err, EPROTO, "the rules for headers are malformed");
    if (!(out->items = calloc(count, sizeof *out->items)))
        return error_errno(err, "keep the rules for headers");
    for (; out->count < count; out->count++)
        if (parse_transform(json_array_get(hosts, out->count), &out->items[out->count], err) < 0)
            return error_result(err);
    return 0;
}

void transforms_done(struct transforms *transforms)
{
    json_decref(transforms->json);
    free(transforms->items);
    *transforms = (struct transforms){ 0 };
}

const struct transform *transforms_find(const struct transforms *transforms, const char *name,
                                        uint16_t port)
{
    const struct transform *best = NULL;
    for (size_t i = 0; *name && i < transforms->count; i++) {
        const struct transform *transform = &transforms->items[i];
        /* An exact name is longer than any wildcard's parent that matches it. */
        if (transform->host.port == port && rule_matches_host(&transform->host, name, NULL) &&
            (!best || strlen(transform->host.name) > strlen(best->host.name)))
            best = transform;
    }
    return best;
}
