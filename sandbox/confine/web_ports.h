/*
 * Leaves ports 80 and 443 free for servers inside a sandbox. Linux lets no program listen on a port
 * on which egress listens too. So egress listens on two others, and nftables hands it the packets
 * that are for port 80 or 443 of an outside address.
 *
 * The rules keep no state, change no packet and decide nothing. Egress still sees the address and
 * port that were dialled, and judges each connection.
 */
#pragma once

#include "common/base.h"

#include <netinet/in.h>

/*
 * In the current network namespace, with CAP_NET_ADMIN there. Installs all of the rules or none,
 * and returns false if Linux lacks nft_tproxy or refuses it. A failure takes milliseconds, so
 * neither this process nor its later forks try again.
 */
bool web_ports_divert(void);
/* Where a socket with IP_TRANSPARENT must then listen to hear what is dialled on any one port. */
struct sockaddr_in web_ports_listening_address(uint16_t port);
/* The reverse. */
uint16_t web_ports_dialled_port(const struct sockaddr_in *listening);
