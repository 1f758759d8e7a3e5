/* Holds the planner and its estimates against recorded timings, and times nothing. */
#ifndef CVY_BENCH_COST_REPLAY_H
#define CVY_BENCH_COST_REPLAY_H

#include "bench/cost/timings.h"

/* Seconds. `run` is 0 for a candidate that is no longer offered. */
typedef struct cvy_estimate {
    double run, packing;
} cvy_estimate;

/* Of records [first, end) of a layer, which index `estimates` too. The machine is the timings',
 * perhaps with other prices. */
void cvy_estimate_records(const cvy_timings *timings, const cvy_machine *machine,
                          const cvy_timed_layer *layer, int first, int end,
                          cvy_estimate *estimates);

/* A loss is the time of the planner's choice over that of the best recorded candidate, less one. */
typedef struct cvy_score {
    int layers;
    int unrecorded; /* the choice has no time: the lowest estimate that has one stood in */
    double mean_loss, worst_loss;
    int far_off;        /* layers that lose over CVY_FAR_OFF */
    double warm_loss;   /* the mean, by the warm times alone */
    double bias, error; /* factors: of the choice's estimate over its time; either way */
    double packing_error, pass_error; /* likewise; 1 without such records */
} cvy_score;

#define CVY_FAR_OFF 0.25

/* Lists the layers that lose over `least_listed`, unless `list` is NULL. */
cvy_score cvy_replay(const cvy_timings *timings, FILE *list, double least_listed);

void cvy_print_score(FILE *file, const char *title, const cvy_score *score);

#endif
