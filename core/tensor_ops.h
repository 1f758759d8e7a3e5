/* What each device computes between layers: element-wise passes, norms and folded constants.
 * No call allocates, and no result depends on the thread count. On a GPU each queues its work. */
#ifndef CVY_CORE_TENSOR_OPS_H
#define CVY_CORE_TENSOR_OPS_H

#include "core/device.h"

typedef struct cvy_extent {
    int64_t batch, channels, size[CVY_AXES];
} cvy_extent;

/* A tensor that is read may have strides of 0. */
typedef struct cvy_tensor {
    void *data;
    convoy_dtype dtype;
    cvy_strides strides;
} cvy_tensor;

/* y = act((scale[i] * x + bias[i]) * factor + residual) in f32, where i = n * image_stride + c.
 * With an empty epilogue and no factor it converts a layout or a type. x, the factor or the
 * residual may be y itself. */
typedef struct cvy_elementwise {
    cvy_extent extent;
    cvy_tensor x, factor, residual, y; /* factor.data is NULL where there is none */
    cvy_epilogue epilogue;
    const float *scale, *bias, *slope; /* slope[c] */
    int64_t image_stride;
} cvy_elementwise;

/* For each image and channel of x, the mean and the variance about it, as a layer's statistics.
 * A large mean costs the variance no accuracy. */
typedef struct cvy_moments {
    cvy_extent extent;
    cvy_tensor x;
    float *statistics;
    void *workspace; /* moments_workspace() bytes, aligned to 256 */
} cvy_moments;

/* Turns statistics into the N x C scales and biases of a group norm, for a prologue. */
typedef struct cvy_norm_factors {
    int64_t batch, channels, groups;
    const float *statistics;
    const float *gamma, *beta; /* either may be NULL */
    float epsilon;
    float *scale, *bias;
} cvy_norm_factors;

/* A layer or RMS norm of each pixel over its channels: y = act(scale[c] * norm(x) + bias[c]).
 * The epilogue has no residual. x may be y itself. */
typedef struct cvy_channel_norm {
    cvy_extent extent;
    cvy_tensor x, y;
    bool centred; /* false for an RMS norm */
    float epsilon;
    cvy_epilogue epilogue;
    const float *scale, *bias, *slope;
} cvy_channel_norm;

struct cvy_formula; /* core/formula.h */

typedef struct cvy_tensor_ops {
    convoy_status (*elementwise)(const cvy_device *d, const cvy_elementwise *op, void *stream,
                                 cvy_reason *why);
    size_t (*moments_workspace)(const cvy_extent *extent);
    convoy_status (*moments)(const cvy_device *d, const cvy_moments *op, void *stream,
                             cvy_reason *why);
    convoy_status (*norm_factors)(const cvy_device *d, const cvy_norm_factors *op, void *stream,
                                  cvy_reason *why);
    convoy_status (*channel_norm)(const cvy_device *d, const cvy_channel_norm *op, void *stream,
                                  cvy_reason *why);
    /* Evaluates formulas that do not read one another's results. `formulas` is in host memory. */
    convoy_status (*fold)(const cvy_device *d, const struct cvy_formula *formulas, int count,
                          void *stream, cvy_reason *why);
} cvy_tensor_ops;

#endif
