/* The gradients that no forward solver computes. */
#ifndef CVY_CPU_GRADIENT_SOLVERS_H
#define CVY_CPU_GRADIENT_SOLVERS_H

#include "core/solver.h"

extern const cvy_solver cvy_cpu_dw_solver, cvy_cpu_unpool_solver;

#endif
