/* A stopwatch for a solver's steps, and perf_event_open. */
#include "bench/anatomy.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <math.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench/runner.h"
#include "cpu/device.h"

#define SAMPLING_SECONDS 0.05

typedef struct {
    cvy_observer observer;
    cvy_step step;
    double since, seconds[CVY_STEPS];
    bool marked;
} stopwatch;

static void lap(stopwatch *watch)
{
    const double now = cvy_now();
    watch->seconds[watch->step] += now - watch->since;
    watch->since = now;
}

static void enter(cvy_observer *observer, cvy_step step)
{
    stopwatch *watch = (stopwatch *)observer;
    lap(watch);
    watch->step = step;
    watch->marked = true;
}

static convoy_status repeat(const cvy_binding *binding, cvy_observer *observer, int64_t *runs,
                            cvy_reason *why)
{
    const double end = cvy_now() + SAMPLING_SECONDS;
    convoy_status status = CONVOY_OK;
    for (*runs = 0; status == CONVOY_OK && (*runs == 0 || cvy_now() < end); ++*runs)
        status = cvy_run_observed(binding->plan, &binding->args, observer, why);
    return status;
}

static convoy_status time_steps(const cvy_binding *binding, cvy_anatomy *anatomy, cvy_reason *why)
{
    const double start = cvy_now();
    stopwatch watch = {.observer = {enter}, .step = CVY_STAGING, .since = start};
    int64_t runs;
    const convoy_status status = repeat(binding, &watch.observer, &runs, why);
    lap(&watch);
    anatomy->has_steps = watch.marked;
    for (int step = 0; step < CVY_STEPS; step++)
        anatomy->shares[step] = watch.seconds[step] / (watch.since - start);
    return status;
}

static int open_counter(cvy_counter counter)
{
    static const uint64_t events[] = {[CVY_CYCLES] = PERF_COUNT_HW_CPU_CYCLES,
                                      [CVY_INSTRUCTIONS] = PERF_COUNT_HW_INSTRUCTIONS,
                                      [CVY_L1_MISSES] = PERF_COUNT_HW_CACHE_L1D |
                                                        PERF_COUNT_HW_CACHE_RESULT_MISS << 16,
                                      [CVY_LLC_MISSES] = PERF_COUNT_HW_CACHE_MISSES};
    struct perf_event_attr attributes = {
        .type = counter == CVY_L1_MISSES ? PERF_TYPE_HW_CACHE : PERF_TYPE_HARDWARE,
        .size = sizeof attributes,
        .config = events[counter],
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .exclude_kernel = 1,
        .exclude_hv = 1};
    return (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* A counter that had to share its register ran for only a part of the time. */
static double close_counter(int file)
{
    struct {
        uint64_t count, enabled, running;
    } reading;
    if (file < 0)
        return NAN;
    const bool counted = read(file, &reading, sizeof reading) == sizeof reading && reading.running;
    close(file);
    return counted ? (double)reading.count * (double)reading.enabled / (double)reading.running
                   : NAN;
}

static convoy_status count_events(const cvy_binding *binding, cvy_anatomy *anatomy, cvy_reason *why)
{
    int files[CVY_COUNTERS];
    cvy_explain(&anatomy->uncounted, "the system never scheduled them");
    for (cvy_counter counter = 0; counter < CVY_COUNTERS; counter++)
        if ((files[counter] = open_counter(counter)) < 0)
            cvy_explain(&anatomy->uncounted, "perf_event_open: %s (%s)", strerror(errno),
                        errno == EACCES || errno == EPERM ? "see kernel.perf_event_paranoid"
                                                          : "virtual machines often hide them");
    int64_t runs;
    const convoy_status status = repeat(binding, NULL, &runs, why);
    for (cvy_counter counter = 0; counter < CVY_COUNTERS; counter++)
        anatomy->counts[counter] = close_counter(files[counter]) / (double)runs;
    return status;
}

convoy_status cvy_measure_anatomy(const convoy_plan *plan, cvy_anatomy *anatomy, cvy_reason *why)
{
    const cvy_query query = {plan->context, &plan->core.given, plan->options, CVY_LIKELY};
    cvy_entry alone = plan->entry;
    cvy_trial *trial = NULL;
    cvy_runner *runner = NULL;
    alone.workers = 1;
    convoy_status status =
        cvy_trial_create(query.problem, alone.device, CVY_DATA_NORMAL, 1, &trial, why);
    if (status == CONVOY_OK)
        status = cvy_runner_for_entry(trial, &query, &alone, &runner, why);
    if (status == CONVOY_OK)
        status = cvy_binding_run(&runner->binding, NULL, why);
    if (status == CONVOY_OK)
        status = time_steps(&runner->binding, anatomy, why);
    if (status == CONVOY_OK)
        status = count_events(&runner->binding, anatomy, why);
    cvy_runner_destroy(runner);
    cvy_trial_destroy(trial);
    return status;
}
