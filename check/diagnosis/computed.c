/* Looks for what stale values could not be: misplaced, offset, or right under a departure. */
#include "check/diagnosis/computed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/diagnosis/departure.h"
#include "check/judge.h"
#include "check/sample.h"
#include "core/arith.h"

#define SUM_ERROR 0x1p-18 /* of a wrong value, which may be far larger than the right one */
#define CLEARLY_APART 4.0 /* tolerances */

enum { MOST_WITNESSES = 32, FEWEST_HITS = 6, PATIENCE = 12, LEAST_REACH = 64, PASS_SHARE = 16 };

typedef struct {
    const cvy_evidence *e;
    cvy_account account;
    int dim;
    int64_t step;            /* along dim, to the output that a witness is compared with */
    const cvy_point *beside; /* if set, witnesses share its index on dim */
} claim;

typedef bool (*claim_test)(const claim *c, int64_t witness);

/* Zeros agree with too much. */
static bool is_witness(const cvy_reading *r)
{
    return r->state == CVY_WRONG && isfinite(r->got) && r->got != 0;
}

/* A third is enough: one claim may cover a part of the region, as one of two swapped channels. */
static bool holds(const claim *c, claim_test test)
{
    const cvy_evidence *e = c->e;
    int asked = 0, hits = 0;
    for (int64_t i = 0; i < e->count && asked < (hits ? MOST_WITNESSES : PATIENCE); i++)
        if (is_witness(&e->readings[i]) &&
            (!c->beside || e->points[i].at[c->dim] == c->beside->at[c->dim])) {
            asked++;
            hits += test(c, i);
        }
    return hits >= FEWEST_HITS && 3 * hits >= asked;
}

static bool read_other(const claim *c, int64_t witness, cvy_reading *other)
{
    cvy_point point = c->e->points[witness];
    point.at[c->dim] += c->step;
    if (point.at[c->dim] < 0 || point.at[c->dim] >= c->e->stated.y.size[c->dim])
        return false;
    *other = cvy_read_one(c->e, &c->account, &point);
    return true;
}

static bool is_misplaced(const claim *c, int64_t witness)
{
    cvy_reading other;
    return read_other(c, witness, &other) &&
           fabs(c->e->readings[witness].got - other.value) <= other.bound;
}

static bool shares_its_error(const claim *c, int64_t witness)
{
    const cvy_reading *r = &c->e->readings[witness];
    cvy_reading other;
    if (!read_other(c, witness, &other))
        return false;
    const double tolerance =
        r->bound + other.bound + (SUM_ERROR + cvy_width_unit(c->account.stored)) * fabs(r->got);
    return fabs(r->value - other.value) > CLEARLY_APART * tolerance &&
           fabs((r->got - r->value) - (other.got - other.value)) <= tolerance;
}

static bool is_right(const claim *c, int64_t witness)
{
    const cvy_reading r = cvy_read_one(c->e, &c->account, &c->e->points[witness]);
    return r.state == CVY_RIGHT && r.got != 0;
}

static char axis_name(const claim *c)
{
    return cvy_axis_name(c->e->stated.y.dims, c->dim);
}

/* Seeks one witness's value along each axis, and then asks the others. */
static bool find_source(claim c, cvy_reason *evidence)
{
    const cvy_evidence *e = c.e;
    const int64_t reach = LEAST_REACH + e->budget / PASS_SHARE / cvy_output_cost(&e->stated);
    int64_t first = 0;
    while (first < e->count && !is_witness(&e->readings[first]))
        first++;
    for (c.dim = 0; first < e->count && c.dim < e->stated.y.dims; c.dim++) {
        const int64_t at = e->points[first].at[c.dim];
        const int64_t last = cvy_min(reach, e->stated.y.size[c.dim] - 1 - at);
        for (c.step = -cvy_min(reach, at); c.step <= last; c.step++) {
            claim slab = c;
            slab.beside = &e->points[first];
            if (!is_misplaced(&c, first) ||
                !(holds(&slab, is_misplaced) || holds(&c, is_misplaced)))
                continue;
            cvy_explain(evidence, "values at %c=%" PRId64 " are the right ones of %c=%" PRId64,
                        axis_name(&c), at, axis_name(&c), at + c.step);
            return true;
        }
    }
    return false;
}

static bool find_offset(claim c, cvy_reason *evidence)
{
    for (c.dim = 0; c.dim < c.e->stated.y.dims; c.dim++)
        for (c.step = -1; c.step <= 1; c.step += 2)
            if (holds(&c, shares_its_error)) {
                cvy_explain(evidence,
                            "values there are the right ones plus an error that repeats along %c",
                            axis_name(&c));
                return true;
            }
    return false;
}

static bool find_departure(claim c, cvy_reason *evidence)
{
    const cvy_theory base = c.account.theory;
    cvy_departure *list = malloc(CVY_MAX_DEPARTURES * sizeof *list);
    const int count = list ? cvy_list_departures(&c.e->stated, list) : 0;
    bool found = false;
    for (int i = 0; i < count && !found; i++) {
        c.account.theory = base;
        cvy_depart(&c.account.theory, &list[i]);
        found = holds(&c, is_right);
        if (found)
            cvy_explain(evidence, "values there, but not elsewhere, are as if %s", list[i].text);
    }
    free(list);
    return found;
}

bool cvy_were_computed(const cvy_evidence *e, const cvy_account *account, cvy_reason *evidence)
{
    const claim c = {.e = e, .account = *account};
    return find_source(c, evidence) || find_departure(c, evidence) || find_offset(c, evidence);
}
