/* What a candidate takes on the machine at hand: threads, workspace and time. */
#ifndef CVY_DISPATCH_RESOURCES_H
#define CVY_DISPATCH_RESOURCES_H

#include "dispatch/context.h"

/* The cap that solvers are told, which leaves room for the alignment that the library adds. */
size_t cvy_solver_cap(size_t callers_cap);

/* All that the caller must give. */
size_t cvy_workspace_total(const cvy_candidate *candidate, int workers);

/* A cap takes threads away but never changes the algorithm, whose bits must not depend on them.
 * callers_cap is 0 for none. */
int cvy_workers_for(const cvy_cpu *cpu, const cvy_candidate *candidate, size_t callers_cap);

/* With that many workers, and with the copies to and from a GPU under CONVOY_DEVICE_AUTO. */
double cvy_expected_seconds(const convoy_context *context, const cvy_problem *problem,
                            const cvy_candidate *candidate, int workers);

#endif
