#include "server/sandboxes/history.h"

#define FIRST_CAPACITY 8

/* CPU time adds up and peaks stay, so no burst of work disappears. */
static struct sample merge(const struct sample *earlier, const struct sample *later)
{
    return (struct sample){ .time = later->time,
                            .span_seconds = earlier->span_seconds + later->span_seconds,
                            .cpu_seconds = earlier->cpu_seconds + later->cpu_seconds,
                            .memory_bytes = MAX(earlier->memory_bytes, later->memory_bytes),
                            .cache_bytes = MAX(earlier->cache_bytes, later->cache_bytes),
                            .disk_bytes = MAX(earlier->disk_bytes, later->disk_bytes) };
}

/* In the older half, the two neighbours that span least become one, which keeps that half even. */
static void make_room(struct history *history)
{
    struct sample *samples = history->samples;
    size_t best = 0;
    for (size_t i = 1; i + 1 < history->count / 2; i++)
        if (samples[i].span_seconds + samples[i + 1].span_seconds <
            samples[best].span_seconds + samples[best + 1].span_seconds)
            best = i;
    samples[best] = merge(&samples[best], &samples[best + 1]);
    history->count--;
    memmove(&samples[best + 1], &samples[best + 2], (history->count - best - 1) * sizeof *samples);
}

void history_add(struct history *history, const struct sample *sample)
{
    if (history->count == HISTORY_MAX_SAMPLES)
        make_room(history);
    if (history->count == history->capacity) {
        size_t capacity = MAX(2 * history->capacity, FIRST_CAPACITY);
        struct sample *samples = reallocarray(history->samples, capacity, sizeof *samples);
        if (!samples)
            return;
        history->samples = samples;
        history->capacity = capacity;
    }
    history->samples[history->count++] = *sample;
}

const struct sample *history_newest(const struct history *history)
{
    return history->count ? &history->samples[history->count - 1] : NULL;
}

void history_done(struct history *history)
{
    free(history->samples);
    *history = (struct history){ 0 };
}

json_t *history_export(const struct history *history)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < history->count; i++) {
        const struct sample *sample = &history->samples[i];
        json_array_append_new(
            samples, json_pack("[fffIII]", sample->time, (double)sample->span_seconds,
                               (double)sample->cpu_seconds, (json_int_t)sample->memory_bytes,
                               (json_int_t)sample->cache_bytes, (json_int_t)sample->disk_bytes));
    }
    return samples;
}

void history_restore(struct history *history, const json_t *exported)
{
    size_t index;
    json_t *sample;
    double time, span, cpu;
    json_int_t memory, cache, disk;
    json_array_foreach (exported, index, sample)
        if (json_unpack(sample, "[FFFIII]", &time, &span, &cpu, &memory, &cache, &disk) == 0)
            history_add(history, &(struct sample){ time, (float)span, (float)cpu, (uint64_t)memory,
                                                   (uint64_t)cache, (uint64_t)disk });
}
