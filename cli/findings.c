/* A plan's limit, time, steps, counters and advice, for people and as JSON. */
#include "cli/findings.h"

#include <math.h>

#include "cli/kernels.h"
#include "cli/print.h"
#include "cli/timing.h"
#include "core/units.h"

static const char *const step_names[CVY_STEPS] = {"staging", "multiplying", "finishing"};

static void print_limit(const cli_findings *f)
{
    const cvy_limit *limit = &f->measurement.limit;
    printf("\nwork       %.4g GFLOP on %s, %.3g operations a byte\n", limit->operations / 1e9,
           cvy_bytes_text(limit->bytes).text, limit->operations / limit->bytes);
    printf("ceilings   %.0f GFLOP/s (%s) and %.1f GB/s, %s\n", limit->flops / 1e9, limit->unit,
           limit->bytes_per_second / 1e9, f->plan->core.device ? "measured" : "nominal");
    printf("limit      %s, set by %s: the arithmetic takes %s and the copy %s\n",
           cvy_seconds_text(limit->seconds).text, limit->memory_bound ? "memory" : "compute",
           cvy_seconds_text(limit->operations / limit->flops).text,
           cvy_seconds_text(limit->bytes / limit->bytes_per_second).text);
}

/* What could let the user's own kernel pass the peak of plain fp32; NULL where it does not. */
static const char *beyond_peak(const cli_findings *f)
{
    const convoy_problem *p = &f->plan->core.given;
    const bool gpu = f->plan->core.candidate.solver->device == CONVOY_DEVICE_CUDA;
    if (f->measurement.limit.operations / p->seconds <= f->fp32_flops)
        return NULL;
    if (cvy_is_integer(p->dtype))
        return "8-bit dot products";
    if (p->dtype != CONVOY_F32)
        return "16-bit matrix units, or Winograd";
    return gpu ? "TF32 on tensor cores, Winograd, or a timer that did not wait for the GPU"
               : "Winograd, TF32 or bf16 on matrix units, or more threads than here";
}

static void print_users_time(const cli_findings *f)
{
    const cvy_limit *limit = &f->measurement.limit;
    const double seconds = f->plan->core.given.seconds, flops = limit->operations / seconds;
    printf("yours      %s: %.1f GFLOP/s, %.0f%% of the fp32 peak, %.2fx the limit\n",
           cvy_seconds_text(seconds).text, flops / 1e9, 100 * flops / f->fp32_flops,
           seconds / limit->seconds);
    if (beyond_peak(f))
        printf("           past the fp32 peak; possible reasons: %s\n", beyond_peak(f));
}

static void print_times(const cvy_measurement *m)
{
    const double flops = m->limit.operations / m->ours.seconds;
    printf("time       %s: %.1f GFLOP/s, %.0f%% of peak, %.0f%% of the limit's speed\n",
           cvy_seconds_text(m->ours.seconds).text, flops / 1e9, 100 * flops / m->limit.flops,
           100 * m->limit.seconds / m->ours.seconds);
    if (*m->vendor.solver)
        printf("vendor     %s, %.2fx ours, %.0f%% of it converting layout: %s\n",
               cvy_seconds_text(m->vendor.seconds).text, m->vendor.seconds / m->ours.seconds,
               100 * m->vendor_layout_seconds / m->vendor.seconds, m->vendor.solver);
    else if (*m->no_vendor.text)
        printf("vendor     none: %s\n", m->no_vendor.text);
    if (!cvy_is_steady(m->disturbance))
        puts("           these times stayed unsteady: the machine is busy");
}

static void print_anatomy(const cvy_anatomy *a)
{
    const double *counts = a->counts;
    for (int step = 0; a->has_steps && step < CVY_STEPS; step++)
        printf("%s%s %.0f%%%s", step ? ", " : "steps      ", step_names[step],
               100 * a->shares[step], step == CVY_STEPS - 1 ? ", on one thread\n" : "");
    if (isnan(counts[CVY_CYCLES])) {
        printf("counters   none: %s\n", a->uncounted.text);
        return;
    }
    printf("counters   %.3g cycles", counts[CVY_CYCLES]);
    if (!isnan(counts[CVY_INSTRUCTIONS]))
        printf(", IPC %.2f", counts[CVY_INSTRUCTIONS] / counts[CVY_CYCLES]);
    if (!isnan(counts[CVY_L1_MISSES]))
        printf(", %.3g L1 misses", counts[CVY_L1_MISSES]);
    if (!isnan(counts[CVY_LLC_MISSES]))
        printf(", %.3g last-level misses", counts[CVY_LLC_MISSES]);
    puts(", on one thread");
}

static void print_advice(const cvy_advice *advice)
{
    int i = 0;
    putchar('\n');
    for (; i < advice->count && advice->changes[i].gain >= CVY_NOTABLE_GAIN; i++)
        printf("%-10s %s is %.2fx faster here\n", i ? "" : "advice", advice->changes[i].what,
               advice->changes[i].gain);
    if (i == 0)
        printf("advice     no change that was tried is %.1fx faster\n", CVY_NOTABLE_GAIN);
    for (const int first = i; i < advice->count; i++)
        printf("%-10s %s: %.2fx\n", i == first ? "also tried" : "", advice->changes[i].what,
               advice->changes[i].gain);
}

void cli_print_findings(const cli_findings *f)
{
    const cvy_gpu *gpu = &f->plan->core.machine->gpu;
    cvy_reason title;
    cvy_explain(&title, "kernel of %s", f->measurement.vendor.solver);
    cli_print_kernels("kernel", gpu, &f->description);
    cli_print_kernels(title.text, gpu, &f->measurement.vendor_description);
    print_limit(f);
    if (f->plan->core.given.seconds > 0)
        print_users_time(f);
    if (f->measured)
        print_times(&f->measurement);
    if (f->dissected)
        print_anatomy(&f->anatomy);
    if (f->measured)
        print_advice(&f->advice);
}

static void merge(json_t *object, json_t *more)
{
    json_object_update(object, more);
    json_decref(more);
}

static json_t *anatomy_json(const cvy_anatomy *a)
{
    json_t *steps = a->has_steps ? json_object() : json_null();
    for (int step = 0; a->has_steps && step < CVY_STEPS; step++)
        json_object_set_new(steps, step_names[step], cli_json_number(a->shares[step]));
    return json_pack("{so so so so so}", "steps", steps, "cycles",
                     cli_json_number(a->counts[CVY_CYCLES]), "ipc",
                     cli_json_number(a->counts[CVY_INSTRUCTIONS] / a->counts[CVY_CYCLES]),
                     "l1_misses", cli_json_number(a->counts[CVY_L1_MISSES]), "cache_misses",
                     cli_json_number(a->counts[CVY_LLC_MISSES]));
}

static json_t *advice_json(const cvy_advice *advice)
{
    json_t *changes = json_array();
    for (int i = 0; i < advice->count; i++)
        json_array_append_new(changes, json_pack("{ss so}", "change", advice->changes[i].what,
                                                 "gain", cli_json_number(advice->changes[i].gain)));
    return json_pack("{so}", "advice", changes);
}

void cli_findings_json(const cli_findings *f, json_t *object)
{
    const cvy_measurement *m = &f->measurement;
    const cvy_gpu *gpu = &f->plan->core.machine->gpu;
    const double seconds = f->plan->core.given.seconds;
    merge(object,
          json_pack("{ss so so so so ss so ss so so}", "tiles", f->description.tiles, "kernels",
                    cli_kernels_json(gpu, &f->description), "vendor_kernels",
                    cli_kernels_json(gpu, &m->vendor_description), "operations",
                    cli_json_number(m->limit.operations), "bytes", cli_json_number(m->limit.bytes),
                    "bound", m->limit.memory_bound ? "memory" : "compute", "limit_seconds",
                    cli_json_number(m->limit.seconds), "peak_unit", m->limit.unit, "peak_gflops",
                    cli_json_number(m->limit.flops / 1e9), "bytes_per_second",
                    cli_json_number(m->limit.bytes_per_second)));
    if (seconds > 0)
        merge(object,
              json_pack("{so ss?}", "your_percent_of_fp32_peak",
                        cli_json_number(100 * m->limit.operations / seconds / f->fp32_flops),
                        "beyond_fp32_peak", beyond_peak(f)));
    if (f->measured) {
        merge(object, cli_measurement_json(m, true));
        merge(object, advice_json(&f->advice));
    }
    if (f->dissected)
        merge(object, anatomy_json(&f->anatomy));
}
