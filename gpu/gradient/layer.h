/* A weight gradient as one sum, for plain and transposed layers alike:
 *
 *     dw[g, k, c, t] = sum over positions q of a[g, k, q] * b[g, c, q * stride + t * dilation -
 * pad]
 *
 * a is dy and b is x. In a transposed layer they change places. */
#ifndef CVY_GPU_GRADIENT_LAYER_H
#define CVY_GPU_GRADIENT_LAYER_H

#include "core/solver.h"

/* The batch is an axis too, with one tap. Axes of size 1 come first, so the last is the innermost
 * that has any length, and the first never has taps. */
enum { CVY_DW_AXES = 4, CVY_DW_INNER = CVY_DW_AXES - 1 };

enum { CVY_DW_A, CVY_DW_B, CVY_DW_OPERANDS };

typedef struct cvy_dw_tensor {
    int64_t channels; /* of one group */
    int64_t channel_stride, size[CVY_DW_AXES], stride[CVY_DW_AXES];
} cvy_dw_tensor;

typedef struct cvy_dw_layer {
    convoy_dtype dtype;
    convoy_pad_mode pad_mode; /* of b */
    bool transposed, bias;
    int64_t groups;
    cvy_dw_tensor tensor[CVY_DW_OPERANDS];
    int kernel[CVY_DW_AXES], stride[CVY_DW_AXES], dilation[CVY_DW_AXES], pad[CVY_DW_AXES];
    struct {
        int64_t origin, group, k, c, tap[CVY_DW_AXES];
    } w;
} cvy_dw_layer;

typedef struct cvy_dw_buffers {
    const void *tensor[CVY_DW_OPERANDS];
    void *dw;
    float *dbias;
} cvy_dw_buffers;

/* Merges the axes that have one tap and no gaps. */
cvy_dw_layer cvy_dw_layer_of(const cvy_problem *p);

cvy_dw_buffers cvy_dw_buffers_of(const cvy_dw_layer *layer, const cvy_args *args);

int64_t cvy_dw_positions(const cvy_dw_tensor *tensor);
int64_t cvy_dw_taps(const cvy_dw_layer *layer);
int64_t cvy_dw_weights(const cvy_dw_layer *layer);

/* Whether every run of `elements` along an axis, or along the channels for an axis of -1, starts
 * at a multiple of that many elements, lies together and lies within the tensor. */
bool cvy_dw_comes_in_runs(const cvy_dw_tensor *tensor, int64_t groups, int axis, int elements);

/* The most workspace that a candidate may take. */
size_t cvy_gradient_room(const cvy_request *request);

#endif
