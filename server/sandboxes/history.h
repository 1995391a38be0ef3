/* What a sandbox has used over its whole life, in bounded memory: old samples grow coarser. */
#pragma once

#include "common/base.h"

#define HISTORY_MAX_SAMPLES 256

struct sample {
    double time;                     /* Unix time at which it was taken */
    float span_seconds, cpu_seconds; /* since the one before */
    uint64_t memory_bytes, cache_bytes, disk_bytes;
};

struct history {
    struct sample *samples; /* oldest first */
    size_t count, capacity;
};

/* Without memory for it, the sample is left out. */
void history_add(struct history *history, const struct sample *sample);
/* NULL if there is none. */
const struct sample *history_newest(const struct history *history);
void history_done(struct history *history);

/* For a successor. NULL if out of memory. */
json_t *history_export(const struct history *history);
/* Accepts NULL. */
void history_restore(struct history *history, const json_t *exported);
