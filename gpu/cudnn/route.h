/* The ways of putting a problem to cuDNN, as plain arithmetic. */
#ifndef CVY_GPU_CUDNN_ROUTE_H
#define CVY_GPU_CUDNN_ROUTE_H

#include "core/solver.h"

typedef struct cvy_cudnn_route {
    bool channels_last; /* of the tensors that cuDNN sees; the caller's are converted if need be */
    bool fused;         /* the epilogue is part of cuDNN's graph, not a pass after it */
    /* Most engines pad both ends of an axis alike. With this, cuDNN does so and computes a larger
     * output, of which the pass after it takes y's part. A gradient's dy is filled up with zeros.
     */
    bool cropped;
    bool legacy; /* the older pooling calls, which take layouts that no graph engine does */
} cvy_cudnn_route;

/* A dense tensor. */
typedef struct cvy_cudnn_tensor {
    int64_t outer, channels, size[CVY_AXES];
    cvy_strides strides;
    size_t bytes;
} cvy_cudnn_tensor;

/* What cuDNN is asked to compute on a route. */
typedef struct cvy_cudnn_layer {
    cvy_cudnn_route route;
    int first_axis; /* cuDNN has no 1D layers, so there are at least two axes */
    bool flip;
    cvy_cudnn_tensor x, w, y;
    int64_t pad[CVY_AXES], pad_end[CVY_AXES];
    int64_t crop; /* the element of cuDNN's output at which y starts */
    bool x_suits, w_suits, y_suits, residual_suits; /* the caller's tensor lies as cuDNN's does */
    cvy_strides given_w;
} cvy_cudnn_layer;

/* False where the route cannot serve the problem, or adds nothing to a simpler one. */
bool cvy_cudnn_lay_out(const cvy_problem *p, const convoy_problem *given, cvy_cudnn_route route,
                       cvy_cudnn_layer *layer);

static inline bool cvy_has_epilogue(const cvy_epilogue *e)
{
    return e->scale || e->bias || e->residual || e->act != CONVOY_ACT_NONE;
}

/* cuDNN's three operations on a convolution. A transposed layer is the gradient of one's data. */
typedef enum cvy_cudnn_operation {
    CVY_CUDNN_FORWARD,
    CVY_CUDNN_BACKWARD_DATA,
    CVY_CUDNN_BACKWARD_FILTER
} cvy_cudnn_operation;

static inline cvy_cudnn_operation cvy_cudnn_operation_of(const cvy_problem *p)
{
    if (p->pass == CONVOY_PASS_DW)
        return CVY_CUDNN_BACKWARD_FILTER;
    return (p->op == CONVOY_OP_TRANSPOSED) != (p->pass == CONVOY_PASS_DX) ? CVY_CUDNN_BACKWARD_DATA
                                                                          : CVY_CUDNN_FORWARD;
}

/* A max pooling's gradient needs x and y. */
static inline bool cvy_cudnn_pools_again(const cvy_problem *p)
{
    return p->op == CONVOY_OP_MAXPOOL && p->pass == CONVOY_PASS_DX;
}

static inline bool cvy_is_depthwise(const cvy_problem *p)
{
    return p->groups > 1 && p->in_channels == 1;
}

/* Offsets in the workspace, after the engine's own part. Engines want aligned tensors, so there is
 * room for a copy even of those that suit. */
typedef struct cvy_cudnn_workspace {
    size_t x, y, residual, scale, bias, w, pooled_x, pooled_y, bias_sums, bytes;
} cvy_cudnn_workspace;

cvy_cudnn_workspace cvy_cudnn_divide_workspace(const cvy_problem *p, const cvy_cudnn_layer *layer,
                                               size_t engine_bytes);

#endif
