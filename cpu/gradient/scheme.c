/* Chooses parts, blocks and slices from the shape and the caches. */
#include "cpu/gradient/scheme.h"

#include "cpu/gradient/scratch.h"

enum {
    LINE = CVY_GRADIENT_LINE,
    LINE_BYTES = CVY_LINE_BYTES,
    MOST_PARTIAL_BYTES = 2 << 20,
    WANTED_TASKS = 32,
    LEAST_TERMS_IN_SLICE = 512, /* below this, adding the slices up would take over 5% */
    LONG_ROW = 64,              /* pixels that repay the start of a row */
    LEAST_SLIDING_TAPS = 5,
    LEAST_TILES = 48,
    MOST_STAGED_LINES = 16,
    MOST_LINES_IN_PLACE = 128,
    MOST_TRANSFORMED_BYTES = 2200 << 10,
    MOST_SUM_BYTES = 4800 << 10,
};

cvy_dw_axis cvy_dw_axis_of(const cvy_correlation *c, int a, int points, int taps)
{
    if (points == 1)
        return (cvy_dw_axis){1, 1, 1, 1, 1, 1, c->kernel[a]};
    const int64_t common = cvy_gcd(c->stride[a], c->dilation[a]);
    cvy_dw_axis axis = {points, points - taps + 1, taps, .lattice = c->dilation[a] / common,
                        .tap_step = c->stride[a] / common};
    axis.residues = cvy_min(axis.tap_step, c->kernel[a]);
    axis.pieces = axis.residues * cvy_ceil_div(cvy_ceil_div(c->kernel[a], axis.tap_step), taps);
    return axis;
}

/* ---------------------------------------------------------------------------------------- parts */

static double window_bytes(const cvy_dw_scheme *s)
{
    double pixels = 1;
    for (int a = 0; a < CVY_AXES; a++)
        pixels *= (double)cvy_field_size(&s->c, a, 1, s->part_taps[a]);
    return pixels * (double)(s->field_pitch + (s->method == CVY_DW_DEPTHWISE) * LINE) *
           sizeof(float);
}

/* Halves the outermost axis that has several, so that a part's taps stay consecutive. */
static void choose_taps(cvy_dw_scheme *s, cvy_dw_budget b)
{
    for (int a = 0; a < CVY_AXES; a++)
        s->part_taps[a] = s->c.kernel[a];
    for (int a = 0; a < CVY_AXES && s->method != CVY_DW_WINOGRAD; a++)
        while (s->part_taps[a] > 1 &&
               (cvy_dw_sums_bytes(s, s->part_rows, s->part_columns) > b.sums ||
                window_bytes(s) > 2 * (double)b.block))
            s->part_taps[a] = cvy_ceil_div(s->part_taps[a], 2);
}

/* Each tensor is staged once for each part of the other's channels, so parts grow on the side that
 * saves more. */
static void choose_channels(cvy_dw_scheme *s, cvy_dw_budget b)
{
    const int64_t rows = s->c.field_channels, most = cvy_max(b.block / 256, LINE);
    for (;;) {
        const int64_t more_rows = cvy_min(2 * s->part_rows, rows);
        const int64_t more_columns = cvy_min(2 * s->part_columns, s->columns);
        const bool taller =
            more_rows > s->part_rows && more_rows <= most &&
            cvy_dw_sums_bytes(s, more_rows, s->part_columns) <= b.sums &&
            (s->method == CVY_DW_WINOGRAD ||
             window_bytes(s) * (double)cvy_lines_of(more_rows) < (double)b.block / 8);
        const bool wider = more_columns > s->part_columns && more_columns <= most &&
                           cvy_dw_sums_bytes(s, s->part_rows, more_columns) <= b.sums;
        const int64_t weight = s->method == CVY_DW_WINOGRAD
                                   ? s->pieces
                                   : cvy_min(s->c.stride[CVY_H] * s->c.stride[CVY_W], LINE);
        if (wider && (!taller || s->part_columns <= cvy_max(s->part_rows * weight, 2 * LINE)))
            s->part_columns = more_columns;
        else if (taller)
            s->part_rows = more_rows;
        else
            break;
    }
    s->part_rows = cvy_even_piece(rows, s->part_rows, LINE);
    s->part_columns = cvy_even_piece(s->columns, s->part_columns, LINE);
}

/* The channels of the field that a line of a depthwise layer's columns can meet. */
static int64_t field_span(const cvy_correlation *c)
{
    const int64_t groups = LINE % c->walked_channels == 0 ? LINE / c->walked_channels
                                                          : (LINE - 2) / c->walked_channels + 2;
    return cvy_min(groups, c->groups) * c->field_channels;
}

static bool is_read_in_place(const cvy_images *t)
{
    return t->dtype == CONVOY_F32 && t->strides.channel == 1 && t->pad_mode == CONVOY_PAD_ZEROS;
}

/* Which those that are read in place must, the last one too. */
static bool parts_fill_a_line(const cvy_dw_scheme *s)
{
    return (s->columns - 1) % s->part_columns + 1 >= LINE;
}

/* Parts of a channels-last tensor take whole pixels, or long runs of them. */
static void choose_depthwise_columns(cvy_dw_scheme *s, cvy_dw_budget b)
{
    const cvy_correlation *c = &s->c;
    if (c->field.strides.channel != 1)
        return;
    s->in_place = is_read_in_place(&c->field) && is_read_in_place(&c->walked) &&
                  c->field_channels * c->walked_channels == 1 &&
                  c->kernel[CVY_W] < LEAST_SLIDING_TAPS;
    const int64_t fitting = b.sums / 8 / cvy_dw_sums_bytes(s, s->part_rows, LINE);
    const int64_t lines =
        cvy_clamp(fitting, 1, s->in_place ? MOST_LINES_IN_PLACE : MOST_STAGED_LINES);
    s->part_columns = cvy_even_piece(s->columns, lines * LINE, LINE);
    s->in_place &= parts_fill_a_line(s);
}

static void count_parts(cvy_dw_scheme *s)
{
    s->row_parts = cvy_ceil_div(s->c.field_channels, s->part_rows);
    s->column_parts = cvy_ceil_div(s->columns, s->part_columns);
    s->tap_parts = 1;
    for (int a = 0; a < CVY_AXES; a++)
        s->tap_parts *= cvy_ceil_div(s->c.kernel[a], s->part_taps[a]);
    s->parts = s->groups * s->row_parts * s->column_parts * s->tap_parts;
}

static void choose_parts(cvy_dw_scheme *s, cvy_dw_budget b)
{
    const cvy_correlation *c = &s->c;
    const bool depthwise = s->method == CVY_DW_DEPTHWISE;
    s->groups = depthwise ? 1 : c->groups;
    s->columns = c->groups / s->groups * c->walked_channels;
    s->part_rows = cvy_min(c->field_channels, LINE);
    s->part_columns = cvy_min(s->columns, LINE);
    s->field_pitch = depthwise                    ? cvy_max(field_span(c), LINE)
                     : s->method == CVY_DW_DIRECT ? s->part_rows
                                                  : LINE;
    choose_taps(s, b);
    if (depthwise)
        choose_depthwise_columns(s, b);
    else
        choose_channels(s, b);
    count_parts(s);
}

/* --------------------------------------------------------------------------------------- blocks */

/* What one image of a block stages. A depthwise layer stages one line at a time. */
static int64_t block_bytes(const cvy_dw_scheme *s, const int64_t size[CVY_AXES])
{
    const int64_t rows = cvy_lines_of(s->part_rows), columns = cvy_lines_of(s->part_columns);
    if (s->method == CVY_DW_WINOGRAD)
        return cvy_dw_tiles(s, size) * s->positions * (s->pieces * rows + columns) * LINE_BYTES;
    const int64_t field = cvy_dw_field_pixels(s, size) * s->field_pitch * (int64_t)sizeof(float);
    return s->method == CVY_DW_DEPTHWISE ? field + cvy_volume(size) * LINE_BYTES
                                         : field * rows + cvy_volume(size) * columns * LINE_BYTES;
}

/* Rows grow first. Then the block grows along the axis that leaves it the least overlap. */
static bool grow_block(cvy_dw_scheme *s, int64_t most_bytes)
{
    double least = INFINITY;
    int64_t best = 0;
    int chosen = -1;
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int64_t grain = cvy_dw_grain(s, a), all = cvy_round_up(s->c.walked.size[a], grain);
        if (s->size[a] == all)
            continue;
        int64_t size[CVY_AXES] = {s->size[CVY_D], s->size[CVY_H], s->size[CVY_W]};
        size[a] = cvy_min(all, size[a] + cvy_max(size[a] / grain / 3, 1) * grain);
        const int64_t bytes = block_bytes(s, size);
        const double cost =
            a == CVY_W && s->size[a] < LONG_ROW ? 0 : (double)bytes / (double)cvy_volume(size);
        if (bytes <= most_bytes && cost < least)
            least = cost, best = size[a], chosen = a;
    }
    if (chosen >= 0)
        s->size[chosen] = best;
    return chosen >= 0;
}

/* For a block that still has its least size. A wide window needs one that is large beside it, and
 * a transform enough tiles to repay the loading of its sums. */
static int64_t bytes_for_block(const cvy_dw_scheme *s, const cvy_cpu *cpu, cvy_dw_budget b)
{
    if (s->method == CVY_DW_WINOGRAD) {
        const int64_t tile = block_bytes(s, s->size) / cvy_dw_tiles(s, s->size);
        return cvy_min(b.block, cvy_max(cpu->l2_bytes / 2, LEAST_TILES * tile));
    }
    const int64_t window = (int64_t)window_bytes(s);
    if (s->in_place)
        return cvy_max(b.block / cvy_lines_of(s->part_columns), 4 * window);
    if (s->method == CVY_DW_DEPTHWISE && s->part_columns == LINE)
        return cvy_min(b.block, cvy_max(2 * cpu->l1_bytes, 100 * window));
    if (s->method == CVY_DW_DEPTHWISE)
        return cvy_min(b.block, cvy_max(cpu->l1_bytes / 2, 24 * window));
    return cvy_max(b.block, cvy_min(2 * window, 3 * b.block));
}

static void choose_blocks(cvy_dw_scheme *s, const cvy_cpu *cpu, cvy_dw_budget b)
{
    for (int a = 0; a < CVY_AXES; a++)
        s->size[a] = cvy_dw_grain(s, a);
    const int64_t most = bytes_for_block(s, cpu, b);
    while (grow_block(s, most)) {
    }
    s->blocks = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t all = cvy_round_up(s->c.walked.size[a], cvy_dw_grain(s, a));
        const bool by_lines = a == CVY_W && cvy_dw_grain(s, a) == 1 && s->size[a] >= LONG_ROW;
        s->size[a] = cvy_even_piece(all, s->size[a], by_lines ? LINE : cvy_dw_grain(s, a));
        s->blocks *= cvy_ceil_div(all, s->size[a]);
    }
    s->images = s->blocks > 1 ? 1 : cvy_even_piece(s->c.batch, most / block_bytes(s, s->size), 1);
    s->blocks *= cvy_ceil_div(s->c.batch, s->images);
}

int64_t cvy_dw_slice_floats(const cvy_dw_scheme *s)
{
    return s->groups * cvy_lines_of(s->columns) * s->tap_parts * s->c.field_channels *
           cvy_volume(s->part_taps) * LINE;
}

int64_t cvy_dw_dy_channels(const cvy_dw_scheme *s)
{
    return s->c.groups * (s->c.walks_dy ? s->c.walked_channels : s->c.field_channels);
}

static int64_t slice_bytes(const cvy_dw_scheme *s)
{
    return cvy_dw_slice_floats(s) * (int64_t)sizeof(float) +
           s->c.bias * cvy_dw_dy_channels(s) * (int64_t)sizeof(double);
}

static void choose_slices(cvy_dw_scheme *s, int64_t most_bytes)
{
    const cvy_correlation *c = &s->c;
    s->bias_channels = !c->bias      ? 0
                       : c->walks_dy ? s->part_columns
                       : s->method == CVY_DW_DEPTHWISE
                           ? cvy_ceil_div(s->part_columns, c->walked_channels) * c->field_channels
                           : s->part_rows;
    const int64_t terms = s->blocks * s->images * cvy_dw_tiles(s, s->size);
    s->slices = cvy_min(cvy_ceil_div(WANTED_TASKS, s->parts),
                        terms / LEAST_TERMS_IN_SLICE / (s->method == CVY_DW_DIRECT ? 2 : 1));
    s->slices = cvy_clamp(cvy_min(s->slices, most_bytes / slice_bytes(s)), 1, s->blocks);
}

size_t cvy_dw_shared_bytes(const cvy_dw_scheme *s)
{
    return s->slices == 1 ? 0 : (size_t)(s->slices * slice_bytes(s));
}

/* ---------------------------------------------------------------------------------------- whole */

static void choose_tile(cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const cvy_correlation *c = &s->c;
    const int64_t most_lines = cpu->isa == CONVOY_ISA_AVX512 ? 4 : 1;
    s->panel_lines = (int)cvy_even_piece(cvy_lines_of(s->part_columns), most_lines, 1);
    /* A panel of the walked tensor stays in the first cache, beside one line of the field. */
    s->depth = cvy_clamp(cpu->l1_bytes * 3 / 4 / ((s->panel_lines + 1) * LINE_BYTES), 32, 256);
    s->slides = s->method == CVY_DW_DEPTHWISE && c->stride[CVY_W] == 1 && c->dilation[CVY_W] == 1 &&
                s->part_taps[CVY_W] >= LEAST_SLIDING_TAPS;
}

/* A transform's sums may outgrow L2, since larger parts repeat fewer transforms. That pays only
 * where there are many pixels to transform. */
static cvy_dw_budget usual_budget(const cvy_dw_scheme *s, const cvy_cpu *cpu)
{
    const int64_t l2 = cvy_min(cpu->l2_bytes, 2 << 20);
    const bool long_sums = s->c.batch * cvy_volume(s->c.walked.size) >= 4 * LEAST_TERMS_IN_SLICE;
    if (s->method == CVY_DW_WINOGRAD)
        return (cvy_dw_budget){long_sums ? MOST_SUM_BYTES : MOST_SUM_BYTES / 2,
                               MOST_TRANSFORMED_BYTES};
    return (cvy_dw_budget){l2 / 2, l2 / 4};
}

bool cvy_dw_divide(cvy_dw_scheme *s, const cvy_cpu *cpu, size_t cap)
{
    s->positions = s->pieces = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        if (s->method != CVY_DW_WINOGRAD)
            s->axis[a] = cvy_dw_axis_of(&s->c, a, 1, 1);
        s->positions *= s->axis[a].points;
        s->pieces *= s->axis[a].pieces;
    }
    for (cvy_dw_budget b = usual_budget(s, cpu); b.block >= 1 << 10; b.sums /= 2, b.block /= 2) {
        choose_parts(s, b);
        choose_tile(s, cpu);
        choose_blocks(s, cpu, b);
        choose_slices(s, cvy_min(MOST_PARTIAL_BYTES, (int64_t)cap / 4));
        cvy_dw_lay_out(s, cpu, b);
        if (cvy_dw_shared_bytes(s) + (size_t)s->scratch.end * sizeof(float) <= cap)
            return true;
    }
    return false;
}

static double seconds_on(const cvy_dw_scheme *s, const cvy_cpu *cpu, int workers)
{
    const int64_t tasks = s->parts * s->slices;
    return cvy_dw_seconds(s, cpu) / (double)tasks * (double)cvy_ceil_div(tasks, workers);
}

void cvy_dw_share_out(cvy_dw_scheme *s, const cvy_cpu *cpu, int workers)
{
    cvy_dw_scheme finer = *s;
    while (workers > 1 && finer.parts * finer.slices < 4 * (int64_t)workers &&
           cvy_max(finer.part_rows, finer.part_columns) > LINE) {
        int64_t *side =
            finer.part_rows >= finer.part_columns ? &finer.part_rows : &finer.part_columns;
        *side = cvy_ceil_div(cvy_lines_of(*side), 2) * LINE;
        finer.panel_lines = (int)cvy_min(finer.panel_lines, cvy_lines_of(finer.part_columns));
        count_parts(&finer);
        if ((!finer.in_place || parts_fill_a_line(&finer)) &&
            seconds_on(&finer, cpu, workers) < seconds_on(s, cpu, workers))
            *s = finer;
    }
}
