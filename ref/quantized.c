/* The naive reference for quantized problems. f64 holds all of their sums exactly. */
#include "ref/quantized.h"

#include <float.h>

#include "core/arith.h"
#include "core/integer.h"

#define EPILOGUE_UNITS                                                                             \
    8.0 /* of fp32: the scales' products, the conversion and three more steps                      \
         */

typedef struct {
    const cvy_reference *r;
    cvy_filter filter;
    cvy_quantized_sum sum;
} integer_summing;

static void pool_tap(void *argument, const cvy_point *input, const cvy_point *tap)
{
    (void)tap;
    integer_summing *s = argument;
    const cvy_reference *r = s->r;
    const int64_t at = cvy_point_offset(&r->x, input) + s->filter.first_channel * r->x.stride[1];
    const double x = cvy_load_number(r->inputs.x, r->dtypes[CVY_X], at) - (double)r->problem.x_zero;
    if (r->problem.op == CONVOY_OP_AVGPOOL)
        s->sum.value += x;
    else if (s->sum.terms == 0 || x > s->sum.value)
        s->sum.value = x;
    s->sum.terms++;
}

/* vpmaddubsw takes x as u8, and pairs neighbouring channels. */
static void multiply_tap(void *argument, const cvy_point *input, const cvy_point *tap)
{
    integer_summing *s = argument;
    const cvy_reference *r = s->r;
    const cvy_filter *f = &s->filter;
    const int64_t x_at = cvy_point_offset(&r->x, input) + f->first_channel * r->x.stride[1];
    const int64_t w_at = cvy_point_offset(&r->w, tap) + f->origin;
    int64_t sum = 0, weights = 0, lost = 0, pair = 0;
    for (int64_t c = 0; c < f->channels; c++) {
        const int64_t x =
            cvy_load_integer(r->inputs.x, r->dtypes[CVY_X], x_at + c * r->x.stride[1]);
        const int64_t w =
            cvy_load_integer(r->inputs.w, r->dtypes[CVY_W_TENSOR], w_at + c * f->channel_stride);
        sum += (x - r->problem.x_zero) * (w - r->problem.w_zero);
        weights += w - r->problem.w_zero;
        pair = (c % 2 ? pair : 0) + (x - cvy_integer_min(r->dtypes[CVY_X])) * w;
        lost += c % 2 ? pair - cvy_clamp(pair, INT16_MIN, INT16_MAX) : 0;
    }
    s->sum.value += (double)sum;
    s->sum.saturated += (double)(sum - lost);
    s->sum.weights += (double)weights;
    s->sum.terms += f->channels;
}

cvy_quantized_sum cvy_quantized_sum_at(const cvy_reference *r, const cvy_point *output)
{
    integer_summing s = {.r = r, .filter = cvy_reference_filter(r, output->at[1])};
    cvy_reference_taps(r, output, cvy_is_pooling(r->problem.op) ? pool_tap : multiply_tap, &s);
    if (r->problem.op == CONVOY_OP_MAXPOOL && s.sum.terms == 0)
        s.sum.value = (double)(cvy_integer_min(r->dtypes[CVY_X]) - r->problem.x_zero);
    return s.sum;
}

double cvy_quantized_filter_sum(const cvy_reference *r, int64_t k)
{
    const cvy_filter filter = cvy_reference_filter(r, k);
    cvy_view weights = r->w;
    weights.size[0] = 1;
    weights.size[1] = filter.channels;
    weights.stride[1] = filter.channel_stride;
    int64_t sum = 0;
    for (int64_t i = 0, count = cvy_view_elements(&weights); i < count; i++) {
        const cvy_point point = cvy_point_at(&weights, i);
        sum += cvy_load_integer(r->inputs.w, r->dtypes[CVY_W_TENSOR],
                                filter.origin + cvy_point_offset(&weights, &point)) -
               r->problem.w_zero;
    }
    return (double)sum;
}

/* The element of y for a value in units of y_scale. A NaN gives the lowest. */
static double quantize(const cvy_reference *r, double steps, cvy_integer_rounding rounding)
{
    const convoy_dtype dtype = r->dtypes[CVY_Y];
    const double zero = (double)r->problem.y_zero;
    if (dtype == CONVOY_F32)
        return steps;
    const double whole[] = {
        [CVY_ROUND_TO_EVEN] = rint(steps),        [CVY_ROUND_TIES_AWAY] = round(steps),
        [CVY_ROUND_TIES_UP] = floor(steps + 0.5), [CVY_ROUND_Y_TO_EVEN] = rint(steps + zero) - zero,
        [CVY_ROUND_TOWARD_ZERO] = trunc(steps),   [CVY_ROUND_DOWN] = floor(steps)};
    return fmin(fmax(whole[rounding] + zero, cvy_integer_min(dtype)), cvy_integer_max(dtype));
}

/* Every operation here is one of fp32. Integers are taken straight into units of y_scale. */
static float clamped_steps(const cvy_reference *r, float sum, float scale, float bias,
                           float residual)
{
    const convoy_problem *p = &r->problem;
    const bool integers = cvy_is_integer(p->dtype);
    const float unit = integers ? p->y_scale : 1;
    const float low = (float)cvy_reference_activation(p, -INFINITY) / unit;
    const float high = (float)cvy_reference_activation(p, INFINITY) / unit;
    float t = fmaf(sum, p->x_scale * scale / unit, bias / unit);
    if (p->residual)
        t = fmaf(residual, p->residual_scale / unit, t);
    t = t < low ? low : t > high ? high : t;
    return integers ? t : t / p->y_scale;
}

cvy_exact cvy_quantized_finish(const cvy_reference *r, const cvy_point *output,
                               cvy_quantized_sum sum, cvy_integer_rounding rounding)
{
    const convoy_problem *p = &r->problem;
    const int64_t k = output->at[1];
    if (p->sum_bias) /* it wraps, as in ONNX Runtime */
        sum.value = (int32_t)((uint32_t)(int64_t)sum.value + (uint32_t)r->inputs.sum_bias[k]);
    cvy_exact e = {.sum = {.value = sum.value, .terms = sum.terms}, .value = sum.value};
    if (r->dtypes[CVY_Y] == CONVOY_S32)
        return e;
    float narrow_sum = (float)sum.value;
    if (p->op == CONVOY_OP_AVGPOOL && sum.terms > 0) {
        const double divisor = p->count_pad ? cvy_padded_taps(r, output) : (double)sum.terms;
        narrow_sum /= (float)divisor;
        e.sum.value /= divisor;
    }
    const float scale = p->scale ? r->inputs.scale[k] : 1, bias = p->bias ? r->inputs.bias[k] : 0;
    const double residual = p->residual
                                ? cvy_load_number(r->inputs.residual, r->dtypes[CVY_RESIDUAL],
                                                  cvy_point_offset(&r->residual, output)) -
                                      (double)p->residual_zero
                                : 0;
    e.scale = (double)p->x_scale * scale;
    e.bias = bias;
    e.residual = p->residual_scale * residual;
    e.alpha = p->act == CONVOY_ACT_PRELU ? r->inputs.slope[k] : p->alpha;
    e.argument = e.scale * e.sum.value + e.bias + e.residual;
    const double steps = cvy_act_clamps(p->act)
                             ? clamped_steps(r, narrow_sum, scale, bias, (float)residual)
                             : cvy_reference_activate(p, e.alpha, e.argument) / p->y_scale;
    e.value = quantize(r, steps, rounding);
    return e;
}

cvy_comparison cvy_compare_quantized(const cvy_reference *r, bool foreign, const cvy_exact *e,
                                     double got)
{
    const convoy_problem *p = &r->problem;
    const convoy_dtype dtype = r->dtypes[CVY_Y];
    if (got == e->value || (isnan(got) && isnan(e->value)))
        return (cvy_comparison){CVY_MATCH, 0, 0};
    if (dtype == CONVOY_S32 || (!foreign && cvy_act_clamps(p->act)))
        return (cvy_comparison){CVY_MISMATCH, 0, INFINITY};
    const double value = cvy_reference_activate(p, e->alpha, e->argument);
    const double terms = fabs(e->scale * e->sum.value) + fabs(e->bias) + fabs(e->residual);
    const double zeros = !foreign ? 0
                                  : (double)p->y_scale * fabs((double)p->y_zero) +
                                        (double)p->residual_scale * fabs((double)p->residual_zero);
    const double bound =
        (EPILOGUE_UNITS * CVY_UNIT * (terms + zeros) * cvy_steepest_slope(p->act, e->alpha) +
         cvy_activation_bound(p->act, e->alpha, CONVOY_F32, e->argument, value) +
         2 * CVY_UNIT * fabs(value) + FLT_MIN) /
        p->y_scale;
    const double steps = value / p->y_scale;
    const bool right = got >= quantize(r, steps - bound, CVY_ROUND_TO_EVEN) &&
                       got <= quantize(r, steps + bound, CVY_ROUND_TO_EVEN);
    const double allowed = bound + (dtype == CONVOY_F32 ? 0 : 0.5);
    const double ratio = fabs(got - (double)p->y_zero - steps) / allowed;
    return (cvy_comparison){right ? CVY_MATCH : CVY_MISMATCH, allowed,
                            right          ? fmin(ratio, 1)
                            : isnan(ratio) ? INFINITY
                                           : fmax(ratio, 1)};
}
