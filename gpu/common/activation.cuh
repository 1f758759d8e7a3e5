/* The activations. NaN passes through all of them, and the error is a few ulp of the larger of
 * input and output. A new one is a case in cvy_activate_rare(). */
#ifndef CVY_GPU_COMMON_ACTIVATION_CUH
#define CVY_GPU_COMMON_ACTIVATION_CUH

#include "gpu/common/element.cuh"
#include "gpu/fusion.h"

/* Tests of bits stay in the order written. Comparisons would become a jump table, which takes a
 * lone warp several times as long. */
template <typename... Acts> CVY_DEVICE bool cvy_act_is(const cvy_gpu_activation &a, Acts... acts)
{
    return a.act & ((1u << acts) | ...);
}

/* Unlike fmaxf and fminf, these give NaN if either argument is. */
CVY_DEVICE float cvy_max_nan(float a, float b)
{
#if __CUDA_ARCH__ >= 800
    float most;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(most) : "f"(a), "f"(b));
    return most;
#else
    return a > b || a != a ? a : b;
#endif
}

CVY_DEVICE float cvy_min_nan(float a, float b)
{
#if __CUDA_ARCH__ >= 800
    float least;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
    return least;
#else
    return a < b || a != a ? a : b;
#endif
}

constexpr float CVY_LOG2_E = 1.44269504f;

CVY_DEVICE float cvy_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

CVY_DEVICE float cvy_sigmoid(float x)
{
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1.0f + cvy_exp2(-CVY_LOG2_E * x)));
    return inverse;
}

/* The polynomial is a minimax fit to log2 of the normal distribution's tail beyond |x|. It costs
 * half of erff, and does not cancel for negative x. */
CVY_DEVICE float cvy_gelu(float x)
{
    const float t = fabsf(x);
    float p = -8.45958709e-07f;
    p = fmaf(p, t, 1.49116304e-05f);
    p = fmaf(p, t, -6.92906033e-05f);
    p = fmaf(p, t, -4.13211412e-04f);
    p = fmaf(p, t, 7.40487315e-03f);
    p = fmaf(p, t, -5.27103469e-02f);
    p = fmaf(p, t, -4.59147930e-01f);
    p = fmaf(p, t, -1.15111065e+00f);
    const float tail = cvy_exp2(fmaf(p, t, -1.0f));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

/* With e = e^x, Mish's tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2). */
CVY_DEVICE float cvy_elu_or_mish(float x, const cvy_gpu_activation &a)
{
    const float e = cvy_exp2(CVY_LOG2_E * fminf(x, 20.0f)), n = e * (e + 2.0f);
    const float elu = x < 0.0f ? a.alpha * (e - 1.0f) : x;
    const float mish = x > 20.0f ? x : x * __fdividef(n, n + 2.0f);
    return cvy_act_is(a, CONVOY_ACT_ELU) ? elu : mish;
}

template <int N, typename F> CVY_DEVICE void cvy_map(float (&v)[N], F f)
{
    CVY_UNROLL
    for (int i = 0; i < N; i++)
        v[i] = f(v[i]);
}

template <int N> CVY_DEVICE void cvy_activate_rare(float (&v)[N], const cvy_gpu_activation &a)
{
    if (cvy_act_is(a, CONVOY_ACT_HARDSWISH, CONVOY_ACT_HARDSIGMOID))
        cvy_map(v, [&](float x) {
            const float gate = cvy_min_nan(cvy_max_nan(fmaf(x, 1.0f / 6, 0.5f), 0.0f), 1.0f);
            return (cvy_act_is(a, CONVOY_ACT_HARDSWISH) ? x : 1.0f) * gate;
        });
    else if (cvy_act_is(a, CONVOY_ACT_GELU_TANH)) /* (1 + tanh(z)) / 2 is the sigmoid of 2 z */
        cvy_map(v, [](float x) {
            return x * cvy_sigmoid(x * fmaf(x * x, 0.0713548163f, 1.59576912f));
        });
    else if (cvy_act_is(a, CONVOY_ACT_SIGMOID))
        cvy_map(v, [](float x) { return cvy_sigmoid(x); });
    else if (cvy_act_is(a, CONVOY_ACT_TANH))
        cvy_map(v, [](float x) { return tanhf(x); });
    else
        cvy_map(v, [&](float x) { return cvy_elu_or_mish(x, a); });
}

/* Calls f on one quarter of v after another, in a loop that is not unrolled. Registers cannot be
 * indexed, so the values rotate past f. That takes four moves a value, and saves three quarters of
 * f's code and of its registers. */
template <int N, typename F> CVY_DEVICE void cvy_by_quarters(float (&v)[N], F f)
{
    constexpr int TURNS = N % 4 == 0 ? 4 : 1, PART = N / TURNS;
    CVY_NO_UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        float part[PART];
        CVY_UNROLL
        for (int i = 0; i < PART; i++)
            part[i] = v[i];
        f(part);
        CVY_UNROLL
        for (int i = 0; i < N; i++)
            v[i] = i + PART < N ? v[(i + PART) % N] : part[i % PART];
    }
}

/* Holds only the code for the set ACTS, and branches once for all N values. Only PReLU calls
 * channel_of(i), which must be a channel that exists. */
template <unsigned ACTS = CVY_ALL_ACTS, int N, typename C>
CVY_DEVICE void cvy_activate(float (&v)[N], const cvy_gpu_activation &a, C channel_of)
{
    const auto is = [&](auto... acts) { return a.act & ACTS & ((1u << acts) | ...); };
    if ((ACTS & 1u << CONVOY_ACT_NONE) && a.act <= 1u << CONVOY_ACT_NONE)
        return;
    if (is(CONVOY_ACT_RELU)) {
        cvy_map(v, [](float x) { return cvy_max_nan(x, 0.0f); });
    } else if (is(CONVOY_ACT_SILU)) {
        cvy_map(v, [](float x) { return x * cvy_sigmoid(x); });
    } else if (is(CONVOY_ACT_LEAKY_RELU)) {
        cvy_map(v, [&](float x) { return x < 0.0f ? a.alpha * x : x; });
    } else if (is(CONVOY_ACT_GELU)) {
        cvy_map(v, [](float x) { return cvy_gelu(x); });
    } else if (is(CONVOY_ACT_RELU6, CONVOY_ACT_CLIP)) {
        cvy_map(v, [&](float x) { return cvy_min_nan(cvy_max_nan(x, a.low), a.high); });
    } else if (__builtin_expect(is(CONVOY_ACT_PRELU), 0)) {
        CVY_UNROLL
        for (int i = 0; i < N; i++) {
            const float slope = a.slope[channel_of(i)];
            v[i] = v[i] < 0.0f ? slope * v[i] : v[i];
        }
    } else if constexpr ((ACTS & CVY_KERNEL_ACTS) == CVY_KERNEL_ACTS) {
        cvy_by_quarters(v, [&](auto &part) { cvy_activate_rare(part, a); });
    }
}

template <unsigned ACTS, int N>
CVY_DEVICE void cvy_activate(float (&v)[N], const cvy_gpu_activation &a)
{
    static_assert(!(ACTS & 1u << CONVOY_ACT_PRELU), "PReLU needs the channels");
    cvy_activate<ACTS>(v, a, [](int) { return 0; });
}

#endif
