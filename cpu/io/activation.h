/* Activations of a vector. NaN passes through each, and an infinity gives the limit. */
#ifndef CVY_CPU_IO_ACTIVATION_H
#define CVY_CPU_IO_ACTIVATION_H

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

/* Coefficients run from the highest power down. Those below are minimax fits: see
 * fit_activations.py. */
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

#if defined(CVY_BUILD_AVX512) && defined(__AVX512F__)

/* 2^(x * factor), with a relative error of up to 2^-23 times that product. */
CVY_INLINE vec vec_exp2(vec x, float factor)
{
    static const float fraction[] = {0.00186714602f, 0.00901699651f, 0.0557999373f,
                                     0.240164443f,   0.693151312f,   1};
    const vec t = x * factor, f = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(vec_polynomial(f, fraction, CVY_COUNT(fraction)), t);
}

/* numerator / (1 + e^-x), and 0 where that divisor would overflow. One step of Newton's method
 * takes half the time of a division on Intel's cores. Without the bounds on x, e^-x or the
 * reciprocal would be subnormal, which takes those cores a hundred cycles. */
CVY_INLINE vec times_sigmoid(vec numerator, vec x)
{
    const vec divisor =
        vec_exp2(vec_at_most(vec_at_least(x, vec_splat(-87)), vec_splat(32)), -1.44269504f) + 1;
    const vec r = _mm512_rcp14_ps(divisor);
    return _mm512_maskz_mul_ps(_mm512_cmp_ps_mask(x, vec_splat(-87), _CMP_NLT_UQ), numerator,
                               vec_fma(vec_fma(-divisor, r, vec_splat(1)), r, r));
}

#else

/* 2^(x * factor), for products in [-126, 128.49], with a relative error of up to 2^-24 times that
 * product. */
CVY_INLINE vec vec_exp2(vec x, float factor)
{
    static const float fraction[] = {0.00132647425f, 0.009671518f, 0.0555073376f,
                                     0.24022242f,    0.693146978f, 1};
    const vec shifted = vec_fma(x, vec_splat(factor), vec_splat(ROUNDING_SHIFT));
    const vec f = vec_fma(x, vec_splat(factor), ROUNDING_SHIFT - shifted);
    return vec_polynomial(f, fraction, CVY_COUNT(fraction)) * shifted_to_power_of_two(shifted);
}

/* numerator / (1 + e^-x), and 0 where that divisor overflows. Only a numerator that goes with
 * such an x may be under -89. */
CVY_INLINE vec times_sigmoid(vec numerator, vec x)
{
    const vec low = vec_splat(-89);
    const vec exp = vec_exp2(vec_at_most(vec_at_least(x, low), vec_splat(32)), -1.44269504f);
    return vec_at_least(numerator, low) / (exp + 1);
}

#endif

CVY_INLINE vec vec_sigmoid(vec x)
{
    return times_sigmoid(vec_splat(1), x);
}

CVY_INLINE vec vec_silu(vec x)
{
    return times_sigmoid(x, x);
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
        5.33849403e-06f, -2.86531873e-05f, -0.000496785458f, 0.00749357932f,
        -0.0527577277f,  -0.45913663f,     -1.15111148f,     -1};
    const vec magnitude = vec_abs(x), last = vec_splat(6);
    const vec a = vec_select(vec_less(last, magnitude), vec_zero(), magnitude);
    const vec tail = vec_exp2(vec_polynomial(a, log_tail, CVY_COUNT(log_tail)), 1);
    return vec_fma(-a, tail, vec_at_least(x, vec_zero()));
}

/* (1 + tanh(z)) / 2 is the sigmoid of 2 z. */
CVY_INLINE vec vec_gelu_tanh(vec x)
{
    return times_sigmoid(x, x * vec_fma(x * x, vec_splat(0.0713548163f), vec_splat(1.59576912f)));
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

#endif
