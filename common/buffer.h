/* A byte queue. Zero-initialise it. It has no limit of its own: each owner enforces a named one. */
#pragma once

#include "common/base.h"

struct buffer {
    char *memory;
    size_t start, end, capacity;
};

#define AUTO_BUFFER AUTO(buffer_done)

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Never NULL. Valid until the buffer next changes. */
static inline const char *buffer_data(const struct buffer *buffer)
{
    return buffer->memory ? buffer->memory + buffer->start : "";
}

/* Room for size bytes at the end, to be filled and then committed; NULL if out of memory. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);
/* Returns 0 or -ENOMEM. */
int buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_consume(struct buffer *buffer, size_t size);
/* Frees the memory and leaves an empty buffer. */
void buffer_done(struct buffer *buffer);
