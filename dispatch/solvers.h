/* The list of solvers. */
#ifndef CVY_DISPATCH_SOLVERS_H
#define CVY_DISPATCH_SOLVERS_H

#include "core/solver.h"

/* The rewriting solvers. */
extern const cvy_solver cvy_row_solver;
extern const cvy_solver cvy_cpu_dx_solver, cvy_gpu_dx_solver;
extern const cvy_solver cvy_cpu_fold_solver, cvy_gpu_fold_solver;
extern const cvy_solver cvy_cpu_prologue_solver, cvy_cuda_prologue_solver;
extern const cvy_solver cvy_cpu_statistics_solver, cvy_cuda_statistics_solver;

/* The solvers inside the library, in a fixed order; NULL past the last. */
const cvy_solver *cvy_solver_at(int index);

/* Frees what prepare() made. */
void cvy_release_state(cvy_plan *plan);

#endif
