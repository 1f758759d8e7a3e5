/* Least squares for a padding value, a leaky slope, and a factor and an offset for each channel. */
#include "check/diagnosis/fit.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"

#define SATURATED 0.9     /* of a bounded activation's range */
#define ROUNDING_RMS 0.01 /* of S2: twice what bf16 inputs leave */
#define SIGNIFICANT 8.0   /* a fitted change over what it leaves */
#define AS_GOOD 2.0       /* what one term may leave, over what both do */
#define DOUBTED_RMS 6.0   /* of what a fit leaves, as the most that it errs by elsewhere */
#define SNAPPED_ERRORS 4  /* standard errors within which a shorter decimal is preferred */

enum {
    BISECTIONS = 48,
    LONGEST_SEARCH = 16384, /* outputs of one channel */
    SCALAR_WITNESSES = 512,
    FEWEST_WITNESSES = 4,
    CHANNEL_WITNESSES = 32
};

/* Above zero, the gated activations rise, and lie less than 1 below their argument. */
static double invert_smooth(const convoy_problem *p, double got)
{
    double low = got, high = got + 1;
    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = (low + high) / 2;
        *(cvy_reference_activation(p, middle) < got ? &low : &high) = middle;
    }
    return low;
}

double cvy_implied_argument(const convoy_problem *p, double got)
{
    if (!isfinite(got))
        return NAN;
    if (cvy_act_is_gated(p->act))
        return got > 0 ? invert_smooth(p, got) : NAN;
    switch (p->act) {
    case CONVOY_ACT_LEAKY_RELU:
        return p->alpha > 0 && got < 0 ? got / p->alpha : p->alpha >= 0 && got > 0 ? got : NAN;
    case CONVOY_ACT_ELU:
        return got > 0 && p->alpha >= 0 ? got : NAN;
    case CONVOY_ACT_HARDSIGMOID:
        return got > 0 && got < 1 ? 6 * got - 3 : NAN;
    case CONVOY_ACT_SIGMOID:
        return fabs(2 * got - 1) < SATURATED ? log(got / (1 - got)) : NAN;
    case CONVOY_ACT_TANH:
        return fabs(got) < SATURATED ? atanh(got) : NAN;
    default:
        return got > cvy_act_low(p->act) && got < cvy_act_high(p->act) ? got : NAN;
    }
}

cvy_point cvy_scattered_output(const cvy_view *y, int64_t k, int64_t index)
{
    cvy_view channel = *y;
    channel.size[1] = 1;
    const int64_t count = cvy_view_elements(&channel);
    int64_t step = cvy_max((int64_t)((double)count * (sqrt(5) - 1) / 2), 1);
    while (cvy_gcd(step, count) != 1)
        step++;
    cvy_point point = cvy_point_at(&channel, index * step % count);
    point.at[1] = k;
    return point;
}

int cvy_find_unclipped(const cvy_fitting *f, int64_t k, cvy_point *points, int most)
{
    const cvy_reference *r = &f->theory.reference;
    const int64_t outputs = cvy_min(cvy_view_elements(&r->y) / r->y.size[1], LONGEST_SEARCH);
    int count = 0;
    for (int64_t i = 0; i < outputs && count < most; i++) {
        points[count] = cvy_scattered_output(&r->y, k, i);
        count += !isnan(cvy_implied_argument(
            &r->problem, cvy_theory_output(&f->theory, f->e->y, &points[count])));
    }
    return count;
}

static double size_of(const cvy_exact *x)
{
    return fabs(x->scale) * (fabs(x->sum.value) + 2 * x->sum.norm) + fabs(x->bias) +
           fabs(x->residual);
}

/* ------------------------------------------------------------------------------ one number */

/* For target = number * basis. */
typedef struct {
    double count, bases, products, targets;
    double errors; /* without the number */
} line;

static void add_witness(line *l, double basis, double target, const cvy_reading *r, double size)
{
    if (basis == 0 || !isfinite(basis * target / size))
        return;
    l->count++;
    l->errors += pow((r->got - r->value) / size, 2);
    l->bases += pow(basis / size, 2);
    l->products += basis / size * target / size;
    l->targets += pow(target / size, 2);
}

/* People choose short decimals, so this gives the shortest that fits. NaN if nothing does. */
static double solve_line(const line *l)
{
    const double number = l->products / l->bases, explained = number * l->products;
    const double left = fmax(l->targets - explained, 0);
    if (l->count < FEWEST_WITNESSES ||
        !(fmin(explained, l->errors) > SIGNIFICANT * SIGNIFICANT * left))
        return NAN;
    const double error = sqrt(left / (l->count - 1) / l->bases) + CVY_UNIT * fabs(number) / 4;
    for (int digits = 1; digits < FLT_DECIMAL_DIG; digits++) {
        const double place = pow(10, floor(log10(fabs(number))) + 1 - digits);
        const double snapped = place * round(number / place);
        if (fabs(snapped - number) <= SNAPPED_ERRORS * error)
            return snapped;
    }
    return number;
}

convoy_status cvy_fit_padding_value(cvy_fitting *f, cvy_reason *why)
{
    (void)why;
    const cvy_evidence *e = f->e;
    cvy_theory zeros = f->theory;
    zeros.reference.problem.pad_mode = CONVOY_PAD_ZEROS;
    cvy_theory ones = zeros;
    ones.padding_value = 1;
    line l = {0};
    for (int64_t i = 0, asked = 0; i < e->count && asked < SCALAR_WITNESSES; i++) {
        const double implied = cvy_implied_argument(&zeros.reference.problem, e->spare[i].got);
        if (e->stated.problem.op != CONVOY_OP_CONV || e->spare[i].state != CVY_WRONG ||
            isnan(implied))
            continue;
        asked++;
        const cvy_exact x = cvy_theory_at(&zeros, &e->points[i]);
        add_witness(&l, cvy_theory_at(&ones, &e->points[i]).argument - x.argument,
                    implied - x.argument, &e->spare[i], size_of(&x) + fabs(implied));
    }
    const double value = solve_line(&l);
    if (isfinite(value))
        f->found.departures[f->found.count++] = cvy_constant_padding(value);
    return CONVOY_OK;
}

convoy_status cvy_fit_slope(cvy_fitting *f, cvy_reason *why)
{
    (void)why;
    const cvy_evidence *e = f->e;
    line l = {0};
    for (int64_t i = 0, asked = 0; i < e->count && asked < SCALAR_WITNESSES; i++) {
        if (e->spare[i].state != CVY_WRONG)
            continue;
        asked++;
        const cvy_exact x = cvy_theory_at(&f->theory, &e->points[i]);
        if (x.argument < 0)
            add_witness(&l, x.argument, e->spare[i].got, &e->spare[i], size_of(&x));
    }
    const double slope = solve_line(&l);
    if (isfinite(slope))
        f->found.departures[f->found.count++] = cvy_leaky_slope(slope);
    return CONVOY_OK;
}

/* ------------------------------------------------------------------ terms of each channel */

typedef enum { OFFSET_ALONE, FACTOR_ALONE, BOTH, MODELS } model;

/* Errors and changes are rms shares of the outputs' sizes. */
typedef struct {
    double factor, offset, error, change;
} terms;

typedef struct {
    int count;    /* of witnesses; 0 where no terms fit */
    bool clipped; /* it has none at all */
    terms under[MODELS];
} channel_fit;

/* For implied = factor * sum + offset, with the stated bias and residual taken off. */
typedef struct {
    double sum, implied, norm, others, weight;
} witness;

static int find_witnesses(const cvy_fitting *f, int64_t k, witness found[CHANNEL_WITNESSES])
{
    cvy_point points[CHANNEL_WITNESSES];
    const int unclipped = cvy_find_unclipped(f, k, points, CHANNEL_WITNESSES);
    int count = 0;
    for (const cvy_point *point = points; point < points + unclipped; point++) {
        const double implied = cvy_implied_argument(&f->theory.reference.problem,
                                                    cvy_theory_output(&f->theory, f->e->y, point));
        const cvy_exact x = cvy_theory_at(&f->theory, point);
        const double size = size_of(&x) + fabs(implied), others = fabs(x.bias) + fabs(x.residual);
        if (isnormal(size))
            found[count++] = (witness){x.scale * x.sum.value, implied - x.bias - x.residual,
                                       fabs(x.scale) * x.sum.norm, others, 1 / (size * size)};
    }
    return count;
}

static terms solve_terms(const witness *all, int count, model m)
{
    double total = 0, mean_sum = 0, mean_implied = 0, along = 0, length = 0;
    for (const witness *w = all; w < all + count && m != FACTOR_ALONE; w++) {
        total += w->weight;
        mean_sum += (w->sum - mean_sum) * w->weight / total;
        mean_implied += (w->implied - mean_implied) * w->weight / total;
    }
    for (const witness *w = all; w < all + count && m != OFFSET_ALONE; w++) {
        along += w->weight * (w->sum - mean_sum) * (w->implied - mean_implied);
        length += w->weight * pow(w->sum - mean_sum, 2);
    }
    terms t = {.factor = length > 0 ? along / length : 1};
    t.offset = mean_implied - t.factor * mean_sum;
    for (const witness *w = all; w < all + count; w++) {
        const double fitted = t.factor * w->sum + t.offset;
        const double size =
            fabs(t.factor) * (fabs(w->sum) + 2 * w->norm) + w->others + fabs(t.offset) + FLT_MIN;
        t.error +=
            pow((w->implied - fitted) / size, 2) / (double)cvy_max(count - 1 - (m == BOTH), 1);
        t.change += pow((fitted - w->sum) / size, 2) / count;
    }
    t.error = sqrt(t.error);
    t.change = sqrt(t.change);
    return t;
}

/* Noise or one constant, as in a channel that was never written, fits with a factor of nearly 0.
 * So what is left is held against what the sums contribute. */
static bool follows_its_sums(const witness *all, int count, const terms *t, cvy_width stored)
{
    double left = 0, allowed = 0, spread = 0;
    for (const witness *w = all; w < all + count; w++) {
        const double rounding = cvy_width_unit(stored) * (fabs(w->implied) + w->others);
        left += w->weight * pow(w->implied - t->factor * w->sum - t->offset, 2);
        allowed += w->weight * pow(ROUNDING_RMS * fabs(t->factor) * w->norm + 2 * rounding, 2);
        spread += w->weight * pow(t->factor * w->norm, 2) - w->weight * pow(rounding, 2);
    }
    return left <= allowed && spread > 0;
}

static channel_fit fit_channel(const cvy_fitting *f, int64_t k)
{
    witness all[CHANNEL_WITNESSES];
    channel_fit fit = {.count = find_witnesses(f, k, all)};
    fit.clipped = fit.count == 0;
    for (model m = 0; m < MODELS; m++)
        fit.under[m] = solve_terms(all, fit.count, m);
    if (!follows_its_sums(all, fit.count, &fit.under[BOTH], f->stored))
        fit.count = 0;
    return fit;
}

/* NaN where no channel has enough witnesses. */
static double pooled_error(const channel_fit *fits, int64_t channels, model m)
{
    double squares = 0, count = 0;
    for (const channel_fit *fit = fits; fit < fits + channels; fit++)
        if (fit->count >= FEWEST_WITNESSES) {
            squares += fit->count * pow(fit->under[m].error, 2);
            count += fit->count;
        }
    return sqrt(squares / count);
}

static model simplest_model(const channel_fit *fits, int64_t channels)
{
    const double enough = AS_GOOD * pooled_error(fits, channels, BOTH) + CVY_UNIT;
    const double offsets = pooled_error(fits, channels, OFFSET_ALONE);
    const double factors = pooled_error(fits, channels, FACTOR_ALONE);
    return fmin(offsets, factors) > enough ? BOTH
           : offsets <= factors            ? OFFSET_ALONE
                                           : FACTOR_ALONE;
}

typedef struct {
    int64_t changed, first;
    terms least, most;
} extent;

static extent extent_of(const channel_fit *fits, int64_t channels, model m, double error)
{
    extent x = {.least = {.factor = INFINITY, .offset = INFINITY},
                .most = {.factor = -INFINITY, .offset = -INFINITY}};
    for (int64_t k = 0; k < channels; k++) {
        const terms *t = &fits[k].under[m];
        if (fits[k].count < FEWEST_WITNESSES ||
            t->change <= SIGNIFICANT * fmax(fmax(t->error, error), CVY_UNIT))
            continue;
        x.first = x.changed++ ? x.first : k;
        x.least =
            (terms){fmin(x.least.factor, t->factor), .offset = fmin(x.least.offset, t->offset)};
        x.most = (terms){fmax(x.most.factor, t->factor), .offset = fmax(x.most.offset, t->offset)};
    }
    return x;
}

static void add_terms(cvy_fitting *f, cvy_cause cause, const extent *x, double error)
{
    const bool offsets = cause == CVY_CAUSE_BIAS;
    const int64_t channels = f->e->stated.y.size[1];
    const double least = offsets ? x->least.offset : x->least.factor;
    const double most = offsets ? x->most.offset : x->most.factor;
    cvy_reason which = {"each channel is"}, low, high;
    if (x->changed == 1 && channels > 1)
        cvy_explain(&which, "channel %" PRId64 " is", x->first);
    else if (x->changed <= channels / 2)
        cvy_explain(&which, "%" PRId64 " of %" PRId64 " channels are each", x->changed, channels);
    cvy_explain(&low, "%.*g", offsets ? 3 : 5, least);
    cvy_explain(&high, "%.*g", offsets ? 3 : 5, most);
    const bool alike = strcmp(low.text, high.text) == 0;
    cvy_departure *d = &f->found.departures[f->found.count++];
    *d = (cvy_departure){
        .cause = cause, .number = DOUBTED_RMS * error, .terms = offsets ? f->offsets : f->factors};
    cvy_word_departure(d, "%s off by a %s %s%s%s%s", which.text, offsets ? "constant" : "factor",
                       alike ? "of " : "from ", low.text, alike ? "" : " to ",
                       alike ? "" : high.text);
}

/* Where most channels are offset, one that a ReLU clips throughout may be too, by at least as much
 * as its largest output. */
static void offset_clipped_channels(cvy_fitting *f, const channel_fit *fits)
{
    const cvy_evidence *e = f->e;
    const bool clips = cvy_act_low(f->theory.reference.problem.act) == 0;
    for (int64_t i = 0; i < e->count && clips; i++) {
        const int64_t k = e->points[i].at[1];
        if (fits[k].clipped && e->spare[i].got == 0 && e->spare[i].value > 0)
            f->offsets[k] = fmin(f->offsets[k], -cvy_theory_at(&f->theory, &e->points[i]).argument);
    }
}

convoy_status cvy_fit_channel_terms(cvy_fitting *f, cvy_reason *why)
{
    const int64_t channels = f->e->stated.y.size[1];
    channel_fit *fits = calloc((size_t)channels, sizeof *fits);
    if (!fits)
        return cvy_no_memory(why, "a diagnosis");
    for (int64_t k = 0; k < channels; k++)
        fits[k] = fit_channel(f, k);
    const model m = simplest_model(fits, channels);
    const double error = pooled_error(fits, channels, m);
    for (int64_t k = 0; k < channels; k++) {
        f->factors[k] = fits[k].count ? fits[k].under[m].factor : 1;
        f->offsets[k] = fits[k].count ? fits[k].under[m].offset : 0;
    }
    const extent x = extent_of(fits, channels, m, error);
    if (x.changed > channels / 2 && m != FACTOR_ALONE)
        offset_clipped_channels(f, fits);
    if (x.changed > 0 && m != FACTOR_ALONE)
        add_terms(f, CVY_CAUSE_BIAS, &x, error);
    if (x.changed > 0 && m != OFFSET_ALONE)
        add_terms(f, CVY_CAUSE_SCALE, &x, error);
    free(fits);
    return CONVOY_OK;
}
