/* Gathers the evidence, finds the best account of it, and keeps only what is confirmed. */
#include "check/diagnosis/diagnose.h"

#include <stdlib.h>

#include "check/diagnosis/conclude.h"
#include "check/diagnosis/fit.h"
#include "check/diagnosis/quantized.h"
#include "check/diagnosis/region.h"
#include "check/diagnosis/screen.h"
#include "check/diagnosis/transform.h"
#include "check/random.h"
#include "check/sample.h"
#include "check/scan.h"
#include "check/summaries.h"

#define CONVINCING_BITS 20.0 /* of agreement gained, against some thousands of theories tried */

enum { USUAL_BUDGET = 24000000, MOST_DRAWN = 32768, FIXED_PER_BROKEN = 20 };

enum { TILE_REACH = 16 }; /* outputs beyond its own that Winograd or a tiled FFT mixes into one */

static cvy_data_facts find_facts(const cvy_evidence *e)
{
    const cvy_reference *r = &e->stated;
    const cvy_host_tensor x = {r->inputs.x, r->problem.dtype, r->x};
    const cvy_host_tensor w = {r->inputs.w, r->problem.dtype, r->w};
    return (cvy_data_facts){
        .x_peak = cvy_peak(e->pool, &x),
        .w_peak = cvy_reference_has_w(r) ? cvy_peak(e->pool, &w) : 1,
        .non_finite = cvy_count_nans(e->pool, &x, true) + cvy_count_nans(e->pool, &w, true) > 0};
}

/* A tile grows with its filter, and nothing mixes along an axis whose windows do not overlap. */
static convoy_status find_nearby(cvy_evidence *e, cvy_reason *why)
{
    const convoy_problem *p = &e->stated.problem;
    int64_t reach[CVY_AXES] = {0};
    for (int a = 0; a < p->rank; a++) {
        const int64_t stride = p->op == CONVOY_OP_TRANSPOSED ? 1 : p->stride[a];
        if (cvy_window_extent(p, a) > p->stride[a] && !cvy_is_pooling(p->op))
            reach[CVY_AXES - p->rank + a] =
                cvy_max(TILE_REACH * stride, 2 * p->kernel[a]) * p->dilation[a];
    }
    return cvy_nearby_create(&e->stated, reach, &e->nearby, why);
}

static convoy_status draw_points(cvy_evidence *e, cvy_reason *why)
{
    const cvy_sampling sampling = {
        .budget = cvy_min(e->budget, MOST_DRAWN * cvy_output_cost(&e->stated))};
    cvy_sample sample;
    const convoy_status status = cvy_sample_create(&e->stated, &sampling, &sample, why);
    if (status != CONVOY_OK)
        return status;
    const size_t room = (size_t)sample.count + CVY_MAX_SUSPECTS + 1;
    e->points = calloc(room, sizeof *e->points);
    e->readings = calloc(room, sizeof *e->readings);
    e->spare = calloc(room, sizeof *e->spare);
    e->numbers = calloc(room, sizeof *e->numbers);
    const bool allocated = e->points && e->readings && e->spare && e->numbers;
    cvy_random random = {0};
    for (; allocated && e->count < sample.count; e->count++) {
        const int64_t place = cvy_random_in(&random, 0, e->count);
        e->points[e->count] = e->points[place];
        e->points[place] = sample.points[e->count];
    }
    e->drawn = e->count;
    cvy_sample_destroy(&sample);
    return allocated ? CONVOY_OK : cvy_no_memory(why, "a diagnosis");
}

static convoy_status gather(const cvy_case *c, cvy_evidence *e, cvy_diagnosis *d, cvy_reason *why)
{
    const bool floats = !cvy_is_quantized(c->normal);
    if (floats)
        e->facts = c->facts ? *c->facts : find_facts(e);
    convoy_status status = floats ? find_nearby(e, why) : CONVOY_OK;
    if (status == CONVOY_OK)
        status = draw_points(e, why);
    if (status == CONVOY_OK && e->drawn < d->outputs && c->screen)
        status = cvy_screen(c->screen, c->normal, e, &d->screened, why);
    if (status == CONVOY_OK && e->drawn < d->outputs && c->suspect)
        e->points[e->count++] = *c->suspect;
    d->recomputed = cvy_min(e->count, d->outputs);
    return status;
}

/* Rounding that cannot be recomputed term by term. It comes last, since it explains so much. */
static void admit_noise(const cvy_evidence *e, cvy_inquiry *q)
{
    cvy_find_transform(e, q);
    if (!cvy_fits(&q->summary))
        cvy_find_unordered_sums(e, q);
}

static cvy_inquiry inquire(const cvy_evidence *e, const cvy_choice *choice)
{
    cvy_inquiry q = {.account = cvy_stated_account(e)};
    q.account.theory = cvy_theory_of(e, choice, -1);
    cvy_reread(e, &q);
    cvy_find_precision(e, &q);
    return q;
}

/* A departure must mend more outputs than stay wrong, break next to none, and not do so by luck. */
static bool is_confirmed(const cvy_evidence *e, const cvy_inquiry *q, const cvy_choice *choice,
                         int index)
{
    cvy_account without = q->account;
    without.theory = cvy_theory_of(e, choice, index);
    without.theory.arithmetic = q->account.theory.arithmetic;
    without.theory.doubt = q->account.theory.doubt;
    cvy_read(e, &without, e->count, e->spare);
    int64_t fixed = 0, broken = 0;
    double bits = 0;
    for (int64_t i = 0; i < e->count; i++) {
        const cvy_reading *now = &e->readings[i], *before = &e->spare[i];
        broken += now->state == CVY_WRONG && before->state == CVY_RIGHT && before->got != 0;
        if (now->state != CVY_RIGHT || before->state == CVY_RIGHT ||
            (now->value == 0 && q->summary.wrong > 0))
            continue;
        fixed++;
        bits += fmin(log2(before->error_over_bound), CONVINCING_BITS);
    }
    cvy_reason unused;
    return bits >= CONVINCING_BITS && broken <= fixed / FIXED_PER_BROKEN &&
           (fixed >= q->summary.wrong || cvy_find_unwritten(e, q, &unused));
}

/* Drops departures until the rest are confirmed. False if none is left. */
static bool confirm(const cvy_evidence *e, cvy_choice *choice, cvy_inquiry *q)
{
    while (choice->count > 0) {
        *q = inquire(e, choice);
        admit_noise(e, q);
        int doubtful = choice->count - 1;
        while (doubtful >= 0 && is_confirmed(e, q, choice, doubtful))
            doubtful--;
        if (doubtful < 0)
            return true;
        cvy_drop_departure(choice, doubtful);
    }
    return false;
}

static const struct {
    cvy_fitter *fit;
    cvy_causes causes;
    bool alone; /* it knows no other departure */
} fitters[] = {{cvy_fit_padding_value, CVY_CAUSE(PADDING), false},
               {cvy_fit_slope, CVY_CAUSE(ACTIVATION), false},
               {cvy_fit_channel_terms, CVY_CAUSE(BIAS) | CVY_CAUSE(SCALE), false},
               {cvy_fit_output_order, CVY_CAUSE(CHANNEL_ORDER), false},
               {cvy_fit_input_order, CVY_CAUSE(CHANNEL_ORDER), true}};

static cvy_choice without_causes(cvy_choice choice, cvy_causes causes)
{
    for (int i = choice.count - 1; i >= 0; i--)
        if (cvy_has_cause(causes, choice.departures[i].cause) ||
            i >= CVY_MAX_CHOSEN - CVY_MAX_FITTED)
            cvy_drop_departure(&choice, i);
    return choice;
}

/* Fits each kind of departure alone, and then beside the suspected ones. The first that is
 * confirmed, and mends most of what q leaves, replaces q and the choice. */
static convoy_status try_fits(cvy_fitting *f, const cvy_choice *suspected, cvy_choice *choice,
                              cvy_inquiry *q, cvy_reason *why)
{
    const cvy_evidence *e = f->e;
    bool spoiled = true; /* e->spare no longer holds the readings as stated */
    for (int beside = 0; beside <= 1; beside++)
        for (int i = 0; i < CVY_COUNT(fitters); i++) {
            f->found = beside ? without_causes(*suspected, fitters[i].causes) : (cvy_choice){0};
            const int listed = f->found.count;
            if (beside && (listed == 0 || fitters[i].alone))
                continue;
            cvy_account a = cvy_stated_account(e);
            a.theory = f->theory = cvy_theory_of(e, &f->found, -1);
            a.stored = f->stored;
            if (beside || spoiled)
                cvy_read(e, &a, e->count, e->spare);
            const convoy_status status = fitters[i].fit(f, why);
            if (status != CONVOY_OK)
                return status;
            cvy_inquiry fitted;
            spoiled = f->found.count > listed;
            if (spoiled && confirm(e, &f->found, &fitted) &&
                2 * fitted.summary.wrong < q->summary.wrong) {
                *choice = f->found;
                *q = fitted;
                return CONVOY_OK;
            }
        }
    return CONVOY_OK;
}

static void note_worst(const cvy_evidence *e, const cvy_summary *s, cvy_diagnosis *d)
{
    const cvy_reading *r = &e->readings[s->worst];
    d->worst = e->points[s->worst];
    d->got = r->got;
    d->expected = r->value;
    d->bound = r->bound;
    d->error_over_bound = r->error_over_bound;
}

static convoy_status examine(cvy_fitting *f, cvy_diagnosis *d, cvy_reason *why)
{
    const cvy_evidence *e = f->e;
    cvy_choice choice = {0};
    cvy_inquiry q = {.account = cvy_stated_account(e)}, departed;
    cvy_reread(e, &q);
    note_worst(e, &q.summary, d);
    cvy_map_fill(&d->map, e);
    cvy_note_step(e, e->readings, "as stated", d);
    cvy_find_precision(e, &q);
    f->stored = q.account.stored;
    convoy_status status = cvy_fits(&q.summary) ? CONVOY_OK : cvy_search(e, &choice, why);
    if (status != CONVOY_OK)
        return status;
    const cvy_choice suspected = choice;
    if (confirm(e, &choice, &departed)) {
        q = departed;
    } else {
        if (suspected.count > 0)
            cvy_reread(e, &q);
        admit_noise(e, &q);
    }
    if (q.summary.wrong > 0 && e->stated.form == CVY_LAYER_SUMS) {
        if ((status = try_fits(f, &suspected, &choice, &q, why)) != CONVOY_OK)
            return status;
        cvy_reread(e, &q);
    }
    cvy_conclude(e, &q, &choice, d);
    if (!d->faults && d->error_over_bound > 1) /* what math admits has a bound of its own */
        note_worst(e, &q.summary, d);
    return CONVOY_OK;
}

/* They are held to a sum in any order, on tensor cores too. */
static void examine_summaries(const cvy_evidence *e, cvy_diagnosis *d)
{
    const convoy_problem *p = &e->stated.problem;
    const cvy_accuracy any = {.tf32 = p->math == CONVOY_MATH_TF32,
                              .tensor_cores = p->math != CONVOY_MATH_DIRECT,
                              .narrow_steps = p->dtype != CONVOY_F32,
                              .foreign = true};
    cvy_verdict verdict = {.ok = true};
    cvy_judge_summaries(&e->stated, &(cvy_tolerance){any, .data = e->facts}, e->pool, &verdict);
    if (verdict.ok)
        return;
    const cvy_cause cause = p->statistics ? CVY_CAUSE_STATISTICS : CVY_CAUSE_DBIAS;
    (void)snprintf(d->details[cause], sizeof d->details[cause], "%s", verdict.finding.text);
    d->causes |= 1u << cause;
    d->faults |= 1u << cause;
}

convoy_status cvy_diagnose(const cvy_case *c, cvy_diagnosis *d, cvy_reason *why)
{
    cvy_evidence e = {.stated = cvy_reference_of(c->normal, &c->inputs),
                      .y = c->y,
                      .pool = c->pool,
                      .budget = c->budget ? c->budget : USUAL_BUDGET};
    *d = (cvy_diagnosis){.precision = cvy_width_of(c->normal->dtype),
                         .effective_bits = CVY_MOST_BITS,
                         .problem = *c->normal,
                         .outputs = cvy_view_elements(&e.stated.y)};
    if (d->outputs == 0)
        return CONVOY_OK;
    const size_t channels = (size_t)cvy_max(e.stated.x.size[1], e.stated.y.size[1]);
    cvy_fitting f = {&e, .factors = calloc(channels, sizeof *f.factors),
                     .offsets = calloc(channels, sizeof *f.offsets),
                     .order = calloc(channels, sizeof *f.order)};
    convoy_status status = f.factors && f.offsets && f.order ? gather(c, &e, d, why)
                                                             : cvy_no_memory(why, "a diagnosis");
    if (status == CONVOY_OK)
        status =
            cvy_is_quantized(c->normal) ? cvy_examine_quantized(&e, d, why) : examine(&f, d, why);
    if (status == CONVOY_OK)
        examine_summaries(&e, d);
    free(f.factors);
    free(f.offsets);
    free(f.order);
    cvy_nearby_destroy(&e.nearby);
    free(e.points);
    free(e.readings);
    free(e.spare);
    free(e.numbers);
    return status;
}
