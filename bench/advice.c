/* Other layouts, other math, other candidates and the vendor. */
#include "bench/advice.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

static void add(cvy_advice *advice, const char *flag, const char *value, double gain)
{
    int at = advice->count++;
    for (; at > 0 && advice->changes[at - 1].gain < gain; at--)
        advice->changes[at] = advice->changes[at - 1];
    snprintf(advice->changes[at].what, sizeof advice->changes[at].what, "%s%s", flag, value);
    advice->changes[at].gain = gain;
}

static void try_keys(const cvy_query *query, const cvy_bench_options *options, const char *keys,
                     cvy_advice *advice)
{
    convoy_problem given, normal;
    cvy_query changed = *query;
    cvy_reason ignored;
    double gain;
    changed.problem = &normal;
    if (cvy_parse(cvy_format(query->problem, false).text, keys, &given, &ignored) == CONVOY_OK &&
        cvy_normalise(&given, &normal, &ignored) == CONVOY_OK &&
        cvy_measure_gain(query, &changed, options, &gain, &ignored) == CONVOY_OK)
        add(advice, "", keys, gain);
}

static void try_candidates(const cvy_query *query, const cvy_bench_options *options,
                           cvy_advice *advice)
{
    cvy_sweep sweep;
    cvy_reason ignored;
    if (cvy_measure_all(query, options, &sweep, &ignored) != CONVOY_OK)
        return;
    /* The winner of a sweep had luck on its side, so it is timed afresh. */
    cvy_query named = *query;
    named.options.solver = sweep.timings->solver;
    double gain;
    if (sweep.chosen != 0 && !sweep.timings->wrong &&
        cvy_measure_gain(query, &named, options, &gain, &ignored) == CONVOY_OK)
        add(advice, "--solver ", named.options.solver, gain);
    free(sweep.timings);
}

static bool has_views(const convoy_problem *p)
{
    return cvy_has_strides(p->x_strides) || cvy_has_strides(p->y_strides) ||
           cvy_has_strides(p->residual_strides);
}

void cvy_measure_advice(const cvy_query *query, const cvy_bench_options *options,
                        const cvy_measurement *measured, cvy_advice *advice)
{
    const convoy_problem *p = query->problem;
    const bool has_gpu = query->context->wanted != CONVOY_DEVICE_CPU && query->context->gpu.ops;
    const bool multiplies_f32 = !cvy_is_pooling(p->op) && p->dtype == CONVOY_F32;
    *advice = (cvy_advice){0};
    if (!has_views(p))
        try_keys(query, options, p->layout == CONVOY_LAYOUT_NCHW ? "layout=nhwc" : "layout=nchw",
                 advice);
    if (!cvy_is_pooling(p->op) && p->math == CONVOY_MATH_DIRECT)
        try_keys(query, options, "math=fp32", advice);
    if (has_gpu && multiplies_f32 && p->math != CONVOY_MATH_TF32)
        try_keys(query, options, "math=tf32", advice);
    if (p->dtype == CONVOY_F32 && (has_gpu || measured->limit.memory_bound))
        try_keys(query, options, "dtype=bf16", advice);
    try_candidates(query, options, advice);
    if (*measured->vendor.solver && !measured->vendor.wrong)
        add(advice, "--solver ", measured->vendor.solver,
            measured->ours.seconds / measured->vendor.seconds);
}
