/* Times a graph: whole, and step by step. */
#ifndef CVY_BENCH_GRAPH_H
#define CVY_BENCH_GRAPH_H

#include "bench/steadiness.h"
#include "check/graph/trial.h"

typedef struct cvy_graph_timing {
    double run_seconds, pack_seconds;
    double plan_seconds; /* for a plan that shares this one's weights, as for a new size */
    cvy_disturbance disturbance;
} cvy_graph_timing;

/* `inputs` are the plan's. `budget` is as for cvy_clock_race(). */
convoy_status cvy_time_graph(const cvy_graph_trial *trial, const convoy_view *inputs, double budget,
                             cvy_graph_timing *timing, cvy_reason *why);

/* Sets seconds[s] for each step. A CPU's are timed within whole runs, with the caches as a run
 * leaves them. A GPU's are timed one at a time. */
convoy_status cvy_time_steps(const cvy_graph_trial *trial, double budget, double *seconds,
                             cvy_reason *why);

#endif
