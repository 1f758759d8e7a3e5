/* The activations, and the whole epilogue for kernels that need no special form of it. NaN passes
 * through all of them, and the error is a few ulp of the larger of input and output. */
#ifndef CVY_GPU_COMMON_EPILOGUE_CUH
#define CVY_GPU_COMMON_EPILOGUE_CUH

#include "core/capabilities.h"
#include "gpu/common/element.cuh"

/* A kernel that has no register to spare defines this first, and its solver states the same set. */
#ifndef CVY_ACTS
#define CVY_ACTS CVY_KERNEL_ACTS
#endif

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
CVY_DEVICE float cvy_elu_or_mish(float x, convoy_act act, float alpha)
{
    const float e = cvy_exp2(CVY_LOG2_E * fminf(x, 20.0f)), n = e * (e + 2.0f);
    if (act == CONVOY_ACT_ELU)
        return x < 0.0f ? alpha * (e - 1.0f) : x;
    return x > 20.0f ? x : x * __fdividef(n, n + 2.0f);
}

template <int N, typename F> CVY_DEVICE void cvy_map(float (&v)[N], F f)
{
    CVY_UNROLL
    for (int i = 0; i < N; i++)
        v[i] = f(v[i]);
}

/* Branches once for all N values. Each value adds about 70 instructions of code. */
template <int N> CVY_DEVICE void cvy_activate(float (&v)[N], convoy_act act, float alpha)
{
    if (act == CONVOY_ACT_NONE)
        return;
    if (act == CONVOY_ACT_RELU)
        cvy_map(v, [](float x) { return cvy_max_nan(x, 0.0f); });
    else if (act == CONVOY_ACT_RELU6)
        cvy_map(v, [](float x) { return cvy_min_nan(cvy_max_nan(x, 0.0f), 6.0f); });
    else if (act == CONVOY_ACT_LEAKY_RELU)
        cvy_map(v, [=](float x) { return x < 0.0f ? alpha * x : x; });
    else if (act == CONVOY_ACT_GELU)
        cvy_map(v, [](float x) { return cvy_gelu(x); });
    else if (act == CONVOY_ACT_TANH)
        cvy_map(v, [](float x) { return tanhf(x); });
    else if (CVY_ACTS == CVY_BASIC_ACTS || act == CONVOY_ACT_SILU || act == CONVOY_ACT_SIGMOID)
        cvy_map(v, [=](float x) { return (act == CONVOY_ACT_SILU ? x : 1.0f) * cvy_sigmoid(x); });
    else if (act == CONVOY_ACT_HARDSWISH || act == CONVOY_ACT_HARDSIGMOID)
        cvy_map(v, [=](float x) {
            const float gate = cvy_min_nan(cvy_max_nan(fmaf(x, 1.0f / 6, 0.5f), 0.0f), 1.0f);
            return (act == CONVOY_ACT_HARDSWISH ? x : 1.0f) * gate;
        });
    else if (act == CONVOY_ACT_GELU_TANH) /* (1 + tanh(z)) / 2 is the sigmoid of 2 z */
        cvy_map(v, [](float x) {
            return x * cvy_sigmoid(x * fmaf(x * x, 0.0713548163f, 1.59576912f));
        });
    else
        cvy_map(v, [=](float x) { return cvy_elu_or_mish(x, act, alpha); });
}

CVY_DEVICE float cvy_activate(float x, convoy_act act, float alpha)
{
    float v[1] = {x};
    cvy_activate(v, act, alpha);
    return v[0];
}

#endif
