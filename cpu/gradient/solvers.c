/* The solvers of this folder. */
#include "cpu/gradient/solvers.h"

const cvy_solver *const cvy_cpu_gradient_solvers[] = {&cvy_cpu_dw_solver, &cvy_cpu_unpool_solver,
                                                      NULL};
