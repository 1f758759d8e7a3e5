/* The time that a tiling takes on one core: counts of events, times their measured costs. */
#include <math.h>

#include "core/element.h"
#include "cpu/winograd/choose.h"

typedef enum event {
    PEAK_LINE,      /* of x, searched for its largest input */
    INPUT_LINE,     /* of transformed inputs, written */
    STAGED_LINE,    /* of pixels, for each transform across that it passes */
    TURNED_LINE,    /* of pixels, transposed from a planar x */
    CONVERTED_LINE, /* of pixels, through the general stager */
    INPUT_ROW,
    SUM_LINE,
    FINISHED_LINE,
    TURNED_BACK_LINE,
    CONVERTED_BACK_LINE,
    SMOOTH_LINE, /* through GELU or the like */
    OUTPUT_ROW,
    MULTIPLY_ADD, /* of a line */
    WEIGHT_LINE,  /* met for the first time in a block */
    TILE_RUN,     /* a line of sums started and stored */
    PRODUCT,
    EVENTS
} event;

/* Vector work, in units of the multiply-adds of one line at the peak rate; and scalar cycles. */
static const struct {
    double units, cycles;
} event_cost[EVENTS] = {
    [INPUT_LINE] = {5, 0},     [STAGED_LINE] = {6, 0},      [TURNED_LINE] = {3, 0},
    [CONVERTED_LINE] = {4, 0}, [INPUT_ROW] = {0, 65},       [SUM_LINE] = {4, 0},
    [FINISHED_LINE] = {3, 0},  [TURNED_BACK_LINE] = {5, 0}, [CONVERTED_BACK_LINE] = {10, 0},
    [SMOOTH_LINE] = {20, 0},   [OUTPUT_ROW] = {0, 120},     [MULTIPLY_ADD] = {1.07, 0},
    [TILE_RUN] = {4, 0},       [PRODUCT] = {0, 45},         [WEIGHT_LINE] = {0.25, 0},
    [PEAK_LINE] = {4, 0},
};

static const double CALL_CYCLES = 1400;

/* For a line that streams from L2 or from L3, one of a strip that L1 cannot keep, and one of a
 * block that L2 cannot keep. By intel_server. */
static const struct {
    double l2, l3, staged, spilled;
} line_cycles[2] = {{0, 6, 0, 4}, {1.6, 8, 5, 13}};

/* Of the time to fetch weights, the share that multiplying never hides. */
static const double UNHIDDEN_SHARE = 0.125;
/* With fewer tiles in a block, the multiply-adds wait for one another. */
enum { TILES_TO_HIDE_LATENCY = 4 };

/* How much of a working set misses a cache. Misses start early, since the cache holds more. */
static double share_beyond(double working_bytes, int64_t cache_bytes)
{
    const double share = working_bytes / (double)cache_bytes - 0.5;
    return share < 0 ? 0 : share > 1 ? 1 : share;
}

double cvy_line_fetch_seconds(const cvy_cpu *cpu, double working_bytes)
{
    const double beyond_l3 = share_beyond(working_bytes, cpu->l3_bytes);
    const double beyond_l2 = share_beyond(working_bytes, cpu->l2_bytes);
    const double in_l2 = share_beyond(working_bytes, cpu->l1_bytes) * (1 - beyond_l2);
    const double in_l3 = beyond_l2 * (1 - beyond_l3);
    return (in_l2 * line_cycles[cpu->intel_server].l2 + in_l3 * line_cycles[cpu->intel_server].l3) /
               cpu->hertz +
           beyond_l3 * CVY_LINE_BYTES / cpu->memory_bytes_per_second;
}

typedef struct amounts {
    double tiles, blocks, strips; /* of all groups */
} amounts;

/* The share of lines that are short, strided or 16-bit, weighted by their cost. */
static double converted_share(const cvy_problem *p, const cvy_strides *strides, int64_t channels)
{
    const double cost = strides->channel == 1 ? 0.4 : 1; /* channels-last has a loop of its own */
    if (p->dtype != CONVOY_F32 || (strides->channel != 1 && strides->axis[CVY_W] != 1))
        return cost;
    return channels % CVY_LINE ? cost / (double)cvy_ceil_div(channels, CVY_LINE) : 0;
}

static void count_input(const cvy_problem *p, const cvy_winograd_tiling *t, const amounts *n,
                        double *count)
{
    const cvy_axis_tiling *d = &t->axis[CVY_D], *h = &t->axis[CVY_H], *w = &t->axis[CVY_W];
    const double rows = (double)(t->in_lines * d->points * d->pieces * h->points * h->pieces);
    const double runs = t->apart ? w->pieces * w->points : 1;
    const double first = (double)cvy_run_pixels(t, 1), each = (double)cvy_run_pixels(t, 2) - first;
    const double lines =
        rows * runs * (n->tiles / (double)t->cell_tiles * each + n->strips * (first - each));
    /* A row of tiles keeps the peaks that it shares with the row above. */
    count[PEAK_LINE] = lines * (h->lattices == 1 ? (double)h->outputs / h->points : 1);
    count[INPUT_LINE] = n->tiles * (double)(t->positions * t->pieces * t->in_lines);
    count[STAGED_LINE] = lines * (d->points > 1 && h->points > 1 ? 2 : 1);
    /* A folded line is staged in as many parts as it has residues. */
    const double folds = fmax((double)t->channels / (double)(p->in_channels * t->in_lines), 1);
    count[TURNED_LINE] = p->x.channel != 1 ? lines * folds : 0;
    count[CONVERTED_LINE] = lines * folds * converted_share(p, &p->x, p->in_channels);
    count[INPUT_ROW] = n->strips * rows * runs * folds * (p->x.channel != 1 ? 2 : 1);
}

static void count_output(const cvy_problem *p, const cvy_winograd_tiling *t, const amounts *n,
                         double *count)
{
    const cvy_axis_tiling *d = &t->axis[CVY_D], *h = &t->axis[CVY_H], *w = &t->axis[CVY_W];
    const double columns = (double)(t->out_lines * d->phases * h->phases);
    const double lines = (double)(p->batch * p->groups * t->out_lines * cvy_volume(p->out));
    const bool smooth = !cvy_act_is_piecewise(p->epilogue.act);
    count[SUM_LINE] = n->tiles * columns * (double)(t->positions * w->phases);
    count[FINISHED_LINE] = lines;
    count[TURNED_BACK_LINE] = p->y.channel != 1 ? lines : 0;
    count[CONVERTED_BACK_LINE] = lines * converted_share(p, &p->y, p->out_channels);
    count[SMOOTH_LINE] = smooth ? lines : 0;
    count[OUTPUT_ROW] = n->strips * columns * d->outputs * h->outputs * (t->apart ? w->outputs : 1);
}

static void count_products(const cvy_winograd_tiling *t, const amounts *n, double *count)
{
    const double lines = (double)cvy_group_weight_lines(t);
    const double runs =
        (double)(t->products * cvy_ceil_div(t->depth, t->run_depth)) / t->run_pieces;
    count[MULTIPLY_ADD] = lines * fmax(n->tiles, n->blocks * TILES_TO_HIDE_LATENCY / t->panel);
    count[WEIGHT_LINE] = lines * n->blocks;
    count[TILE_RUN] = n->tiles * runs * (double)t->out_lines;
    count[PRODUCT] = n->blocks * runs * (double)t->out_lines / t->panel;
}

static amounts count_events(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_blocking *b, double count[EVENTS])
{
    const int64_t cells = p->batch * cvy_image_cells(t), blocks = cvy_ceil_div(cells, b->cells);
    const int64_t span = t->apart ? t->axis[CVY_W].lattices : t->row_cells;
    const double row_strips = (double)cvy_ceil_div(t->row_cells, cvy_min(b->strip, span));
    const double cuts = b->cells % t->row_cells && b->strip < b->cells ? (double)blocks : 0;
    const double groups = (double)p->groups;
    const amounts n = {groups * (double)(cells * t->cell_tiles), groups * (double)blocks,
                       groups * ((double)cells / (double)t->row_cells * row_strips + cuts)};
    count_input(p, t, &n, count);
    count_output(p, t, &n, count);
    count_products(t, &n, count);
    return n;
}

static double count_tensor_lines(const cvy_problem *p)
{
    const double elements =
        (double)(p->in_channels * cvy_volume(p->in)) +
        (double)(p->out_channels * cvy_volume(p->out) * (p->epilogue.residual ? 2 : 1));
    return elements * (double)(p->batch * p->groups * cvy_element_bytes(p->dtype)) / CVY_LINE_BYTES;
}

double cvy_winograd_seconds(const cvy_problem *p, const cvy_winograd_tiling *t,
                            const cvy_blocking *b, const cvy_cpu *cpu)
{
    double count[EVENTS], transforms = 0, products = 0;
    const amounts n = count_events(p, t, b, count);
    const double unit = 2 * CVY_LINE / cpu->flops, cycle = 1 / cpu->hertz;
    for (int e = 0; e < EVENTS; e++)
        *(e < MULTIPLY_ADD ? &transforms : &products) +=
            count[e] * (event_cost[e].units * unit + event_cost[e].cycles * cycle);
    const double weight_lines = (double)cvy_group_weight_lines(t);
    const double weight_bytes = (double)p->groups * weight_lines * CVY_LINE_BYTES;
    const double tensor_lines = count_tensor_lines(p);
    const cvy_scratch_layout scratch = cvy_lay_out_scratch(t, b);
    const double beyond_l2 = share_beyond((double)cvy_scratch_bytes(&scratch, 0), cpu->l2_bytes);
    const double beyond_l1 = share_beyond((double)scratch.staged * sizeof(float), cpu->l1_bytes);
    const double spilled = (beyond_l1 * count[STAGED_LINE] * line_cycles[cpu->intel_server].staged +
                            beyond_l2 * (count[INPUT_LINE] + count[SUM_LINE]) *
                                line_cycles[cpu->intel_server].spilled) /
                           cpu->hertz;
    const double fetch = n.blocks * weight_lines * cvy_line_fetch_seconds(cpu, weight_bytes);
    const double traffic =
        tensor_lines * cvy_line_fetch_seconds(cpu, tensor_lines * CVY_LINE_BYTES + weight_bytes);
    return CALL_CYCLES / cpu->hertz + transforms + traffic + spilled + UNHIDDEN_SHARE * fetch +
           cvy_overlapped(products, fetch);
}
