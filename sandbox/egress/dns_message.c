#include "sandbox/egress/dns_message.h"

#define HEADER_BYTES 12
#define ENCODED_NAME_MAX_BYTES 255
#define LABEL_MAX_BYTES 63
#define CLASS_INTERNET 1
#define TTL_SECONDS 30

#define FLAG_RESPONSE 0x80
#define FLAG_OPCODE 0x78
#define FLAG_RECURSION_DESIRED 0x01
#define FLAG_RECURSION_AVAILABLE 0x80

static uint16_t read_u16(const uint8_t *data)
{
    return (uint16_t)(data[0] << 8 | data[1]);
}

bool dns_parse_query(const uint8_t *data, size_t size, struct dns_query *out)
{
    if (size <= HEADER_BYTES || (data[2] & (FLAG_RESPONSE | FLAG_OPCODE)) ||
        read_u16(data + 4) != 1)
        return false;

    /* The first name of a message has nothing before it to point at, so there is no compression. */
    char text[ENCODED_NAME_MAX_BYTES];
    size_t at = HEADER_BYTES, end = MIN(size, HEADER_BYTES + ENCODED_NAME_MAX_BYTES), length = 0;
    bool has_inner_dot = false;
    for (size_t label; (label = data[at++]) != 0; at += label) {
        if (label > LABEL_MAX_BYTES || at + label >= end)
            return false;
        has_inner_dot |= memchr(data + at, '.', label) != NULL;
        memcpy(text + length, data + at, label);
        length += label;
        text[length++] = '.';
    }
    if (size - at < 4)
        return false;

    if (has_inner_dot || read_u16(data + at + 2) != CLASS_INTERNET ||
        !host_name_normalise(text, length, out->name))
        out->name[0] = '\0';
    out->type = read_u16(data + at);
    out->question_size = at + 4;
    memcpy(out->question, data, out->question_size);
    return true;
}

size_t dns_make_answer(const struct dns_query *query, enum dns_outcome outcome, uint32_t address,
                       uint8_t out[DNS_MESSAGE_MAX_BYTES])
{
    memcpy(out, query->question, query->question_size);
    out[2] = FLAG_RESPONSE | (out[2] & FLAG_RECURSION_DESIRED);
    out[3] = (uint8_t)(FLAG_RECURSION_AVAILABLE | outcome);
    memset(out + 6, 0, 6); /* the counts of answers, authorities and additions */
    if (address == 0)
        return query->question_size;

    /* clang-format off */
    const uint8_t record[] = {
        0xC0, HEADER_BYTES, /* the name is the question's */
        0, DNS_TYPE_A, 0, CLASS_INTERNET, 0, 0, 0, TTL_SECONDS, 0, 4,
        (uint8_t)(address >> 24), (uint8_t)(address >> 16), (uint8_t)(address >> 8), (uint8_t)address,
    };
    /* clang-format on */
    out[7] = 1;
    memcpy(out + query->question_size, record, sizeof record);
    return query->question_size + sizeof record;
}
