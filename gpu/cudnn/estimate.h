/* How long cuDNN takes, from its efficiency on each kind of layer. */
#ifndef CVY_GPU_CUDNN_ESTIMATE_H
#define CVY_GPU_CUDNN_ESTIMATE_H

#include "gpu/cudnn/engine.h"

double cvy_cudnn_seconds(const cvy_problem *p, const cvy_cudnn_layer *layer,
                         const cvy_cudnn_config *config, const cvy_gpu *gpu);

#endif
