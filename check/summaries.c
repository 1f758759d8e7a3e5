/* Every channel is judged, in a few fixed parts that threads share. */
#include "check/summaries.h"

#include <inttypes.h>

#include "core/arith.h"
#include "cpu/parallel.h"
#include "ref/gradient.h"
#include "ref/statistics.h"

enum { PARTS = 16 };

typedef struct {
    int64_t wrong, index;
    double got, expected, bound, error_over_bound; /* of the worst value, at that index */
} tally;

typedef struct {
    const cvy_reference *r;
    const cvy_tolerance *tolerance;
    int64_t channels;
    tally parts[PARTS];
} judging;

static void merge(tally *total, tally one)
{
    one.wrong += total->wrong;
    if (one.error_over_bound > total->error_over_bound)
        *total = one;
    total->wrong = one.wrong;
}

static void judge_moments(const cvy_reference *r, int64_t i, tally *t)
{
    const int64_t channels = r->y.size[1];
    const cvy_exact_moments m = cvy_reference_moments(r, r->given.y, i / channels, i % channels);
    for (int which = 0; which < 2; which++) {
        const double got = r->given.statistics[2 * i + which], error = fabs(got - m.value[which]);
        const bool excused = isinf(m.bound[which]) || (!isfinite(got) && !isfinite(m.value[which]));
        const double share = excused ? 0 : isfinite(error) ? error / m.bound[which] : INFINITY;
        merge(t, (tally){share > 1, 2 * i + which, got, m.value[which], m.bound[which], share});
    }
}

static void judge_bias(const judging *j, int64_t k, tally *t)
{
    const cvy_exact exact = cvy_bias_gradient(j->r, k);
    const double got = j->r->given.dbias[k];
    const cvy_comparison c = cvy_compare_bias_gradient(j->r, j->tolerance, &exact, got);
    merge(t, (tally){c.match == CVY_MISMATCH, k, got, exact.value, c.bound, c.error_over_bound});
}

static void judge_part(void *argument, int64_t part, int worker)
{
    (void)worker;
    judging *j = argument;
    for (int64_t i = j->channels * part / PARTS; i < j->channels * (part + 1) / PARTS; i++)
        if (j->r->given.dbias)
            judge_bias(j, i, &j->parts[part]);
        else
            judge_moments(j->r, i, &j->parts[part]);
}

void cvy_judge_summaries(const cvy_reference *r, const cvy_tolerance *tolerance,
                         const cvy_pool *pool, cvy_verdict *v)
{
    const bool bias = r->given.dbias != NULL;
    if (!v->ok || (!bias && !r->given.statistics))
        return;
    judging j = {r, tolerance, .channels = bias ? r->w.size[1] : r->y.size[0] * r->y.size[1]};
    cvy_parallel_for(pool, pool->threads, PARTS, judge_part, &j);
    tally t = {0};
    for (int part = 0; part < PARTS; part++)
        merge(&t, j.parts[part]);
    v->error_over_bound = fmax(v->error_over_bound, t.error_over_bound);
    if ((v->ok = t.wrong == 0))
        return;
    cvy_explain(&v->finding, "%" PRId64 " of %" PRId64 " values of %s are wrong; the worst is ",
                t.wrong, bias ? j.channels : 2 * j.channels, bias ? "dbias" : "the statistics");
    if (bias)
        cvy_append(&v->finding, "dbias[k=%" PRId64 "]", t.index);
    else
        cvy_append(&v->finding, "the %s at [n=%" PRId64 " k=%" PRId64 "]",
                   t.index % 2 ? "variance" : "mean", t.index / 2 / r->y.size[1],
                   t.index / 2 % r->y.size[1]);
    cvy_append(&v->finding, " = %.9g, expected %.9g +- %.2g", t.got, t.expected, t.bound);
}
