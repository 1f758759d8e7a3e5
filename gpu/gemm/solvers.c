/* The solvers of this folder. */
#include "gpu/gemm/solvers.h"

const cvy_solver *const cvy_gpu_gemm_solvers[] = {
    &cvy_cuda_gather, &cvy_cuda_matrix, &cvy_cuda_linear,
    &cvy_cuda_stem,   &cvy_cuda_lean,   &cvy_cuda_small,
    &cvy_cuda_mma,    &cvy_cuda_plain,  NULL};
