/* Running a scheme. */
#ifndef CVY_CPU_DIRECT_RUN_H
#define CVY_CPU_DIRECT_RUN_H

#include "cpu/direct/scheme.h"

/* On the plan's workers, in their scratch. */
void cvy_direct_run(const cvy_plan *plan, const cvy_scheme *s, const cvy_args *args);

/* On the calling thread. Statistics are left in their parts. */
void cvy_direct_run_blocks(const cvy_scheme *s, const cvy_args *args, char *scratch, int64_t first,
                           int64_t count);

#endif
