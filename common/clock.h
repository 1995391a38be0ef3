/* The clocks besides the time of day, which may be set and so is no way to measure a wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

double clock_seconds(clockid_t clock);
double monotonic_seconds(void);
int64_t monotonic_ms(void);

/*
 * The earliest time that Linux could now stamp a file with, and before 6.13 the very one. It moves
 * in ticks of some milliseconds, and so runs behind the time of day.
 */
struct timespec file_clock_now(void);
bool file_times_are_equal(struct timespec time, struct timespec other);
/* Waits, for a tick at most, until a change to a file with this time would give it another. */
void file_clock_outwait(struct timespec time);
