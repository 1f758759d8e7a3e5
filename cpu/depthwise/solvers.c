/* The solvers of this folder. */
#include "core/solver.h"

extern const cvy_solver cvy_cpu_depthwise, cvy_cpu_grouped;

const cvy_solver *const cvy_cpu_depthwise_solvers[] = {&cvy_cpu_depthwise, &cvy_cpu_grouped, NULL};
