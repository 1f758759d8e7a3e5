/* Chooses a run's boxes, and lays out a worker's scratch. */
#include "cpu/dot/scheme.h"

#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "cpu/dot/epilogue.h"
#include "cpu/dot/move.h"

enum {
    PIECE = 16,           /* bytes that a transposition moves at once */
    POOLING_STRIP = 48,   /* pixels */
    DENSE_PIXELS = 512,   /* in a box: enough to pay for reading the weights once more */
    WINDOW_PIXELS = 2048, /* in a box of a layer with few weights, where the halo counts for more */
    LEAST_COLUMNS = 6,    /* of a depthwise layer's expansion */
    UNITS_PER_WORKER = 4
};

/* Steps are int32_t. */
#define MOST_STAGED_BYTES 0x1p30

static cvy_dot_axis spatial_axis(const cvy_problem *p, int a)
{
    cvy_dot_axis axis = {.in = p->in[a],
                         .out = p->out[a],
                         .phases = cvy_dot_axis_phases(p, a),
                         .stride = p->op == CONVOY_OP_TRANSPOSED ? 1 : p->stride[a],
                         .first = INT64_MAX,
                         .x = p->x.axis[a],
                         .y = p->y.axis[a],
                         .residual = p->residual.axis[a]};
    int64_t last = INT64_MIN;
    for (int64_t r = 0; r < axis.phases; r++) {
        const cvy_phase phase = cvy_dot_axis_phase(p, a, r);
        axis.dilation = phase.dilation;
        axis.taps = cvy_max(axis.taps, phase.taps);
        if (phase.taps > 0) {
            axis.first = cvy_min(axis.first, -phase.pad);
            last = cvy_max(last, (phase.taps - 1) * phase.dilation - phase.pad);
        }
    }
    axis.reach = last - axis.first;
    return axis;
}

static void describe_axes(cvy_dot_scheme *s)
{
    const cvy_problem *p = &s->problem;
    s->axis[CVY_BOX_N] = (cvy_dot_axis){.in = p->batch,
                                        .out = p->batch,
                                        .phases = 1,
                                        .stride = 1,
                                        .dilation = 1,
                                        .taps = 1,
                                        .x = p->x.image,
                                        .y = p->y.image,
                                        .residual = p->residual.image};
    for (int a = 0; a < CVY_AXES; a++)
        s->axis[CVY_BOX_D + a] = spatial_axis(p, a);
    for (cvy_dot_axis *a = s->axis; a < s->axis + CVY_BOX_AXES; a++) {
        a->x *= cvy_element_bytes(p->dtype);
        a->y *= cvy_element_bytes(p->y_dtype);
        a->residual *= cvy_element_bytes(p->residual_dtype);
        a->box = a->positions = cvy_ceil_div(a->out, a->phases);
    }
    const bool several = p->groups * p->out_channels > 1;
    s->y_planar = several && p->y.channel != 1;
    s->residual_planar = several && p->epilogue.residual && p->residual.channel != 1;
}

static bool widens(const cvy_dot_filter *f)
{
    return f->form == CVY_DOT_DENSE && f->kernel->operands == CVY_DOT_S16;
}

/* Only where no step reads padding, or anything beyond its terms. */
static bool can_read_in_place(const cvy_dot_scheme *s)
{
    const cvy_problem *p = &s->problem;
    const cvy_dot_filter *f = &s->filter;
    const int64_t channels = p->groups * p->in_channels;
    if (p->dtype == CONVOY_S8 || f->form == CVY_DOT_DEPTHWISE || widens(f) ||
        (channels > 1 && p->x.channel != 1))
        return false;
    if (f->form == CVY_DOT_SLIDING) /* which pads for itself */
        return p->pad_mode == CONVOY_PAD_ZEROS && channels >= CVY_DOT_PANEL &&
               channels % CVY_DOT_WORD == 0;
    if (channels % f->block_in != 0)
        return false;
    double window_bytes = 0;
    for (const cvy_dot_axis *a = s->axis; a < s->axis + CVY_BOX_AXES; a++) {
        if (a->first < 0 || (a->positions - 1) * a->stride + a->first + a->reach >= a->in)
            return false;
        window_bytes += (double)a->reach * (double)a->x;
    }
    if (window_bytes > MOST_STAGED_BYTES)
        return false;
    if (f->form == CVY_DOT_POOLING)
        return channels % CVY_DOT_PANEL == 0;
    if (f->joined)
        return f->kernel->depth == 1 && f->phases == 1 && p->x.axis[CVY_W] == f->block_in &&
               p->kernel[CVY_W] * f->block_in % f->terms == 0;
    return f->kernel->depth == 1 && f->block_in % f->terms == 0;
}

static int64_t staged_pitch(const cvy_dot_scheme *s)
{
    const cvy_dot_filter *f = &s->filter;
    const int64_t grain = f->form != CVY_DOT_DENSE ? PIECE
                          : f->joined              ? 1
                                                   : (int64_t)f->terms * f->kernel->depth;
    return cvy_round_up(f->set_in, grain) * cvy_element_bytes(s->problem.dtype);
}

static int64_t buffer_pitch(const cvy_dot_scheme *s, convoy_dtype dtype)
{
    return cvy_round_up(cvy_min(s->filter.set_out, CVY_DOT_PANEL), PIECE) *
           cvy_element_bytes(dtype);
}

/* What a box needs, in numbers that cannot overflow. */
typedef struct {
    double pixels, rows, staged_bytes, bytes;
} box_size;

/* Neighbouring pixels of planes are transposed a vector at a time, and others one by one. */
static box_size measure_box(cvy_dot_scheme *s)
{
    const cvy_problem *p = &s->problem;
    box_size size = {1, 1, (double)staged_pitch(s), 0};
    for (int i = 0; i < CVY_BOX_AXES; i++) {
        cvy_dot_axis *a = &s->axis[i];
        const bool row = i == CVY_BOX_W;
        const double spanned = (double)(a->box - 1) * (double)a->stride + (double)a->reach + 1;
        a->apart = !s->in_place && a->phases == 1 &&
                   !(row && (s->filter.joined || s->filter.form == CVY_DOT_SLIDING)) &&
                   (double)a->taps * (double)a->box * (row && p->x.channel != 1 ? 4 : 1) < spanned;
        const double extent = a->apart ? (double)a->taps * (double)a->box : spanned;
        size.pixels *= (double)a->box;
        size.rows *= row ? 1 : extent;
        size.staged_bytes *= extent;
    }
    const int64_t buffers = s->y_planar * buffer_pitch(s, p->y_dtype) +
                            s->residual_planar * buffer_pitch(s, p->residual_dtype);
    size.bytes = (s->in_place ? size.pixels * (double)staged_pitch(s) : size.staged_bytes) *
                     (widens(&s->filter) ? 3 : 1) +
                 size.pixels * (double)(s->filter.phases * buffers);
    return size;
}

/* Cuts the axis, among the first `axes`, whose halo is the least share of its box, if that is under
 * `most_share`. Starting a row costs as much as staging some pixels. */
static bool cut_box(cvy_dot_scheme *s, int axes, double most_share)
{
    const int64_t row_start = s->y_planar || s->problem.x.channel != 1 ? 128 : 32;
    cvy_dot_axis *best = NULL;
    for (int i = 0; i < axes; i++) {
        cvy_dot_axis *a = &s->axis[i];
        const int64_t halo = a->apart ? 0 : cvy_max(0, a->reach + 1 - a->stride);
        const double share =
            (double)(halo + (i == CVY_BOX_W) * row_start) / ((double)a->box * (double)a->stride);
        if (a->box > 1 && share < most_share) {
            most_share = share;
            best = a;
        }
    }
    if (!best)
        return false;
    const int64_t boxes = cvy_ceil_div(best->positions, best->box);
    const int64_t smaller = cvy_ceil_div(best->positions, boxes + cvy_max(1, boxes / 3));
    best->box = cvy_even_piece(best->positions, cvy_min(best->box - 1, smaller), 1);
    return true;
}

int64_t cvy_dot_row_words(const cvy_dot_scheme *s, int64_t columns)
{
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W];
    const int64_t within = w->phases > 1 ? 0 : (w->taps - 1) % s->filter.word_taps;
    return (cvy_dot_extent(w, columns) - 1 - within * cvy_dot_tap_step(w)) / s->word_step + 1;
}

static double expansion_room(const cvy_cpu *cpu)
{
    return 0.7 * (double)cpu->l1_bytes;
}

static void choose_word_step(cvy_dot_scheme *s)
{
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W];
    const int64_t word_taps = s->filter.word_taps;
    s->word_step = cvy_gcd(cvy_dot_position_step(w),
                           w->taps > word_taps ? word_taps * cvy_dot_tap_step(w) : 0);
}

/* An odd number of words keeps a column's rows in different cache sets. */
static void choose_columns(cvy_dot_scheme *s, const cvy_cpu *cpu, int64_t rows)
{
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W];
    choose_word_step(s);
    const int64_t fitting = (int64_t)expansion_room(cpu) / (rows * w->staged_bytes * CVY_DOT_WORD);
    const int64_t per_column = cvy_dot_position_step(w) / s->word_step;
    const int64_t halo = cvy_dot_row_words(s, 1) - 1;
    const int64_t most = cvy_max((fitting - halo) / per_column, cvy_max(LEAST_COLUMNS, halo));
    s->columns = cvy_even_piece(w->box, cvy_min(most, s->columns), 1);
    s->words = cvy_dot_row_words(s, s->columns) | 1;
}

static int64_t take(cvy_dot_scratch *scratch, int64_t bytes)
{
    const int64_t offset = scratch->bytes;
    scratch->bytes += cvy_round_up(bytes, CVY_LINE_BYTES);
    return offset;
}

/* Gives the bytes of what the kernel reads, where that is a second buffer. */
static int64_t lay_out_reads(cvy_dot_scheme *s, const cvy_cpu *cpu, int64_t staged_bytes)
{
    cvy_dot_axis *const w = &s->axis[CVY_BOX_W];
    if (s->filter.form != CVY_DOT_DEPTHWISE) {
        s->columns = s->filter.form == CVY_DOT_SLIDING ? cvy_even_piece(w->box, s->strip * 3 / 2, 1)
                                                       : w->box;
        for (cvy_dot_axis *a = s->axis; a <= w; a++)
            a->read_bytes = s->in_place ? a->x : a->staged_bytes * (widens(&s->filter) ? 2 : 1);
        return widens(&s->filter) ? 2 * staged_bytes : 0;
    }
    choose_columns(s, cpu, s->axis[CVY_BOX_N].extent * w[-2].extent * w[-1].extent);
    w->read_bytes = w->staged_bytes * CVY_DOT_WORD;
    int64_t bytes = w->read_bytes * s->words;
    for (int i = CVY_BOX_H; i >= 0; i--) {
        s->axis[i].read_bytes = bytes;
        bytes *= s->axis[i].extent;
    }
    return bytes;
}

/* Pixels that may be read or written after the last staged one. */
static int64_t spare_pixels(const cvy_dot_scheme *s)
{
    const cvy_dot_axis *w = &s->axis[CVY_BOX_W];
    const cvy_dot_filter *f = &s->filter;
    return CVY_MOVE_SPARE_PIXELS +
           (f->form == CVY_DOT_DEPTHWISE        ? (f->word_taps - 1) * cvy_dot_tap_step(w)
            : f->kernel && f->kernel->depth > 1 ? CVY_DOT_SPARE_ROWS * cvy_dot_position_step(w)
                                                : 0);
}

static void lay_out(cvy_dot_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const int64_t y_pitch = buffer_pitch(s, p->y_dtype);
    const int64_t residual_pitch = buffer_pitch(s, p->residual_dtype);
    int64_t pixels = 1, outputs = 1, staged = s->in_place ? 0 : staged_pitch(s);
    for (int i = CVY_BOX_W; i >= 0; i--) {
        cvy_dot_axis *a = &s->axis[i];
        a->boxes = cvy_ceil_div(a->positions, a->box);
        a->extent = cvy_dot_extent(a, a->box);
        a->staged_bytes = staged;
        a->y_bytes = s->y_planar ? outputs * y_pitch : a->y;
        a->residual_bytes = s->residual_planar ? outputs * residual_pitch : a->residual;
        staged *= a->extent;
        pixels *= a->box;
        outputs *= a->box * a->phases;
    }
    if (!s->in_place)
        staged = cvy_round_up(staged + spare_pixels(s) * staged_pitch(s), CVY_LINE_BYTES) +
                 CVY_LINE_BYTES;
    const int64_t list = (pixels + CVY_DOT_SPARE_ROWS + CVY_DOT_FETCH_PIXELS) * 8;
    const int64_t rows = cvy_min(pixels, s->strip * 3 / 2) + CVY_DOT_SPARE_ROWS;
    outputs += CVY_MOVE_SPARE_PIXELS;
    cvy_dot_scratch *scratch = &s->scratch;
    scratch->bytes = 0;
    scratch->sums = take(scratch, rows * CVY_DOT_PANEL * CVY_DOT_WORD);
    scratch->pixels = take(scratch, list);
    scratch->y_at = take(scratch, list);
    scratch->residual_at = take(scratch, p->epilogue.residual * list);
    scratch->divisors = take(scratch, (p->op == CONVOY_OP_AVGPOOL) * list / 2);
    scratch->lines =
        take(scratch, (s->filter.form == CVY_DOT_SLIDING) * pixels / s->axis[CVY_BOX_W].box *
                          cvy_dot_lines_of_row(s) * (int64_t)sizeof(char *));
    scratch->staged = take(scratch, staged);
    scratch->widened = take(scratch, lay_out_reads(s, cpu, staged));
    scratch->y = take(scratch, s->y_planar * outputs * y_pitch);
    scratch->residual = take(scratch, s->residual_planar * outputs * residual_pitch);
}

/* The sets of a channels-last box share lines and pages of x and y, so all of them should fit L2.
 */
static double most_pixels(const cvy_dot_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    if (s->filter.form == CVY_DOT_DENSE)
        return DENSE_PIXELS;
    const int64_t fitting =
        cpu->l2_bytes / 8 / p->groups /
        (p->op == CONVOY_OP_TRANSPOSED ? 1 : p->stride[CVY_H] * p->stride[CVY_W]);
    return (double)cvy_clamp(p->x.channel == 1 ? fitting : WINDOW_PIXELS, 128, WINDOW_PIXELS);
}

/* A depthwise layer is worth some more halo, if what its kernel reads then stays in L1. */
static bool cut_for_l1(cvy_dot_scheme *s, const cvy_cpu *cpu, const box_size *size)
{
    const double most_share = 0.6;
    if (s->filter.form == CVY_DOT_SLIDING)
        return !s->in_place && size->bytes > expansion_room(cpu) &&
               cut_box(s, CVY_BOX_AXES, most_share);
    if (s->filter.form != CVY_DOT_DEPTHWISE)
        return false;
    choose_word_step(s);
    const int64_t words = cvy_dot_row_words(s, cvy_min(s->axis[CVY_BOX_W].box, LEAST_COLUMNS));
    return size->rows * (double)(words * staged_pitch(s) * CVY_DOT_WORD) > expansion_room(cpu) &&
           cut_box(s, CVY_BOX_W, most_share);
}

bool cvy_dot_choose_boxes(cvy_dot_scheme *s, const cvy_cpu *cpu, size_t room)
{
    describe_axes(s);
    s->isa = cpu->isa;
    s->in_place = can_read_in_place(s);
    s->strip = s->filter.kernel ? s->filter.kernel->strip : POOLING_STRIP;
    s->shared_panels = s->panels = cvy_ceil_div(s->filter.set_out, CVY_DOT_PANEL);
    const double pixels = most_pixels(s, cpu), bytes = (double)cpu->l2_bytes / 3;
    for (;;) {
        const box_size size = measure_box(s);
        if ((size.pixels > pixels || size.bytes > bytes) && cut_box(s, CVY_BOX_AXES, INFINITY))
            continue;
        if (cut_for_l1(s, cpu, &size))
            continue;
        if (!s->in_place &&
            CVY_DOT_WORD * (size.staged_bytes + (double)spare_pixels(s) * (double)staged_pitch(s)) >
                MOST_STAGED_BYTES)
            return false;
        s->columns = s->axis[CVY_BOX_W].box;
        lay_out(s, cpu);
        if ((size_t)s->scratch.bytes <= room || !cut_box(s, CVY_BOX_AXES, INFINITY))
            return true;
    }
}

int64_t cvy_dot_units(const cvy_dot_scheme *s)
{
    int64_t units = s->filter.sets * cvy_ceil_div(s->panels, s->shared_panels);
    for (const cvy_dot_axis *a = s->axis; a < s->axis + CVY_BOX_AXES; a++)
        units *= cvy_ceil_div(a->positions, a->box);
    return units;
}

void cvy_dot_divide(cvy_dot_scheme *s, const cvy_cpu *cpu, int workers)
{
    const cvy_dot_scheme whole = *s;
    while (workers > 1 && cvy_dot_units(s) < (int64_t)UNITS_PER_WORKER * workers) {
        int64_t pixels = 1;
        for (const cvy_dot_axis *a = s->axis; a < s->axis + CVY_BOX_AXES; a++)
            pixels *= a->box;
        if (s->shared_panels > 1 && pixels <= DENSE_PIXELS / 2)
            s->shared_panels = cvy_ceil_div(s->shared_panels, 2);
        else if (pixels <= s->strip || !cut_box(s, CVY_BOX_AXES, INFINITY))
            break;
    }
    lay_out(s, cpu);
    /* Taps that lie apart move with the box, and may then need more words. */
    if (s->scratch.bytes > whole.scratch.bytes)
        *s = whole;
}

void cvy_dot_list_steps(const cvy_dot_scheme *s, const cvy_dot_phase *phase, int32_t *steps)
{
    const cvy_dot_filter *f = &s->filter;
    int64_t origin = 0, tap_bytes[CVY_AXES];
    for (int i = 0; i < CVY_AXES; i++) {
        const cvy_dot_axis *a = &s->axis[CVY_BOX_D + i];
        origin += (-phase->axis[i].pad - a->first) * a->read_bytes;
        tap_bytes[i] = cvy_dot_tap_step(a) * a->read_bytes;
    }
    const bool dense = f->form == CVY_DOT_DENSE;
    const int64_t word_bytes = f->form == CVY_DOT_DEPTHWISE
                                   ? tap_bytes[CVY_W] * f->word_taps / s->word_step
                                   : tap_bytes[CVY_W];
    for (int64_t d = 0; d < phase->axis[CVY_D].taps; d++)
        for (int64_t h = 0; h < phase->axis[CVY_H].taps; h++)
            for (int64_t i = 0; i < phase->row_steps; i += phase->run_steps) {
                const int64_t run = origin + d * tap_bytes[CVY_D] + h * tap_bytes[CVY_H] +
                                    i / phase->run_steps * tap_bytes[CVY_W];
                for (int64_t j = 0; j < phase->run_steps; j++)
                    *steps++ = (int32_t)(run + j * (dense ? CVY_DOT_WORD : word_bytes));
            }
}
