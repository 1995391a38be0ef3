/* Durations, counted in fixed buckets: all since the server started, and the recent ones apart. */
#pragma once

#include "common/base.h"

#define HISTOGRAM_BUCKETS 16

extern const double histogram_bounds_seconds[HISTOGRAM_BUCKETS];

struct buckets {
    uint64_t counts[HISTOGRAM_BUCKETS + 1]; /* not cumulative; the last is beyond every bound */
};

struct histogram {
    struct buckets all;
    double sum_seconds;
    struct period {
        int64_t number;
        struct buckets buckets;
    } periods[2]; /* of five minutes, used in turn */
};

void histogram_add(struct histogram *histogram, double seconds);
/* Those of the last five to ten minutes. */
void histogram_add_recent_to(const struct histogram *histogram, struct buckets *sum);

void buckets_add(struct buckets *sum, const struct buckets *more);
uint64_t buckets_total(const struct buckets *buckets);
/* An estimate, as Prometheus makes it. There must be at least one duration, and share above 0. */
double buckets_quantile_seconds(const struct buckets *buckets, double share);
