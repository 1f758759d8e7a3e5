/* A layer's prologue and epilogue as kernels take them. gpu/common/prologue.cuh and epilogue.cuh
 * apply them. */
#ifndef CVY_GPU_FUSION_H
#define CVY_GPU_FUSION_H

#include "core/capabilities.h"

typedef struct cvy_gpu_activation {
    unsigned act; /* as a set: 1 << act. The empty set is none too */
    float alpha;
    float low, high;    /* of an activation that clamps; otherwise infinite */
    const float *slope; /* of PReLU, for each channel */
} cvy_gpu_activation;

/* What the layer lacks is NULL. */
typedef struct cvy_gpu_epilogue {
    const float *scale, *bias;
    const void *residual;
    cvy_gpu_activation activation;
} cvy_gpu_epilogue;

/* A prologue is unrolled into a kernel's main loop, so kernels hold only the activations that
 * networks put before a layer. Any other gets a pass of its own. All of these keep a zero. */
enum {
    CVY_GPU_PROLOGUE_ACTS = 1 << CONVOY_ACT_NONE | 1 << CONVOY_ACT_RELU |
                            1 << CONVOY_ACT_LEAKY_RELU | 1 << CONVOY_ACT_SILU
};

typedef struct cvy_gpu_prologue {
    bool present, affine; /* the latter: it has a scale or a bias */
    int32_t image_stride;
    const float *scale, *bias;
    cvy_gpu_activation activation;
} cvy_gpu_prologue;

/* Of some of the pixels of one image and channel. All zero where there are none. */
typedef struct __attribute__((aligned(16))) cvy_partial_moments {
    double mean;
    float variance;
    int32_t count;
} cvy_partial_moments;

#ifndef __cplusplus
struct cvy_args;

cvy_gpu_epilogue cvy_gpu_epilogue_of(const cvy_epilogue *e, const struct cvy_args *args);
cvy_gpu_prologue cvy_gpu_prologue_of(const cvy_prologue *pre, const struct cvy_args *args);

/* True for a problem without a prologue too. */
bool cvy_gpu_fuses_prologue(const cvy_problem *p, cvy_reason *why);

static inline cvy_gpu_activation cvy_gpu_activation_of(const cvy_epilogue *e, const float *slope)
{
    return (cvy_gpu_activation){1u << e->act, e->alpha, cvy_clamp_low(e), cvy_clamp_high(e), slope};
}
#endif

#endif
