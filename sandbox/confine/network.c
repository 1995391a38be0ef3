#include "sandbox/confine/network.h"

#include "common/io.h"
#include "common/packet.h"
#include "common/protocol.h"
#include "sandbox/confine/web_ports.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define LISTEN_BACKLOG 128
#define LOOPBACK_INDEX 1
#define SECOND_LOOPBACK_ADDRESS (INADDR_LOOPBACK + 1)

struct sockaddr_in network_loopback_address(uint16_t port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr = { htonl(INADDR_LOOPBACK) } };
}

/* glibc's AI_ADDRCONFIG finds no IPv4 names on a machine whose only address is 127.0.0.1. */
static int raise_loopback(struct error *err)
{
    struct ifreq up = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
    struct ifreq alias = { .ifr_name = "lo:1" };
    struct sockaddr_in second = { .sin_family = AF_INET,
                                  .sin_addr = { htonl(SECOND_LOOPBACK_ADDRESS) } };
    memcpy(&alias.ifr_addr, &second, sizeof second);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &up) < 0 || ioctl(fd, SIOCSIFADDR, &alias) < 0)
        return error_errno(err, "bring up the loopback interface");
    return 0;
}

/* As "ip route add local 0.0.0.0/0 dev lo" does. */
static int make_every_address_local(struct error *err)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr interface_attribute;
        uint32_t interface;
    } request = {
        .header = { .nlmsg_len = sizeof request,
                    .nlmsg_type = RTM_NEWROUTE,
                    .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE },
        .route = { .rtm_family = AF_INET,
                   .rtm_table = RT_TABLE_LOCAL,
                   .rtm_protocol = RTPROT_STATIC,
                   .rtm_scope = RT_SCOPE_HOST,
                   .rtm_type = RTN_LOCAL },
        .interface_attribute = { .rta_len = RTA_LENGTH(sizeof request.interface),
                                 .rta_type = RTA_OIF },
        .interface = LOOPBACK_INDEX,
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr outcome;
    } answer;
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || write_all(fd, &request, sizeof request) < 0 ||
        read_all(fd, &answer, sizeof answer) < 0 || (errno = -answer.outcome.error))
        return error_errno(err, "route the sandbox's connections");
    return 0;
}

static int open_udp_socket(uint16_t port)
{
    struct sockaddr_in address = network_loopback_address(port);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

/* Its IP_TRANSPARENT also tells whoever holds the socket later that the web's ports are diverted.
 */
static int open_tcp_socket(bool is_transparent)
{
    const int on = 1;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (is_transparent && setsockopt(fd, SOL_IP, IP_TRANSPARENT, &on, sizeof on) < 0))
        return -1;
    return take_fd(&fd);
}

static int hand_over_sockets(int control_fd, size_t tcp_count, struct error *err)
{
    bool is_diverted = web_ports_divert();
    AUTO_PACKET struct packet sockets = { 0 };
    while (sockets.fd_count < MIN(1 + tcp_count, PACKET_MAX_FDS)) {
        int fd = sockets.fd_count == 0 ? open_udp_socket(NETWORK_DNS_PORT)
                                       : open_tcp_socket(is_diverted);
        if (fd < 0)
            return error_errno(err, "create a socket for egress");
        sockets.fds[sockets.fd_count++] = fd;
    }
    if (packet_send(control_fd, MESSAGE_SOCKETS, NULL, 0, sockets.fds, sockets.fd_count) < 0)
        return error_errno(err, "hand over the sockets for egress");
    return 0;
}

int network_set_up(int control_fd, size_t tcp_count, struct error *err)
{
    if (raise_loopback(err) < 0 || make_every_address_local(err) < 0 ||
        write_setting(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", err, "0") < 0)
        return error_result(err);
    return tcp_count > 0 ? hand_over_sockets(control_fd, tcp_count, err) : 0;
}

static int start_listening(int fd)
{
    if (listen(fd, LISTEN_BACKLOG) < 0)
        return -errno;
    /* An accepted connection holds the port that was dialled, and inherits this to share it. */
    const int on = 1;
    return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ? -errno : 0;
}

int network_listen(int fd, uint16_t port)
{
    int is_diverted;
    socklen_t size = sizeof is_diverted;
    if (getsockopt(fd, SOL_IP, IP_TRANSPARENT, &is_diverted, &size) < 0)
        return -errno;
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
    if (is_diverted)
        address = web_ports_listening_address(port);
    return bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno : start_listening(fd);
}

uint16_t network_find_port(int fd)
{
    struct sockaddr_in address = { 0 };
    socklen_t size = sizeof address;
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 || address.sin_port == 0)
        return 0;
    start_listening(fd);
    return web_ports_dialled_port(&address);
}

bool network_holds_port(int fd, uint16_t port)
{
    struct sockaddr_in address = { 0 };
    socklen_t size = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &size) < 0 ||
           (address.sin_port == htons(port) && address.sin_addr.s_addr == htonl(INADDR_ANY));
}

static bool has_option(int fd, int name, int expected)
{
    int value;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 && value == expected;
}

bool network_sockets_are_sound(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!has_option(fds[i], SO_DOMAIN, AF_INET) ||
            !has_option(fds[i], SO_TYPE, i == 0 ? SOCK_DGRAM : SOCK_STREAM) ||
            !has_option(fds[i], SO_PROTOCOL, i == 0 ? IPPROTO_UDP : IPPROTO_TCP) ||
            !(fcntl(fds[i], F_GETFL) & O_NONBLOCK))
            return false;
    return true;
}

int network_open_notice_socket(struct error *err)
{
    /* Connected, so that it hears only what comes from the DNS socket. */
    struct sockaddr_in egress = network_loopback_address(NETWORK_DNS_PORT);
    AUTO_CLOSE int fd = open_udp_socket(NETWORK_NOTICE_PORT);
    if (fd < 0 || connect(fd, (struct sockaddr *)&egress, sizeof egress) < 0)
        return error_errno(err, "create a socket for notices");
    return take_fd(&fd);
}
