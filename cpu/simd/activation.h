/* Activations of a vector. NaN passes through each, and an infinity gives the limit. */
#ifndef CVY_CPU_SIMD_ACTIVATION_H
#define CVY_CPU_SIMD_ACTIVATION_H

#include "core/arith.h"
#include "cpu/io/io.h"
#include "cpu/simd/vector.h"

/* Adding this to a number in [-126, 128] rounds it to an integer n, and leaves the exponent field
 * of 2^n in the low bits. */
#define ROUNDING_SHIFT (0x1.8p23f + 127)

CVY_INLINE vec shifted_to_power_of_two(vec shifted)
{
    return (vec)((uvec)shifted << 23);
}

/* Coefficients run from the highest power down. Those below are minimax fits. */
CVY_INLINE vec vec_polynomial(vec x, const float *coefficients, int count)
{
    vec sum = vec_splat(coefficients[0]);
    CVY_UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* e^x = *power * (1 + result), for -87 <= x <= 89. *power is infinite at the upper end. */
CVY_INLINE vec split_exp(vec x, vec *power)
{
    static const float series[] = {0.00138825336f, 0.00836652389f, 0.0416671998f, 0.166665436f,
                                   0.499999982f};
    const float log2_e = 1.44269504f, ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
    const vec shifted = vec_fma(x, vec_splat(log2_e), vec_splat(ROUNDING_SHIFT));
    const vec n = shifted - ROUNDING_SHIFT;
    const vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), x));
    *power = shifted_to_power_of_two(shifted);
    return vec_fma(vec_polynomial(r, series, CVY_COUNT(series)), r * r, r);
}

CVY_INLINE vec one_plus_exp(vec x)
{
    vec power;
    const vec rest = split_exp(vec_at_most(vec_at_least(x, vec_splat(-32)), vec_splat(89)), &power);
    return vec_fma(rest + 1, power, vec_splat(1));
}

CVY_INLINE vec vec_sigmoid(vec x)
{
    return 1 / one_plus_exp(-x);
}

CVY_INLINE vec vec_silu(vec x)
{
    x = vec_at_least(x, vec_splat(-89));
    return x / one_plus_exp(-x);
}

CVY_INLINE vec vec_tanh(vec x)
{
    vec power;
    const vec magnitude = vec_at_most(vec_abs(x), vec_splat(10));
    const vec rest = split_exp(magnitude + magnitude, &power);
    const vec exp_minus_one = vec_fma(rest, power, power - 1);
    return (vec)((ivec)(exp_minus_one / (exp_minus_one + 2)) | ((ivec)x & INT32_MIN));
}

/* max(x, 0) - |x| Phi(-|x|), with log2 Phi(-|x|) as a polynomial. As with erf, the error is a few
 * ulp of x, not of the far smaller result in the negative tail. */
CVY_INLINE vec vec_gelu(vec x)
{
    static const float log_tail[] = {
        4.85521041e-08f, -1.69531285e-06f, 2.13121911e-05f, -9.60400156e-05f, -0.000349751257f,
        0.00732206185f,  -0.0526547201f,   -0.459164689f,   -1.15110901f,     -1};
    static const float exp2[] = {0.000153533811f,
                                 0.00133988813f,
                                 0.00961843735f,
                                 0.0555033245f,
                                 0.240226479f,
                                 0.693147203f,
                                 1};
    const vec magnitude = vec_abs(x), last = vec_splat(12);
    const vec a = vec_select(vec_less(last, magnitude), vec_zero(), magnitude);
    const vec exponent = vec_polynomial(a, log_tail, CVY_COUNT(log_tail));
    const vec shifted = exponent + ROUNDING_SHIFT;
    const vec fraction =
        vec_polynomial(exponent - (shifted - ROUNDING_SHIFT), exp2, CVY_COUNT(exp2));
    return vec_fma(-a * fraction, shifted_to_power_of_two(shifted), vec_at_least(x, vec_zero()));
}

/* (1 + tanh(z)) / 2 is the sigmoid of 2 z. */
CVY_INLINE vec vec_gelu_tanh(vec x)
{
    x = vec_at_least(x, vec_splat(-11));
    return x / one_plus_exp(x * vec_fma(x * x, vec_splat(-0.0713548163f), vec_splat(-1.59576912f)));
}

CVY_INLINE vec vec_hardsigmoid(vec x)
{
    const vec line = vec_fma(x, vec_splat(1.0f / 6), vec_splat(0.5f));
    return vec_at_most(vec_at_least(line, vec_zero()), vec_splat(1));
}

CVY_INLINE vec vec_hardswish(vec x)
{
    return vec_at_least(x, vec_splat(-3)) * vec_hardsigmoid(x);
}

CVY_INLINE vec vec_elu(vec x, float alpha)
{
    vec power;
    const vec rest = split_exp(vec_at_most(vec_at_least(x, vec_splat(-32)), vec_zero()), &power);
    return vec_select(vec_less(x, vec_zero()), vec_fma(rest, power, power - 1) * alpha, x);
}

/* With e = e^x, tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2). */
CVY_INLINE vec vec_mish(vec x)
{
    vec power;
    x = vec_at_least(x, vec_splat(-80));
    const vec rest = split_exp(vec_at_most(x, vec_splat(20)), &power);
    const vec e = vec_fma(rest, power, power);
    return x * (vec_fma(e, e, e + e) / vec_fma(e, e + 2, vec_splat(2)));
}

CVY_INLINE vec vec_clamp(vec x, float low, float high)
{
    return vec_at_most(vec_at_least(x, vec_splat(low)), vec_splat(high));
}

CVY_INLINE vec vec_leak(vec x, vec slope)
{
    return vec_select(vec_less(x, vec_zero()), x * slope, x);
}

/* The CPU's one list of activations, applied in place to `count` vectors, a constant. A PReLU is
 * left to the caller, who knows each lane's slope. */
CVY_INLINE void vec_activate_all(vec *v, int count, const cvy_activation *a)
{
#define APPLY(formula)                                                                             \
    CVY_UNROLL                                                                                     \
    for (int i = 0; i < count; i++) {                                                              \
        const vec x = v[i];                                                                        \
        v[i] = formula;                                                                            \
    }                                                                                              \
    return
    /* clang-format off */
    switch (a->act) {
    case CONVOY_ACT_NONE:
    case CONVOY_ACT_PRELU:       return;
    case CONVOY_ACT_RELU:
    case CONVOY_ACT_RELU6:
    case CONVOY_ACT_CLIP:        APPLY(vec_clamp(x, a->low, a->high));
    case CONVOY_ACT_LEAKY_RELU:  APPLY(vec_leak(x, vec_splat(a->alpha)));
    case CONVOY_ACT_GELU:        APPLY(vec_gelu(x));
    case CONVOY_ACT_SILU:        APPLY(vec_silu(x));
    case CONVOY_ACT_SIGMOID:     APPLY(vec_sigmoid(x));
    case CONVOY_ACT_TANH:        APPLY(vec_tanh(x));
    case CONVOY_ACT_GELU_TANH:   APPLY(vec_gelu_tanh(x));
    case CONVOY_ACT_HARDSWISH:   APPLY(vec_hardswish(x));
    case CONVOY_ACT_HARDSIGMOID: APPLY(vec_hardsigmoid(x));
    case CONVOY_ACT_ELU:         APPLY(vec_elu(x, a->alpha));
    case CONVOY_ACT_MISH:        APPLY(vec_mish(x));
    }
    /* clang-format on */
#undef APPLY
}

/* Other activations leave x as it is. */
CVY_INLINE vec vec_activate_piecewise(vec x, convoy_act act, float alpha)
{
    if (act == CONVOY_ACT_RELU)
        return vec_at_least(x, vec_zero());
    if (act == CONVOY_ACT_RELU6)
        return vec_at_most(vec_at_least(x, vec_zero()), vec_splat(6));
    if (act == CONVOY_ACT_LEAKY_RELU)
        return vec_select(vec_less(x, vec_zero()), x * alpha, x);
    return x;
}

/* The rarer of the long ones, which would only swell the loops that choose at run time. */
static __attribute__((noinline, unused)) vec vec_activate_apart(vec x, convoy_act act, float alpha)
{
    if (act == CONVOY_ACT_GELU_TANH)
        return vec_gelu_tanh(x);
    return act == CONVOY_ACT_ELU ? vec_elu(x, alpha) : vec_mish(x);
}

CVY_INLINE vec vec_activate(vec x, convoy_act act, float alpha)
{
    if (cvy_act_is_piecewise(act))
        return vec_activate_piecewise(x, act, alpha);
    if (act == CONVOY_ACT_GELU)
        return vec_gelu(x);
    if (act == CONVOY_ACT_SILU)
        return vec_silu(x);
    if (act == CONVOY_ACT_HARDSWISH)
        return vec_hardswish(x);
    if (act == CONVOY_ACT_HARDSIGMOID)
        return vec_hardsigmoid(x);
    if (act == CONVOY_ACT_SIGMOID)
        return vec_sigmoid(x);
    return act == CONVOY_ACT_TANH ? vec_tanh(x) : vec_activate_apart(x, act, alpha);
}

#endif
