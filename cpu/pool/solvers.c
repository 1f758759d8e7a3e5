/* The solvers of this folder. */
#include "core/solver.h"

extern const cvy_solver cvy_cpu_pool;

const cvy_solver *const cvy_cpu_pool_solvers[] = {&cvy_cpu_pool, NULL};
