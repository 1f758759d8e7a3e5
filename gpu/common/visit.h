/* Work on one GPU that leaves the thread's current context as it was. Both the CUDA module and the
 * cuDNN module use this, each with its own copy of the runtime. */
#ifndef CVY_GPU_COMMON_VISIT_H
#define CVY_GPU_COMMON_VISIT_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "core/device.h"

typedef struct cvy_visit {
    bool away;         /* from `home` */
    CUcontext home;    /* NULL for a thread that had none */
    cudaError_t error; /* of the first step that failed */
} cvy_visit;

cvy_visit cvy_visit_begin(int index);

/* Returns home and gives the visit's status. `doing` completes "CUDA could not ...". */
convoy_status cvy_visit_end(const cvy_visit *visit, const char *doing, cvy_reason *why);

/* Makes a call unless an earlier step failed. */
#define CVY_STEP(visit, call) ((visit)->error = (visit)->error ? (visit)->error : (call))

convoy_status cvy_cuda_status(cudaError_t error, const char *doing, cvy_reason *why);

/* A function of libcuda, which the modules do not link, by its exported name; or NULL. */
void *cvy_driver_function(const char *name);

#endif
