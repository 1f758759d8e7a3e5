/* Tries the changes that a caller could make to a layer, and times each beside the original. */
#ifndef CVY_BENCH_ADVICE_H
#define CVY_BENCH_ADVICE_H

#include "bench/measure.h"

enum { CVY_MAX_CHANGES = 6 };

/* A gain below this may be noise. */
#define CVY_NOTABLE_GAIN 1.1

typedef struct cvy_advice {
    int count;
    struct cvy_change {
        char what[CONVOY_SOLVER_NAME_SIZE + 16]; /* keys or flags, as the user would type them */
        double gain;                             /* the old time over the new */
    } changes[CVY_MAX_CHANGES];                  /* greatest gain first */
} cvy_advice;

/* `measured` is the query's own measurement. A change that cannot be run is left out. */
void cvy_measure_advice(const cvy_query *query, const cvy_bench_options *options,
                        const cvy_measurement *measured, cvy_advice *advice);

#endif
