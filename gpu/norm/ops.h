/* What the launchers of the GPU's tensor operations share. */
#ifndef CVY_GPU_NORM_OPS_H
#define CVY_GPU_NORM_OPS_H

#include "gpu/norm/nest.h"

/* Where a launch goes. */
typedef struct cvy_pass_target {
    const cvy_device *device;
    void *stream;
    cvy_reason *why;
} cvy_pass_target;

/* Blocks have CVY_PASS_THREADS threads, and may start while the previous kernel ends. */
convoy_status cvy_launch_pass(const cvy_pass_target *target, const char *kernel, int64_t blocks,
                              const void *parameter);

/* A value for each channel as a tensor, which is absent unless `used`. */
cvy_tensor cvy_channel_tensor(bool used, const float *values, int64_t image_stride);

convoy_status cvy_cuda_elementwise(const cvy_device *d, const cvy_elementwise *op, void *stream,
                                   cvy_reason *why);
size_t cvy_cuda_moments_workspace(const cvy_extent *extent);
convoy_status cvy_cuda_moments(const cvy_device *d, const cvy_moments *op, void *stream,
                               cvy_reason *why);
convoy_status cvy_cuda_channel_norm(const cvy_device *d, const cvy_channel_norm *op, void *stream,
                                    cvy_reason *why);

#endif
