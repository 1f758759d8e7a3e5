/* Where cuDNN is known to give wrong outputs on ordinary data, or to reach outside the tensors. */
#ifndef CVY_GPU_CUDNN_FAULTS_H
#define CVY_GPU_CUDNN_FAULTS_H

#include "gpu/cudnn/engine.h"

bool cvy_cudnn_is_faulty(const cvy_problem *p, const cvy_cudnn_layer *layer,
                         const cvy_cudnn_config *c);

#endif
