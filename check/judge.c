/* Compares a sample of y with the reference, scans the rest, and words the finding. */
#include "check/judge.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/arith.h"
#include "core/integer.h"
#include "core/keys.h"

cvy_point_text cvy_box_text(int rank, const cvy_point *low, const cvy_point *high)
{
    cvy_point_text out = {""};
    for (int d = 0; d < rank + 2; d++) {
        const size_t used = strlen(out.text);
        const char name = cvy_axis_name(rank + 2, d);
        char range[24] = "";
        if (high->at[d] != low->at[d])
            (void)snprintf(range, sizeof range, "..%" PRId64, high->at[d]);
        (void)snprintf(out.text + used, sizeof out.text - used, "%s%c=%" PRId64 "%s", d ? " " : "",
                       name, low->at[d], range);
    }
    return out;
}

void cvy_box_include(cvy_point *low, cvy_point *high, const cvy_point *point, bool first)
{
    for (int d = 0; d < CONVOY_MAX_DIMS; d++) {
        low->at[d] = first ? point->at[d] : cvy_min(low->at[d], point->at[d]);
        high->at[d] = first ? point->at[d] : cvy_max(high->at[d], point->at[d]);
    }
}

static void count_wrong(cvy_verdict *v, const cvy_point *point)
{
    cvy_box_include(&v->low, &v->high, point, v->wrong++ == 0);
}

static cvy_verdict judge_sample(const cvy_reference *r, const cvy_sample *sample,
                                const cvy_tolerance *tolerance, const void *y)
{
    cvy_verdict v = {.judged = sample->count};
    for (int64_t i = 0; i < sample->count; i++) {
        const cvy_point *point = &sample->points[i];
        const double got = cvy_load_number(y, r->dtypes[CVY_Y], cvy_point_offset(&r->y, point));
        const cvy_comparison c = cvy_compare(r, tolerance, point, &sample->exact[i], got);
        v.lost_nans += c.match == CVY_MATCH_LOST_NAN;
        if (c.match == CVY_MISMATCH)
            count_wrong(&v, point);
        if (i == 0 || c.error_over_bound > v.error_over_bound) {
            v.error_over_bound = c.error_over_bound;
            v.worst = *point;
            v.got = got;
            v.expected = sample->exact[i].value;
            v.bound = c.bound;
        }
    }
    v.ok = v.wrong == 0;
    if (!v.ok)
        cvy_explain(&v.finding,
                    "%" PRId64 " of %" PRId64 " judged outputs are wrong, within [%s]; the worst "
                    "is %s[%s] = %.9g, expected %.9g +- %.2g",
                    v.wrong, v.judged, cvy_box_text(r->problem.rank, &v.low, &v.high).text,
                    cvy_pass_name(r->problem.pass),
                    cvy_box_text(r->problem.rank, &v.worst, &v.worst).text, v.got, v.expected,
                    v.bound);
    return v;
}

/* An empty window of a max pooling is rightly infinite. */
static void report_non_finite(const cvy_reference *r, const void *y, bool infinities_too,
                              cvy_verdict *v)
{
    const int64_t bytes = cvy_element_bytes(r->dtypes[CVY_Y]), outputs = cvy_view_elements(&r->y);
    const uint32_t poison = UINT32_MAX;
    int64_t poisoned = 0;
    *v = (cvy_verdict){.error_over_bound = INFINITY, .judged = outputs};
    for (int64_t i = 0; i < outputs; i++) {
        const cvy_point point = cvy_point_at(&r->y, i);
        const int64_t offset = cvy_point_offset(&r->y, &point);
        const float got = cvy_load(y, r->dtypes[CVY_Y], offset);
        if (!isnan(got) && !(infinities_too && isinf(got)))
            continue;
        if (v->wrong == 0) {
            v->worst = point;
            v->got = got;
            v->expected = cvy_reference_at(r, &point).value;
        }
        count_wrong(v, &point);
        poisoned += memcmp((const char *)y + offset * bytes, &poison, (size_t)bytes) == 0;
    }
    cvy_explain(&v->finding,
                "%" PRId64 " of %" PRId64 " outputs are not finite, within [%s]; %" PRId64
                " hold the poison (never written, or computed from a gap or unset scratch); the "
                "first is %s[%s] = %g, expected %.9g",
                v->wrong, outputs, cvy_box_text(r->problem.rank, &v->low, &v->high).text, poisoned,
                cvy_pass_name(r->problem.pass),
                cvy_box_text(r->problem.rank, &v->worst, &v->worst).text, v->got, v->expected);
}

void cvy_judge_gaps(const cvy_host_tensor *y, const cvy_pool *pool, cvy_verdict *v)
{
    const int64_t overwritten = cvy_count_overwritten_gaps(pool, y);
    if (overwritten == 0)
        return;
    v->ok = false;
    v->error_over_bound = INFINITY;
    cvy_explain(&v->finding,
                "%" PRId64 " elements in the gaps of the result's view were overwritten",
                overwritten);
}

cvy_verdict cvy_judge(const cvy_reference *r, const cvy_sample *sample,
                      const cvy_tolerance *tolerance, const void *y, const cvy_pool *pool)
{
    const cvy_host_tensor tensor = {y, r->dtypes[CVY_Y], r->y};
    const bool pools_maximum = r->problem.op == CONVOY_OP_MAXPOOL && r->form == CVY_LAYER_SUMS;
    cvy_verdict v = judge_sample(r, sample, tolerance, y);
    /* A gated activation may turn the infinity of an empty window into a NaN. */
    const bool nan_is_wrong =
        !tolerance->data.non_finite && !(pools_maximum && cvy_act_is_gated(r->problem.act));
    /* Only the sample can tell where sums that were not scaled to fit f16 overflow rightly. */
    const bool unscaled = r->problem.pass != CONVOY_PASS_Y || cvy_asks_for_prologue(&r->problem);
    const bool infinity_is_wrong = !pools_maximum && !(unscaled && tensor.dtype == CONVOY_F16);
    if (nan_is_wrong && cvy_count_nans(pool, &tensor, infinity_is_wrong) > 0)
        report_non_finite(r, y, infinity_is_wrong, &v);
    if (v.ok)
        cvy_judge_gaps(&tensor, pool, &v);
    return v;
}
