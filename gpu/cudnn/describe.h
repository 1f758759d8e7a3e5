/* The kernels that a cuDNN plan launches, and how much of their time goes to layout. */
#ifndef CVY_GPU_CUDNN_DESCRIBE_H
#define CVY_GPU_CUDNN_DESCRIBE_H

#include "core/solver.h"

void cvy_cudnn_describe(const cvy_plan *plan, cvy_description *description);
convoy_status cvy_cudnn_conversion_share(const cvy_plan *plan, const cvy_args *args, double *share,
                                         cvy_reason *why);

#endif
