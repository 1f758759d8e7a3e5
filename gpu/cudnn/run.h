/* One run of a cuDNN plan: conversions, the engine, and the pass after it. */
#ifndef CVY_GPU_CUDNN_RUN_H
#define CVY_GPU_CUDNN_RUN_H

#include "core/tensor_ops.h"
#include "gpu/cudnn/engine.h"

enum { CVY_CUDNN_MAX_STEPS = 6 };

/* What a step does. A pass is also how cuDNN's tensors are converted. */
typedef enum cvy_cudnn_action {
    CVY_CUDNN_PASS,
    CVY_CUDNN_ENGINE,
    CVY_CUDNN_CLEAR_DY,
    CVY_CUDNN_SUM_BIAS
} cvy_cudnn_action;

typedef struct cvy_cudnn_schedule {
    int count;
    cvy_cudnn_action actions[CVY_CUDNN_MAX_STEPS];
    cvy_elementwise passes[CVY_CUDNN_MAX_STEPS]; /* of the steps that are passes */
    void *tensors[CVY_CUDNN_ROLES];
    cvy_args args;
    float *bias_sums;
} cvy_cudnn_schedule;

/* The steps depend on how the tensors are aligned, and on whether the residual is y. */
void cvy_cudnn_arrange(const cvy_plan *plan, const cvy_args *args, cvy_cudnn_schedule *schedule);
/* The plan's device must be current. */
convoy_status cvy_cudnn_step(const cvy_plan *plan, const cvy_cudnn_schedule *schedule, int step,
                             void *stream, cvy_reason *why);

/* The solver's calls. plan->state is a cvy_cudnn_engine. */
convoy_status cvy_cudnn_pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                             cvy_reason *why);
convoy_status cvy_cudnn_run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why);

#endif
