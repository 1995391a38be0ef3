#include "common/clock.h"

#include <unistd.h>

#define TICK_MAX_MS 20

double clock_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double monotonic_seconds(void)
{
    return clock_seconds(CLOCK_MONOTONIC);
}

int64_t monotonic_ms(void)
{
    return (int64_t)(monotonic_seconds() * 1000);
}

struct timespec file_clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now;
}

bool file_times_are_equal(struct timespec time, struct timespec other)
{
    return time.tv_sec == other.tv_sec && time.tv_nsec == other.tv_nsec;
}

void file_clock_outwait(struct timespec time)
{
    for (int waited_ms = 0; waited_ms < TICK_MAX_MS; waited_ms++) {
        if (!file_times_are_equal(file_clock_now(), time))
            return;
        usleep(1000);
    }
}
