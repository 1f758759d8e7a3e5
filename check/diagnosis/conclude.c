/* Names each cause with its particulars, and decides which of them `math` admits. */
#include "check/diagnosis/conclude.h"

#include <inttypes.h>
#include <stdarg.h>

#include "check/diagnosis/region.h"
#include "check/judge.h"
#include "core/arith.h"

enum { STEP_POINTS = 4096 };

static void name(cvy_diagnosis *d, cvy_cause cause, bool admitted, const char *format, ...)
    CVY_PRINTF(4);

static void name(cvy_diagnosis *d, cvy_cause cause, bool admitted, const char *format, ...)
{
    char *detail = d->details[cause];
    size_t used = strlen(detail);
    if (used > 0 && used + 2 < sizeof d->details[cause])
        used += (size_t)snprintf(detail + used, sizeof d->details[cause] - used, "; ");
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail + used, sizeof d->details[cause] - used, format, arguments);
    va_end(arguments);
    d->causes |= 1u << cause;
    d->faults |= (cvy_causes)!admitted << cause;
}

static int64_t step_points(const cvy_evidence *e)
{
    return cvy_min(e->drawn, STEP_POINTS);
}

void cvy_note_step(const cvy_evidence *e, const cvy_reading *readings, const char *text,
                   cvy_diagnosis *d)
{
    cvy_step_taken *step = &d->steps[d->step_count++];
    double errors = 0, values = 0, wrong = 0;
    for (const cvy_reading *r = readings; r < readings + step_points(e); r++) {
        wrong += r->state != CVY_RIGHT;
        if (isfinite(r->got - r->value)) {
            errors += (r->got - r->value) * (r->got - r->value);
            values += r->value * r->value;
        }
    }
    (void)snprintf(step->text, sizeof step->text, "%s", text);
    step->relative_rms = errors > 0 ? sqrt(errors / values) : 0;
    step->share_wrong = wrong / (double)step_points(e);
}

static void name_departures(const cvy_evidence *e, const cvy_choice *choice, cvy_diagnosis *d)
{
    cvy_account a = cvy_stated_account(e);
    for (int i = 0; i < choice->count; i++) {
        const cvy_departure *departure = &choice->departures[i];
        name(d, departure->cause, false, "%s", departure->text);
        cvy_depart(&a.theory, departure);
        cvy_read(e, &a, step_points(e), e->spare);
        cvy_note_step(e, e->spare, cvy_cause_name(departure->cause), d);
    }
}

static cvy_cause cause_of(cvy_width width)
{
    return width == CVY_AS_TF32  ? CVY_CAUSE_TF32
           : width == CVY_AS_F16 ? CVY_CAUSE_F16
                                 : CVY_CAUSE_BF16;
}

static void name_operands(const cvy_inquiry *q, convoy_math math, cvy_diagnosis *d)
{
    static const char *const ways[] = {"to nearest with ties to even", "to nearest with ties away",
                                       "by truncation"};
    const cvy_arithmetic *a = &q->account.theory.arithmetic;
    name(d, cause_of(a->operands), a->operands == CVY_AS_TF32 && math == CONVOY_MATH_TF32,
         "%s rounded to %s, %s%s",
         a->spares_x   ? "w alone was"
         : a->spares_w ? "x alone was"
                       : "the inputs were",
         cvy_width_name(a->operands),
         q->ties_unknown ? "to nearest (these data do not show how ties go)" : ways[a->rounding],
         q->could_be_f16 ? ". f16 has the same precision, and these data cannot tell the two apart"
                         : "");
}

static void name_sums(const cvy_inquiry *q, cvy_diagnosis *d)
{
    const cvy_accumulator *a = &q->account.theory.arithmetic.accumulator;
    name(d, CVY_CAUSE_ACCUMULATOR, false, "sums were kept in %s", cvy_width_name(q->narrow_sums));
    if (a->width == CVY_AS_F32)
        name(d, CVY_CAUSE_ACCUMULATOR, false,
             "the errors have the size that this gives, and rounded inputs do not explain them, "
             "but the order of the terms was not found");
    else if (a->block == 0)
        name(d, CVY_CAUSE_ACCUMULATOR, false, "they were rounded after each %s",
             a->taps_innermost ? "channel" : "tap");
    else
        name(d, CVY_CAUSE_ACCUMULATOR, false, "they were rounded every %" PRId64 " terms, %s first",
             a->block, a->taps_innermost ? "taps" : "channels");
}

static void name_transform(const cvy_inquiry *q, convoy_math math, cvy_diagnosis *d)
{
    const cvy_spreading *spread = &q->spreading;
    const bool admitted = math != CONVOY_MATH_DIRECT && !q->coarse_transform;
    if (q->tile)
        name(d, CVY_CAUSE_TRANSFORM, admitted,
             "the error is %.2g times a direct sum's and repeats every %" PRId64
             " outputs, as Winograd's does",
             q->summary.over_usual, q->tile);
    if (!q->tile || spread->outputs > 0)
        name(d, CVY_CAUSE_TRANSFORM, admitted,
             "rounding error spread from the largest inputs to the outputs near them, as in an FFT "
             "or in Winograd");
    if (spread->outputs > 0)
        name(d, CVY_CAUSE_TRANSFORM, admitted,
             "it spoils %" PRId64 " of the recomputed outputs, such as y[%s], which is off by %.2g "
             "where its own inputs allow %.2g",
             spread->outputs, cvy_box_text(d->problem.rank, &spread->worst, &spread->worst).text,
             spread->error, spread->direct_bound);
    if (!admitted)
        name(d, CVY_CAUSE_TRANSFORM, false, "%s",
             q->coarse_transform ? "that is too much for the stated math"
                                 : "math=direct rules that out");
}

static void name_precision(const cvy_evidence *e, const cvy_inquiry *q, cvy_diagnosis *d)
{
    const convoy_problem *p = &e->stated.problem;
    const cvy_width operands = q->account.theory.arithmetic.operands, stored = q->account.stored;
    const cvy_causes before = d->causes;
    if (operands != CVY_AS_F32)
        name_operands(q, p->math, d);
    if (stored != cvy_width_of(p->dtype) && (stored != q->narrow_sums || stored == operands))
        name(d, cause_of(stored), false, "the results were rounded to %s", cvy_width_name(stored));
    if (q->narrow_sums)
        name_sums(q, d);
    if (q->account.transform)
        name_transform(q, p->math, d);
    d->precision = (cvy_width)cvy_max(cvy_max(operands, stored), q->narrow_sums);
    if (d->causes != before)
        cvy_note_step(e, e->readings, cvy_name_causes(d->causes & ~before).text, d);
}

static void name_nans(const cvy_evidence *e, const cvy_summary *s, cvy_diagnosis *d)
{
    const convoy_problem *p = &e->stated.problem;
    if (s->lost)
        name(d, CVY_CAUSE_NAN, false,
             "a NaN or an infinity was swallowed in %" PRId64 " of the recomputed outputs",
             s->lost);
    if (!s->spread)
        return;
    const bool admitted =
        p->math != CONVOY_MATH_DIRECT && !cvy_is_pooling(p->op) && cvy_nans_stay_in_tiles(e);
    name(d, CVY_CAUSE_NAN, admitted,
         "a NaN spread to %" PRId64 " recomputed outputs that do not depend on one%s", s->spread,
         admitted ? ", which the stated math admits within a tile" : "");
}

/* Whether every wrong output holds what a swallowed NaN became. */
static bool wrong_like_lost_nans(const cvy_evidence *e)
{
    const cvy_reading *lost = e->readings, *end = e->readings + e->count;
    while (lost < end && lost->state != CVY_NAN_LOST)
        lost++;
    for (const cvy_reading *r = e->readings; lost < end && r < end; r++)
        if (r->state == CVY_WRONG && r->got != lost->got)
            return false;
    return lost < end;
}

static void name_remainder(const cvy_evidence *e, const cvy_inquiry *q, cvy_diagnosis *d)
{
    cvy_reason where;
    if (q->summary.wrong == 0)
        name(d, CVY_CAUSE_UNEXPLAINED, false,
             "each output is within its bound, but the rms error is %.2g times a direct sum's",
             q->summary.over_usual);
    else if (wrong_like_lost_nans(e))
        name(d, CVY_CAUSE_NAN, false, "it had first spread to %" PRId64 " others",
             q->summary.wrong);
    else if (cvy_find_unwritten(e, q, &where))
        name(d, CVY_CAUSE_UNWRITTEN, false, "%s", where.text);
    else
        name(d, CVY_CAUSE_UNEXPLAINED, false,
             "%s. No hypothesis reproduces these %" PRId64 " of %" PRId64 " recomputed outputs",
             where.text, q->summary.wrong, e->count);
    if (q->summary.overflowed > 0)
        name(d, CVY_CAUSE_UNEXPLAINED, false,
             "at %" PRId64
             " of them the terms are so large that %s can overflow fp32: scale x or w down",
             q->summary.overflowed,
             e->stated.problem.math == CONVOY_MATH_DIRECT ? "partial sums"
                                                          : "partial sums or a transform");
}

/* From the errors against the same function, computed exactly. */
static double effective_bits(const cvy_evidence *e, const cvy_inquiry *q)
{
    cvy_summary s = q->summary;
    if (q->account.theory.arithmetic.operands || q->account.theory.arithmetic.accumulator.width) {
        cvy_account exact = q->account;
        exact.theory.arithmetic = (cvy_arithmetic){0};
        cvy_read(e, &exact, step_points(e), e->spare);
        s = cvy_summarise(e, e->spare, step_points(e));
    }
    return s.rms > 0 ? fmax(0, fmin(log2(s.rms_norm / s.rms), CVY_MOST_BITS)) : CVY_MOST_BITS;
}

void cvy_conclude(const cvy_evidence *e, const cvy_inquiry *q, const cvy_choice *choice,
                  cvy_diagnosis *d)
{
    const cvy_summary *s = &q->summary;
    name_departures(e, choice, d);
    /* Nothing is known of the precision of a result that is mostly wrong. */
    cvy_reason unused;
    if (s->wrong <= s->telling / 2 || (s->wrong < s->telling && cvy_find_unwritten(e, q, &unused)))
        name_precision(e, q, d);
    name_nans(e, s, d);
    if (!cvy_fits(s)) {
        d->map_is_of_remainder = d->step_count > 1;
        name_remainder(e, q, d);
        cvy_map_fill(&d->map, e);
    }
    d->effective_bits = effective_bits(e, q);
}
