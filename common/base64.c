#include "common/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

int base64_encode(struct buffer *out, const void *data, size_t size)
{
    size_t text_size = (size + 2) / 3 * 4;
    char *text = buffer_reserve(out, text_size);
    if (!text)
        return -ENOMEM;
    for (const uint8_t *bytes = data; size > 0; text += 4) {
        size_t count = MIN(size, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)*bytes++ << (16 - 8 * i);
        memset(text, '=', 4);
        for (size_t i = 0; i <= count; i++)
            text[i] = alphabet[(group >> (18 - 6 * i)) & 63];
        size -= count;
    }
    buffer_commit(out, text_size);
    return 0;
}

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : -1;
}

int base64_decode(struct buffer *out, const char *text, size_t size)
{
    if (size > 0 && size % 4 == 0 && text[size - 1] == '=')
        size -= text[size - 2] == '=' ? 2 : 1;
    if (size % 4 == 1)
        return -EINVAL;
    char *bytes = buffer_reserve(out, size / 4 * 3 + 2);
    if (!bytes)
        return -ENOMEM;

    size_t count = 0;
    uint32_t bits = 0, bit_count = 0;
    for (size_t i = 0; i < size; i++) {
        int value = digit_value(text[i]);
        if (value < 0)
            return -EINVAL;
        bits = (bits & 0xFF) << 6 | (uint32_t)value;
        if ((bit_count += 6) >= 8)
            bytes[count++] = (char)(bits >> (bit_count -= 8));
    }
    buffer_commit(out, count);
    return 0;
}
