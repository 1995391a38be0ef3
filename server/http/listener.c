#include "server/http/listener.h"

#include "common/text.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int listener_resolve(const char *text, struct endpoint *out, struct error *err)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || colon == text || !parse_unsigned(colon + 1, UINT16_MAX, &port))
        return error_set(err, EINVAL, "'%s' is not HOST:PORT", text);
    size_t brackets = text[0] == '[' && colon[-1] == ']';
    AUTO_FREE char *host = strndup(text + brackets, (size_t)(colon - text) - 2 * brackets);
    if (!host)
        return error_errno(err, "copy the value");

    struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV }, *found;
    int failure = getaddrinfo(host, colon + 1, &hints, &found);
    if (failure)
        return error_set(err, EINVAL, "cannot resolve '%s': %s", host, gai_strerror(failure));
    bool is_ip = endpoint_from_socket(found->ai_addr, out);
    freeaddrinfo(found);
    return is_ip ? 0 : error_set(err, EINVAL, "'%s' has no IP address", host);
}

static void describe(struct listener *listener, const union socket_address *address)
{
    bool v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address->any.sa_family,
              v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr, host, sizeof host);
    unsigned port = ntohs(v6 ? address->v6.sin6_port : address->v4.sin_port);
    /* An IPv4 address in IPv6 form is that IPv4 address. */
    if (v6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
        inet_ntop(AF_INET, &address->v6.sin6_addr.s6_addr32[3], host, sizeof host);
        v6 = false;
    }
    const char *local = streq(host, "::") ? "::1" : streq(host, "0.0.0.0") ? "127.0.0.1" : host;
    snprintf(listener->reachable_host, sizeof listener->reachable_host, "%s", local);

    listener->is_loopback = streq(host, "::1") || skip_prefix(host, "127.");
    snprintf(listener->bound, sizeof listener->bound, v6 ? "[%s]:%u" : "%s:%u", host, port);
    snprintf(listener->reachable, sizeof listener->reachable, v6 ? "[%s]:%u" : "%s:%u", local,
             port);
}

int listener_open(struct listener *listener, const char *address, struct error *err)
{
    struct endpoint endpoint;
    if (listener_resolve(address, &endpoint, err) < 0)
        return error_wrap(err, "--listen");
    union socket_address resolved = { 0 };
    socklen_t size = endpoint_to_socket(&endpoint, &resolved);

    const int on = 1;
    AUTO_CLOSE int fd =
        socket(resolved.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        bind(fd, &resolved.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &resolved.any, &size) < 0)
        return error_errno(err, "listen on %s (choose another address with --listen)", address);
    describe(listener, &resolved);
    listener->fd = take_fd(&fd);
    return 0;
}
