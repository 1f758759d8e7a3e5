/* What follows a weight gradient's main kernel: the bias gradient's own pass, where that kernel
 * does not take it along, and the join of the slices. */
#ifndef CVY_GPU_GRADIENT_JOIN_H
#define CVY_GPU_GRADIENT_JOIN_H

#include "gpu/gradient/kernels/parameters.h"
#include "gpu/launch.h"

/* The most of the workspace that the bias's own pass takes. */
enum { CVY_DW_BIAS_ROOM = 1 << 20 };

typedef struct cvy_dw_bias {
    cvy_dw_plain_run run;
    cvy_call call;
    int elements; /* of one load */
} cvy_dw_bias;

/* Lays the pass out. Its partial sums take cvy_dw_bias_bytes(), at most `room`. */
void cvy_dw_plan_bias(const cvy_dw_layer *layer, const cvy_gpu *gpu, size_t room,
                      cvy_dw_bias *bias);
size_t cvy_dw_bias_bytes(const cvy_dw_bias *bias);
double cvy_dw_bias_seconds(const cvy_dw_layer *layer, const cvy_gpu *gpu);
convoy_status cvy_dw_find_bias(cvy_dw_bias *bias, const cvy_device *device, cvy_reason *why);
convoy_status cvy_dw_run_bias(const cvy_dw_bias *bias, const cvy_device *device,
                              const cvy_args *args, float *sums, cvy_reason *why);

typedef struct cvy_dw_join {
    cvy_dw_join_run run;
    cvy_call call;
    int rows; /* of one thread */
} cvy_dw_join;

cvy_dw_digits cvy_dw_digits_of(const int radix[3], const uint32_t stride[4]);

/* Completes a join whose layer, slices and indices the caller has set. */
convoy_status cvy_dw_find_join(cvy_dw_join *join, const cvy_device *device, cvy_reason *why);

/* Restricts it to rows [first, end) of the groups' k. It joins the bias if run.bias_slices > 0. */
void cvy_dw_aim_join(cvy_dw_join *join, int64_t first, int64_t end);

/* All that follows a plain kernel with `slices`, whose partial sums start the workspace: the bias's
 * pass, which has been planned if the layer has one, and a join if either has several slices. */
convoy_status cvy_dw_find_finish(const cvy_dw_layer *layer, int slices, cvy_dw_bias *bias,
                                 cvy_dw_join *join, const cvy_device *device, cvy_reason *why);
convoy_status cvy_dw_finish(const cvy_dw_bias *bias, const cvy_dw_join *join,
                            const cvy_device *device, const cvy_args *args, float *bias_sums,
                            cvy_reason *why);

static inline bool cvy_dw_joins(const cvy_dw_join *join)
{
    return join->call.launch.grid[0] > 0;
}

double cvy_dw_join_seconds(const cvy_gpu *gpu, double weights, int slices);

#endif
