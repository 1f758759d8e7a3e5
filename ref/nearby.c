/* Takes the peak of each block of inputs, then pools those over the reach, one axis at a time. */
#include "ref/nearby.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"

enum { AXES = CONVOY_MAX_RANK, BLOCKS_IN_SPAN = 16 };

typedef struct {
    cvy_view view;
    double *peaks;
    double *channel_peaks; /* of all of x, unweighted */
} grid;

static bool allocate(grid *g)
{
    int64_t cells = 1;
    for (int d = CONVOY_MAX_DIMS - 1; d >= 0; d--) {
        g->view.stride[d] = cells;
        cells *= g->view.size[d];
    }
    g->peaks = calloc((size_t)cells + 1, sizeof *g->peaks);
    return g->peaks != NULL;
}

static void raise_to(double *peak, double value)
{
    *peak = value > *peak ? value : *peak;
}

static int floor_log2(int64_t n)
{
    return ilogb((double)cvy_max(n, 1));
}

static int64_t block_count(int64_t size, int shift)
{
    return ((size - 1) >> shift) + 1;
}

static void take_row(const cvy_reference *r, const cvy_weighting *weighting, const int *shift,
                     const cvy_point *row, grid *g)
{
    const int last = r->x.dims - 1;
    const int64_t inputs = r->x.size[1] / r->problem.groups, step = r->x.stride[last];
    cvy_point block = *row;
    for (int d = 2; d < last; d++)
        block.at[d] >>= shift[d - 2];
    double *first = g->peaks + cvy_point_offset(&g->view, &block);
    for (int64_t c = 0; c < r->x.size[1]; c++) {
        double *peaks = first + c / inputs * g->view.stride[1];
        double *non_finite = peaks + r->problem.groups * g->view.stride[1];
        const double norm = weighting->norms ? weighting->norms[c] : 1;
        const int64_t at = cvy_point_offset(&r->x, row) + c * r->x.stride[1];
        double largest = g->channel_peaks[c];
        for (int64_t i = 0; i < r->x.size[last]; i++) {
            const float given = cvy_load(r->inputs.x, r->dtypes[CVY_X], at + i * step);
            const double x = fabs(cvy_reference_input(r, row->at[0], c, given).value);
            if (!isfinite(x)) {
                non_finite[i >> shift[last - 2]] = 1;
                continue;
            }
            raise_to(&peaks[i >> shift[last - 2]], norm * x);
            raise_to(&largest, x);
        }
        g->channel_peaks[c] = largest;
    }
}

static bool take_blocks(const cvy_reference *r, const cvy_weighting *weighting, const int *shift,
                        grid *g)
{
    g->view = r->x;
    g->view.size[1] = 2 * r->problem.groups;
    for (int a = 0; a < AXES; a++)
        g->view.size[2 + a] = block_count(r->x.size[2 + a], shift[a]);
    if (!allocate(g))
        return false;
    cvy_view rows = r->x;
    rows.size[1] = rows.size[rows.dims - 1] = 1;
    for (int64_t i = 0, count = cvy_view_elements(&rows); i < count; i++) {
        const cvy_point row = cvy_point_at(&rows, i);
        take_row(r, weighting, shift, &row, g);
    }
    return true;
}

typedef struct {
    int64_t low, high; /* both included */
} span;

/* The positions on a padded axis that some outputs read. */
static span inputs_of(const convoy_problem *p, int a, span outputs)
{
    const int64_t extent = (p->kernel[a] - 1) * p->dilation[a];
    if (p->op == CONVOY_OP_TRANSPOSED && p->pad_mode != CONVOY_PAD_ZEROS)
        return (span){0, p->x[2 + a] + p->pad[a] + p->pad_end[a]}; /* dx folds its ends over */
    if (p->op == CONVOY_OP_TRANSPOSED)
        return (span){cvy_floor_div(outputs.low + p->pad[a] - extent, p->stride[a]),
                      cvy_floor_div(outputs.high + p->pad[a] + p->stride[a] - 1, p->stride[a])};
    return (span){outputs.low * p->stride[a] - p->pad[a],
                  outputs.high * p->stride[a] - p->pad[a] + extent};
}

/* The inputs that stand before, within and after the axis. A part may be empty. */
static void unfold(const cvy_reference *r, int a, span padded, span parts[3])
{
    const int64_t size = r->x.size[2 + a], last = size - 1;
    const int64_t before = cvy_clamp(-padded.low, 0, size);
    const int64_t after = cvy_clamp(padded.high - last, 0, size);
    const convoy_pad_mode mode = r->problem.pad_mode;
    parts[0] = parts[2] = (span){0, -1};
    parts[1] = (span){cvy_clamp(padded.low, 0, last), cvy_clamp(padded.high, 0, last)};
    if (mode == CONVOY_PAD_CIRCULAR) {
        parts[0] = (span){size - before, last};
        parts[2] = (span){0, after - 1};
    } else if (mode == CONVOY_PAD_REFLECT || mode == CONVOY_PAD_SYMMETRIC) {
        parts[0] = (span){0, before ? cvy_min(before, last) : -1};
        parts[2] = (span){after ? cvy_max(last - after, 0) : size, last};
    }
}

static void raise_slab(const grid *from, int64_t source, grid *to, int64_t target, int d)
{
    const int64_t inner = from->view.stride[d];
    const int64_t outer = cvy_view_elements(&from->view) / from->view.size[d] / inner;
    for (int64_t o = 0; o < outer; o++) {
        const double *in = from->peaks + (o * from->view.size[d] + source) * inner;
        double *out = to->peaks + (o * to->view.size[d] + target) * inner;
        for (int64_t i = 0; i < inner; i++)
            raise_to(&out[i], in[i]);
    }
}

/* Turns one axis of the grid from blocks of inputs into blocks of outputs. */
static bool pool_axis(const cvy_reference *r, int a, int64_t reach, int in_shift, int out_shift,
                      grid *g)
{
    grid pooled = *g;
    pooled.view.size[2 + a] = block_count(r->y.size[2 + a], out_shift);
    if (!allocate(&pooled))
        return false;
    for (int64_t block = 0; block < pooled.view.size[2 + a]; block++) {
        const span outputs = {block << out_shift, ((block + 1) << out_shift) - 1};
        const span read = inputs_of(&r->problem, a, outputs);
        span parts[3];
        unfold(r, a, (span){read.low - reach, read.high + reach}, parts);
        for (const span *part = parts; part < parts + CVY_COUNT(parts); part++)
            for (int64_t i = part->low >> in_shift;
                 part->low <= part->high && i <= part->high >> in_shift; i++)
                raise_slab(g, i, &pooled, block, 2 + a);
    }
    free(g->peaks);
    *g = pooled;
    return true;
}

static bool find_peaks(const cvy_reference *r, const cvy_weighting *weighting,
                       const int64_t reach[CVY_AXES], grid g, cvy_nearby *nearby)
{
    const convoy_problem *p = &r->problem;
    int64_t beyond[AXES] = {0};
    int shift[AXES] = {0};
    for (int a = 0; a < p->rank; a++) {
        const span window = inputs_of(p, a, (span){0, 0});
        beyond[a] = cvy_min(reach[CVY_AXES - p->rank + a], r->x.size[2 + a]);
        shift[a] =
            floor_log2(cvy_max((window.high - window.low + 2 * beyond[a]) / BLOCKS_IN_SPAN, 2));
        const int64_t block = INT64_C(1) << shift[a];
        nearby->shift[a] =
            floor_log2(p->op == CONVOY_OP_TRANSPOSED ? block * p->stride[a] : block / p->stride[a]);
    }
    bool found = take_blocks(r, weighting, shift, &g);
    for (int a = 0; a < p->rank && found && r->x.size[0] > 0; a++)
        found = pool_axis(r, a, beyond[a], shift[a], nearby->shift[a], &g);
    nearby->cells = g.view;
    nearby->peaks = g.peaks;
    return found;
}

/* Overwrites the weighting's norms. */
static void find_sums(const cvy_reference *r, cvy_weighting *weighting, const double *channel_peaks,
                      cvy_nearby *nearby)
{
    for (int64_t k = 0; k < r->y.size[1]; k++)
        nearby->unit_sums[k] = cvy_sum_at_peak(r, weighting, k, 1);
    for (int64_t c = 0; weighting->norms && c < r->x.size[1]; c++)
        weighting->norms[c] = channel_peaks[c] > 0 ? 1 / channel_peaks[c] : 0;
    for (int64_t k = 0; k < r->y.size[1]; k++)
        nearby->ceilings[k] =
            cvy_sum_at_peak(r, weighting, k, weighting->norms ? 1 : channel_peaks[k]);
}

convoy_status cvy_nearby_create(const cvy_reference *r, const int64_t reach[CVY_AXES],
                                cvy_nearby *nearby, cvy_reason *why)
{
    if (r->form != CVY_LAYER_SUMS) {
        *nearby = (cvy_nearby){.gradient = r};
        return cvy_weighting_create(r, &nearby->channels, why);
    }
    *nearby = (cvy_nearby){.group_outputs = r->y.size[1] / r->problem.groups};
    cvy_weighting weighting;
    const convoy_status status = cvy_weighting_create(r, &weighting, why);
    if (status != CONVOY_OK)
        return status;
    nearby->unit_sums = calloc((size_t)r->y.size[1], sizeof *nearby->unit_sums);
    nearby->ceilings = calloc((size_t)r->y.size[1], sizeof *nearby->ceilings);
    const grid g = {.channel_peaks = calloc((size_t)r->x.size[1], sizeof *g.channel_peaks)};
    const bool made = nearby->unit_sums && nearby->ceilings && g.channel_peaks &&
                      find_peaks(r, &weighting, reach, g, nearby);
    if (made)
        find_sums(r, &weighting, g.channel_peaks, nearby);
    free(g.channel_peaks);
    cvy_weighting_destroy(&weighting);
    if (made)
        return CONVOY_OK;
    cvy_nearby_destroy(nearby);
    return cvy_no_memory(why, "the peaks of x");
}

void cvy_nearby_destroy(cvy_nearby *nearby)
{
    free(nearby->peaks);
    free(nearby->unit_sums);
    free(nearby->ceilings);
    cvy_weighting_destroy(&nearby->channels);
    *nearby = (cvy_nearby){0};
}

static double peak_at(const cvy_nearby *nearby, const cvy_point *output, int64_t group)
{
    cvy_point cell = {{output->at[0], group}};
    for (int a = 0; a < AXES; a++)
        cell.at[2 + a] = output->at[2 + a] >> nearby->shift[a];
    return nearby->peaks[cvy_point_offset(&nearby->cells, &cell)];
}

cvy_sum cvy_nearby_sum(const cvy_nearby *nearby, const cvy_point *output)
{
    if (nearby->gradient)
        return nearby->channels.of_x
                   ? cvy_sum_at_channel_peaks(nearby->gradient, &nearby->channels, output)
                   : (cvy_sum){0};
    const double peak = peak_at(nearby, output, output->at[1] / nearby->group_outputs);
    const cvy_sum *unit = &nearby->unit_sums[output->at[1]];
    const cvy_sum *ceiling = &nearby->ceilings[output->at[1]];
    return (cvy_sum){.magnitude = fmin(peak * unit->magnitude, ceiling->magnitude),
                     .norm = fmin(peak * unit->norm, ceiling->norm),
                     .terms = unit->terms};
}

bool cvy_nearby_has_non_finite(const cvy_nearby *nearby, const cvy_point *output)
{
    if (nearby->gradient)
        return nearby->channels.of_x &&
               cvy_channels_hold_non_finite(nearby->gradient, &nearby->channels, output);
    return peak_at(nearby, output,
                   nearby->cells.size[1] / 2 + output->at[1] / nearby->group_outputs) > 0;
}
