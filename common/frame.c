#include "common/frame.h"

#include "common/io.h"

int frame_write(int fd, uint32_t type, const void *payload, size_t size)
{
    /* One write, so that the peer wakes once. */
    AUTO_BUFFER struct buffer whole = { 0 };
    struct frame_header header = { .type = type, .size = (uint32_t)size };
    if (buffer_append(&whole, &header, sizeof header) < 0 ||
        buffer_append(&whole, payload, size) < 0)
        return -ENOMEM;
    return write_all(fd, buffer_data(&whole), buffer_size(&whole));
}

int frame_read(int fd, size_t max_bytes, struct buffer *storage, struct frame *out)
{
    struct frame_header header;
    int result = read_all(fd, &header, sizeof header);
    if (result < 0)
        return result;
    if (header.size > max_bytes)
        return -EMSGSIZE;

    buffer_consume(storage, buffer_size(storage));
    char *payload = buffer_reserve(storage, header.size);
    if (!payload)
        return -ENOMEM;
    if ((result = read_all(fd, payload, header.size)) < 0)
        return result;
    *out = (struct frame){ .type = header.type, .size = header.size, .payload = payload };
    return 0;
}
