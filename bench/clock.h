/* Times a piece of work on a device. */
#ifndef CVY_BENCH_CLOCK_H
#define CVY_BENCH_CLOCK_H

#include "core/device.h"

enum { CVY_MAX_SAMPLES = 256 };

/* Starts with device, work and argument set, and the rest zero. */
typedef struct cvy_clock {
    const cvy_device *device;
    cvy_work work;
    void *argument;
    void *recording;
    int repeats, count;
    double samples[CVY_MAX_SAMPLES]; /* seconds for one call */
} cvy_clock;

/* Takes one sample. The first call runs the work exactly once. */
convoy_status cvy_clock_sample(cvy_clock *clock, cvy_reason *why);

/* Repeats short work until a sample outlasts the clock's own overhead, and takes a few. */
convoy_status cvy_clock_settle(cvy_clock *clock, cvy_reason *why);

/* Alternates between settled clocks for about `budget` seconds; 0 takes the device's default.
 * Work that takes very long keeps the sample that it has. */
convoy_status cvy_clock_race(cvy_clock *const *clocks, int count, double budget, cvy_reason *why);

/* The best sample on a CPU, where noise only adds; the median on a GPU, whose clock sags. */
double cvy_clock_seconds(const cvy_clock *clock);

/* How far the samples around that one lie apart, as a share: a sound figure is met repeatedly. */
double cvy_clock_spread(const cvy_clock *clock);

/* True where one run is so long that it is not worth repeating while choosing among candidates. */
bool cvy_is_long(const cvy_device *device, double seconds);

void cvy_clock_close(cvy_clock *clock);

#endif
