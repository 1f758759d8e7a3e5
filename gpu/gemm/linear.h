/* What cuda.linear needs beyond the other tensor-core solvers: tensors that TMA can address. */
#ifndef CVY_GPU_GEMM_LINEAR_H
#define CVY_GPU_GEMM_LINEAR_H

#include "gpu/gemm/kernels/linear.h"
#include "gpu/launch.h"

bool cvy_suits_linear(const cvy_problem *p, cvy_reason *why);

bool cvy_linear_is_aligned(const cvy_args *args);

/* Describes the run's tensors to TMA, and launches the kernel. */
convoy_status cvy_launch_linear(const cvy_plan *plan, const cvy_call *call,
                                const cvy_product_run *run, void *stream, cvy_reason *why);

#endif
