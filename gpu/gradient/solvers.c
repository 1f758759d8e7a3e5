/* The list of the GPU's gradient solvers. */
#include "gpu/gradient/solvers.h"

const cvy_solver *const cvy_gpu_gradient_solvers[] = {&cvy_cuda_dw_plain,
                                                      &cvy_cuda_dw_thin,
                                                      &cvy_cuda_dw_mma,
                                                      &cvy_cuda_dw_wgmma,
                                                      &cvy_cuda_dw_matrix,
                                                      &cvy_cuda_pool_gradient,
                                                      NULL};
