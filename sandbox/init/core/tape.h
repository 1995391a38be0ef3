/*
 * A byte queue for output that init keeps. Zero-initialise it.
 *
 * Unlike a buffer, a large one is a mapping of its own. So its memory goes back to Linux when it is
 * released, and kernels and commands, which are forks of init, do not inherit it.
 */
#pragma once

#include "common/base.h"

struct tape {
    char *memory;
    size_t start, end, capacity;
};

static inline size_t tape_size(const struct tape *tape)
{
    return tape->end - tape->start;
}

/* Never NULL. Valid until the tape next changes. */
static inline const char *tape_data(const struct tape *tape)
{
    return tape->memory ? tape->memory + tape->start : "";
}

/* Makes sure that appending so much cannot fail. This and the next return 0 or -ENOMEM. */
int tape_reserve(struct tape *tape, size_t size);
int tape_append(struct tape *tape, const void *data, size_t size);
/* Drops bytes from the front, and keeps their memory for what is appended next. */
void tape_consume(struct tape *tape, size_t size);
/* Gives back the memory that holds none of its bytes. */
void tape_release(struct tape *tape);
/* Leaves an empty tape. */
void tape_done(struct tape *tape);
