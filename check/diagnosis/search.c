/* Single departures, then pairs, each extended for as long as the errors keep falling. */
#include "check/diagnosis/search.h"

#include <float.h>
#include <stdlib.h>

#include "check/sample.h"
#include "core/arith.h"
#include "cpu/parallel.h"

#define LEAST_GAIN 8.0   /* in the sum of the errors' logarithms, for each departure */
#define MOST_BIAS 0x1p-6 /* that truncated operands put on a sum */
#define ZERO_FLOOR 0.05  /* of a typical output */
#define WORST_LOG 100.0

enum {
    PROBES = 48,
    COUNTEREXAMPLES = 6,
    MOST_PROBES = PROBES + COUNTEREXAMPLES,
    BUDGETS_FOR_PAIRS = 20
};

typedef struct {
    cvy_choice choice;
    double score; /* lower is better */
    bool close;
} attempt;

typedef struct {
    const cvy_evidence *e;
    cvy_point probes[MOST_PROBES];
    const cvy_reading *seen[MOST_PROBES];
    double floor, zero_floor; /* errors below these count no better */
    int probe_count;
    cvy_departure list[CVY_MAX_DEPARTURES];
    int count;
    cvy_choice base;
    attempt results[CVY_MAX_DEPARTURES];
} search;

cvy_theory cvy_theory_of(const cvy_evidence *e, const cvy_choice *choice, int skipped)
{
    cvy_theory theory = cvy_stated_account(e).theory;
    for (int i = 0; i < choice->count; i++)
        if (i != skipped)
            cvy_depart(&theory, &choice->departures[i]);
    return theory;
}

void cvy_drop_departure(cvy_choice *choice, int index)
{
    for (choice->count--; index < choice->count; index++)
        choice->departures[index] = choice->departures[index + 1];
}

/* Gives how many more there are. */
static int64_t take_probes(search *s, cvy_state state, bool zeros, int64_t most)
{
    const cvy_evidence *e = s->e;
    for (int64_t i = 0; i < e->count; i++) {
        const cvy_reading *r = &e->readings[i];
        if (r->state == state && (r->got == 0) == zeros && isfinite(r->got - r->value) &&
            most-- > 0) {
            s->seen[s->probe_count] = r;
            s->probes[s->probe_count++] = e->points[i];
        }
    }
    return cvy_max(-most, 0);
}

/* Zeros may be unwritten, and many theories give them. So they are few, and count for little
 * unless nothing else is wrong. */
static void choose_probes(search *s)
{
    const int64_t affordable = s->e->budget / PROBES / cvy_output_cost(&s->e->stated);
    const int64_t eighth = cvy_clamp(affordable, PROBES / 3, PROBES) / 8;
    const bool any_right = take_probes(s, CVY_RIGHT, false, 0) > 0;
    take_probes(s, CVY_WRONG, false, (any_right ? 5 : 6) * eighth);
    const bool only_zeros = s->probe_count == 0;
    take_probes(s, CVY_RIGHT, false, 6 * eighth - s->probe_count);
    take_probes(s, CVY_WRONG, true, eighth);
    take_probes(s, CVY_RIGHT, true, eighth);
    for (int i = 0; i < s->probe_count; i++)
        s->e->numbers[i] = fmax(fabs(s->seen[i]->got), fabs(s->seen[i]->value));
    const double typical = cvy_quantile(s->e->numbers, s->probe_count, 0.75);
    s->floor = CVY_UNIT * typical + FLT_MIN;
    s->zero_floor = only_zeros ? s->floor : ZERO_FLOOR * typical + FLT_MIN;
}

/* The logarithm rewards a theory that is exact in part, and forgives a few gross errors. */
static attempt try_choice(const search *s, const cvy_choice *choice)
{
    const cvy_theory theory = cvy_theory_of(s->e, choice, -1);
    double errors[MOST_PROBES], floors[MOST_PROBES], sums[MOST_PROBES], shares[MOST_PROBES];
    attempt a = {*choice, .close = true};
    for (int i = 0; i < s->probe_count; i++) {
        const cvy_exact x = cvy_theory_at(&theory, &s->probes[i]);
        const double got = cvy_theory_output(&theory, s->e->y, &s->probes[i]);
        errors[i] = got - x.value;
        floors[i] = s->seen[i]->fp32_error + (got == 0 ? s->zero_floor : s->floor);
        sums[i] = x.value != 0 ? x.scale * x.sum.value : 0;
        shares[i] = isfinite(errors[i] / sums[i]) ? errors[i] / sums[i] : 0;
        a.close &= fabs(errors[i]) <= CVY_CLOSE_ENOUGH * fabs(x.scale) * x.sum.norm + floors[i];
    }
    const double bias = cvy_quantile(shares, s->probe_count, 0.5);
    double plain = 0, unbiased = fabs(bias) < MOST_BIAS ? 2 * LEAST_GAIN : INFINITY;
    for (int i = 0; i < s->probe_count; i++) {
        plain += fmin(log(fabs(errors[i]) + floors[i]), WORST_LOG);
        unbiased += fmin(log(fabs(errors[i] - bias * sums[i]) + floors[i]), WORST_LOG);
    }
    a.score = fmin(plain, unbiased) + LEAST_GAIN * choice->count;
    return a;
}

/* Adds a departure, in place of any of the same cause. */
static cvy_choice with(cvy_choice choice, const cvy_departure *d)
{
    int at = 0;
    while (at < choice.count && choice.departures[at].cause != d->cause)
        at++;
    at = (int)cvy_min(at, CVY_MAX_CHOSEN - 1);
    choice.departures[at] = *d;
    choice.count = (int)cvy_max(choice.count, at + 1);
    return choice;
}

static void keep_better(attempt *best, const attempt *other)
{
    if (other->score < best->score - 1e-6)
        *best = *other;
}

static void try_one_more(void *argument, int64_t i, int worker)
{
    (void)worker;
    search *s = argument;
    const cvy_choice choice = with(s->base, &s->list[i]);
    s->results[i] = try_choice(s, &choice);
}

/* Conversions are slow to recompute, and are paired only with one another. */
static bool go_together(const cvy_departure *a, const cvy_departure *b)
{
    return !b->rare && a->cause != b->cause && cvy_is_conversion(a) == cvy_is_conversion(b);
}

static void try_with_later(const search *s, const cvy_choice *so_far, int first, attempt *best)
{
    const cvy_departure *last = &so_far->departures[so_far->count - 1];
    for (int j = first; j < s->count; j++)
        if (go_together(last, &s->list[j])) {
            const cvy_choice choice = with(*so_far, &s->list[j]);
            const attempt a = try_choice(s, &choice);
            keep_better(best, &a);
        }
}

/* Three layouts are tried together too, since none of them helps alone. */
static void try_pairs(void *argument, int64_t i, int worker)
{
    (void)worker;
    search *s = argument;
    const cvy_choice one = {1, {s->list[i]}};
    s->results[i].score = INFINITY;
    if (s->list[i].rare)
        return;
    try_with_later(s, &one, (int)i + 1, &s->results[i]);
    for (int j = (int)i + 1; j < s->count && cvy_is_layout(&s->list[i]); j++)
        if (go_together(&s->list[i], &s->list[j])) {
            const cvy_choice two = with(one, &s->list[j]);
            try_with_later(s, &two, j + 1, &s->results[i]);
        }
}

static attempt best_of(search *s, cvy_task task)
{
    attempt best = {.score = INFINITY};
    cvy_parallel_for(s->e->pool, s->e->pool->threads, s->count, task, s);
    for (int i = 0; i < s->count; i++)
        keep_better(&best, &s->results[i]);
    return best;
}

static attempt descend(search *s, attempt best)
{
    for (double before = INFINITY; best.score < before;) {
        before = best.score;
        s->base = best.choice;
        const attempt more = best_of(s, try_one_more);
        keep_better(&best, &more);
        for (int i = best.choice.count - 1; i >= 0; i--) {
            cvy_choice fewer = best.choice;
            cvy_drop_departure(&fewer, i);
            const attempt a = try_choice(s, &fewer);
            keep_better(&best, &a);
        }
    }
    return best;
}

static bool pairs_are_affordable(const search *s)
{
    int64_t usual = 0;
    for (int i = 0; i < s->count; i++)
        usual += !s->list[i].rare;
    return usual * usual / 2 * s->probe_count <=
           BUDGETS_FOR_PAIRS * s->e->budget / cvy_output_cost(&s->e->stated);
}

/* Adds to the probes some outputs that a choice gets far wrong. False if there are none. */
static bool add_counterexamples(search *s, const cvy_choice *choice)
{
    const cvy_evidence *e = s->e;
    const int before = s->probe_count;
    cvy_account a = cvy_stated_account(e);
    a.theory = cvy_theory_of(e, choice, -1);
    cvy_read(e, &a, e->count, e->spare);
    for (int64_t i = 0; i < e->count && s->probe_count < before + COUNTEREXAMPLES; i++) {
        const cvy_reading *r = &e->spare[i];
        if (r->state == CVY_WRONG && isfinite(r->got) &&
            fabs(r->got - r->value) > CVY_CLOSE_ENOUGH * r->size) {
            s->seen[s->probe_count] = &e->readings[i];
            s->probes[s->probe_count++] = e->points[i];
        }
    }
    return s->probe_count > before;
}

convoy_status cvy_search(const cvy_evidence *e, cvy_choice *choice, cvy_reason *why)
{
    search *s = calloc(1, sizeof *s);
    if (!s)
        return cvy_no_memory(why, "a diagnosis");
    s->e = e;
    s->count = cvy_list_departures(&e->stated, s->list);
    choose_probes(s);
    attempt best = descend(s, try_choice(s, &s->base));
    if (!best.close && pairs_are_affordable(s)) {
        const attempt paired = descend(s, best_of(s, try_pairs));
        keep_better(&best, &paired);
    }
    /* A rival may have tied with the best on the probes, and fit where that fails. */
    if (best.close && best.choice.count > 0 && add_counterexamples(s, &best.choice)) {
        const attempt rival = descend(s, try_choice(s, &(cvy_choice){0}));
        best = rival.close ? rival : best;
    }
    *choice = best.choice;
    free(s);
    return CONVOY_OK;
}
