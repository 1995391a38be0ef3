#include "sandbox/egress/tls_hello.h"

#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM_BYTES 34
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0

/* Reading past the end gives nothing and sets failed, so that one check at the end will do. */
struct reader {
    const uint8_t *data;
    size_t size;
    bool failed;
};

static struct reader take_bytes(struct reader *reader, size_t size)
{
    reader->failed |= size > reader->size;
    struct reader taken = { reader->data, reader->failed ? 0 : size, reader->failed };
    reader->data += taken.size;
    reader->size -= taken.size;
    return taken;
}

static size_t take_number(struct reader *reader, size_t width)
{
    struct reader digits = take_bytes(reader, width);
    size_t number = 0;
    for (size_t i = 0; i < digits.size; i++)
        number = number << 8 | digits.data[i];
    return number;
}

static struct reader take_vector(struct reader *reader, size_t length_width)
{
    return take_bytes(reader, take_number(reader, length_width));
}

static bool read_server_name(struct reader extension, char name[HOST_NAME_BYTES])
{
    struct reader list = take_vector(&extension, 2);
    size_t type = take_number(&list, 1);
    struct reader host = take_vector(&list, 2);
    return !host.failed && type == NAME_TYPE_HOST && list.size == 0 && extension.size == 0 &&
           host_name_normalise((const char *)host.data, host.size, name);
}

static bool read_hello(struct reader hello, char name[HOST_NAME_BYTES])
{
    take_bytes(&hello, VERSION_AND_RANDOM_BYTES);
    take_vector(&hello, 1); /* the session */
    take_vector(&hello, 2); /* cipher suites */
    take_vector(&hello, 1); /* compression methods */
    struct reader extensions = take_vector(&hello, 2);

    size_t names = 0;
    while (extensions.size > 0 && !extensions.failed) {
        size_t type = take_number(&extensions, 2);
        struct reader extension = take_vector(&extensions, 2);
        if (type == EXTENSION_SERVER_NAME && (++names > 1 || !read_server_name(extension, name)))
            return false;
    }
    return !extensions.failed && names == 1;
}

int tls_hello_find_name(const uint8_t *data, size_t size, char name[HOST_NAME_BYTES])
{
    uint8_t joined[TLS_HELLO_MAX_BYTES];
    size_t joined_size = 0;
    struct reader records = { data, MIN(size, sizeof joined), false };
    for (;;) {
        size_t type = take_number(&records, 1);
        take_bytes(&records, 2); /* the version */
        struct reader fragment = take_vector(&records, 2);
        if (records.failed)
            return size < sizeof joined ? 0 : -1;
        if (type != TLS_HANDSHAKE_RECORD || fragment.size == 0)
            return -1;
        memcpy(joined + joined_size, fragment.data, fragment.size);
        joined_size += fragment.size;

        struct reader message = { joined, joined_size, false };
        if (take_number(&message, 1) != CLIENT_HELLO)
            return -1;
        struct reader hello = take_vector(&message, 3);
        if (!hello.failed)
            return read_hello(hello, name) ? 1 : -1;
    }
}
