/* What the hardware can do, measured beside the work that is held against it. */
#ifndef CVY_BENCH_CEILINGS_H
#define CVY_BENCH_CEILINGS_H

#include "dispatch/plan.h"

typedef struct cvy_limit {
    double operations, bytes;
    char unit[64];           /* whose peak `flops` is */
    double flops;            /* of the unit that the plan multiplies on, over all threads */
    double bytes_per_second; /* read plus written, by a plain copy of as many bytes as the plan's */
    double seconds;          /* the longer of the arithmetic and the copy */
    bool memory_bound;
} cvy_limit;

/* A GPU that is only described gives its nominal rates. */
convoy_status cvy_measure_limit(const convoy_plan *plan, cvy_limit *limit, cvy_reason *why);

/* The peak of plain fp32 multiply-adds on the plan's device. */
convoy_status cvy_measure_fp32_peak(const convoy_plan *plan, double *flops, cvy_reason *why);

#endif
