/* One run of a cuDNN plan: conversions, the engine, and the pass after it. */
#ifndef CVY_GPU_CUDNN_RUN_H
#define CVY_GPU_CUDNN_RUN_H

#include "core/tensor_ops.h"
#include "gpu/cudnn/engine.h"

enum { CVY_CUDNN_MAX_STEPS = 6 };

typedef struct cvy_cudnn_schedule {
    int count, engine_step;
    cvy_elementwise passes[CVY_CUDNN_MAX_STEPS]; /* by step; the engine's is unused */
    void *tensors[CVY_CUDNN_ROLES], *workspace;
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
