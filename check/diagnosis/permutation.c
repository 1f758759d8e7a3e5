/* Finds the order in which the channels of y were written, or those of x were read. */
#include <float.h>
#include <stdlib.h>

#include "check/diagnosis/fit.h"
#include "core/arith.h"

enum {
    SHARED_PROBES = 8, /* at the same places in every channel */
    OWN_PROBES = 8,    /* where the activation has left something of one channel */
    FEWEST_PIXELS = 64,
    MOST_PIXELS = 2048,
    OUTPUTS_PER_INPUT = 128, /* of evidence, for each channel to be placed */
    MOST_SWEEPS = 12,
    BUDGETS_FOR_INPUTS = 80,
    LEAST_WRONG_SHARE = 64 /* one output in this many */
};

static int64_t pixel_count(const cvy_view *y)
{
    return cvy_view_elements(y) / y->size[1];
}

static bool is_identity(const int64_t *order, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (order[i] != i)
            return false;
    return true;
}

/* -------------------------------------------------------------------------------- outputs */

/* Outputs are computed when first asked for, since most candidates fail at their first probe. */
typedef struct {
    cvy_fitting *f;
    int probes;
    cvy_exact *exact; /* for each channel and probe */
    int *computed;    /* for each channel: how many of them */
    bool *taken;
} matching;

static const cvy_exact *exact_at(matching *m, int64_t k, int probe)
{
    cvy_exact *row = m->exact + k * m->probes;
    for (int *i = &m->computed[k]; *i <= probe; ++*i) {
        const cvy_point point = cvy_scattered_output(&m->f->theory.reference.y, k, *i);
        row[*i] = cvy_theory_at(&m->f->theory, &point);
    }
    return &row[probe];
}

/* One channel of y. */
typedef struct {
    int count;
    cvy_point points[SHARED_PROBES + OWN_PROBES];
    double got[SHARED_PROBES + OWN_PROBES];
    cvy_exact terms[SHARED_PROBES + OWN_PROBES]; /* of its own epilogue */
} probed;

static probed probe_channel(const matching *m, int64_t k)
{
    const cvy_fitting *f = m->f;
    probed p = {.count = m->probes};
    for (int i = 0; i < m->probes; i++)
        p.points[i] = cvy_scattered_output(&f->theory.reference.y, k, i);
    p.count += cvy_find_unclipped(f, k, p.points + m->probes, OWN_PROBES);
    for (int i = 0; i < p.count; i++) {
        p.got[i] = cvy_theory_output(&f->theory, f->e->y, &p.points[i]);
        p.terms[i] = cvy_reference_finish(&f->theory.reference, &p.points[i], (cvy_sum){0});
    }
    return p;
}

/* How far it is from another channel's result; infinite if any probe is far. */
static double distance(matching *m, const probed *p, int64_t source, bool filters)
{
    const cvy_theory *theory = &m->f->theory;
    double total = 0;
    for (int i = 0; i < p->count; i++) {
        cvy_point point = p->points[i];
        point.at[1] = source;
        const cvy_exact x = i < m->probes ? *exact_at(m, source, i) : cvy_theory_at(theory, &point);
        const cvy_exact *terms = filters ? &p->terms[i] : &x;
        const double value = cvy_reference_activation(
            &theory->reference.problem, terms->scale * x.sum.value + terms->bias + terms->residual);
        const double allowed = CVY_CLOSE_ENOUGH * fabs(terms->scale) * x.sum.norm +
                               4 * cvy_width_unit(m->f->stored) * fabs(value) + FLT_MIN;
        if (!isfinite(value))
            continue;
        if (!(fabs(p->got[i] - value) <= allowed))
            return INFINITY;
        total += fabs(p->got[i] - value) / allowed;
    }
    return total;
}

static bool match_channel(matching *m, const probed *p, int64_t k, bool filters)
{
    const int64_t channels = m->f->theory.reference.y.size[1];
    int64_t *order = m->f->order;
    double least = INFINITY;
    for (int64_t i = 0; i < channels && least > 0; i++) {
        const int64_t source = (k + i) % channels; /* so that a tie leaves it in place */
        const double d = m->taken[source] ? INFINITY : distance(m, p, source, filters);
        order[k] = d < least ? source : order[k];
        least = fmin(least, d);
    }
    if (isinf(least))
        return false;
    m->taken[order[k]] = true;
    return true;
}

/* Channels that the activation clips throughout look alike, and take what the others leave. */
static bool match_channels(matching *m, bool filters)
{
    const int64_t channels = m->f->theory.reference.y.size[1];
    memset(m->taken, 0, (size_t)channels * sizeof *m->taken);
    for (int clipped = 0; clipped <= 1; clipped++)
        for (int64_t k = 0; k < channels; k++) {
            const probed p = probe_channel(m, k);
            if ((p.count == m->probes) == clipped && !match_channel(m, &p, k, filters))
                return false;
        }
    return !is_identity(m->f->order, channels);
}

convoy_status cvy_fit_output_order(cvy_fitting *f, cvy_reason *why)
{
    const cvy_view *y = &f->theory.reference.y;
    const size_t channels = (size_t)y->size[1];
    matching m = {f, .probes = (int)cvy_min(SHARED_PROBES, pixel_count(y))};
    m.exact = calloc(channels * (size_t)m.probes, sizeof *m.exact);
    m.computed = calloc(channels, sizeof *m.computed);
    m.taken = calloc(channels, sizeof *m.taken);
    const bool allocated = m.exact && m.computed && m.taken;
    for (int filters = 0; allocated && filters <= 1 && f->found.count == 0; filters++)
        if (match_channels(&m, filters))
            f->found.departures[f->found.count++] = cvy_channel_order(
                filters ? CVY_ORDER_OF_FILTERS : CVY_ORDER_OF_Y, f->order, y->size[1]);
    free(m.exact);
    free(m.computed);
    free(m.taken);
    return allocated ? CONVOY_OK : cvy_no_memory(why, "a diagnosis");
}

/* --------------------------------------------------------------------------------- inputs */

/* All channels of y at some pixels. Each channel of w in turn takes the channel of x that leaves
 * the least squared error, until none moves. */
typedef struct {
    const cvy_reference *r;
    int64_t pixels, taps, inputs, outputs, group_inputs, group_outputs;
    float *x;        /* pixel, input, tap; 0 on padding */
    float *w;        /* input, output of its group, tap; times the scale */
    double *left;    /* pixel, output: the error of the activation's argument, or NaN if unknown */
    double *squares; /* input of w, input of x: the sum of squares of what they would add */
    double *scores;  /* input of x */
    double *work;    /* tap, tap */
} regression;

typedef struct {
    const regression *g;
    float *patch;
} gathering;

static int64_t tap_index(const cvy_view *w, const cvy_point *tap)
{
    return (tap->at[2] * w->size[3] + tap->at[3]) * w->size[4] + tap->at[4];
}

static void gather_tap(void *argument, const cvy_point *input, const cvy_point *tap)
{
    const gathering *to = argument;
    const cvy_reference *r = to->g->r;
    for (int64_t c = 0; c < to->g->inputs; c++) {
        const float x = cvy_load(r->inputs.x, r->problem.dtype,
                                 cvy_point_offset(&r->x, input) + c * r->x.stride[1]);
        to->patch[c * to->g->taps + tap_index(&r->w, tap)] = isfinite(x) ? x : 0;
    }
}

static void gather(regression *g, const cvy_fitting *f)
{
    const cvy_reference *r = g->r;
    cvy_view taps = r->w;
    taps.size[0] = taps.size[1] = 1;
    for (int64_t k = 0; k < g->outputs; k++) {
        const cvy_filter filter = cvy_reference_filter(r, k);
        for (int64_t t = 0; t < g->taps; t++) {
            const cvy_point tap = cvy_point_at(&taps, t);
            const int64_t origin = filter.origin + cvy_point_offset(&taps, &tap);
            for (int64_t c = 0; c < filter.channels; c++)
                g->w[((filter.first_channel + c) * g->group_outputs + k % g->group_outputs) *
                         g->taps +
                     t] =
                    cvy_load(r->inputs.w, r->problem.dtype, origin + c * filter.channel_stride) *
                    (r->problem.scale ? r->inputs.scale[k] : 1);
        }
    }
    for (int64_t p = 0; p < g->pixels; p++) {
        cvy_point point = cvy_scattered_output(&r->y, 0, p);
        cvy_reference_taps(r, &point, gather_tap, &(gathering){g, g->x + p * g->inputs * g->taps});
        for (; point.at[1] < g->outputs; point.at[1]++) {
            const double left =
                cvy_implied_argument(&r->problem, cvy_theory_output(&f->theory, f->e->y, &point)) -
                cvy_reference_at(r, &point).argument;
            g->left[p * g->outputs + point.at[1]] = isfinite(left) ? left : NAN;
        }
    }
}

static double *left_of_group(const regression *g, int64_t p, int64_t c)
{
    return g->left + p * g->outputs + c / g->group_inputs * g->group_outputs;
}

static double dot(const double *a, const float *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void find_squares(regression *g, int64_t c, int64_t p)
{
    const int64_t taps = g->taps;
    const double *left = left_of_group(g, p, c);
    memset(g->work, 0, (size_t)(taps * taps) * sizeof *g->work);
    for (int64_t k = 0; k < g->group_outputs; k++) {
        const float *w = g->w + (c * g->group_outputs + k) * taps;
        for (int64_t s = 0; s < taps && !isnan(left[k]); s++)
            for (int64_t t = 0; t <= s; t++)
                g->work[s * taps + t] += (t < s ? 2.0 : 1.0) * w[s] * w[t];
    }
    for (int64_t j = 0; j < g->inputs; j++) {
        const float *x = g->x + (p * g->inputs + j) * taps;
        for (int64_t s = 0; s < taps; s++)
            g->squares[c * g->inputs + j] += x[s] * dot(g->work + s * taps, x, s + 1);
    }
}

/* Adds to what is left `sign` times the products of w's channel c with x's channel j. */
static void add_products(regression *g, int64_t c, int64_t j, double sign)
{
    for (int64_t p = 0; p < g->pixels; p++) {
        double *left = left_of_group(g, p, c);
        for (int64_t t = 0; t < g->taps; t++)
            g->work[t] = sign * g->x[(p * g->inputs + j) * g->taps + t];
        for (int64_t k = 0; k < g->group_outputs; k++)
            left[k] += dot(g->work, g->w + (c * g->group_outputs + k) * g->taps, g->taps);
    }
}

static int64_t best_input(regression *g, int64_t c, int64_t best)
{
    memcpy(g->scores, g->squares + c * g->inputs, (size_t)g->inputs * sizeof *g->scores);
    for (int64_t p = 0; p < g->pixels; p++) {
        const double *left = left_of_group(g, p, c);
        memset(g->work, 0, (size_t)g->taps * sizeof *g->work);
        for (int64_t k = 0; k < g->group_outputs; k++)
            for (int64_t t = 0; t < g->taps && !isnan(left[k]); t++)
                g->work[t] += left[k] * g->w[(c * g->group_outputs + k) * g->taps + t];
        for (int64_t j = 0; j < g->inputs; j++)
            g->scores[j] -= 2 * dot(g->work, g->x + (p * g->inputs + j) * g->taps, g->taps);
    }
    for (int64_t j = 0; j < g->inputs; j++)
        best = g->scores[j] < g->scores[best] ? j : best;
    return best;
}

static double squares_left(const regression *g)
{
    double total = 0;
    for (int64_t i = 0; i < g->pixels * g->outputs; i++)
        total += isnan(g->left[i]) ? 0 : g->left[i] * g->left[i];
    return total;
}

/* True if the order leaves little of the error. */
static bool descend(regression *g, int64_t *order)
{
    for (int64_t c = 0; c < g->inputs; c++) {
        order[c] = c;
        for (int64_t p = 0; p < g->pixels; p++)
            find_squares(g, c, p);
    }
    const double before = squares_left(g);
    bool moved = true;
    for (int sweep = 0; sweep < MOST_SWEEPS && moved; sweep++) {
        moved = false;
        for (int64_t c = 0; c < g->inputs; c++) {
            add_products(g, c, order[c], 1);
            const int64_t best = best_input(g, c, order[c]);
            add_products(g, c, best, -1);
            moved |= best != order[c];
            order[c] = best;
        }
    }
    return squares_left(g) < before / 4;
}

/* Another order of the inputs makes many outputs far wrong. */
static bool is_worth_trying(const regression *g, const cvy_evidence *e)
{
    int64_t far = 0;
    for (const cvy_reading *r = e->spare; r < e->spare + e->count; r++)
        far += r->state == CVY_WRONG && fabs(r->got - r->value) > CVY_CLOSE_ENOUGH / 4 * r->norm;
    const double cost = (double)g->pixels * (double)g->inputs *
                        (double)(g->inputs + g->group_outputs) * (double)g->taps *
                        (double)(g->taps + MOST_SWEEPS) / 2;
    return g->inputs > 1 && far * LEAST_WRONG_SHARE >= e->count &&
           cost <= BUDGETS_FOR_INPUTS * (double)e->budget;
}

convoy_status cvy_fit_input_order(cvy_fitting *f, cvy_reason *why)
{
    const cvy_reference *r = &f->e->stated;
    regression g = {r,
                    .taps = r->w.size[2] * r->w.size[3] * r->w.size[4],
                    .inputs = r->x.size[1],
                    .outputs = r->y.size[1],
                    .group_inputs = r->x.size[1] / r->problem.groups,
                    .group_outputs = r->y.size[1] / r->problem.groups};
    g.pixels = cvy_min(pixel_count(&r->y), cvy_clamp(OUTPUTS_PER_INPUT * g.inputs / g.outputs,
                                                     FEWEST_PIXELS, MOST_PIXELS));
    if (cvy_is_pooling(r->problem.op) || !is_worth_trying(&g, f->e))
        return CONVOY_OK;
    g.x = calloc((size_t)(g.pixels * g.inputs * g.taps), sizeof *g.x);
    g.w = calloc((size_t)(g.inputs * g.group_outputs * g.taps), sizeof *g.w);
    g.left = calloc((size_t)(g.pixels * g.outputs), sizeof *g.left);
    g.squares = calloc((size_t)(g.inputs * g.inputs), sizeof *g.squares);
    g.scores = calloc((size_t)g.inputs, sizeof *g.scores);
    g.work = calloc((size_t)(g.taps * g.taps), sizeof *g.work);
    const bool allocated = g.x && g.w && g.left && g.squares && g.scores && g.work;
    if (allocated)
        gather(&g, f);
    if (allocated && descend(&g, f->order))
        f->found.departures[f->found.count++] =
            cvy_channel_order(CVY_ORDER_OF_X, f->order, g.inputs);
    free(g.x);
    free(g.w);
    free(g.left);
    free(g.squares);
    free(g.scores);
    free(g.work);
    return allocated ? CONVOY_OK : cvy_no_memory(why, "a diagnosis");
}
