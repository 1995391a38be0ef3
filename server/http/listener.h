/* The listening socket. */
#pragma once

#include "common/error.h"
#include "sandbox/egress/address.h"

#define LISTENER_ADDRESS_BYTES (INET6_ADDRSTRLEN + 8)

struct listener {
    int fd;
    bool is_loopback;
    uint16_t port;
    char bound[LISTENER_ADDRESS_BYTES];     /* HOST:PORT, with the port that was picked */
    char reachable[LISTENER_ADDRESS_BYTES]; /* the same, with loopback for a wildcard */
    char reachable_host[INET6_ADDRSTRLEN];  /* its HOST alone, with no brackets */
};

/* Takes HOST:PORT or [IPV6]:PORT, and may block to look up the name. */
int listener_open(struct listener *listener, const char *address, struct error *err);
