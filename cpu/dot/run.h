/* The loops around every dot-product kernel, and around the poolings of integers. */
#ifndef CVY_CPU_DOT_RUN_H
#define CVY_CPU_DOT_RUN_H

#include "core/solver.h"
#include "cpu/dot/scheme.h"

/* One block of memory. */
typedef struct cvy_dot_state {
    cvy_dot_scheme scheme;
    const int32_t *steps; /* of each phase in turn */
    cvy_dot_phase phases[];
} cvy_dot_state;

void cvy_dot_run(const cvy_plan *plan, const cvy_args *args);

#endif
