/* Probes y for whole images, channels and rows that are wrong, or for one block. */
#include "check/diagnosis/region.h"

#include <inttypes.h>

#include "check/diagnosis/computed.h"
#include "check/judge.h"
#include "check/random.h"
#include "check/scan.h"

enum {
    DIMS = CONVOY_MAX_DIMS,
    PROBES = 32,
    MOST_RANGES = 6,
    FEWEST_CONSTANT = 4,
    FEWEST_STALE = 8,
    CHANNEL_BINS = 256,
};

typedef struct {
    const cvy_evidence *e;
    const cvy_account *account;
    const cvy_view *y;
    cvy_random random;
    cvy_point low, high; /* around the wrong points */
    int64_t first, last; /* their offsets */
} prober;

typedef struct {
    int64_t wrong, right;
} tally;

static void probe(prober *p, const cvy_point *point, tally *t)
{
    const cvy_reading r = cvy_read_one(p->e, p->account, point);
    t->wrong += r.state == CVY_WRONG;
    t->right += r.state == CVY_RIGHT && r.telling;
}

/* A stale value is now and then right by chance. */
static bool is_solid(tally t)
{
    return t.wrong > 0 && t.right <= t.wrong / 8;
}

static bool box_is_wrong(prober *p, const cvy_point *low, const cvy_point *high)
{
    cvy_view box = {.dims = DIMS};
    for (int d = 0; d < DIMS; d++)
        box.size[d] = high->at[d] - low->at[d] + 1;
    const int64_t volume = cvy_view_elements(&box);
    tally t = {0};
    for (int64_t i = 0; i < cvy_min(volume, PROBES) && t.right < t.wrong / 8 + 2; i++) {
        cvy_point point =
            cvy_point_at(&box, volume > PROBES ? cvy_random_in(&p->random, 0, volume - 1) : i);
        for (int d = 0; d < DIMS; d++)
            point.at[d] += low->at[d];
        probe(p, &point, &t);
    }
    return is_solid(t);
}

static bool slab_is_wrong(prober *p, int dim, int64_t index)
{
    cvy_point low = {{0}}, high = {{0}};
    for (int d = 0; d < DIMS; d++)
        high.at[d] = p->y->size[d] - 1;
    low.at[dim] = high.at[dim] = index;
    return box_is_wrong(p, &low, &high);
}

/* Lists an axis's wrong slabs, and clears e->numbers at the points that they cover. */
static void list_slabs(prober *p, int dim, cvy_reason *where)
{
    static const char *const names[] = {"images ", "channels ", "d=", "h=", "w="};
    const cvy_evidence *e = p->e;
    const int64_t size = p->y->size[dim];
    int ranges = 0;
    if (size == 1 || size > e->budget / cvy_output_cost(&e->stated) + PROBES * PROBES)
        return;
    for (int64_t first = 0, end; first < size; first = end + 1) {
        for (end = first; end < size && slab_is_wrong(p, dim, end);)
            end++;
        if (end == first)
            continue;
        for (int64_t i = 0; i < e->count; i++)
            if (e->points[i].at[dim] >= first && e->points[i].at[dim] < end)
                e->numbers[i] = 0;
        if (ranges == 0)
            cvy_append(where, "%s%s", *where->text ? " and " : "",
                       names[dim < 2 ? dim : dim + DIMS - p->y->dims]);
        if (++ranges <= MOST_RANGES)
            cvy_append(where, "%s%" PRId64, ranges > 1 ? ", " : "", first);
        if (ranges <= MOST_RANGES && end - first > 1)
            cvy_append(where, "..%" PRId64, end - 1);
    }
    if (ranges > MOST_RANGES)
        cvy_append(where, " and %d more", ranges - MOST_RANGES);
}

static bool slabs_cover(prober *p, int first_dim, int end_dim, cvy_reason *where)
{
    const cvy_evidence *e = p->e;
    double left = 1;
    *where = (cvy_reason){""};
    for (int64_t i = 0; i < e->count; i++)
        e->numbers[i] = e->readings[i].state == CVY_WRONG;
    for (int d = first_dim; d < end_dim && left > 0; d++) {
        list_slabs(p, d, where);
        left = 0;
        for (int64_t i = 0; i < e->count; i++)
            left += e->numbers[i];
    }
    return left == 0;
}

/* One axis if that will do, then the edges, then all axes. */
static bool find_slabs(prober *p, cvy_reason *where)
{
    for (int d = 0; d < p->y->dims; d++)
        if (slabs_cover(p, d, d + 1, where))
            return true;
    return slabs_cover(p, 2, p->y->dims, where) || slabs_cover(p, 0, p->y->dims, where);
}

static bool memory_range_is_wrong(prober *p)
{
    tally t = {0};
    for (int i = 0; i < PROBES; i++) {
        const cvy_point point =
            cvy_point_from_offset(p->y, cvy_random_in(&p->random, p->first, p->last));
        probe(p, &point, &t);
    }
    return is_solid(t);
}

static void surround(prober *p)
{
    p->first = INT64_MAX;
    for (int64_t i = 0; i < p->e->count; i++) {
        const cvy_point *point = &p->e->points[i];
        if (p->e->readings[i].state != CVY_WRONG)
            continue;
        cvy_box_include(&p->low, &p->high, point, p->first == INT64_MAX);
        p->first = cvy_min(p->first, cvy_point_offset(p->y, point));
        p->last = cvy_max(p->last, cvy_point_offset(p->y, point));
    }
}

/* True if the wrong outputs fill the place that it names. */
static bool locate(const cvy_evidence *e, const cvy_inquiry *q, cvy_reason *where)
{
    prober p = {e, &q->account, .y = &q->account.theory.reference.y};
    if (q->summary.telling - q->summary.wrong <= q->summary.wrong / 32)
        return cvy_decline(where, "everywhere");
    cvy_reason slabs;
    if (find_slabs(&p, &slabs)) {
        cvy_explain(where, "in all of %s", slabs.text);
        return true;
    }
    surround(&p);
    const cvy_point_text box = cvy_box_text(e->stated.problem.rank, &p.low, &p.high);
    cvy_explain(where, "in the block [%s]", box.text);
    if (box_is_wrong(&p, &p.low, &p.high))
        return true;
    cvy_explain(where, "in elements %" PRId64 " to %" PRId64 " of y's memory, within [%s]", p.first,
                p.last, box.text);
    return memory_range_is_wrong(&p) || cvy_decline(where, "here and there within [%s]", box.text);
}

/* Compares within channels, since any earlier result shares the bias and the weights. */
static bool are_unrelated(const cvy_evidence *e, int64_t wrong)
{
    struct {
        double count, got, value;
    } bins[CHANNEL_BINS] = {{0}};
    double both = 0, gots = 0, values = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int64_t i = 0; i < e->count; i++) {
            const cvy_reading *r = &e->readings[i];
            const int64_t k = e->points[i].at[1] % CHANNEL_BINS;
            if (r->state != CVY_WRONG || !isfinite(r->got))
                continue;
            if (pass == 0) {
                bins[k].count++, bins[k].got += r->got, bins[k].value += r->value;
                continue;
            }
            const double got = r->got - bins[k].got / bins[k].count;
            const double value = r->value - bins[k].value / bins[k].count;
            both += got * value, gots += got * got, values += value * value;
        }
    return fabs(both) < fmin(0.9, 0.3 + 2 / sqrt((double)wrong)) * sqrt(gots * values);
}

/* Words what the wrong outputs hold, if that is what a buffer is commonly filled with. */
static const char *filling(const cvy_evidence *e, const cvy_inquiry *q, bool solid)
{
    const cvy_reference *reference = &q->account.theory.reference;
    const int64_t wrong = q->summary.wrong;
    int64_t nans = 0, zeros = 0, alike = 0, residuals = 0, elsewhere = 0;
    const cvy_reading *first = NULL;
    for (int64_t i = 0; i < e->count; i++) {
        const cvy_reading *r = &e->readings[i];
        if (r->state != CVY_WRONG)
            continue;
        first = first ? first : r;
        nans += isnan(r->got) != 0;
        zeros += r->got == 0;
        alike += r->got == first->got;
        elsewhere += r->value != first->value; /* the sample may hold one output many times */
        residuals += reference->problem.residual &&
                     r->got == cvy_load(reference->inputs.residual, reference->problem.dtype,
                                        cvy_point_offset(&reference->residual, &e->points[i]));
    }
    if (nans + zeros == wrong)
        return !zeros ? "is NaN" : !nans ? "is zero" : "is NaN or zero";
    if (residuals == wrong)
        return "still holds the residual";
    if (alike == wrong && wrong >= FEWEST_CONSTANT &&
        ((solid && elsewhere > 0) || wrong == q->summary.telling))
        return "holds one constant";
    return NULL;
}

bool cvy_find_unwritten(const cvy_evidence *e, const cvy_inquiry *q, cvy_reason *where)
{
    cvy_reason place, evidence;
    const bool solid = locate(e, q, &place);
    cvy_explain(where, "y is wrong %s", place.text);
    if (q->summary.overflowed > 0)
        return false;
    const char *what = filling(e, q, solid);
    if (what) {
        cvy_explain(where, "y %s %s", what, place.text);
        return true;
    }
    if (!solid || q->summary.wrong < FEWEST_STALE || !are_unrelated(e, q->summary.wrong))
        return false;
    if (cvy_were_computed(e, &q->account, &evidence)) {
        cvy_append(where, ": %s", evidence.text);
        return false;
    }
    cvy_explain(where,
                "y holds values unrelated to the right ones %s. They may be stale, but an indexing "
                "fault looks the same",
                place.text);
    return true;
}

bool cvy_nans_stay_in_tiles(const cvy_evidence *e)
{
    for (int64_t i = 0; i < e->count; i++)
        if (e->readings[i].state == CVY_NAN_SPREAD &&
            !cvy_nearby_has_non_finite(&e->nearby, &e->points[i]))
            return false;
    return true;
}
