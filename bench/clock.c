/* Samples, repeats and alternating rounds. */
#include "bench/clock.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/device.h"

static const struct habits {
    double least_sample; /* seconds that a sample should last */
    double long_run;     /* is sampled once while settling */
    double endless_run;  /* is never sampled again */
    double budget;
    int most_repeats, least_rounds;
    int burst; /* samples in a turn, for short work: the first refills the caches */
} habits[] = {
    [CONVOY_DEVICE_CPU] = {200e-6, 0.1, 5, 0.4, 1000, 3, 3},
    [CONVOY_DEVICE_CUDA] = {300e-6, 5e-3, 0.05, 0.02, 40, 5, 1},
};

enum { SETTLING_SAMPLES = 2 };

#define LONGEST_BURST_SECONDS 0.02

bool cvy_is_long(const cvy_device *device, double seconds)
{
    return seconds > habits[device->kind].long_run;
}

void cvy_clock_close(cvy_clock *clock)
{
    if (clock->recording)
        clock->device->ops->discard(clock->device, clock->recording);
    clock->recording = NULL;
}

static convoy_status record(cvy_clock *clock, int repeats, cvy_reason *why)
{
    cvy_clock_close(clock);
    clock->repeats = repeats;
    clock->count = 0;
    return clock->device->ops->capture(clock->device, clock->work, clock->argument, repeats,
                                       &clock->recording, why);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The sample that has `shorter` others below it. */
static double ranked(const cvy_clock *clock, int shorter)
{
    double sorted[CVY_MAX_SAMPLES];
    memcpy(sorted, clock->samples, clock->count * sizeof *sorted);
    qsort(sorted, clock->count, sizeof *sorted, compare_doubles);
    return sorted[shorter];
}

double cvy_clock_seconds(const cvy_clock *clock)
{
    if (clock->count == 0)
        return INFINITY;
    return ranked(clock, clock->device->kind == CONVOY_DEVICE_CPU ? 0 : (clock->count - 1) / 2);
}

/* From the best sample to the lower quartile on a CPU, and between the quartiles on a GPU. */
double cvy_clock_spread(const cvy_clock *clock)
{
    const int quarter = (clock->count + 2) / 4;
    if (clock->count < 2)
        return 0;
    if (clock->device->kind == CONVOY_DEVICE_CPU)
        return ranked(clock, quarter) / ranked(clock, 0) - 1;
    return fmax(0, ranked(clock, clock->count - 1 - quarter) / ranked(clock, quarter) - 1);
}

convoy_status cvy_clock_sample(cvy_clock *clock, cvy_reason *why)
{
    double seconds = 0;
    convoy_status status = clock->recording ? CONVOY_OK : record(clock, 1, why);
    if (status == CONVOY_OK)
        status = clock->device->ops->replay(clock->device, clock->recording, &seconds, why);
    if (status != CONVOY_OK)
        return status;
    if (clock->count == CVY_MAX_SAMPLES) { /* every second one keeps the best and the quartiles */
        qsort(clock->samples, clock->count, sizeof *clock->samples, compare_doubles);
        clock->count /= 2;
        for (ptrdiff_t i = 1; i < clock->count; i++)
            clock->samples[i] = clock->samples[2 * i];
    }
    clock->samples[clock->count++] = seconds / clock->repeats;
    return CONVOY_OK;
}

static convoy_status sample_times(cvy_clock *clock, int times, cvy_reason *why)
{
    convoy_status status = CONVOY_OK;
    for (int i = 0; i < times && status == CONVOY_OK; i++)
        status = cvy_clock_sample(clock, why);
    return status;
}

convoy_status cvy_clock_settle(cvy_clock *clock, cvy_reason *why)
{
    const struct habits *h = &habits[clock->device->kind];
    convoy_status status = sample_times(clock, clock->count == 0, why);
    if (status != CONVOY_OK || cvy_is_long(clock->device, cvy_clock_seconds(clock)))
        return status;
    if ((status = cvy_clock_sample(clock, why)) != CONVOY_OK)
        return status;
    const int repeats =
        (int)fmin(h->most_repeats, ceil(h->least_sample / cvy_clock_seconds(clock)));
    if (repeats > clock->repeats && (status = record(clock, repeats, why)) != CONVOY_OK)
        return status;
    return sample_times(clock, SETTLING_SAMPLES, why);
}

convoy_status cvy_clock_race(cvy_clock *const *clocks, int count, double budget, cvy_reason *why)
{
    const struct habits *h = &habits[clocks[0]->device->kind];
    const double end = cvy_now() + (budget > 0 ? budget : h->budget);
    bool any = true;
    for (int round = 0; any && (round < h->least_rounds || cvy_now() < end); round++) {
        any = false;
        for (int i = 0; i < count; i++) {
            const double seconds = cvy_clock_seconds(clocks[i]);
            if (seconds > h->endless_run)
                continue;
            /* The rounds alone count, so that all contestants see the same conditions. */
            clocks[i]->count = round == 0 ? 0 : clocks[i]->count;
            const convoy_status status =
                sample_times(clocks[i], seconds < LONGEST_BURST_SECONDS ? h->burst : 1, why);
            if (status != CONVOY_OK)
                return status;
            any = true;
        }
    }
    return CONVOY_OK;
}
