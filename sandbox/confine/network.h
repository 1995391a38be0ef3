/*
 * A sandbox's network namespace. It has only a loopback interface, on which every IPv4 address is
 * local. So whatever code dials, with no proxy setting, arrives at a socket that egress holds.
 *
 * Init makes those sockets and hands them over once, before any user code runs. The TCP ones are
 * not yet bound: that waits until a rule names a port.
 */
#pragma once

#include "common/error.h"

#include <netinet/in.h>

#define NETWORK_DNS_PORT 53
/* Where init takes the lines that egress has for the running cell's stderr. */
#define NETWORK_NOTICE_PORT 9

struct sockaddr_in network_loopback_address(uint16_t port);

/*
 * Needs CAP_NET_ADMIN in the namespace. Unless tcp_count is 0, it sends the DNS socket and that
 * many TCP sockets as one packet, and keeps none of them.
 */
int network_set_up(int control_fd, size_t tcp_count, struct error *err);
/* Whether descriptors are what that packet should hold: of the right types, and non-blocking. */
bool network_sockets_are_sound(const int *fds, size_t count);
/* Makes one of those TCP sockets hear what code dials on a port. Sets errno too. */
int network_listen(int fd, uint16_t port);
/* The port that network_listen gave it, in any server, or 0. Finishes that call if it was cut
 * short. */
uint16_t network_find_port(int fd);
/* Whether it hears what is dialled on that port of the sandbox's own addresses too. */
bool network_holds_port(int fd, uint16_t port);
/* Returns init's socket for notices. */
int network_open_notice_socket(struct error *err);
