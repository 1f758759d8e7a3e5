/* What rounding would do to each output, and what was seen. docs/accuracy.md has the model. */
#include "check/diagnosis/evidence.h"

#include <float.h>
#include <stdlib.h>

#include "check/sample.h"
#include "core/arith.h"
#include "cpu/parallel.h"

#define SUM_ROUNDING 0.42  /* rms error of one rounding, in units, averaged over a binade */
#define ONE_ROUNDING 0.58  /* the same just above a power of two */
#define SMOOTH_UNITS 4.0   /* rms error of an approximated activation */
#define SPLIT_UNITS 8.0    /* times u S2 */
#define TRUNCATED_TERMS 8  /* a tensor core truncates once in this many */
#define TF32_ERROR 0x1p-10 /* of both operands truncated */
#define STORE_STEPS 3.0    /* roundings of a 16-bit epilogue */
#define TRANSFORM_GAIN 4.0f
#define TRANSFORM_RANGE 0x1p120 /* beyond which its intermediate values may overflow */
#define MOST_OVER_MOST 4.0
#define LEAST_CUT 8.0
#define CUT_OVER_DECILE 100.0 /* 12 standard deviations of a normal error */

enum { TASK_COST = 1 << 16 };

cvy_account cvy_stated_account(const cvy_evidence *e)
{
    cvy_account a = {.theory.reference = e->stated,
                     .stored = cvy_width_of(e->stated.problem.dtype)};
    a.theory.reference.problem.math = CONVOY_MATH_DIRECT; /* so that a spread NaN is seen */
    return a;
}

static double slope_between(const convoy_problem *p, double alpha, double low, double high)
{
    return (cvy_reference_activate(p, alpha, high) - cvy_reference_activate(p, alpha, low)) /
           (high - low);
}

static bool has_epilogue(const convoy_problem *p)
{
    return p->scale || p->bias || p->residual || p->act;
}

static double activation_error(const convoy_problem *p, const cvy_exact *x)
{
    return SMOOTH_UNITS * CVY_UNIT * cvy_smooth_error_scale(p->act, x->alpha, x->argument);
}

/* Fills in the sizes and expected errors, and returns what to allow beyond the reference's bound.
 */
static double model(const cvy_evidence *e, const cvy_account *a, const cvy_exact *x, cvy_reading *r)
{
    const convoy_problem *p = &a->theory.reference.problem;
    const double n = (double)x->sum.terms, unit = cvy_width_unit(a->stored);
    const double sum = x->scale * x->sum.value, norm = fabs(x->scale) * x->sum.norm;
    const double terms = fabs(x->bias) + fabs(x->residual), steps = fabs(sum) + terms;
    const double near = 0x1p-6 * (steps + norm) + FLT_MIN, v = x->argument;
    const double slope = fmax(fabs(slope_between(p, x->alpha, v - near, v)),
                              fabs(slope_between(p, x->alpha, v, v + near)));
    const double partial = sqrt(norm * norm / 2 + sum * sum / 3 + terms * terms);
    const double underflow = p->dtype == CONVOY_F16 ? 0x1p-25 : FLT_MIN * (1 + n * fabs(x->scale));
    const double stored = a->stored == CVY_AS_F32 ? 0
                          : has_epilogue(p)       ? unit * hypot(x->value, slope * steps)
                                                  : unit * fabs(x->value);
    const double noise = a->noise + a->theory.doubt;
    r->effect = slope * sum;
    r->norm =
        p->op == CONVOY_OP_MAXPOOL && p->pass == CONVOY_PASS_Y ? fabs(r->effect) : slope * norm;
    r->size = slope * (steps + 2 * norm);
    r->sum_error =
        CVY_UNIT * SUM_ROUNDING * sqrt(n * (norm * norm / 2 + sum * sum / 3) + norm * norm);
    r->fp32_error = CVY_UNIT * (slope * SUM_ROUNDING * sqrt(n * partial * partial + norm * norm) +
                                ONE_ROUNDING * (slope * steps + fabs(x->value))) +
                    activation_error(p, x) + underflow;
    if (isfinite(x->sum.doubt))
        r->fp32_error += slope * fabs(x->scale) * x->sum.doubt_norm;
    r->usual_error = hypot(r->fp32_error, ONE_ROUNDING * stored);
    r->most_error = r->usual_error + cvy_spread_to(a, r) + noise * r->size +
                    slope * CVY_UNIT * (n / TRUNCATED_TERMS * partial + SPLIT_UNITS * norm);
    if (e->stated.problem.math == CONVOY_MATH_TF32 && p->dtype == CONVOY_F32)
        r->most_error += TF32_ERROR * slope * (fabs(sum) + norm);
    r->telling = r->got != x->value || (slope > 0 && x->value != 0);

    const double local = slope_between(p, x->alpha, v - near / 1024, v + near / 1024) * x->scale;
    r->sum = (float)x->sum.value;
    r->implied =
        local != 0 && r->got != 0 ? (float)(x->sum.value + (r->got - x->value) / local) : NAN;
    const double storing = a->stored == CVY_AS_F32  ? 0
                           : has_epilogue(p)        ? STORE_STEPS * stored + 0x1p-24
                           : p->dtype == CONVOY_F32 ? stored + 0x1p-25
                                                    : 0;
    r->store_error = fmax(stored, storing);
    return storing + cvy_spread_to(a, r) +
           (noise + (e->facts.quantum == 0 ? n * CVY_UNIT : 0)) * r->size;
}

/* On exact data only a transform may err at all, and then by less than any product. */
static cvy_tolerance tolerance_of(const cvy_evidence *e, const cvy_account *a)
{
    const convoy_problem *p = &e->stated.problem;
    const bool exact = e->facts.quantum != 0 && !a->transform;
    cvy_accuracy accuracy = {.split = p->math != CONVOY_MATH_DIRECT,
                             .tf32 =
                                 p->math == CONVOY_MATH_TF32 && p->dtype == CONVOY_F32 && !exact,
                             .foreign = true};
    if (a->transform || (exact && p->math != CONVOY_MATH_DIRECT))
        accuracy.gain = TRANSFORM_GAIN;
    return (cvy_tolerance){accuracy, e->facts, &e->nearby.channels, &e->nearby};
}

static bool can_overflow(const cvy_evidence *e, const cvy_exact *x, double nearby)
{
    const convoy_problem *p = &e->stated.problem;
    const double reach =
        fmax(1, fabs(x->scale)) * x->sum.magnitude + fabs(x->bias) + fabs(x->residual);
    if (p->math == CONVOY_MATH_DIRECT || cvy_is_pooling(p->op))
        return reach > FLT_MAX;
    const double x_nearby = fmin(e->facts.x_peak, nearby / e->facts.w_peak);
    return fmax(fmax(reach, nearby), fmax(x_nearby, e->facts.w_peak)) > TRANSFORM_RANGE;
}

cvy_reading cvy_read_one(const cvy_evidence *e, const cvy_account *a, const cvy_point *point)
{
    const cvy_reference *reference = &a->theory.reference;
    const double nearby = cvy_nearby_sum(&e->nearby, point).norm;
    const cvy_exact exact = cvy_theory_at(&a->theory, point);
    cvy_reading r = {.got = cvy_theory_output(&a->theory, e->y, point),
                     .value = exact.value,
                     .nearby = fabs(exact.scale) * nearby,
                     .telling = true,
                     .implied = NAN};
    const double allowed = isfinite(exact.argument) ? model(e, a, &exact, &r) : 0;
    const cvy_tolerance tolerance = tolerance_of(e, a);
    const cvy_comparison c = cvy_compare(reference, &tolerance, point, &exact, r.got);
    const double error = fabs(r.got - r.value);
    r.bound = c.bound + allowed;
    r.error_over_bound = isfinite(error) ? error / r.bound : c.error_over_bound;
    if (c.match == CVY_MATCH || r.error_over_bound <= 1)
        r.state = CVY_RIGHT;
    else if (isfinite(r.got))
        r.state = isfinite(exact.argument) ? CVY_WRONG : CVY_NAN_LOST;
    else
        r.state = e->facts.non_finite && r.got != -r.value ? CVY_NAN_SPREAD : CVY_WRONG;
    r.overflowed =
        r.state == CVY_WRONG && can_overflow(e, &exact, nearby) &&
        (!isfinite(r.got) || r.got == cvy_reference_activation(&reference->problem, -INFINITY) ||
         r.got == cvy_reference_activation(&reference->problem, INFINITY));
    return r;
}

typedef struct {
    const cvy_evidence *evidence;
    const cvy_account *account;
    cvy_reading *readings;
    int64_t count, per_task;
} read_job;

static void read_task(void *argument, int64_t task, int worker)
{
    (void)worker;
    const read_job *job = argument;
    for (int64_t i = task * job->per_task; i < cvy_min((task + 1) * job->per_task, job->count); i++)
        job->readings[i] = cvy_read_one(job->evidence, job->account, &job->evidence->points[i]);
}

void cvy_read(const cvy_evidence *e, const cvy_account *a, int64_t count, cvy_reading *readings)
{
    read_job job = {e, a, readings, count, cvy_ceil_div(TASK_COST, cvy_output_cost(&e->stated))};
    cvy_parallel_for(e->pool, e->pool->threads, cvy_ceil_div(count, job.per_task), read_task, &job);
}

/* ------------------------------------------------------------------------------ statistics */

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double cvy_quantile(double *numbers, int64_t count, double share)
{
    qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
    return count > 0 ? numbers[(int64_t)(share * (double)count)] : 0;
}

static bool is_usable(const cvy_reading *r)
{
    return r->telling && !r->overflowed && r->norm > 0 && isfinite(r->got - r->value);
}

bool cvy_is_kept(const cvy_summary *s, const cvy_reading *r)
{
    return is_usable(r) && fabs(r->got - r->value) <= s->cut * r->usual_error;
}

static void count_states(const cvy_reading *readings, int64_t count, cvy_summary *s)
{
    for (int64_t i = 0; i < count; i++) {
        const cvy_reading *r = &readings[i];
        s->telling += r->telling;
        s->wrong += r->state == CVY_WRONG;
        s->overflowed += r->overflowed;
        s->spread += r->state == CVY_NAN_SPREAD;
        s->lost += r->state == CVY_NAN_LOST;
        if (r->error_over_bound > readings[s->worst].error_over_bound)
            s->worst = i;
    }
}

static double square(double v)
{
    return v * v;
}

cvy_summary cvy_summarise(const cvy_evidence *e, const cvy_reading *readings, int64_t count)
{
    cvy_summary s = {0};
    count_states(readings, count, &s);
    const cvy_reading *end = readings + cvy_min(count, e->drawn);
    int64_t inexact = 0;
    for (const cvy_reading *r = readings; r < end; r++) {
        s.usable += is_usable(r);
        if (is_usable(r) && r->got != r->value)
            e->numbers[inexact++] = fabs(r->got - r->value) / r->usual_error;
    }
    s.cut = fmax(LEAST_CUT, CUT_OVER_DECILE * cvy_quantile(e->numbers, inexact, 0.1));

    for (const cvy_reading *r = readings; r < end; r++) {
        if (!cvy_is_kept(&s, r))
            continue;
        const double error = r->got - r->value;
        s.kept++;
        s.rms += square(error);
        s.rms_norm += square(r->norm);
        s.rms_fp32 += square(r->fp32_error);
        s.over_usual += square(error / r->usual_error);
        s.over_most += square(error / r->most_error);
    }
    double *const sums[] = {&s.rms, &s.rms_norm, &s.rms_fp32, &s.over_usual, &s.over_most};
    for (int i = 0; i < CVY_COUNT(sums) && s.kept > 0; i++)
        *sums[i] = sqrt(*sums[i] / (double)s.kept);
    return s;
}

bool cvy_fits(const cvy_summary *s)
{
    return s->wrong == 0 && s->over_most <= MOST_OVER_MOST;
}
