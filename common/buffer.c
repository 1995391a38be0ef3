#include "common/buffer.h"

#include <assert.h>

#define MIN_CAPACITY_BYTES 256
/* An emptied buffer larger than this gives its memory back. */
#define KEEP_MAX_BYTES MIB

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t used = buffer_size(buffer);
    if (size > SIZE_MAX / 4 - buffer->end)
        return NULL;

    /* Slide only when that frees as much as it moves, which keeps the total cost linear. */
    if (buffer->memory && buffer->capacity - buffer->end < size && buffer->start >= used) {
        memmove(buffer->memory, buffer->memory + buffer->start, used);
        buffer->start = 0;
        buffer->end = used;
    }
    if (!buffer->memory || buffer->capacity - buffer->end < size) {
        size_t capacity = MAX(buffer->end + size, 2 * buffer->end + MIN_CAPACITY_BYTES);
        char *memory = realloc(buffer->memory, capacity);
        if (!memory)
            return NULL;
        buffer->memory = memory;
        buffer->capacity = capacity;
    }
    return buffer->memory + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    assert(size <= buffer->capacity - buffer->end);
    buffer->end += size;
}

int buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    char *room = buffer_reserve(buffer, size);
    if (!room)
        return -ENOMEM;
    memcpy(room, data, size);
    buffer_commit(buffer, size);
    return 0;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    assert(size <= buffer_size(buffer));
    buffer->start += size;
    if (buffer->start < buffer->end)
        return;
    buffer->start = buffer->end = 0;
    if (buffer->capacity > KEEP_MAX_BYTES)
        buffer_done(buffer);
}

void buffer_done(struct buffer *buffer)
{
    free(buffer->memory);
    *buffer = (struct buffer){ 0 };
}
