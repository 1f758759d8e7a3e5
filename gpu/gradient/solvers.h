/* The GPU's solvers for gradients. A convolution's dx is a forward layer: dispatch/ rewrites it. */
#ifndef CVY_GPU_GRADIENT_SOLVERS_H
#define CVY_GPU_GRADIENT_SOLVERS_H

#include "core/solver.h"

#define CVY_DW_CAPABILITIES                                                                        \
    {                                                                                              \
        CVY_WEIGHT_GRADIENT, CVY_CONVOLUTIONS, CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,               \
            1 << CONVOY_ACT_NONE, 0                                                                \
    }

extern const cvy_solver cvy_cuda_dw_plain, cvy_cuda_dw_thin, cvy_cuda_dw_mma, cvy_cuda_dw_wgmma;
extern const cvy_solver cvy_cuda_dw_matrix, cvy_cuda_pool_gradient;

#endif
