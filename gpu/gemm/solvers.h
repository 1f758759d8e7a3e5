/* The implicit-GEMM solvers. */
#ifndef CVY_GPU_GEMM_SOLVERS_H
#define CVY_GPU_GEMM_SOLVERS_H

#include "core/solver.h"

extern const cvy_solver cvy_cuda_plain, cvy_cuda_mma, cvy_cuda_small, cvy_cuda_gather,
    cvy_cuda_lean, cvy_cuda_matrix, cvy_cuda_stem, cvy_cuda_linear;

/* Ends with NULL. */
extern const cvy_solver *const cvy_gpu_gemm_solvers[];

#endif
