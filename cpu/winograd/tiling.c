/* The geometry of tiles, pieces and phases. */
#include "cpu/winograd/tiling.h"

#include <stdlib.h>

#include "core/arith.h"

/* With this many lattices along W, one pixel of each already fills a cache line of NCHW. */
enum { LATTICES_APART = 16 };
enum { SEGMENT_TILES = 8, SEGMENT_LATTICES = 32, SMALL_IMAGE_CELLS = 24 };

/* How many pieces have a real tap where piece 0 has tap `first`. */
static int count_pieces(const cvy_axis_tiling *a, int64_t first)
{
    const int64_t left = cvy_max(a->kernel - first, 0), period = a->residues * a->taps;
    if (a->transposed)
        return (int)cvy_ceil_div(left, period);
    return (int)(left / period * a->residues + cvy_min(left % period, a->residues));
}

static int64_t folded_stride(const cvy_problem *p, int axis)
{
    const bool folds = p->op == CONVOY_OP_CONV && 2 * p->in_channels <= CVY_LINE &&
                       p->dilation[CVY_D] == 1 && p->dilation[CVY_H] == 1 &&
                       p->dilation[CVY_W] == 1;
    return folds && p->kernel[axis] > p->stride[axis] ? p->stride[axis] : 1;
}

int64_t cvy_folded_channels(const cvy_problem *p)
{
    return p->in_channels * folded_stride(p, CVY_D) * folded_stride(p, CVY_H) *
           folded_stride(p, CVY_W);
}

cvy_unfolded cvy_unfold(const cvy_problem *p, const cvy_axis_tiling axis[CVY_AXES], int64_t c)
{
    cvy_unfolded u = {.channel = c % p->in_channels};
    int64_t rest = c / p->in_channels;
    for (int a = CVY_W; a >= CVY_D; rest /= axis[a--].folded)
        u.residue[a] = rest % axis[a].folded;
    return u;
}

/* Transposed, with o + pad = stride * q + phase:
 *     y[o] = sum over j of w[phase + stride * j] * x[q - j * dilation]
 * That holds where the stride or the dilation is 1. */
cvy_axis_tiling cvy_tile_axis(const cvy_problem *p, int axis)
{
    const int64_t folded = folded_stride(p, axis);
    const int64_t stride = p->stride[axis] / folded, pad = folded > 1 ? 0 : p->pad[axis];
    cvy_axis_tiling a = {.transposed = p->op == CONVOY_OP_TRANSPOSED,
                         .folded = folded,
                         .kernel = cvy_ceil_div(p->kernel[axis], folded),
                         .dilation = p->kernel[axis] > 1 ? p->dilation[axis] : 1};
    if (a.transposed) {
        a.phases = (int)stride;
        a.residues = stride;
        a.lattices = a.in_step = a.dilation;
        a.lattice_step = 1;
        a.in_origin = pad / stride;
        a.out_origin = -(pad % stride);
        a.length = cvy_ceil_div(p->out[axis] - a.out_origin, stride);
    } else {
        const int64_t common = cvy_gcd(stride, a.dilation);
        a.phases = 1;
        a.residues = stride / common;
        a.lattices = a.dilation / common;
        a.in_step = stride * a.lattices;
        a.lattice_step = stride;
        a.in_origin = -pad;
        a.length = p->out[axis];
    }
    a.out_step = a.phases * a.lattices;
    cvy_retile_axis(&a, 1, 1);
    return a;
}

void cvy_retile_axis(cvy_axis_tiling *a, int outputs, int taps)
{
    const int64_t per_cell = outputs * a->lattices;
    a->outputs = outputs;
    a->taps = taps;
    a->points = outputs + taps - 1;
    a->pieces = count_pieces(a, 0);
    a->tiles = a->length / per_cell * a->lattices + cvy_min(a->length % per_cell, a->lattices);
}

int64_t cvy_piece_tap(const cvy_axis_tiling *a, int phase, int piece, int tap)
{
    if (a->transposed)
        return phase + a->residues * ((piece + 1) * a->taps - 1 - tap);
    return piece % a->residues + a->residues * (piece / a->residues * a->taps + tap);
}

int64_t cvy_piece_offset(const cvy_axis_tiling *a, int piece)
{
    return a->dilation *
           (a->transposed ? 1 - (piece + 1) * a->taps : cvy_piece_tap(a, 0, piece, 0));
}

static int count_full_pieces(const cvy_axis_tiling *a, int phase)
{
    return count_pieces(a, phase + a->residues * (a->taps - 1));
}

int cvy_live_pieces(const cvy_axis_tiling *a, int phase, int point)
{
    const int sees_highest_tap = a->transposed ? 0 : a->points - 1;
    return point == sees_highest_tap ? count_full_pieces(a, phase) : count_pieces(a, phase);
}

int64_t cvy_axis_products(const cvy_axis_tiling *a, int phase)
{
    return (int64_t)(a->points - 1) * count_pieces(a, phase) + count_full_pieces(a, phase);
}

int64_t cvy_products_before(const cvy_axis_tiling *a, int phase)
{
    int64_t products = 0;
    for (int before = 0; before < phase; before++)
        products += cvy_axis_products(a, before);
    return products;
}

static cvy_axis_span span_of_axis(const cvy_problem *p, const cvy_axis_tiling *a, int axis)
{
    if (!a->transposed) {
        const int64_t last_piece = cvy_piece_tap(a, 0, a->pieces - 1, 0);
        return (cvy_axis_span){.offset = a->folded > 1 ? -p->pad[axis] : 0,
                               .inputs =
                                   ((a->points - 1) * a->residues + last_piece + 1) * a->folded,
                               .step = a->residues * a->folded,
                               .taps = p->kernel[axis],
                               .fed_phases = 1};
    }
    const int64_t reach = (int64_t)a->pieces * a->taps, taps = cvy_max(a->kernel / a->phases, 1);
    return (cvy_axis_span){.offset = cvy_piece_offset(a, a->pieces - 1),
                           .inputs = reach + a->outputs - 1,
                           .step = 1,
                           .taps = taps,
                           .start = reach - taps,
                           .long_phases = a->kernel > a->phases ? a->kernel % a->phases : 0,
                           .fed_phases = cvy_min(a->phases, a->kernel)};
}

void cvy_tiling_complete(const cvy_problem *p, int widest_panel, cvy_winograd_tiling *t)
{
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    t->positions = t->pieces = t->products = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        t->span[a] = span_of_axis(p, &t->axis[a], a);
        t->positions *= t->axis[a].points;
        t->pieces *= t->axis[a].pieces;
        t->products *= cvy_products_before(&t->axis[a], t->axis[a].phases);
    }
    t->channels = cvy_folded_channels(p);
    t->in_lines = cvy_ceil_div(t->channels, CVY_LINE);
    t->out_lines = cvy_ceil_div(p->out_channels, CVY_LINE);
    t->depth = cvy_round_up(t->channels, CVY_DEPTH_STEP);
    t->panel = (int)cvy_even_piece(t->out_lines, widest_panel, 1);
    t->apart = w->lattices >= LATTICES_APART;
    t->cell_tiles = t->apart ? 1 : w->lattices;
    t->row_cells = cvy_ceil_div(w->tiles, t->cell_tiles);
    const bool small = cvy_image_cells(t) <= SMALL_IMAGE_CELLS;
    t->segment_period = small ? cvy_image_cells(t) : t->row_cells;
    if (small)
        t->segment = t->segment_period;
    else if (t->apart) /* neighbouring cells are neighbouring pixels */
        t->segment = cvy_min(w->lattices, SEGMENT_LATTICES);
    else
        t->segment = cvy_even_piece(t->row_cells, SEGMENT_TILES / t->cell_tiles, 1);
}

int64_t cvy_run_pixels(const cvy_winograd_tiling *t, int64_t cells)
{
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    if (t->apart)
        return (cells - 1) * w->lattice_step + 1;
    const int64_t spread = llabs(cvy_piece_offset(w, w->pieces - 1) - cvy_piece_offset(w, 0));
    return (cells * w->outputs + w->taps - 2) * w->in_step + (w->lattices - 1) * w->lattice_step +
           spread + 1;
}

int64_t cvy_run_peaks(const cvy_winograd_tiling *t, int64_t cells)
{
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const cvy_axis_span *span = &t->span[CVY_W];
    if (t->apart)
        return cvy_run_pixels(t, cells);
    return ((cells - 1) * w->outputs * span->step + span->inputs - 1) * w->dilation +
           (w->lattices - 1) * w->lattice_step + 1;
}

int64_t cvy_phase_weights(const cvy_winograd_tiling *t, int64_t group, const int phase[CVY_AXES])
{
    int64_t before = group, outer = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_axis_tiling *axis = &t->axis[a];
        before = before * cvy_products_before(axis, axis->phases) +
                 outer * cvy_products_before(axis, phase[a]);
        outer *= cvy_axis_products(axis, phase[a]);
    }
    return before * t->depth * t->out_lines * CVY_LINE;
}

/* Strides of an odd number of lines spread over all sets of a cache. */
static int64_t odd_lines(int64_t lines)
{
    return (lines | 1) * CVY_LINE;
}

cvy_scratch_layout cvy_lay_out_scratch(const cvy_winograd_tiling *t, const cvy_blocking *b)
{
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const int64_t tiles = b->cells * t->cell_tiles;
    cvy_scratch_layout s = {.line_stride = tiles * CVY_LINE,
                            .input_stride = odd_lines(t->pieces * t->in_lines * tiles),
                            .sum_stride = odd_lines(b->lines * tiles)};
    s.in_row_stride =
        odd_lines((t->apart ? w->pieces * w->points : 1) * cvy_run_pixels(t, b->strip));
    s.out_row_stride = odd_lines(b->strip * w->outputs * (t->apart ? 1 : w->out_step));
    s.inputs = t->positions * s.input_stride;
    s.sums = w->phases * t->positions * s.sum_stride;
    s.staged = t->positions / w->points * cvy_max(s.in_row_stride, s.out_row_stride);
    s.list = (b->fetched + CVY_FETCH_BURST) * (int64_t)(sizeof(char *) / sizeof(float));
    s.peak_row_stride =
        cvy_round_up((t->apart ? t->span[CVY_W].inputs : 1) * cvy_run_peaks(t, b->strip),
                     CVY_LINE) +
        CVY_LINE;
    s.peaks = (t->span[CVY_D].inputs * t->span[CVY_H].inputs + CVY_POOLED_ROWS) * s.peak_row_stride;
    s.uneven = cvy_ceil_div(b->cells + 2 * t->segment, CVY_LINE_BYTES) * CVY_LINE;
    return s;
}

cvy_packed_layout cvy_lay_out_packed(const cvy_problem *p, const cvy_winograd_tiling *t)
{
    cvy_packed_layout layout = {.norms = p->groups * cvy_group_weight_lines(t) * CVY_LINE};
    layout.direct_only = layout.norms + p->groups * p->in_channels;
    layout.direct = cvy_round_up(layout.direct_only + 1, CVY_LINE);
    layout.bytes = (size_t)layout.direct * sizeof(float) + cvy_packed_bytes(p);
    return layout;
}
