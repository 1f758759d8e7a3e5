/* A layer as a graph of cuDNN's operations. */
#ifndef CVY_GPU_CUDNN_GRAPH_H
#define CVY_GPU_CUDNN_GRAPH_H

#include "gpu/cudnn/backend.h"
#include "gpu/cudnn/route.h"

/* Each is also the id of its tensor in the graph. Gradients take their tensors' places. */
typedef enum cvy_cudnn_role {
    CVY_CUDNN_X,
    CVY_CUDNN_W,
    CVY_CUDNN_Y,
    CVY_CUDNN_RESIDUAL,
    CVY_CUDNN_POOLED_X, /* x and y themselves, for a max pooling's gradient */
    CVY_CUDNN_POOLED_Y,
    CVY_CUDNN_SCALE,
    CVY_CUDNN_BIAS,
    CVY_CUDNN_ROLES
} cvy_cudnn_role;

enum { CVY_CUDNN_ALIGNMENT = 16, CVY_CUDNN_MAX_OPERATIONS = 5 };

cudnnDataType_t cvy_cudnn_type(convoy_dtype dtype);

/* Writes the finalized operations in order, and returns how many. This needs no GPU. */
int cvy_cudnn_operations(cvy_cudnn_objects *o, const cvy_problem *p, const cvy_cudnn_layer *layer,
                         cvy_cudnn_object operations[CVY_CUDNN_MAX_OPERATIONS]);

cvy_cudnn_object cvy_cudnn_graph(cvy_cudnn_objects *o, const cvy_problem *p,
                                 const cvy_cudnn_layer *layer, cudnnHandle_t handle);

#endif
