/* What cuda.linear and its kernel agree on. */
#ifndef CVY_GPU_GEMM_KERNELS_LINEAR_H
#define CVY_GPU_GEMM_KERNELS_LINEAR_H

#include "gpu/driver.h"
#include "gpu/gemm/product.h"

enum {
    CVY_LINEAR_WARPGROUPS = 4, /* that multiply, at most; one more drives TMA */
    CVY_LINEAR_REGISTERS = 96, /* at launch; the warpgroups then trade them */
    CVY_LINEAR_STAGES = 12,    /* at most */
    CVY_LINEAR_STAGE_BYTES = CVY_TILE_PIXELS * CVY_CHUNK_BYTES,
    CVY_LINEAR_WARP_PIXELS = 16
};

typedef struct cvy_linear_barriers {
    uint64_t full[CVY_LINEAR_STAGES], empty[CVY_LINEAR_STAGES], weights[CVY_MOST_SLOTS];
    uint64_t turn[CVY_LINEAR_WARPGROUPS], residual[4 * CVY_LINEAR_WARPGROUPS];
} cvy_linear_barriers;

/* Shared memory holds the ring of x, each warpgroup's tile of y, the weights, each warpgroup's
 * scales and biases, and the barriers. */
#define CVY_LINEAR_BYTES(stages, warpgroups, tile_n, chunks)                                       \
    ((stages)*CVY_LINEAR_STAGE_BYTES + ((warpgroups) + (chunks)) * (tile_n)*CVY_CHUNK_BYTES +      \
     (warpgroups) * (tile_n)*8 + (int)sizeof(cvy_linear_barriers))

/* run.slots counts the stages. */
typedef struct cvy_linear_run {
    cvy_tensor_map x_map, y_map, residual_map;
    cvy_product_run run;
    int32_t im2col; /* x_map's mode, for pixels that are not evenly spaced */
    int32_t stride[CVY_AXES];
} cvy_linear_run;

#endif
