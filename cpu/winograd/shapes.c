/* Lists the shapes of tile that are worth estimating, among those that are accurate enough. */
#include <assert.h>
#include <math.h>

#include "core/arith.h"
#include "cpu/prices.h"
#include "cpu/winograd/choose.h"

/* ------------------------------------------------------------------------------- accuracy */

/* The promise: rms error on normal data, in units of 2^-24 times the root of the sum of squared
 * products. Beyond the last step it grows as a direct sum's does. */
static double promised_error(const cvy_problem *p)
{
    double terms = (double)p->in_channels;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t phases = p->op == CONVOY_OP_TRANSPOSED ? p->stride[a] : 1;
        terms *= (double)p->kernel[a] / (double)phases;
    }
    return terms <= 2500 ? 40 : terms <= 10000 ? 70 : 0.7 * sqrt(terms);
}

/* Each rounding adds this variance, relative to the square of what is rounded. */
static const double ROUNDING_VARIANCE = 0.18;
/* The transforms round as much as this many additions to the whole sum. */
static const double TRANSFORM_ROUNDINGS = 8;
/* For what this model leaves out. */
static const double ERROR_MARGIN = 0.91;

/* The most taps of a window that lie beyond one end of x. */
static double padded_taps(const cvy_problem *p, int a)
{
    const double dilation = (double)p->dilation[a], beside = (double)(p->kernel[a] - 1);
    if (p->op != CONVOY_OP_TRANSPOSED)
        return (double)cvy_max(p->pad[a], p->pad_end[a]) / dilation;
    const double cropped = (double)cvy_min(p->pad[a], p->pad_end[a]) / dilation;
    return fmax(beside / 2, (beside - cropped) / (double)p->stride[a]);
}

/* Outputs beside the padding have fewer products, but their whole tile's error. This is about how
 * much they raise the rms over all outputs. */
static double padding_penalty(const cvy_problem *p)
{
    const double weight = 1.3, most = 0.25; /* measured: a tile's ends have its largest errors */
    double variance = 1;
    for (int a = 0; a < CVY_AXES && p->pad_mode == CONVOY_PAD_ZEROS; a++) {
        if (p->kernel[a] == 1)
            continue;
        const double taps = (double)p->kernel[a], half = (taps - 1) / 2;
        const double inputs = (double)p->in[a] / (double)p->dilation[a];
        const double reach = padded_taps(p, a);
        const double excess = 1.5 * reach * (reach + 1) / taps / inputs;
        /* On a small image the tiles hold zeros too. That limits the excess, though less so where
         * windows barely touch x. */
        const double overhang = fmin(fmax(reach / half, 1), 2);
        variance *=
            1 + weight * (inputs > reach ? fmin(excess, most * overhang * overhang) : excess);
    }
    return sqrt(variance);
}

/* A run is summed from zero and then added to the others, so short runs round less. In lines. The
 * shortest is slow, and serves only weights that were packed for a larger image. */
enum { LONG_RUN = 8, SHORT_RUN = 4, SHORTEST_RUN = 2 };

static double largest_gain(double promise, double terms, int run)
{
    const double runs = (double)cvy_ceil_div((int64_t)terms, run * CVY_LINE);
    return ERROR_MARGIN * promise /
           sqrt(ROUNDING_VARIANCE * (terms / runs / 2 + runs / 2 + TRANSFORM_ROUNDINGS));
}

/* The run that rounds least is as long as the root of the number of terms. */
static bool shorter_helps(double terms, int run)
{
    return terms < run * CVY_LINE * (run - 2) * CVY_LINE;
}

static double best_gain(double promise, double terms)
{
    int run = LONG_RUN;
    while (run > SHORT_RUN && shorter_helps(terms, run))
        run -= 2;
    return largest_gain(promise, terms, run);
}

static double tiling_gain(const cvy_winograd_tiling *t)
{
    double gain = 1;
    for (int a = 0; a < CVY_AXES; a++)
        gain *= cvy_transform_gain(t->axis[a].outputs, t->axis[a].taps);
    return gain;
}

bool cvy_make_tiling(const cvy_problem *p, const cvy_transform_shape *shape, int widest_panel,
                     cvy_winograd_tiling *t)
{
    for (int a = 0; a < CVY_AXES; a++) {
        if (cvy_transform_gain(shape->outputs[a], shape->taps[a]) == 0)
            return false;
        t->axis[a] = cvy_tile_axis(p, a);
        cvy_retile_axis(&t->axis[a], shape->outputs[a], shape->taps[a]);
    }
    cvy_tiling_complete(p, widest_panel, t);
    const double promise = promised_error(p), gain = tiling_gain(t);
    const double terms = (double)(t->pieces * t->channels);
    const double padded_gain = gain * padding_penalty(p);
    int run = LONG_RUN;
    while (run > SHORTEST_RUN && padded_gain > largest_gain(promise, terms, run) &&
           shorter_helps(terms, run))
        run -= 2;
    t->accurate = padded_gain <= largest_gain(promise, terms, run);
    t->run_pieces = (int)cvy_even_piece(t->pieces, (int64_t)run * CVY_LINE / t->depth, 1);
    t->run_depth = (int)cvy_even_piece(t->in_lines, run, 1) * CVY_LINE;
    return t->positions > 1 && t->pieces <= CVY_MAX_PIECES && gain <= best_gain(promise, terms);
}

cvy_accuracy cvy_tiling_accuracy(const cvy_winograd_tiling *t)
{
    return (cvy_accuracy){.gain = (float)tiling_gain(t)};
}

/* ------------------------------------------------------------------------------ shortlist */

enum { MOST_OPTIONS = 24, FEWEST_PIECE_TAPS = 4 };

/* One axis's factors of a shape's figures, or the product of several axes'. */
typedef struct option {
    int outputs, taps;
    float gain, pieces, products, tiles, inputs, sums;
} option;

typedef struct options {
    int count;
    float fewest_pieces;
    option option[MOST_OPTIONS];
} options;

static void add_option(options *all, cvy_axis_tiling *axis, int outputs, int taps)
{
    cvy_retile_axis(axis, outputs, taps);
    all->option[all->count++] = (option){.outputs = outputs,
                                         .taps = taps,
                                         .gain = (float)cvy_transform_gain(outputs, taps),
                                         .pieces = (float)axis->pieces,
                                         .products = (float)cvy_products_before(axis, axis->phases),
                                         .tiles = (float)axis->tiles,
                                         .inputs = (float)(axis->points * axis->pieces),
                                         .sums = (float)(axis->points * axis->phases)};
}

/* A short kernel stays whole; a longer one is also cut into pieces, each as short as their number
 * allows. To keep the search short, pieces along D and H take only even numbers of points, which
 * are the more accurate. */
static void list_options(const cvy_problem *p, int a, options *all)
{
    cvy_axis_tiling axis = cvy_tile_axis(p, a);
    const int whole = (int)cvy_ceil_div(axis.kernel, axis.residues);
    all->count = 0;
    add_option(all, &axis, 1, 1);
    for (int taps = (int)cvy_min(whole, CVY_MAX_TAPS); taps >= 2; taps--) {
        const int pieces = (whole + taps - 1) / taps;
        if ((whole + pieces - 1) / pieces < taps || (pieces > 1 && taps < FEWEST_PIECE_TAPS))
            continue;
        const int step = pieces > 1 && a != CVY_W ? 2 : 1;
        for (int outputs = 2 + (taps + 1) % step; outputs + taps - 1 <= CVY_MAX_POINTS;
             outputs += step)
            add_option(all, &axis, outputs, taps);
    }
    all->fewest_pieces = all->option[all->count > 1].pieces;
}

typedef struct {
    int count, capacity;
    double score[CVY_MAX_SHORTLIST];
    double bar; /* the score to beat */
    cvy_transform_shape *shapes;
    const cvy_cpu *cpu;
    double images, channels, groups, in_lines, out_lines, promise;
    double packing, cold;   /* of a line of weights, in multiply-adds of a line */
    double most_tile_lines; /* that the scratch holds */
    double most_gain;       /* that even the shortest sum would admit */
} ranking;

static option combine(const option *a, const option *b)
{
    return (option){.gain = a->gain * b->gain,
                    .pieces = a->pieces * b->pieces,
                    .products = a->products * b->products,
                    .tiles = a->tiles * b->tiles,
                    .inputs = a->inputs * b->inputs,
                    .sums = a->sums * b->sums};
}

/* A rough estimate, in multiply-adds of a line; infinite for a shape that is out of the running. */
static double score_shape(const ranking *r, const option *all)
{
    const double tiles = r->images * all->tiles;
    const double weights = all->products * r->channels * r->out_lines;
    const double transforms =
        CVY_TRANSFORM_LINE_COST * tiles * (all->inputs * r->in_lines + all->sums * r->out_lines);
    if (all->gain == 1 || transforms + weights * tiles >= r->bar || all->pieces > CVY_MAX_PIECES ||
        all->gain > best_gain(r->promise, all->pieces * r->channels))
        return INFINITY;
    const double fitting = r->most_tile_lines / (all->inputs * r->in_lines + all->sums);
    if (fitting < 1)
        return INFINITY;
    const double fetch = cvy_line_fetch_seconds(r->cpu, r->groups * weights * CVY_LINE_BYTES) *
                         r->cpu->flops / (2 * CVY_LINE);
    const double fetches = r->cold + fetch * cvy_larger(tiles / fitting, 1);
    return transforms + weights * (r->packing + cvy_overlapped(tiles, fetches,
                                                               r->cpu->prices->winograd.hindrance));
}

static void enter_shape(ranking *r, double score, const option *d, const option *h, const option *w)
{
    if (r->count < r->capacity)
        r->count++;
    int at = r->count - 1;
    assert(at >= 0);
    for (; at > 0 && score < r->score[at - 1]; at--) {
        r->score[at] = r->score[at - 1];
        r->shapes[at] = r->shapes[at - 1];
    }
    r->score[at] = score;
    r->shapes[at] =
        (cvy_transform_shape){{d->outputs, h->outputs, w->outputs}, {d->taps, h->taps, w->taps}};
    if (r->count == r->capacity)
        r->bar = r->score[r->count - 1];
}

static void rank_along(ranking *r, const option *d, const option *h, const options *along)
{
    const option across = combine(d, h);
    if (across.gain > r->most_gain || across.pieces * along->fewest_pieces > CVY_MAX_PIECES)
        return;
    const double most_gain =
        best_gain(r->promise, r->channels * across.pieces * along->fewest_pieces) / across.gain;
    for (const option *w = along->option; w < along->option + along->count; w++) {
        if (w->gain > most_gain)
            continue;
        const option all = combine(&across, w);
        const double score = score_shape(r, &all);
        if (score < r->bar)
            enter_shape(r, score, d, h, w);
    }
}

static void keep_only(options *all, int outputs, int taps)
{
    int kept = 0;
    for (int i = 0; i < all->count; i++)
        if (all->option[i].outputs == outputs && all->option[i].taps == taps)
            all->option[kept++] = all->option[i];
    all->count = kept;
}

int cvy_shortlist_shapes(const cvy_request *request, const cvy_transform_shape *named,
                         cvy_transform_shape shapes[CVY_MAX_SHORTLIST])
{
    static const int capacity[] = {
        [CVY_LIKELY] = 4, [CVY_CONTENDERS] = 8, [CVY_EVERY] = CVY_MAX_SHORTLIST};
    const cvy_problem *p = request->problem;
    const int64_t channels = cvy_folded_channels(p);
    const cvy_cpu *cpu = &request->machine->cpu;
    const double unit = 2 * CVY_LINE / cpu->flops;
    ranking r = {.capacity = capacity[request->breadth],
                 .bar = INFINITY,
                 .shapes = shapes,
                 .cpu = cpu,
                 .images = request->batch_invariant ? 1 : (double)p->batch,
                 .channels = (double)channels,
                 .groups = (double)p->groups,
                 .in_lines = (double)cvy_ceil_div(channels, CVY_LINE),
                 .out_lines = (double)cvy_ceil_div(p->out_channels, CVY_LINE),
                 .promise = promised_error(p) / padding_penalty(p),
                 .packing = request->packing_seconds * CVY_LINE_BYTES / unit,
                 .cold = cpu->prices->winograd.cold_weight_line / cpu->hertz / unit,
                 .most_tile_lines = (double)cvy_scratch_cap(request) / CVY_LINE_BYTES};
    r.most_gain = largest_gain(r.promise, 1, SHORT_RUN);
    options axis[CVY_AXES];
    for (int a = 0; a < CVY_AXES; a++) {
        list_options(p, a, &axis[a]);
        if (named)
            keep_only(&axis[a], named->outputs[a], named->taps[a]);
    }
    for (int d = 0; d < axis[CVY_D].count; d++)
        for (int h = 0; h < axis[CVY_H].count; h++)
            rank_along(&r, &axis[CVY_D].option[d], &axis[CVY_H].option[h], &axis[CVY_W]);
    return r.count;
}
