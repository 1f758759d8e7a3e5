/* Looks inside one CPU plan's run: where its time goes, and what the processor counted. */
#ifndef CVY_BENCH_ANATOMY_H
#define CVY_BENCH_ANATOMY_H

#include "dispatch/plan.h"

typedef enum cvy_counter {
    CVY_CYCLES,
    CVY_INSTRUCTIONS,
    CVY_L1_MISSES,
    CVY_LLC_MISSES,
    CVY_COUNTERS
} cvy_counter;

typedef struct cvy_anatomy {
    bool has_steps;              /* false for a solver that does not mark them */
    double shares[CVY_STEPS];    /* of the time */
    double counts[CVY_COUNTERS]; /* for one run; NAN where the system does not give one */
    cvy_reason uncounted;        /* why */
} cvy_anatomy;

/* Runs the plan's candidate on the calling thread alone. */
convoy_status cvy_measure_anatomy(const convoy_plan *plan, cvy_anatomy *anatomy, cvy_reason *why);

#endif
