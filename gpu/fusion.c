/* Binds a run's tensors to the prologue and the epilogue of a kernel. */
#include "gpu/fusion.h"

#include "core/solver.h"

cvy_gpu_epilogue cvy_gpu_epilogue_of(const cvy_epilogue *e, const cvy_args *args)
{
    return (cvy_gpu_epilogue){args->scale, args->bias, args->residual,
                              cvy_gpu_activation_of(e, args->slope)};
}

cvy_gpu_prologue cvy_gpu_prologue_of(const cvy_prologue *pre, const cvy_args *args)
{
    const cvy_epilogue activation = {.act = pre->act, .alpha = pre->alpha};
    return (cvy_gpu_prologue){
        .present = cvy_has_prologue(pre),
        .affine = pre->scale || pre->bias,
        .image_stride = (int32_t)pre->image_stride,
        .scale = args->pre_scale,
        .bias = args->pre_bias,
        .activation = cvy_gpu_activation_of(&activation, NULL),
    };
}

bool cvy_gpu_fuses_prologue(const cvy_problem *p, cvy_reason *why)
{
    if (!(CVY_GPU_PROLOGUE_ACTS >> p->prologue.act & 1))
        return cvy_decline(why, "pre_act is none of relu, leaky_relu and silu");
    if (p->batch * p->prologue.image_stride > INT32_MAX)
        return cvy_decline(why, "the prologue has over 2^31 scales");
    return true;
}
