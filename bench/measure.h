/* Times plans on random data, beside the vendor's best. Every command that times uses this. */
#ifndef CVY_BENCH_MEASURE_H
#define CVY_BENCH_MEASURE_H

#include "bench/ceilings.h"
#include "bench/rivals.h"
#include "bench/steadiness.h"

typedef struct cvy_bench_options {
    bool vendor; /* time the vendor too */
    bool verify;
    bool limit;           /* measure the ceilings too */
    bool anatomy;         /* also find the vendor's kernels, and its time spent converting layout */
    double budget;        /* seconds of rounds for one problem; 0 for the default */
    cvy_lookahead *ahead; /* may be NULL */
} cvy_bench_options;

typedef struct cvy_timing {
    char solver[CONVOY_SOLVER_NAME_SIZE]; /* empty where nothing ran */
    double seconds, estimated_seconds;
    double spread; /* see cvy_clock_spread() */
    size_t workspace_bytes;
    bool wrong;
    double error_over_bound;
} cvy_timing;

typedef struct cvy_measurement {
    cvy_timing ours, vendor;
    cvy_reason no_vendor; /* why the vendor has no time */
    cvy_limit limit;
    cvy_description vendor_description;
    double vendor_layout_seconds;
    cvy_disturbance disturbance;
} cvy_measurement;

/* The planner's choice, and the fastest of the vendor's candidates that is right. A
 * measurement or a sweep that is not steady is repeated, a few times at most. */
convoy_status cvy_measure(const cvy_query *query, const cvy_bench_options *options,
                          cvy_measurement *measurement, cvy_reason *why);

/* How many times faster the planner's choice for `changed` is than that for `query`. */
convoy_status cvy_measure_gain(const cvy_query *query, const cvy_query *changed,
                               const cvy_bench_options *options, double *gain, cvy_reason *why);

/* Every candidate that the query admits and that is worth timing, fastest first. The caller frees
 * `timings`. */
typedef struct cvy_sweep {
    cvy_timing *timings;
    int count;
    int chosen; /* the planner's */
    cvy_disturbance disturbance;
} cvy_sweep;

convoy_status cvy_measure_all(const cvy_query *query, const cvy_bench_options *options,
                              cvy_sweep *sweep, cvy_reason *why);

#endif
