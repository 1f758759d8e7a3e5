/* The GPU's prologue, for N inputs in a thread's registers. The kernel rounds the results to x's
 * type, and keeps its padding zero. */
#ifndef CVY_GPU_COMMON_PROLOGUE_CUH
#define CVY_GPU_COMMON_PROLOGUE_CUH

#include "gpu/common/activation.cuh"

/* x is the scale, and y the bias. A channel past the end holds zeros, and keeps them. */
CVY_DEVICE float2 cvy_factors_of(const cvy_gpu_prologue &pre, int image, int channel, bool exists)
{
    const int first = image * pre.image_stride;
    return {pre.scale && exists ? (pre.scale + first)[channel] : 1.0f,
            pre.bias && exists ? (pre.bias + first)[channel] : 0.0f};
}

template <int N, typename F>
CVY_DEVICE void cvy_apply_prologue(float (&v)[N], const cvy_gpu_prologue &pre, F factors_of)
{
    if (pre.affine) {
        CVY_UNROLL
        for (int i = 0; i < N; i++) {
            const float2 factors = factors_of(i);
            v[i] = fmaf(v[i], factors.x, factors.y);
        }
    }
    cvy_activate<CVY_GPU_PROLOGUE_ACTS>(v, pre.activation);
}

/* The same for N elements of type T that lie in words as they do in memory. */
template <typename T, int N, typename F>
CVY_DEVICE void cvy_apply_prologue_to_words(uint32_t *words, const cvy_gpu_prologue &pre,
                                            F factors_of)
{
    float v[N];
    CVY_UNROLL
    for (int i = 0; i < N; i++)
        v[i] = cvy_element_of<T>(words, i);
    cvy_apply_prologue(v, pre, factors_of);
    cvy_narrow_into<T, N>(words, v);
}

#endif
