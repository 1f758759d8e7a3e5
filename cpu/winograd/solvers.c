/* The solvers of this folder. */
#include "core/solver.h"

extern const cvy_solver cvy_cpu_winograd;

const cvy_solver *const cvy_cpu_winograd_solvers[] = {&cvy_cpu_winograd, NULL};
