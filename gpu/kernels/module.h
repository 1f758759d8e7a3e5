/* What the C files of the CUDA module share. */
#ifndef CVY_GPU_KERNELS_MODULE_H
#define CVY_GPU_KERNELS_MODULE_H

#include <cuda_runtime_api.h>

#include "gpu/driver.h"

extern const cvy_device_ops cvy_cuda_ops;
extern const cvy_driver cvy_cuda_driver;

/* A stay on one GPU, after which the thread's current device is what it was. */
typedef struct cvy_visit {
    int home, away;
    cudaError_t error; /* of the first step that failed */
} cvy_visit;

cvy_visit cvy_visit_begin(int index);

/* Returns home and gives the visit's status. `doing` completes "CUDA could not ...". */
convoy_status cvy_visit_end(const cvy_visit *visit, const char *doing, cvy_reason *why);

/* Makes a call unless an earlier step failed. */
#define CVY_STEP(visit, call) ((visit)->error = (visit)->error ? (visit)->error : (call))

convoy_status cvy_cuda_status(cudaError_t error, const char *doing, cvy_reason *why);

convoy_status cvy_cuda_apply(const cvy_device *d, const cvy_pass *pass, void *stream,
                             cvy_reason *why);

#endif
