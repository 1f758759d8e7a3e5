/* The GPU's epilogue, for N sums in a thread's registers:
 *
 *     v[i] = act(scale[k] * v[i] + bias[k] + residual)        k = channel_of(i)
 *
 * A kernel says where its values lie, by channel_of() and by add_residual(v). */
#ifndef CVY_GPU_COMMON_EPILOGUE_CUH
#define CVY_GPU_COMMON_EPILOGUE_CUH

#include "gpu/common/activation.cuh"

/* x is the scale, and y the bias. */
CVY_DEVICE float2 cvy_factors_of(const cvy_gpu_epilogue &e, int64_t channel)
{
    return {e.scale ? e.scale[channel] : 1.0f, e.bias ? e.bias[channel] : 0.0f};
}

/* For a kernel that loads the factors early, and has applied them. */
template <int N, typename C, typename R>
CVY_DEVICE void cvy_complete_epilogue(float (&v)[N], const cvy_gpu_epilogue &e, C channel_of,
                                      R add_residual)
{
    if (e.residual)
        add_residual(v);
    cvy_activate(v, e.activation, channel_of);
}

template <int N, typename C, typename R>
CVY_DEVICE void cvy_apply_epilogue(float (&v)[N], const cvy_gpu_epilogue &e, C channel_of,
                                   R add_residual)
{
    CVY_UNROLL
    for (int i = 0; i < N; i++) {
        const float2 factors = cvy_factors_of(e, channel_of(i));
        v[i] = fmaf(v[i], factors.x, factors.y);
    }
    cvy_complete_epilogue(v, e, channel_of, add_residual);
}

#endif
