#include "server/config/domain.h"

#include "common/text.h"

#include <ctype.h>
#include <stdio.h>

#define DIGITS "0123456789"
#define ID_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyz"
#define HTTPS_PORT 443

static void copy_in_lower_case(char *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = (char)tolower((unsigned char)text[i]);
    out[length] = '\0';
}

/* An address has no names beneath it, and is known by its last label. */
static bool is_name(const char *label)
{
    for (;;) {
        size_t length = strspn(label, ID_CHARACTERS "-");
        if (length == 0 || length >= DOMAIN_LABEL_BYTES)
            return false;
        if (label[length] != '.')
            return !label[length] && strspn(label, DIGITS) < length;
        label += length + 1;
    }
}

static void set_port(struct domain *domain, uint16_t port)
{
    domain->port = port;
    if (port == HTTPS_PORT)
        memcpy(domain->authority, domain->name, sizeof domain->name);
    else
        snprintf(domain->authority, sizeof domain->authority, "%s:%u", domain->name, port);
}

int domain_set(struct domain *domain, const char *text, struct error *err)
{
    struct domain parsed = { 0 };
    size_t length = strcspn(text, ":");
    uint64_t port = 0;
    if (length < sizeof parsed.name)
        copy_in_lower_case(parsed.name, text, length);
    if (!is_name(parsed.name) ||
        (text[length] && (!parse_unsigned(text + length + 1, UINT16_MAX, &port) || port == 0)))
        return error_set(err, EINVAL,
                         "expected a domain name, such as localhost or hutch.example:443, with no "
                         "scheme or wildcard, not '%s'",
                         text);
    if (port)
        set_port(&parsed, (uint16_t)port);
    *domain = parsed;
    return 0;
}

void domain_follow_listener(struct domain *domain, uint16_t port)
{
    if (*domain->name && !domain->port)
        set_port(domain, port);
}

const char *domain_for_clients(const struct domain *domain)
{
    return *domain->authority ? domain->authority : NO_DOMAIN;
}

/* Any port may follow the name, since a tunnel or a proxy changes it. */
static bool is_domain(const struct domain *domain, const char *text)
{
    size_t length = strlen(domain->name);
    if (length == 0 || strncasecmp(text, domain->name, length) != 0)
        return false;
    text += length + (text[length] == '.');
    return !*text || (*text == ':' && !text[1 + strspn(text + 1, DIGITS)]);
}

bool domain_read_host(const struct domain *domain, const char *host, uint16_t *port,
                      char id[DOMAIN_LABEL_BYTES])
{
    const char *dot = host ? strchr(host, '.') : NULL;
    if (!dot || dot - host >= DOMAIN_LABEL_BYTES || !is_domain(domain, dot + 1))
        return false;
    char label[DOMAIN_LABEL_BYTES], *rest = label;
    copy_in_lower_case(label, host, (size_t)(dot - host));
    const char *digits = strsep(&rest, "-");
    uint64_t number;
    /* With a leading zero, one port would have several origins. */
    if (!rest || !*rest || rest[strspn(rest, ID_CHARACTERS)] || *digits == '0' ||
        !parse_unsigned(digits, UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    memcpy(id, rest, strlen(rest) + 1);
    return true;
}
