#include "server/http/listener.h"

#include "server/config/network_settings.h"

#include <stdio.h>
#include <sys/socket.h>

static void describe(struct listener *listener, const union socket_address *address)
{
    struct endpoint endpoint = { 0 };
    char host[ADDRESS_TEXT_BYTES];
    endpoint_from_socket(&address->any, &endpoint);
    bool v6 = strchr(address_format(&endpoint.address, host), ':');
    unsigned port = endpoint.port;
    const char *local = streq(host, "::") ? "::1" : streq(host, "0.0.0.0") ? "127.0.0.1" : host;
    snprintf(listener->reachable_host, sizeof listener->reachable_host, "%s", local);

    listener->port = endpoint.port;
    listener->is_loopback = streq(host, "::1") || skip_prefix(host, "127.");
    snprintf(listener->bound, sizeof listener->bound, v6 ? "[%s]:%u" : "%s:%u", host, port);
    snprintf(listener->reachable, sizeof listener->reachable, v6 ? "[%s]:%u" : "%s:%u", local,
             port);
}

int listener_open(struct listener *listener, const char *address, struct error *err)
{
    struct endpoint endpoint;
    if (network_settings_resolve(address, &endpoint, err) < 0)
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
