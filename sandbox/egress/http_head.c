#include "sandbox/egress/http_head.h"

#include "common/http_token.h"
#include "common/text.h"
#include "sandbox/egress/rule.h"

struct counts {
    unsigned hosts, lengths, upgrades;
};

static int malformed(struct error *err)
{
    return error_set(err, EINVAL, "it sent something other than TLS or well-formed HTTP/1");
}

static int check_authority(const char *authority, size_t size, const char *name, struct error *err)
{
    size_t host_size = MIN(size, strcspn(authority, ":"));
    bool port_is_number = host_size == size ||
                          host_size + 1 + strspn(authority + host_size + 1, "0123456789") == size;
    char asked[HOST_NAME_BYTES];
    if (!port_is_number || !host_name_normalise(authority, host_size, asked))
        return error_set(err, EACCES, "its HTTP Host is not that name");
    return streq(asked, name) ? 0 : error_set(err, EACCES, "its HTTP Host is %s", asked);
}

/* Cuts off one line. A bare CR or LF, which servers disagree about, gives NULL. */
static char *take_line(char **text)
{
    char *line = *text, *end = line + strcspn(line, "\r\n");
    if (!skip_prefix(end, "\r\n"))
        return NULL;
    *end = '\0';
    *text = end + 2;
    return line;
}

static int check_request_line(char *line, const char *name, bool *needs_host, struct error *err)
{
    const char *method = strsep(&line, " "), *target = strsep(&line, " "), *version = line;
    if (!version || !http_is_token(method) || strchr(target, '\t') ||
        (!streq(version, "HTTP/1.1") && !streq(version, "HTTP/1.0")))
        return malformed(err);
    *needs_host = streq(version, "HTTP/1.1");
    if (strcasecmp(method, "CONNECT") == 0)
        return error_set(err, EACCES, "it asked for a tunnel with CONNECT");
    if (target[0] == '/' || streq(target, "*"))
        return 0;
    const char *authority = skip_prefix(target, "http://");
    return authority ? check_authority(authority, strcspn(authority, "/?"), name, err)
                     : malformed(err);
}

static int check_field(char *line, const char *name, struct counts *counts, struct http_head *head,
                       struct error *err)
{
    char *value = line + http_token_length(line);
    if (value == line || *value != ':')
        return malformed(err);
    *value++ = '\0';
    value += strspn(value, " \t");
    for (char *end = value + strlen(value); end > value && (end[-1] == ' ' || end[-1] == '\t');)
        *--end = '\0';

    if (strcasecmp(line, "Host") == 0) {
        counts->hosts++;
        return check_authority(value, strlen(value), name, err);
    }
    bool is_valid = true;
    if (strcasecmp(line, "Content-Length") == 0)
        is_valid = ++counts->lengths == 1 && parse_unsigned(value, INT64_MAX, &head->body_bytes);
    else if (strcasecmp(line, "Transfer-Encoding") == 0)
        is_valid = head->is_chunked = ++counts->lengths == 1 && strcasecmp(value, "chunked") == 0;
    else if (strcasecmp(line, "Upgrade") == 0)
        head->wants_websocket = ++counts->upgrades == 1 && strcasecmp(value, "websocket") == 0;
    return is_valid ? 0 : malformed(err);
}

int http_head_check(char *text, const char *name, struct http_head *out, struct error *err)
{
    struct http_head head = { 0 };
    struct counts counts = { 0 };
    bool needs_host = true;
    char *line = take_line(&text);
    if (!line)
        return malformed(err);
    if (check_request_line(line, name, &needs_host, err) < 0)
        return error_result(err);
    while ((line = take_line(&text)) && *line)
        if (check_field(line, name, &counts, &head, err) < 0)
            return error_result(err);
    if (!line || (head.is_chunked && !needs_host))
        return malformed(err);
    if (needs_host && counts.hosts == 0)
        return error_set(err, EACCES, "its HTTP request has no Host");
    *out = head;
    return 0;
}
