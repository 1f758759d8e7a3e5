/* Integer sums are exact, so a departure is confirmed only if it reproduces every output. This
 * tries each combination of saturation, a value in the padding and a rounding, the simplest first.
 */
#include "check/diagnosis/quantized.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/arith.h"
#include "core/integer.h"
#include "ref/quantized.h"

/* So many outputs must bear out a rule for ties, which luck alone meets half of the time. */
enum { LEAST_TIES = 12 };

typedef struct {
    bool saturates;
    int32_t padding; /* less x_zero */
    cvy_integer_rounding rounding;
} integer_theory;

/* For each point. `weights` has become the sum of those that meet padding. */
typedef struct {
    const cvy_evidence *e;
    cvy_quantized_sum *sums;
} integer_evidence;

static cvy_exact predict(const integer_evidence *q, const integer_theory *t, int64_t i)
{
    cvy_quantized_sum sum = q->sums[i];
    sum.value = (t->saturates ? sum.saturated : sum.value) + t->padding * sum.weights;
    return cvy_quantized_finish(&q->e->stated, &q->e->points[i], sum, t->rounding);
}

/* With the right rounding, fp32 in another order is admitted too. */
static bool agrees(const integer_evidence *q, const integer_theory *t, int64_t i, bool strictly)
{
    const cvy_exact exact = predict(q, t, i);
    const double got = q->e->readings[i].got;
    if (strictly || t->rounding != CVY_ROUND_TO_EVEN)
        return got == exact.value;
    return cvy_compare_quantized(&q->e->stated, true, &exact, got).match == CVY_MATCH;
}

/* Stops counting beyond `most`. */
static int64_t count_wrong(const integer_evidence *q, const integer_theory *t, bool strictly,
                           int64_t most)
{
    int64_t wrong = 0;
    for (int64_t i = 0; i < q->e->count && wrong <= most; i++)
        wrong += !agrees(q, t, i, strictly);
    return wrong;
}

/* Another rule may differ from ours at one output in a thousand, for its fp32 steps. */
static bool find_rounding(const integer_evidence *q, integer_theory *t)
{
    const int64_t differing = count_wrong(q, t, true, INT64_MAX);
    integer_theory other = *t;
    while (differing >= LEAST_TIES && ++other.rounding < CVY_INTEGER_ROUNDINGS) {
        const int64_t slack = cvy_min(differing / LEAST_TIES - 1, q->e->count / 1000);
        if (count_wrong(q, &other, true, slack) <= slack) {
            *t = other;
            return true;
        }
    }
    return count_wrong(q, t, false, 0) == 0;
}

static bool is_within_a_step(const integer_evidence *q, const integer_theory *t)
{
    const bool rounds = cvy_element_bytes(q->e->stated.dtypes[CVY_Y]) == 1;
    for (int64_t i = 0; i < q->e->count; i++)
        if (rounds ? fabs(predict(q, t, i).value - q->e->readings[i].got) > 1
                   : !agrees(q, t, i, false))
            return false;
    return true;
}

static bool explains(const integer_evidence *q, integer_theory *t)
{
    return is_within_a_step(q, t) && find_rounding(q, t);
}

/* Padding of 0 comes first, as the usual mistake. */
static bool find_theory(const integer_evidence *q, integer_theory *t)
{
    const convoy_problem *p = &q->e->stated.problem;
    const int paddings = p->op == CONVOY_OP_CONV && p->pad_mode == CONVOY_PAD_ZEROS ? 256 : 0;
    for (int i = -1; i < paddings; i++)
        for (int saturates = 0; saturates <= !cvy_is_pooling(p->op); saturates++) {
            const int32_t value = p->dtype == CONVOY_S8 && i > INT8_MAX ? i - 256 : i;
            *t = (integer_theory){saturates, i < 0 ? 0 : value - (int32_t)p->x_zero, 0};
            if (explains(q, t))
                return true;
        }
    return false;
}

static void note_step(const integer_evidence *q, const integer_theory *t, const char *text,
                      cvy_diagnosis *d)
{
    double errors = 0, values = 0;
    for (int64_t i = 0; i < q->e->count; i++) {
        const double value = predict(q, t, i).value;
        errors += pow(q->e->readings[i].got - value, 2);
        values += pow(value - (double)d->problem.y_zero, 2);
    }
    cvy_step_taken *step = &d->steps[d->step_count++];
    (void)snprintf(step->text, sizeof step->text, "%s", text);
    step->relative_rms = errors > 0 ? sqrt(errors / values) : 0;
    step->share_wrong = (double)count_wrong(q, t, false, INT64_MAX) / (double)q->e->count;
}

static void name(cvy_diagnosis *d, cvy_cause cause, bool fault, const cvy_reason *text)
{
    (void)snprintf(d->details[cause], sizeof d->details[cause], "%s", text->text);
    d->causes |= 1u << cause;
    d->faults |= (unsigned)fault << cause;
}

static void name_departures(const integer_evidence *q, const integer_theory *t, cvy_diagnosis *d)
{
    static const char *const roundings[] = {
        [CVY_ROUND_TIES_AWAY] = "ties were rounded away from zero",
        [CVY_ROUND_TIES_UP] = "ties were rounded up",
        [CVY_ROUND_Y_TO_EVEN] = "y_zero was added before rounding to even",
        [CVY_ROUND_TOWARD_ZERO] = "results were truncated toward zero",
        [CVY_ROUND_DOWN] = "results were rounded down"};
    integer_theory so_far = {.saturates = t->saturates};
    cvy_reason text;
    if (t->saturates) {
        cvy_explain(&text, "each pair of products was saturated to 16 bits, as vpmaddubsw does");
        name(d, CVY_CAUSE_SATURATION, true, &text);
        note_step(q, &so_far, "pairs saturated", d);
    }
    if ((so_far.padding = t->padding) != 0) {
        cvy_explain(&text,
                    "the padding held %" PRId64 ", but should hold x_zero, which is %" PRId64,
                    t->padding + d->problem.x_zero, d->problem.x_zero);
        name(d, CVY_CAUSE_ZERO_POINT, true, &text);
        note_step(q, &so_far, "another value in the padding", d);
    }
    const int64_t differing = count_wrong(q, t, true, INT64_MAX);
    if (t->rounding != CVY_ROUND_TO_EVEN) {
        cvy_explain(&text, "%s", roundings[t->rounding]);
        name(d, CVY_CAUSE_ROUNDING, true, &text);
        note_step(q, t, "another rounding", d);
    } else if (differing > 0 && cvy_element_bytes(q->e->stated.dtypes[CVY_Y]) == 1) {
        cvy_explain(&text,
                    "%" PRId64 " outputs that lie within fp32's error of a tie went the "
                    "other way, which is no fault",
                    differing);
        name(d, CVY_CAUSE_ROUNDING, false, &text);
    }
}

static void read_as_stated(const integer_evidence *q, cvy_diagnosis *d)
{
    const cvy_evidence *e = q->e;
    for (int64_t i = 0; i < e->count; i++) {
        const cvy_exact exact = predict(q, &(integer_theory){0}, i);
        const double got = cvy_load_number(e->y, e->stated.dtypes[CVY_Y],
                                           cvy_point_offset(&e->stated.y, &e->points[i]));
        const cvy_comparison c = cvy_compare_quantized(&e->stated, true, &exact, got);
        e->readings[i] = (cvy_reading){.state = c.match == CVY_MATCH ? CVY_RIGHT : CVY_WRONG,
                                       .got = got,
                                       .value = exact.value,
                                       .usual_error = c.bound > 0 ? c.bound : 1};
        if (i > 0 && c.error_over_bound <= d->error_over_bound)
            continue;
        d->worst = e->points[i];
        d->got = got;
        d->expected = exact.value;
        d->bound = c.bound;
        d->error_over_bound = c.error_over_bound;
    }
    cvy_map_fill(&d->map, e);
    note_step(q, &(integer_theory){0}, "as stated", d);
}

/* Only the outputs near an edge need their filter's sum. */
static void compute_sums(const integer_evidence *q)
{
    const cvy_reference *r = &q->e->stated;
    const int64_t all_terms = cvy_view_elements(&r->w) / cvy_max(r->w.size[0], 1);
    for (int64_t i = 0; i < q->e->count; i++) {
        cvy_quantized_sum *sum = &q->sums[i];
        *sum = cvy_quantized_sum_at(r, &q->e->points[i]);
        sum->weights = r->problem.op == CONVOY_OP_CONV && sum->terms < all_terms
                           ? cvy_quantized_filter_sum(r, q->e->points[i].at[1]) - sum->weights
                           : 0;
    }
}

convoy_status cvy_examine_quantized(const cvy_evidence *e, cvy_diagnosis *d, cvy_reason *why)
{
    const integer_evidence q = {e, calloc((size_t)e->count, sizeof *q.sums)};
    if (!q.sums)
        return cvy_no_memory(why, "a diagnosis");
    compute_sums(&q);
    read_as_stated(&q, d);
    integer_theory t;
    if (find_theory(&q, &t)) {
        name_departures(&q, &t, d);
    } else {
        cvy_reason text;
        cvy_explain(&text,
                    "%" PRId64 " of %" PRId64 " recomputed outputs are wrong. Saturation, "
                    "another value in the padding and another rounding do not reproduce them",
                    count_wrong(&q, &(integer_theory){0}, false, INT64_MAX), e->count);
        name(d, CVY_CAUSE_UNEXPLAINED, true, &text);
    }
    if (d->faults)
        d->effective_bits = fmax(0, fmin(-log2(d->steps[0].relative_rms), d->effective_bits));
    free(q.sums);
    return CONVOY_OK;
}
