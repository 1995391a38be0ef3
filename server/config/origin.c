#include "server/config/origin.h"

#include "common/text.h"

#include <arpa/inet.h>
#include <stdio.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* The length of the name or [address] that text starts with; 0 if there is none. */
static size_t name_length(const char *text)
{
    if (*text != '[')
        return strspn(text, NAME_CHARACTERS);
    size_t length = 1 + strspn(text + 1, "0123456789abcdefABCDEF:.");
    return text[length] == ']' ? length + 1 : 0;
}

int allowed_hosts_add(struct allowed_hosts *hosts, const char *name, struct error *err)
{
    size_t length = name_length(name);
    if (length == 0 || length >= HOST_NAME_BYTES || name[length])
        return error_set(err, EINVAL,
                         "expected a host name with no scheme, port or wildcard, not '%s'", name);
    if (hosts->count == ALLOWED_HOSTS_MAX)
        return error_set(err, EINVAL, "there can be at most %d", ALLOWED_HOSTS_MAX);
    memcpy(hosts->names[hosts->count++], name, length + 1);
    return 0;
}

static bool is_loopback(const char *name)
{
    struct in_addr address;
    return strcasecmp(name, "localhost") == 0 || streq(name, "[::1]") ||
           (inet_pton(AF_INET, name, &address) == 1 &&
            ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

/* Only a name can be pointed elsewhere, so a page that came from an address is that server's own.
 */
static bool is_address(const char *authority)
{
    char name[HOST_NAME_BYTES];
    struct in6_addr address;
    bool is_v6 = *authority == '[';
    size_t length = name_length(authority);
    if (length < 2 || length >= sizeof name || (authority[length] && authority[length] != ':'))
        return false;
    snprintf(name, sizeof name, "%.*s", (int)(is_v6 ? length - 2 : length), authority + is_v6);
    return inet_pton(is_v6 ? AF_INET6 : AF_INET, name, &address) == 1;
}

/* Any port will do, since a tunnel changes it. */
static bool is_known(const struct allowed_hosts *hosts, const char *authority)
{
    size_t length = name_length(authority);
    const char *rest = authority + length;
    uint64_t port;
    if (length >= HOST_NAME_BYTES ||
        (*rest && (*rest != ':' || !parse_unsigned(rest + 1, UINT16_MAX, &port))))
        return false;
    char name[HOST_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)length, authority);
    for (size_t i = 0; i < hosts->count; i++)
        if (strcasecmp(name, hosts->names[i]) == 0)
            return true;
    return is_loopback(name);
}

/* A page on another port of the same machine is foreign too. */
static bool origin_is_host(const char *origin, const char *host)
{
    const char *secure = skip_prefix(origin, "https://");
    const char *authority = secure ? secure : skip_prefix(origin, "http://");
    return host && authority && strcasecmp(authority, host) == 0;
}

static int refuse_host(const char *host, struct error *err)
{
    return error_set(err, EACCES,
                     "the Host '%.100s' is not a name of this server; --allow-host adds one", host);
}

int origin_check_own_page(const struct allowed_hosts *hosts, const char *host, struct error *err)
{
    return !host || is_address(host) || is_known(hosts, host) ? 0 : refuse_host(host, err);
}

int origin_check(const struct allowed_hosts *hosts, bool listens_on_loopback, const char *host,
                 const char *origin, bool is_upgrade, struct error *err)
{
    if (listens_on_loopback && host && !is_known(hosts, host))
        return refuse_host(host, err);
    /*
     * Some WebSocket libraries give the server as their Origin, by whatever name they used. A page
     * could do that only by rebinding its name, and could then send any GET without an Origin.
     */
    if (origin && !(origin_is_host(origin, host) &&
                    (is_upgrade || is_address(host) || is_known(hosts, host))))
        return error_set(err, EACCES, "the Origin '%.100s' is foreign: web pages may not use Hutch",
                         origin);
    return 0;
}
