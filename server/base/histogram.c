#include "server/base/histogram.h"

#include "common/clock.h"

#define PERIOD_MS (5 * 60 * INT64_C(1000))

const double histogram_bounds_seconds[HISTOGRAM_BUCKETS] = {
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300,
};

void histogram_add(struct histogram *histogram, double seconds)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS && seconds > histogram_bounds_seconds[bucket])
        bucket++;
    histogram->all.counts[bucket]++;
    histogram->sum_seconds += seconds;

    int64_t number = monotonic_ms() / PERIOD_MS;
    struct period *period = &histogram->periods[number % 2];
    if (period->number != number)
        *period = (struct period){ .number = number };
    period->buckets.counts[bucket]++;
}

void histogram_add_recent_to(const struct histogram *histogram, struct buckets *sum)
{
    int64_t number = monotonic_ms() / PERIOD_MS;
    for (size_t i = 0; i < ARRAY_SIZE(histogram->periods); i++)
        if (histogram->periods[i].number >= number - 1)
            buckets_add(sum, &histogram->periods[i].buckets);
}

void buckets_add(struct buckets *sum, const struct buckets *more)
{
    for (size_t i = 0; i < ARRAY_SIZE(sum->counts); i++)
        sum->counts[i] += more->counts[i];
}

uint64_t buckets_total(const struct buckets *buckets)
{
    uint64_t total = 0;
    for (size_t i = 0; i < ARRAY_SIZE(buckets->counts); i++)
        total += buckets->counts[i];
    return total;
}

double buckets_quantile_seconds(const struct buckets *buckets, double share)
{
    double rank = share * (double)buckets_total(buckets), low = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        double count = (double)buckets->counts[i], high = histogram_bounds_seconds[i];
        if (rank <= count)
            return low + (high - low) * rank / count;
        rank -= count;
        low = high;
    }
    return low;
}
