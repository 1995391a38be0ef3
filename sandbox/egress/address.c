#include "sandbox/egress/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#define V4_OFFSET 12
/* clang-format off */
#define V4(a, b, c, d, bits) { { [10] = 0xFF, 0xFF, a, b, c, d } }, ADDRESS_V4_PREFIX_BITS + (bits)
#define V6(a, b, c, d, bits) { { a, b, c, d } }, bits
/* clang-format on */

#define LOOPBACK "a loopback address"
#define PRIVATE "a private address"
#define LINK_LOCAL "a link-local address"
#define RESERVED "a reserved address"

/* The first match decides, and whatever matches nothing is reserved. */
static const struct {
    struct address base;
    unsigned prefix_bits;
    const char *class;
} ranges[] = {
    { V4(0, 0, 0, 0, 8), LOOPBACK }, /* Linux takes 0.0.0.0 for the machine itself */
    { V4(127, 0, 0, 0, 8), LOOPBACK },
    { V4(10, 0, 0, 0, 8), PRIVATE },
    { V4(100, 64, 0, 0, 10), PRIVATE },
    { V4(172, 16, 0, 0, 12), PRIVATE },
    { V4(192, 168, 0, 0, 16), PRIVATE },
    { V4(168, 63, 129, 16, 32), PRIVATE }, /* Azure's host agent */
    { V4(169, 254, 0, 0, 16), LINK_LOCAL },
    { V4(192, 0, 0, 0, 24), RESERVED },
    { V4(192, 0, 2, 0, 24), RESERVED },
    { V4(192, 88, 99, 0, 24), RESERVED },
    { V4(198, 18, 0, 0, 15), RESERVED },
    { V4(198, 51, 100, 0, 24), RESERVED },
    { V4(203, 0, 113, 0, 24), RESERVED },
    { V4(224, 0, 0, 0, 3), RESERVED },
    { V4(0, 0, 0, 0, 0), NULL },

    { V6(0, 0, 0, 0, 127), LOOPBACK },
    { V6(0xFC, 0, 0, 0, 7), PRIVATE },
    { V6(0xFE, 0x80, 0, 0, 10), LINK_LOCAL },
    { V6(0x20, 0x01, 0, 0, 23), RESERVED }, /* Teredo, which tunnels to any IPv4 address */
    { V6(0x20, 0x02, 0, 0, 16), RESERVED }, /* 6to4, likewise */
    { V6(0x20, 0x01, 0x0D, 0xB8, 32), RESERVED },
    { V6(0x3F, 0xFF, 0, 0, 20), RESERVED },
    { V6(0x20, 0, 0, 0, 3), NULL },
};

static struct address from_v4_bytes(const void *bytes)
{
    struct address address = { { [10] = 0xFF, 0xFF } };
    memcpy(address.bytes + V4_OFFSET, bytes, sizeof(struct in_addr));
    return address;
}

struct address address_from_v4(uint32_t host_order)
{
    uint32_t network_order = htonl(host_order);
    return from_v4_bytes(&network_order);
}

bool address_in_range(const struct address *address, const struct address *base,
                      unsigned prefix_bits)
{
    size_t whole = prefix_bits / 8;
    unsigned rest = prefix_bits % 8;
    return memcmp(address->bytes, base->bytes, whole) == 0 &&
           (rest == 0 || (address->bytes[whole] ^ base->bytes[whole]) >> (8 - rest) == 0);
}

bool address_is_v4(const struct address *address)
{
    struct address any = address_from_v4(0);
    return address_in_range(address, &any, ADDRESS_V4_PREFIX_BITS);
}

bool address_parse(const char *text, struct address *out)
{
    struct in_addr v4;
    if (inet_pton(AF_INET, text, &v4) != 1)
        return inet_pton(AF_INET6, text, out->bytes) == 1;
    *out = from_v4_bytes(&v4);
    return true;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES])
{
    bool v4 = address_is_v4(address);
    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? V4_OFFSET : 0), text,
              ADDRESS_TEXT_BYTES);
    return text;
}

bool endpoint_from_socket(const struct sockaddr *socket_address, struct endpoint *out)
{
    const union socket_address *any = (const union socket_address *)socket_address;
    if (socket_address->sa_family == AF_INET) {
        *out = (struct endpoint){ from_v4_bytes(&any->v4.sin_addr), ntohs(any->v4.sin_port) };
    } else if (socket_address->sa_family == AF_INET6) {
        memcpy(out->address.bytes, &any->v6.sin6_addr, sizeof out->address.bytes);
        out->port = ntohs(any->v6.sin6_port);
    } else {
        return false;
    }
    return true;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out)
{
    if (address_is_v4(&endpoint->address)) {
        out->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(endpoint->port) };
        memcpy(&out->v4.sin_addr, endpoint->address.bytes + V4_OFFSET, sizeof out->v4.sin_addr);
        return sizeof out->v4;
    }
    out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(endpoint->port) };
    memcpy(&out->v6.sin6_addr, endpoint->address.bytes, sizeof out->v6.sin6_addr);
    return sizeof out->v6;
}

struct address address_without_nat64(const struct address *address)
{
    static const struct address prefix = { { 0x00, 0x64, 0xFF, 0x9B } };
    return address_in_range(address, &prefix, ADDRESS_V4_PREFIX_BITS)
               ? from_v4_bytes(address->bytes + V4_OFFSET)
               : *address;
}

const char *address_class(const struct address *address)
{
    struct address plain = address_without_nat64(address);
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (address_in_range(&plain, &ranges[i].base, ranges[i].prefix_bits))
            return ranges[i].class;
    return RESERVED;
}

bool address_is_own(const struct address *address)
{
    struct address plain = address_without_nat64(address);
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return true;
    bool found = false;
    struct endpoint own;
    for (const struct ifaddrs *entry = interfaces; entry && !found; entry = entry->ifa_next)
        found = entry->ifa_addr && endpoint_from_socket(entry->ifa_addr, &own) &&
                memcmp(&own.address, &plain, sizeof plain) == 0;
    freeifaddrs(interfaces);
    return found;
}
