/* What the C files of the CUDA module share. */
#ifndef CVY_GPU_COMMON_MODULE_H
#define CVY_GPU_COMMON_MODULE_H

#include "core/tensor_ops.h"
#include "gpu/common/visit.h"
#include "gpu/driver.h"

extern const cvy_device_ops cvy_cuda_ops;
extern const cvy_driver cvy_cuda_driver;
extern const cvy_tensor_ops cvy_cuda_tensor_ops; /* gpu/norm/ */

#endif
