/* The list of solvers. */
#include "dispatch/solvers.h"

#include <stdlib.h>

#include "core/arith.h"

/* Each folder's solvers.c lists its own, and ends with NULL. */
extern const cvy_solver *const cvy_cpu_direct_solvers[];
extern const cvy_solver *const cvy_cpu_winograd_solvers[];
extern const cvy_solver *const cvy_cpu_pool_solvers[];
extern const cvy_solver *const cvy_cpu_depthwise_solvers[];
extern const cvy_solver *const cvy_cpu_col2im_solvers[];
extern const cvy_solver *const cvy_cpu_dot_solvers[];
extern const cvy_solver *const cvy_cpu_gradient_solvers[];
extern const cvy_solver *const cvy_gpu_gemm_solvers[];
extern const cvy_solver *const cvy_gpu_halo_solvers[];
extern const cvy_solver *const cvy_gpu_window_solvers[];
extern const cvy_solver *const cvy_gpu_gradient_solvers[];
extern const cvy_solver *const cvy_ref_solvers[];

/* Each may have those before it as children. */
static const cvy_solver *const rewriting_solvers[] = {
    &cvy_row_solver,
    &cvy_cpu_prologue_solver,
    &cvy_cuda_prologue_solver,
    &cvy_cpu_statistics_solver,
    &cvy_cuda_statistics_solver,
    &cvy_cpu_dx_solver,
    &cvy_gpu_dx_solver,
    &cvy_cpu_fold_solver,
    &cvy_gpu_fold_solver,
    NULL,
};

static const cvy_solver *const *const families[] = {
    cvy_cpu_direct_solvers,   cvy_cpu_winograd_solvers,
    cvy_cpu_pool_solvers,     cvy_cpu_depthwise_solvers,
    cvy_cpu_col2im_solvers,   cvy_cpu_dot_solvers,
    cvy_cpu_gradient_solvers, cvy_gpu_gemm_solvers,
    cvy_gpu_halo_solvers,     cvy_gpu_window_solvers,
    cvy_gpu_gradient_solvers, rewriting_solvers,
    cvy_ref_solvers};

const cvy_solver *cvy_solver_at(int index)
{
    for (int family = 0; family < CVY_COUNT(families); family++)
        for (const cvy_solver *const *solver = families[family]; *solver; solver++)
            if (index-- == 0)
                return *solver;
    return NULL;
}

void cvy_release_state(cvy_plan *plan)
{
    if (plan->candidate.solver->release)
        plan->candidate.solver->release(plan);
    else
        free(plan->state);
}
