/* The parameter of the kernels for a pooling's dx. */
#ifndef CVY_GPU_GRADIENT_POOL_H
#define CVY_GPU_GRADIENT_POOL_H

#include "core/problem.h"
#include "gpu/divider.h"

enum { CVY_POOL_DX_THREADS = 256, CVY_POOL_DX_RUN = 8 /* channels */ };

/* A max pooling's inputs find the winners of their windows marked, or search for them. */
typedef enum cvy_pool_dx_kind {
    CVY_POOL_DX_AVERAGE,
    CVY_POOL_DX_MARKED,
    CVY_POOL_DX_SEARCH
} cvy_pool_dx_kind;

/* The items of a launch, one for each thread: a run of channels at one pixel. The batch and the
 * channels are axes too, and the order follows the tensor's. */
typedef struct cvy_pool_items {
    int64_t count;
    int64_t size[4];   /* innermost first, without the batch */
    cvy_divider by[4]; /* the same, if count is under 2^31 */
} cvy_pool_items;

typedef struct cvy_pool_dx_run {
    cvy_problem problem;
    const void *x, *dy;
    void *dx;
    uint8_t *winners;  /* each window's winning taps, in the order of the outputs' items */
    cvy_strides marks; /* of those, in items */
    cvy_pool_items inputs, outputs;
    cvy_divider stride[CVY_AXES], dilation[CVY_AXES];
    bool channels_last;
} cvy_pool_dx_run;

#endif
