/* As much of the DNS wire format (RFC 1035) as it takes to answer one question. Queries are
 * hostile. */
#pragma once

#include "sandbox/egress/rule.h"

#define DNS_MESSAGE_MAX_BYTES 512
#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28

enum dns_outcome {
    DNS_NO_ERROR = 0,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_REFUSED = 5,
};

struct dns_query {
    char name[HOST_NAME_BYTES]; /* empty if the question is not about a host name */
    uint16_t type;
    uint8_t question[12 + 255 + 4]; /* the header and the question, to be echoed */
    size_t question_size;
};

bool dns_parse_query(const uint8_t *data, size_t size, struct dns_query *out);
/* address is an IPv4 address in host order, or 0 for no record. Returns the size. */
size_t dns_make_answer(const struct dns_query *query, enum dns_outcome outcome, uint32_t address,
                       uint8_t out[DNS_MESSAGE_MAX_BYTES]);
