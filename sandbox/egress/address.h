/* IP addresses in one form, and which of them a sandbox may never reach. */
#pragma once

#include "common/base.h"

#include <netinet/in.h>

/* IPv4 is held in its IPv6-mapped form, so the two spellings cannot be judged differently. */
struct address {
    uint8_t bytes[16];
};

struct endpoint {
    struct address address;
    uint16_t port;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#define ADDRESS_TEXT_BYTES INET6_ADDRSTRLEN
#define ADDRESS_V4_PREFIX_BITS 96

/* Only the standard notations: not "127.1", octal or a zone. */
bool address_parse(const char *text, struct address *out);
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES]);
struct address address_from_v4(uint32_t host_order);
bool address_is_v4(const struct address *address);
bool address_in_range(const struct address *address, const struct address *base,
                      unsigned prefix_bits);
/* The IPv4 address to which a NAT64 gateway would pass it on, or else itself. */
struct address address_without_nat64(const struct address *address);

bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *out);
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out);

/* NULL for an address of the public internet, else what it is, such as "a private address". */
const char *address_class(const struct address *address);
/* Whether one of this machine's interfaces has it. True if that cannot be found out. */
bool address_is_own(const struct address *address);
