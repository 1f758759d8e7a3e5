/* The error bound of one output, and the rules for NaN and infinity. */
#include "ref/bound.h"

#include <float.h>
#include <math.h>

#include "core/element.h"
#include "ref/gradient.h"
#include "ref/quantized.h"

#define SUM_UNITS 4.0        /* times sqrt(n) u S1: rounding errors add like a random walk */
#define TRUNCATION_UNITS 0.5 /* times n u S1: a tensor core's errors all have one sign */
#define SPLIT_UNITS 32.0     /* times u S1: the dropped low-by-low product and the parts' errors */
#define TF32_PRODUCT 0x1p-9  /* both operands truncated */
#define EPILOGUE_UNITS 4.0   /* a division, a multiplication and two additions */
#define NARROW_STEPS 3.0     /* roundings to a 16-bit type within the epilogue */
#define TRANSFORM_QUANTA 0.4 /* exact data leaves a transform well short of the next multiple */
#define PARTIAL_NORMS 6.0    /* a partial sum of dw stays within this many S2 of the whole */
#define DOUBT_NORMS 4.0      /* roundings of the prologue add like a random walk */
#define WINDOW_FACTOR 16.0   /* on the bound at the largest input of a window */
#define WORTH_REFINING 0.25  /* of the bound that ignores a transform's neighbours */

bool cvy_math_admits(const convoy_problem *normal, const cvy_accuracy *accuracy, cvy_reason *why)
{
    if (accuracy->tf32 && normal->math != CONVOY_MATH_TF32)
        return cvy_decline(why, "it rounds to TF32, which only math=tf32 admits");
    if (normal->math == CONVOY_MATH_DIRECT && accuracy->flushes)
        return cvy_decline(why, "it flushes subnormals, which math=direct rules out");
    if (normal->math == CONVOY_MATH_DIRECT && (accuracy->split || accuracy->gain > 0))
        return cvy_decline(why, "it %s, which math=direct rules out",
                           accuracy->split ? "splits products" : "uses a transform");
    return true;
}

/* ---------------------------------------------------------------------------------- bounds */

/* Whether a solver of ours may err in proportion to the largest input of a window. */
static bool follows_window(const cvy_accuracy *a)
{
    return !a->foreign && (a->gain > 0 || a->split);
}

/* Our solvers sum zeros exactly, and integers too, even from a bias and a residual. */
static bool is_exact(const cvy_tolerance *t, const cvy_exact *e, const cvy_sum *sum)
{
    const double start = fabs(e->bias) + fabs(e->residual);
    return !t->accuracy.foreign &&
           (sum->magnitude == 0 || (t->data.integers && e->sum.magnitude + start < 1 / CVY_UNIT));
}

/* The error of the activation's argument that comes from multiplying and summing. Bias and
 * residual count as terms, since a kernel may start its sum from them. */
static double sum_bound(const convoy_problem *p, const cvy_tolerance *t, const cvy_exact *e,
                        const cvy_sum *sum, double factor)
{
    const cvy_accuracy *a = &t->accuracy;
    if (is_exact(t, e, sum))
        return 0;
    const double n = (double)sum->terms, scale = fabs(e->scale);
    const double s1 = scale * sum->magnitude + fabs(e->bias) + fabs(e->residual);
    const double chain = a->chunk > 0 ? fmin(n, (double)a->chunk) : n;
    const double chunks = n > chain ? ceil(n / chain) : 0;
    const double random_walk = SUM_UNITS * (sqrt(chain) + sqrt(chunks));
    /* Errors of one sign add up to n, but a plain sum may take no more than a window's factor. */
    const bool biased = t->data.absorbs && factor == 1 && a->gain == 0;
    double bound = CVY_UNIT * s1 *
                   (biased ? fmin(fmax(chain + chunks, random_walk), WINDOW_FACTOR * random_walk)
                           : random_walk);
    /* S1 of a sum over a whole batch is hundreds of times any of its partial sums. */
    const double partial =
        p->pass == CONVOY_PASS_DW
            ? fmin(s1, fabs(e->sum.value) + PARTIAL_NORMS * sum->norm * sqrt(chunks + 1))
            : s1;
    if (a->split)
        bound += SPLIT_UNITS * CVY_UNIT * s1;
    else if (a->tensor_cores)
        bound += TRUNCATION_UNITS * chain * CVY_UNIT * partial;
    if (a->tf32)
        bound += TF32_PRODUCT * scale * fmin(sum->magnitude, fabs(e->sum.value) + 2 * sum->norm);
    if (a->flushes) /* a subnormal operand's whole product is lost */
        bound += n * scale * FLT_MIN * (t->data.x_peak + t->data.w_peak);
    bound *= factor * fmax(a->gain, 1);
    if (t->data.quantum == 0)
        return bound + n * scale * FLT_MIN;
    if (a->gain == 0)
        return e->sum.magnitude < t->data.quantum / CVY_UNIT ? 0 : bound;
    if (!a->tf32)
        return fmin(bound, TRANSFORM_QUANTA * t->data.quantum * scale);
    return bound;
}

/* What a prologue's or a folded border's roundings may add to the sum. Those to 16 bits fall either
 * way, but for the bias of an approximated activation. */
static double doubt_bound(const convoy_problem *p, const cvy_sum *sum)
{
    if (p->dtype == CONVOY_F32 || cvy_is_pooling(p->op))
        return sum->doubt;
    return fmin(sum->doubt,
                DOUBT_NORMS * sum->doubt_norm + 2 * cvy_type_unit(p->dtype) * fabs(sum->value));
}

static double output_bound(const convoy_problem *p, const cvy_tolerance *t, const cvy_exact *e,
                           const cvy_sum *sum, double factor)
{
    const double unit = cvy_type_unit(p->dtype);
    if (is_exact(t, e, sum) && e->bias == 0 && e->residual == 0 && fabs(e->scale) == 1 &&
        cvy_act_clamps(p->act) && (p->dtype == CONVOY_F32 || e->value == 0) && e->sum.doubt == 0 &&
        (p->op != CONVOY_OP_MAXPOOL || p->pass != CONVOY_PASS_Y))
        return 0; /* nothing is left to round */
    const double underflow = p->dtype == CONVOY_F16 ? 0x1p-25 : FLT_MIN;
    double bound = 0;
    if (isfinite(e->argument)) {
        const double steps = fabs(e->scale * e->sum.value) + fabs(e->bias) + fabs(e->residual);
        bound = sum_bound(p, t, e, sum, factor) + EPILOGUE_UNITS * CVY_UNIT * steps;
        if (e->sum.doubt != 0)
            bound += fabs(e->scale) * doubt_bound(p, &e->sum);
        if (t->accuracy.narrow_steps)
            bound += NARROW_STEPS * (unit * steps + underflow * (1 + fabs(e->scale)));
    }
    bound = bound * cvy_steepest_slope(p->act, e->alpha) +
            cvy_activation_bound(p->act, e->alpha, p->dtype, e->argument, e->value);
    return bound + unit * (fabs(e->value) + bound) + underflow;
}

/* ------------------------------------------------------------------------------ comparison */

static bool may_overflow(const convoy_problem *p, const cvy_exact *e, double bound, double got)
{
    const double largest = p->dtype == CONVOY_F16 ? 65504 : FLT_MAX;
    return isinf(got) && got * e->value > 0 && fabs(e->value) + bound > largest;
}

static bool filter_is_finite(const cvy_reference *r, int64_t k)
{
    const cvy_filter filter = cvy_reference_filter(r, k);
    cvy_view weights = r->w;
    weights.size[0] = 1;
    weights.size[1] = filter.channels;
    weights.stride[1] = filter.channel_stride;
    for (int64_t i = 0, count = cvy_view_elements(&weights); i < count; i++) {
        const cvy_point point = cvy_point_at(&weights, i);
        if (!isfinite(cvy_load(r->inputs.w, r->problem.dtype,
                               filter.origin + cvy_point_offset(&weights, &point))))
            return false;
    }
    return true;
}

static cvy_match match_non_finite(const cvy_reference *r, const cvy_tolerance *t,
                                  const cvy_point *output, const cvy_exact *e, double got)
{
    const convoy_problem *p = &r->problem;
    if (got == e->value || (isnan(got) && isnan(e->value)))
        return CVY_MATCH;
    if (!isfinite(e->sum.doubt))
        return CVY_MATCH; /* the prologue met infinity times zero, or the end of x's range */
    if (r->form == CVY_WEIGHT_SUMS)
        return !isfinite(got) && t->data.non_finite &&
                       (cvy_channels_hold_non_finite(r, t->weighting, output) ||
                        (t->accuracy.foreign && p->math != CONVOY_MATH_DIRECT))
                   ? CVY_MATCH
                   : CVY_MISMATCH;
    if (isinf(got) && got == -e->value)
        return CVY_MISMATCH; /* a transform would give the right sign, or a NaN */
    if (!isfinite(got) && t->data.non_finite && !cvy_is_pooling(p->op) &&
        ((t->accuracy.foreign && p->math != CONVOY_MATH_DIRECT) ||
         !filter_is_finite(r, output->at[1])))
        return CVY_MATCH; /* it spread over a vendor's tile, or a weight met a padding zero */
    if (isnan(got) && isinf(e->sum.value) && t->accuracy.split)
        return CVY_MATCH; /* an infinity's low part is a NaN */
    if (isnan(got) && e->argument == -INFINITY && cvy_act_is_gated(p->act))
        return CVY_MATCH; /* infinity times zero, as PyTorch has it */
    if (t->accuracy.swallows_nan && !isfinite(e->argument) &&
        (p->act != CONVOY_ACT_NONE || p->op == CONVOY_OP_MAXPOOL))
        return CVY_MATCH_LOST_NAN;
    return CVY_MISMATCH;
}

/* What the inputs near an output add to the bound of its own terms. */
static double widened_bound(const cvy_reference *r, const cvy_tolerance *t, const cvy_point *output,
                            const cvy_exact *e)
{
    if (r->form == CVY_ROUTED_SUMS)
        return 0;
    if (r->form == CVY_WEIGHT_SUMS && follows_window(&t->accuracy)) {
        const cvy_sum channels = cvy_sum_at_channel_peaks(r, t->weighting, output);
        return output_bound(&r->problem, t, e, &channels, 1);
    }
    if (follows_window(&t->accuracy)) {
        const double peak = cvy_window_peak(r, t->weighting, output);
        const cvy_sum window = cvy_sum_at_peak(r, t->weighting, output->at[1], peak);
        return output_bound(&r->problem, t, e, &window, WINDOW_FACTOR);
    }
    if (t->accuracy.gain == 0)
        return 0;
    const cvy_sum tile = cvy_nearby_sum(t->nearby, output);
    return output_bound(&r->problem, t, e, &tile, 1);
}

cvy_comparison cvy_compare(const cvy_reference *r, const cvy_tolerance *tolerance,
                           const cvy_point *output, const cvy_exact *exact, double got)
{
    const convoy_problem *p = &r->problem;
    if (cvy_is_quantized(p))
        return cvy_compare_quantized(r, tolerance->accuracy.foreign, exact, got);
    const double error = fabs(got - exact->value);
    double bound = 0;
    if (isfinite(exact->value)) {
        bound = output_bound(p, tolerance, exact, &exact->sum, 1);
        if (error > (p->dtype == CONVOY_F32 ? WORTH_REFINING * bound : bound))
            bound = fmax(bound, widened_bound(r, tolerance, output, exact));
    }
    if (!isfinite(error)) {
        const cvy_match match = isfinite(exact->value) && may_overflow(p, exact, bound, got)
                                    ? CVY_MATCH
                                    : match_non_finite(r, tolerance, output, exact, got);
        return (cvy_comparison){match, bound, match == CVY_MISMATCH ? INFINITY : 0};
    }
    if (!isfinite(exact->sum.doubt))
        return (cvy_comparison){CVY_MATCH, INFINITY, 0};
    if (error > bound && r->form == CVY_ROUTED_SUMS && tolerance->accuracy.swallows_nan &&
        tolerance->data.non_finite && p->op == CONVOY_OP_MAXPOOL)
        return (cvy_comparison){CVY_MATCH_LOST_NAN, bound, 0};
    return (cvy_comparison){error <= bound ? CVY_MATCH : CVY_MISMATCH, bound,
                            error > 0 ? error / bound : 0};
}

cvy_comparison cvy_compare_bias_gradient(const cvy_reference *r, const cvy_tolerance *tolerance,
                                         const cvy_exact *exact, double got)
{
    if (!isfinite(exact->value) || !isfinite(got)) {
        const bool alike = !isfinite(exact->value) && !isfinite(got);
        return (cvy_comparison){alike ? CVY_MATCH : CVY_MISMATCH, 0, alike ? 0 : INFINITY};
    }
    convoy_problem p = r->problem;
    cvy_tolerance t = *tolerance;
    p.dtype = t.accuracy.narrow_steps ? p.dtype : CONVOY_F32;
    t.accuracy.gain = 0;
    t.accuracy.tf32 &= t.accuracy.foreign;
    const double bound = output_bound(&p, &t, exact, &exact->sum, 1);
    const double error = fabs(got - exact->value);
    return (cvy_comparison){error <= bound ? CVY_MATCH : CVY_MISMATCH, bound,
                            error > 0 ? error / bound : 0};
}
