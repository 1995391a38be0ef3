/* The end of what a command has written to one stream, within a bound on all of a sandbox's. */
#pragma once

#include "sandbox/init/core/tape.h"

#include <sys/queue.h>

struct output_tails {
    TAILQ_HEAD(, output_tail) all; /* the oldest first */
    size_t bytes;
};

/* Offsets count from the first byte that the stream ever had. */
struct output_tail {
    struct output_tails *tails;
    struct tape kept;
    uint64_t start;
    uint64_t needed_from; /* nothing from here on is dropped; UINT64_MAX if nothing is needed */
    bool has_ended;
    TAILQ_ENTRY(output_tail) link;
};

void output_tail_init(struct output_tail *tail, struct output_tails *tails);
void output_tail_done(struct output_tail *tail);

static inline uint64_t output_tail_end(const struct output_tail *tail)
{
    return tail->start + tape_size(&tail->kept);
}

/* With -ENOMEM these bytes and all earlier ones are dropped, even if they are needed. */
int output_tail_add(struct output_tail *tail, const char *data, size_t size);
/* Also gives the memory back. */
void output_tail_cut(struct output_tail *tail, size_t max_bytes);
