/* Recomputes with each way of rounding, and keeps one only where the error collapses. */
#include "check/diagnosis/precision.h"

#include "check/sample.h"
#include "core/arith.h"

#define SIGNIFICANT 36.0      /* a fall in the sum of squares of six standard deviations */
#define PRIOR_POINTS 8.0      /* steady the variance of a small sample */
#define TOO_EXACT 0.02        /* of a type's unit times S2: no rounding to it is so harmless */
#define NEARLY_ALL 0.9        /* of outputs */
#define SAME_SIZE 2.5         /* between the medians of seen and recomputed errors */
#define NOISE_OVER_MEDIAN 16. /* covers the tail of a 16-bit sum's errors */
/* What truncating x and w leaves against rounding them to nearest, in units of their type. */
#define INPUT_SCATTER 1.1 /* times S2 */
#define INPUT_BIAS 1.5    /* times the sum */
#define OVER_INPUTS 1.25  /* the margin on that, in a large sample */

enum {
    FEWEST_POINTS = 192,
    MOST_POINTS = 4096,
    PASSES_IN_BUDGET = 8,
    FEWEST_WITNESSES = 8,
    SUM_PROBES = 32,
    ROUNDINGS = 9, /* three types, three ways */
};

/* The leading points, as the inquiry's account read them. */
typedef struct {
    const cvy_evidence *e;
    cvy_summary base;
    int64_t count;
    double distinct; /* the share of them that are not copies of one another */
} panel;

typedef struct {
    double squares;
    int64_t misses; /* finite on one side only */
} misfit;

void cvy_reread(const cvy_evidence *e, cvy_inquiry *q)
{
    cvy_read(e, &q->account, e->count, e->readings);
    q->summary = cvy_summarise(e, e->readings, e->count);
}

void cvy_adopt_if_better(const cvy_evidence *e, cvy_inquiry *q, cvy_inquiry *other)
{
    cvy_reread(e, other);
    if (cvy_fits(&other->summary) || 2 * other->summary.wrong < q->summary.wrong)
        *q = *other;
    else
        cvy_reread(e, q);
}

static panel panel_of(const cvy_evidence *e)
{
    const int64_t affordable = e->budget / PASSES_IN_BUDGET / cvy_output_cost(&e->stated);
    panel p = {e, .count = cvy_min(e->drawn, cvy_clamp(affordable, FEWEST_POINTS, MOST_POINTS))};
    p.base = cvy_summarise(e, e->readings, p.count);
    int64_t kept = 0, copies = 0;
    for (int64_t i = 0; i < p.count; i++)
        if (cvy_is_kept(&p.base, &e->readings[i]))
            e->numbers[kept++] = e->readings[i].sum;
    cvy_quantile(e->numbers, kept, 0);
    for (int64_t i = 1; i < kept; i++)
        copies += e->numbers[i] == e->numbers[i - 1];
    p.distinct = kept ? (double)(kept - copies) / (double)kept : 0;
    return p;
}

/* Weighted squares, less the part in proportion to the sum that truncating it would explain. */
static misfit misfit_of(const panel *p, const cvy_reading *readings)
{
    misfit m = {0};
    double along = 0, length = 0;
    for (int64_t i = 0; i < p->count; i++) {
        const cvy_reading *base = &p->e->readings[i], *r = &readings[i];
        /* What overflows fp32 overflows f16 too, and is no evidence of it. */
        if (isfinite(r->got) || !(base->overflowed || base->state == CVY_RIGHT))
            m.misses += !isfinite(r->got) != !isfinite(r->value);
        if (!cvy_is_kept(&p->base, base) || !isfinite(r->value))
            continue;
        const double error = (r->got - r->value) / base->usual_error;
        const double effect = base->effect / base->usual_error;
        m.squares += error * error;
        along += error * effect;
        length += effect * effect;
    }
    const double limit = (double)cvy_output_cost(&p->e->stated) * CVY_UNIT;
    const double bias = length > 0 ? fmax(-limit, fmin(along / length, limit)) : 0;
    m.squares = fmax(0, m.squares - bias * (2 * along - bias * length));
    return m;
}

static misfit try_account(const panel *p, const cvy_account *a)
{
    cvy_read(p->e, a, p->count, p->e->spare);
    return misfit_of(p, p->e->spare);
}

static bool is_lower(misfit a, misfit b)
{
    return a.misses != b.misses ? a.misses < b.misses : a.squares < b.squares;
}

static bool beats(const panel *p, misfit a, misfit b)
{
    const double points = (double)p->base.kept * p->distinct;
    const double variance = (a.squares * p->distinct + PRIOR_POINTS) / (points + PRIOR_POINTS);
    return a.misses != b.misses ? a.misses < b.misses
                                : (b.squares - a.squares) * p->distinct > SIGNIFICANT * variance;
}

static bool is_too_exact(const panel *p, cvy_width width)
{
    return p->base.wrong == 0 && p->base.rms < TOO_EXACT * cvy_width_unit(width) * p->base.rms_norm;
}

/* --------------------------------------------------------------------------- 16-bit results */

static double off_grid(double v, cvy_width width)
{
    return fabs(v - cvy_narrow((float)v, width, CVY_TIES_TO_EVEN)) /
           (cvy_width_unit(width) * fabs(v));
}

/* Whether y, or the sums behind it, are numbers of a type that the true ones are not. */
static bool lies_on_grid(const panel *p, cvy_width width, bool sums)
{
    int64_t off = 0, moved = 0;
    for (const cvy_reading *r = p->e->readings; r < p->e->readings + p->count; r++) {
        const double seen = sums ? r->implied : r->got;
        if (cvy_is_kept(&p->base, r) && isnormal(seen) &&
            off_grid(sums ? r->sum : r->value, width) > 1.0 / 4) {
            off++;
            moved += off_grid(seen, width) <= (sums ? 1.0 / 16 : 0);
        }
    }
    return (double)off * p->distinct >= FEWEST_WITNESSES &&
           (double)moved >= NEARLY_ALL * (double)off;
}

static cvy_width find_grid(const panel *p)
{
    for (cvy_width width = CVY_AS_BF16; width >= CVY_AS_F16; width--)
        if (lies_on_grid(p, width, false) || lies_on_grid(p, width, true))
            return width;
    return CVY_AS_F32;
}

/* ------------------------------------------------------------------------- rounded operands */

/* In the order of preference among those that the data cannot tell apart. */
static cvy_arithmetic rounding_at(int index)
{
    return (cvy_arithmetic){.operands = (cvy_width)(CVY_AS_TF32 + index % ROUNDINGS / 3),
                            .rounding = (cvy_rounding)(index % 3),
                            .spares_x = index / ROUNDINGS == 1,
                            .spares_w = index / ROUNDINGS == 2};
}

static bool is_worth_trying(const panel *p, const cvy_account *a)
{
    const convoy_problem *problem = &p->e->stated.problem;
    const cvy_arithmetic *how = &a->theory.arithmetic;
    if (how->operands == CVY_AS_TF32 && (problem->dtype != CONVOY_F32 || a->stored == CVY_AS_F16))
        return false;
    if (cvy_is_pooling(problem->op) && (how->spares_x || how->spares_w))
        return false;
    return how->operands != cvy_width_of(problem->dtype) && !is_too_exact(p, how->operands) &&
           (problem->dtype != CONVOY_BF16 || p->base.wrong > 0);
}

static bool find_operands(const panel *p, cvy_inquiry *q)
{
    const misfit plain = misfit_of(p, p->e->readings);
    misfit fits[3 * ROUNDINGS];
    cvy_account a = q->account;
    int best = 0;
    for (int i = 0; i < CVY_COUNT(fits); i++) {
        const bool settled = i >= ROUNDINGS && fits[best].squares <= plain.squares / 16;
        a.theory.arithmetic = rounding_at(i);
        fits[i] = !settled && (i < ROUNDINGS || p->base.over_usual > 1) && is_worth_trying(p, &a)
                      ? try_account(p, &a)
                      : (misfit){INFINITY, INT64_MAX};
        best = is_lower(fits[i], fits[best]) ? i : best;
    }
    if (!beats(p, fits[best], plain)) {
        /* Where results have 16 bits, so most likely have the operands. */
        best = 3 * (int)(a.stored - CVY_AS_TF32);
        if (a.stored == cvy_width_of(p->e->stated.problem.dtype) || p->base.over_usual > 1 ||
            !is_lower(fits[best], plain))
            return false;
    }
    int chosen = 0;
    while (beats(p, fits[best], fits[chosen]) || (!beats(p, fits[best], plain) && chosen != best))
        chosen++;
    const cvy_arithmetic how = q->account.theory.arithmetic = rounding_at(chosen);
    q->ties_unknown = how.rounding == CVY_TIES_TO_EVEN && !beats(p, fits[chosen], fits[chosen + 1]);
    q->could_be_f16 = how.operands == CVY_AS_TF32 && !beats(p, fits[chosen], fits[chosen + 3]);
    return true;
}

/* ------------------------------------------------------------------------------ 16-bit sums */

static bool accumulator_at(int index, cvy_accumulator *a)
{
    static const int64_t blocks[] = {1, 0, 2, 4, 8, 16, 32, 64};
    if (index >= 8 * CVY_COUNT(blocks))
        return false;
    *a = (cvy_accumulator){.width = index & 1 ? CVY_AS_BF16 : CVY_AS_F16,
                           .taps_innermost = index >> 1 & 1,
                           .rounds_blocks = index >> 2 & 1,
                           .block = blocks[index >> 3]};
    return true;
}

/* The mean logarithm of the errors, which exact matches pull far down. */
static double closeness(const panel *p, const cvy_account *a)
{
    const int64_t count = cvy_min(p->count, SUM_PROBES);
    double total = 0;
    cvy_read(p->e, a, count, p->e->spare);
    for (int64_t i = 0; i < count; i++)
        if (cvy_is_kept(&p->base, &p->e->readings[i]))
            total +=
                log(fabs(p->e->spare[i].got - p->e->spare[i].value) + p->e->readings[i].fp32_error);
    return total;
}

static cvy_account closest_order(const panel *p, const cvy_account *from)
{
    const bool wide = p->e->stated.problem.dtype == CONVOY_F32;
    cvy_account a = *from, best = *from;
    double least = closeness(p, from);
    cvy_accumulator sums;
    for (int i = 0; accumulator_at(i, &sums); i++)
        for (int rounds = 0; rounds <= wide && !is_too_exact(p, sums.width); rounds++) {
            a.theory.arithmetic =
                (cvy_arithmetic){.operands = rounds ? sums.width : CVY_AS_F32, .accumulator = sums};
            const double score = closeness(p, &a);
            if (score < least) {
                least = score;
                best = a;
            }
        }
    return best;
}

/* The median of each kept output's distance from its reading in `others`, or from y. */
static double median_share(const panel *p, const cvy_reading *others, int64_t count)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        const cvy_reading *r = &p->e->readings[i];
        if (cvy_is_kept(&p->base, r) && r->size > 0)
            p->e->numbers[kept++] = fabs((others ? others[i].value : r->got) - r->value) / r->size;
    }
    return cvy_quantile(p->e->numbers, kept, 0.5);
}

static bool is_hit(const cvy_reading *r, cvy_width stored)
{
    return fabs(r->got - r->value) <= 4 * r->fp32_error ||
           r->got == cvy_narrow((float)r->value, stored, CVY_TIES_TO_EVEN);
}

/* Nearly to the last bit, and also where one rounding of the exact sum gives something else. */
static bool reproduces(const panel *p, const cvy_account *a)
{
    const cvy_width width = a->theory.arithmetic.accumulator.width;
    double hits = 0, tests = 0, passed = 0;
    cvy_read(p->e, a, p->count, p->e->spare);
    for (int64_t i = 0; i < p->count; i++) {
        const cvy_reading *base = &p->e->readings[i], *r = &p->e->spare[i];
        if (!cvy_is_kept(&p->base, base))
            continue;
        const bool test =
            !is_hit(base, a->stored) && r->sum != cvy_narrow(base->sum, width, CVY_TIES_TO_EVEN);
        hits += is_hit(r, a->stored);
        tests += test;
        passed += test && is_hit(r, a->stored);
    }
    return hits >= NEARLY_ALL * (double)p->base.kept && passed >= NEARLY_ALL * tests &&
           tests * p->distinct >= FEWEST_WITNESSES;
}

static bool find_ordered_sums(const panel *p, cvy_inquiry *q)
{
    const convoy_problem *problem = &p->e->stated.problem;
    if (p->e->stated.form != CVY_LAYER_SUMS)
        return false;
    if (problem->op == CONVOY_OP_MAXPOOL || (p->base.over_usual <= 1 && !p->base.wrong &&
                                             q->account.stored == cvy_width_of(problem->dtype)))
        return false;
    const cvy_account a = closest_order(p, &q->account);
    if (a.theory.arithmetic.accumulator.width == CVY_AS_F32 || !reproduces(p, &a))
        return false;
    /* One tie that falls the other way changes the rest of a sum. */
    const double noise = NOISE_OVER_MEDIAN * median_share(p, NULL, p->count);
    *q = (cvy_inquiry){.account = a, .narrow_sums = a.theory.arithmetic.accumulator.width};
    q->account.noise = noise;
    return true;
}

void cvy_find_precision(const cvy_evidence *e, cvy_inquiry *q)
{
    panel p = panel_of(e);
    if (q->account.stored == CVY_AS_F32 && (q->account.stored = find_grid(&p)) != CVY_AS_F32) {
        cvy_reread(e, q);
        p = panel_of(e);
    }
    if (find_operands(&p, q)) {
        cvy_reread(e, q);
        p = panel_of(e);
    }
    if (find_ordered_sums(&p, q))
        cvy_reread(e, q);
}

static bool some_order_errs_by(const panel *p, cvy_account a, double seen)
{
    const int64_t count = cvy_min(p->count, SUM_PROBES);
    cvy_accumulator *sums = &a.theory.arithmetic.accumulator;
    for (int i = 0; accumulator_at(i, sums); i++) {
        if (sums->width != a.stored)
            continue;
        cvy_read(p->e, &a, count, p->e->spare);
        const double recomputed = median_share(p, p->e->spare, count);
        if (seen < SAME_SIZE * recomputed && recomputed < SAME_SIZE * seen)
            return true;
    }
    return false;
}

/* Inputs that were rounded otherwise, or not at all, err as much as a short 16-bit sum does. Of
 * f32 inputs each rounding has been recomputed, but 16-bit ones hide what they were made from. */
static bool rules_out_inputs(const panel *p, const cvy_account *a)
{
    if (p->e->stated.problem.dtype == CONVOY_F32 && a->theory.arithmetic.operands == CVY_AS_F32)
        return true;
    const cvy_data_facts *facts = &p->e->facts;
    double unit = fmax(cvy_width_unit(a->stored), cvy_width_unit(a->theory.arithmetic.operands));
    if (a->stored == CVY_AS_F16) /* denormals, where a typical input is a quarter of the peak */
        unit = fmax(unit, 4 * 0x1p-25 / fmin(facts->x_peak, facts->w_peak));
    double squares = 0;
    for (const cvy_reading *r = p->e->readings; r < p->e->readings + p->count; r++)
        if (cvy_is_kept(&p->base, r)) {
            const double inputs = unit * hypot(INPUT_SCATTER * r->norm, INPUT_BIAS * r->effect);
            squares += pow((r->got - r->value) / hypot(inputs, r->usual_error), 2);
        }
    const double kept = (double)p->base.kept;
    return kept > 0 && sqrt(squares / kept) > OVER_INPUTS + 3 / sqrt(kept * p->distinct);
}

void cvy_find_unordered_sums(const cvy_evidence *e, cvy_inquiry *q)
{
    if (q->account.stored == CVY_AS_F32 || q->narrow_sums || q->summary.over_usual <= 1)
        return;
    const panel p = panel_of(e);
    const double seen = median_share(&p, NULL, p.count);
    if (!rules_out_inputs(&p, &q->account) || !some_order_errs_by(&p, q->account, seen))
        return;
    cvy_inquiry with = *q;
    with.narrow_sums = q->account.stored;
    with.account.noise = NOISE_OVER_MEDIAN * seen;
    cvy_adopt_if_better(e, q, &with);
}
