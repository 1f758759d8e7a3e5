/* The definition of each activation, and of the prologue. */
#include "ref/activation.h"

#include <float.h>

#include "core/element.h"
#include "core/problem.h"

#define ACTIVATION_UNITS 8.0 /* of a polynomial or a hardware approximation */
#define STEEPEST_SMOOTH 1.13 /* the largest slope of GELU, and above those of SiLU and Mish */

double cvy_type_unit(convoy_dtype dtype)
{
    return dtype == CONVOY_F32 ? CVY_UNIT : dtype == CONVOY_F16 ? 0x1p-11 : 0x1p-8;
}

static double activate(convoy_act act, double alpha, double v)
{
    switch (act) {
    case CONVOY_ACT_RELU:
        return v < 0 ? 0 : v;
    case CONVOY_ACT_RELU6:
        return v < 0 ? 0 : v > 6 ? 6 : v;
    case CONVOY_ACT_LEAKY_RELU:
    case CONVOY_ACT_PRELU:
        return v < 0 ? v * alpha : v;
    case CONVOY_ACT_GELU:
        return v == -INFINITY ? 0 : v * erfc(-v * M_SQRT1_2) / 2;
    case CONVOY_ACT_SILU:
        return v == -INFINITY ? 0 : v / (1 + exp(-v));
    case CONVOY_ACT_SIGMOID:
        return 1 / (1 + exp(-v));
    case CONVOY_ACT_TANH:
        return tanh(v);
    case CONVOY_ACT_GELU_TANH: /* (1 + tanh(z)) / 2 is the sigmoid of 2 z, which does not cancel */
        return v == -INFINITY ? 0 : v / (1 + exp(-2 * sqrt(M_2_PI) * (v + 0.044715 * v * v * v)));
    case CONVOY_ACT_HARDSWISH:
        return v < -3 ? 0 : v > 3 ? v : v * (v + 3) / 6;
    case CONVOY_ACT_HARDSIGMOID:
        return v < -3 ? 0 : v > 3 ? 1 : (v + 3) / 6;
    case CONVOY_ACT_ELU:
        return v < 0 ? alpha * expm1(v) : v;
    case CONVOY_ACT_MISH:
        return v == -INFINITY ? 0 : v * tanh(log1p(exp(v)));
    default:
        return v;
    }
}

double cvy_reference_activate(const convoy_problem *p, double alpha, double v)
{
    if (p->act == CONVOY_ACT_CLIP)
        return v < p->clip_min ? p->clip_min : v > p->clip_max ? p->clip_max : v;
    return activate(p->act, alpha, v);
}

double cvy_steepest_slope(convoy_act act, double alpha)
{
    switch (act) {
    case CONVOY_ACT_LEAKY_RELU:
    case CONVOY_ACT_PRELU:
    case CONVOY_ACT_ELU:
        return fmax(1, fabs(alpha));
    case CONVOY_ACT_HARDSWISH:
        return 1.5;
    case CONVOY_ACT_HARDSIGMOID:
        return 1.0 / 6;
    case CONVOY_ACT_GELU_TANH:
    case CONVOY_ACT_MISH:
    case CONVOY_ACT_GELU:
    case CONVOY_ACT_SILU:
        return STEEPEST_SMOOTH;
    case CONVOY_ACT_SIGMOID:
        return 0.25;
    default:
        return 1;
    }
}

static bool is_smooth(convoy_act act)
{
    return !cvy_act_is_piecewise(act) && act != CONVOY_ACT_PRELU;
}

double cvy_smooth_error_scale(convoy_act act, double alpha, double argument)
{
    if (!is_smooth(act))
        return 0;
    if (cvy_act_is_gated(act))
        return isfinite(argument) ? fabs(argument) : 1;
    return act == CONVOY_ACT_ELU ? fabs(alpha) : 1;
}

double cvy_activation_bound(convoy_act act, double alpha, convoy_dtype dtype, double argument,
                            double value)
{
    if (!is_smooth(act))
        return cvy_act_clamps(act) ? 0 : CVY_UNIT * fabs(value);
    return cvy_type_unit(dtype) * fabs(value) +
           ACTIVATION_UNITS * CVY_UNIT * cvy_smooth_error_scale(act, alpha, argument);
}

static double rounded(convoy_dtype dtype, double value)
{
    const float wide = (float)value;
    return dtype == CONVOY_F16    ? cvy_from_f16(cvy_to_f16(wide))
           : dtype == CONVOY_BF16 ? cvy_from_bf16(cvy_to_bf16(wide))
                                  : wide;
}

/* The product and the sum may each be rounded, so where they cancel the error follows the product.
 * That error may carry the result over to a neighbouring number of x's type. */
cvy_input cvy_reference_prologue(const convoy_problem *p, double scale, double x, double bias)
{
    const convoy_act act = p->pre_act;
    const double argument = scale * x + bias, exact = activate(act, p->pre_alpha, argument);
    const double value = rounded(p->dtype, exact);
    if (!isfinite(argument))
        return (cvy_input){value, argument < 0 && cvy_act_is_gated(act) ? INFINITY : 0};
    const double slip = CVY_UNIT * (p->pre_scale * fabs(scale * x) + p->pre_bias * fabs(argument));
    const bool flat = cvy_act_clamps(act) && activate(act, 0, argument - slip) == exact &&
                      activate(act, 0, argument + slip) == exact;
    if (flat)
        return (cvy_input){value, 0};
    const double error = slip * cvy_steepest_slope(act, p->pre_alpha) +
                         cvy_activation_bound(act, p->pre_alpha, p->dtype, argument, exact) +
                         (is_smooth(act) ? FLT_MIN : 0);
    const double low = rounded(p->dtype, exact - error), high = rounded(p->dtype, exact + error);
    return (cvy_input){value, low == high ? 0 : fmax(value - low, high - value)};
}
