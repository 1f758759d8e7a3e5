/* The weight gradient by Winograd's method: both tensors are transformed tile by tile, their
 * products are summed at each position, and only those sums are transformed back. Compiled once for
 * each instruction set. */
#include <float.h>

#include "cpu/gradient/product.h"
#include "cpu/gradient/sweep.h"
#include "cpu/simd/vector.h"

enum { LINE = CVY_GRADIENT_LINE };

/* On even data the sums at one position are smaller than those of a kernel's taps together. */
#define MOST_CANCELLATION 64.0f

/* Transformed lines are [position][piece][line of channels][tile], with odd pitches. */
typedef struct {
    float *origin;
    int64_t position, piece, line;
} transformed;

/* Tiles that share their rows, in one image. */
typedef struct {
    cvy_pixel_box box; /* the walked pixels of its tiles, in a line of channels */
    int64_t sets;      /* of interleaved tiles along W */
    int64_t tile;      /* the index of its first in the block */
} strip;

/* Stages a box and transforms it along D and H, into [point][point][pixel]. */
static const float *transform_across(const cvy_dw_work *t, cvy_dw_side side,
                                     const cvy_pixel_box *box)
{
    const cvy_dw_scheme *s = t->scheme;
    float *held = t->scratch + s->scratch.spare[0], *other = t->scratch + s->scratch.spare[1];
    cvy_stage_pixels(side == CVY_SWEEP_FIELD ? &t->field : &t->walked, box, held, LINE);
    for (int a = CVY_D; a <= CVY_H; a++) {
        if (s->axis[a].points == 1)
            continue;
        const int64_t count = box->size[CVY_W] * (a == CVY_D ? box->size[CVY_H] : 1);
        const int64_t step = count * LINE;
        const cvy_dw_sweep sweep = {held,
                                    other,
                                    {step, LINE, box->size[a] * step},
                                    {step, LINE, s->axis[a].points * step},
                                    count,
                                    a == CVY_D ? 1 : s->axis[CVY_D].points};
        cvy_dw_transform_lines(&t->transform[a], side, &sweep);
        other = held;
        held = sweep.to;
    }
    return held;
}

/* Along W, for each lattice. `stride` is that of the tensor's pixels against the walked ones. */
static void transform_along(const cvy_dw_work *t, cvy_dw_side side, const strip *at,
                            cvy_dw_sweep sweep, int64_t stride)
{
    const cvy_dw_axis *axis = t->scheme->axis, *w = &axis[CVY_W];
    sweep.from_by.element = w->lattice * stride * LINE;
    sweep.from_by.next = w->outputs * sweep.from_by.element;
    sweep.to_by.next = LINE;
    sweep.to_by.round = w->points * sweep.to_by.element;
    sweep.count = at->sets;
    sweep.rounds = axis[CVY_D].points * axis[CVY_H].points;
    sweep.to += at->tile * LINE;
    for (int64_t i = 0; i < w->lattice;
         i++, sweep.from += stride * LINE, sweep.to += at->sets * LINE)
        cvy_dw_transform_lines(&t->transform[CVY_W], side, &sweep);
}

static void transform_walked(const cvy_dw_work *t, const strip *at, const transformed *to)
{
    for (int64_t line = 0; line < cvy_lines_of(t->columns); line++) {
        const cvy_pixel_box box = cvy_line_of_box(at->box, line);
        const cvy_dw_sweep sweep = {
            transform_across(t, CVY_SWEEP_WALKED, &box), to->origin + line * to->line,
            .from_by.round = box.size[CVY_W] * LINE, .to_by.element = to->position};
        transform_along(t, CVY_SWEEP_WALKED, at, sweep, 1);
    }
}

static void transform_field(const cvy_dw_work *t, const strip *at, const transformed *to)
{
    const cvy_correlation *c = &t->scheme->c;
    const cvy_dw_axis *axis = t->scheme->axis;
    const cvy_pixel_box whole = cvy_field_box(t, &at->box);
    cvy_pixel_box all = whole;
    all.step[CVY_W] = 1;
    all.size[CVY_W] = (at->box.size[CVY_W] - 1) * c->stride[CVY_W] +
                      (cvy_spanned_taps(&axis[CVY_W]) - 1) * c->dilation[CVY_W] + 1;
    for (int64_t outer = 0; outer < axis[CVY_D].pieces * axis[CVY_H].pieces; outer++) {
        const int64_t piece[] = {outer / axis[CVY_H].pieces, outer % axis[CVY_H].pieces};
        for (int a = CVY_D; a <= CVY_H; a++) {
            all.first[a] =
                whole.first[a] + cvy_first_tap_of_piece(&axis[a], piece[a]) * c->dilation[a];
            all.size[a] = axis[a].points;
            all.step[a] = axis[a].lattice * c->stride[a];
        }
        for (int64_t line = 0; line < cvy_lines_of(t->rows); line++) {
            const cvy_pixel_box box = cvy_line_of_box(all, line);
            const float *rows = transform_across(t, CVY_SWEEP_FIELD, &box);
            for (int64_t i = 0; i < axis[CVY_W].pieces; i++) {
                const cvy_dw_sweep sweep = {
                    rows + cvy_first_tap_of_piece(&axis[CVY_W], i) * c->dilation[CVY_W] * LINE,
                    to->origin + (outer * axis[CVY_W].pieces + i) * to->piece + line * to->line,
                    .from_by.round = box.size[CVY_W] * LINE, .to_by.element = to->position};
                transform_along(t, CVY_SWEEP_FIELD, at, sweep, c->stride[CVY_W]);
            }
        }
    }
}

static int64_t sets_along(const cvy_dw_axis *axis, int64_t pixels)
{
    return cvy_ceil_div(pixels, axis->outputs * axis->lattice);
}

static int64_t tiles_along(const cvy_dw_axis *axis, int64_t pixels)
{
    return sets_along(axis, pixels) * axis->lattice;
}

static void transform_block(const cvy_dw_work *t, const cvy_pixel_box *block,
                            const transformed *field, const transformed *walked)
{
    const cvy_dw_axis *axis = t->scheme->axis;
    const int64_t across[] = {tiles_along(&axis[CVY_D], block->size[CVY_D]),
                              tiles_along(&axis[CVY_H], block->size[CVY_H])};
    const int64_t sets = sets_along(&axis[CVY_W], block->size[CVY_W]);
    const int64_t set_pixels = axis[CVY_W].outputs * axis[CVY_W].lattice;
    strip at = {.box = *block};
    at.box.images = 1;
    for (int64_t i = 0; i < block->images * across[CVY_D] * across[CVY_H]; i++) {
        const int64_t index[] = {i / across[CVY_H] % across[CVY_D], i % across[CVY_H]};
        at.box.image = block->image + i / across[CVY_H] / across[CVY_D];
        for (int a = CVY_D; a <= CVY_H; a++) {
            const int64_t residue = index[a] % axis[a].lattice;
            at.box.first[a] = block->first[a] + (index[a] - residue) * axis[a].outputs + residue;
            at.box.size[a] = axis[a].outputs;
            at.box.step[a] = axis[a].lattice;
        }
        for (int64_t set = 0; set < sets;
             set += at.sets, at.tile += at.sets * axis[CVY_W].lattice) {
            at.sets = cvy_min(t->scheme->strip_tiles, sets - set);
            at.box.first[CVY_W] = block->first[CVY_W] + set * set_pixels;
            at.box.size[CVY_W] = at.sets * set_pixels;
            transform_field(t, &at, field);
            transform_walked(t, &at, walked);
        }
    }
}

/* The sums of a position have a row for each piece and field channel, in that order. */
static int64_t position_floats(const cvy_dw_work *t)
{
    return cvy_odd_lines(t->scheme->pieces * t->rows * cvy_lines_of(t->columns)) * LINE;
}

static void multiply_panel(const cvy_dw_work *t, cvy_dw_product p, int64_t field_line, int lines)
{
    for (int64_t piece = 0; piece < t->scheme->pieces; piece++)
        for (int64_t row = 0; row < t->rows; row += LINE, p.field += field_line) {
            const int64_t rows = cvy_min(t->rows - row, LINE);
            cvy_dw_multiply(&p, rows, lines);
            p.sums += rows * lines * LINE;
        }
}

static void add(cvy_dw_work *t, const cvy_pixel_box *block, bool first)
{
    const cvy_dw_scheme *s = t->scheme;
    int64_t tiles = block->images;
    for (int a = 0; a < CVY_AXES; a++)
        tiles *= tiles_along(&s->axis[a], block->size[a]);
    const int64_t pitch = cvy_odd_lines(tiles), rows = cvy_lines_of(t->rows);
    const int64_t lines = cvy_lines_of(t->columns), depth = cvy_even_piece(tiles, s->depth, 1);
    const transformed field = {t->scratch + s->scratch.field,
                               cvy_odd_lines(s->pieces * rows * pitch) * LINE, rows * pitch * LINE,
                               pitch * LINE};
    const transformed walked = {t->scratch + s->scratch.walked, cvy_odd_lines(lines * pitch) * LINE,
                                0, pitch * LINE};
    cvy_enter(t->args, CVY_STAGING);
    transform_block(t, block, &field, &walked);

    cvy_enter(t->args, CVY_MULTIPLYING);
    int32_t *offsets = (int32_t *)(t->scratch + s->scratch.offsets);
    for (int32_t i = 0; i < depth; i++)
        offsets[i] = i * LINE;
    const int64_t register_tiles = s->positions * cvy_ceil_div(tiles, depth) *
                                   cvy_ceil_div(lines, s->panel_lines) * s->pieces * rows *
                                   cvy_dw_register_tiles(cvy_min(t->rows, LINE), s->panel_lines);
    cvy_dw_product p = {.offsets = offsets,
                        .walked_line = walked.line,
                        .fetch = &t->fetch,
                        .fetches = cvy_ceil_div(t->fetch.count, register_tiles)};
    for (int64_t position = 0; position < s->positions; position++)
        for (int64_t done = 0; done < tiles; done += depth)
            for (int64_t line = 0; line < lines; line += s->panel_lines) {
                p.field = field.origin + position * field.position + done * LINE;
                p.walked =
                    walked.origin + position * walked.position + line * walked.line + done * LINE;
                p.sums = t->scratch + s->scratch.sums + position * position_floats(t) +
                         line * s->pieces * t->rows * LINE;
                p.depth = cvy_min(depth, tiles - done);
                p.first = first && done == 0;
                multiply_panel(t, p, field.line, (int)cvy_min(s->panel_lines, lines - line));
            }
}

/* --------------------------------------------------------------------------------- back to taps */

/* From [point][point][point] of the sums to [tap][tap][tap][row], an axis at a time. */
static const float *transform_back(const cvy_dw_work *t, const float *sums, int64_t row_step,
                                   int64_t rows)
{
    const cvy_dw_scheme *s = t->scheme;
    float *spare[] = {t->scratch + s->scratch.spare[0], t->scratch + s->scratch.spare[1]};
    cvy_dw_sweep sweep = {sums, .from_by = {position_floats(t), row_step, 0}, .count = rows,
                          .rounds = s->positions};
    for (int a = CVY_W, turn = 0; a >= CVY_D; a--) {
        const cvy_dw_axis *axis = &s->axis[a];
        if (axis->points == 1)
            continue;
        sweep.to = spare[turn++ % 2];
        sweep.rounds /= axis->points;
        sweep.from_by.round = axis->points * sweep.from_by.element;
        sweep.to_by = (cvy_dw_spacing){sweep.count * LINE, LINE, axis->taps * sweep.count * LINE};
        cvy_dw_transform_lines(&t->transform[a], CVY_SWEEP_SUMS, &sweep);
        sweep.from = sweep.to;
        sweep.from_by = (cvy_dw_spacing){sweep.to_by.round, LINE, 0};
        sweep.count *= axis->taps;
    }
    return sweep.from;
}

typedef struct {
    vec results[LINE][LINE / VEC_LANES], sources[LINE][LINE / VEC_LANES]; /* by row of a unit */
} sizes;

/* Puts a piece's taps in their places, but for those beyond the kernel. */
static void place_taps(const cvy_dw_work *t, const cvy_dw_unit *u, int64_t piece, const float *from,
                       sizes *seen)
{
    const cvy_dw_axis *axis = t->scheme->axis;
    const int64_t *kernel = t->taps, row_floats = cvy_volume(kernel) * LINE;
    int64_t first[CVY_AXES];
    for (int a = CVY_W; a >= CVY_D; piece /= axis[a--].pieces)
        first[a] = cvy_first_tap_of_piece(&axis[a], piece % axis[a].pieces);
    for (int64_t i = 0, d = first[CVY_D]; i < axis[CVY_D].taps; i++, d += axis[CVY_D].tap_step)
        for (int64_t j = 0, h = first[CVY_H]; j < axis[CVY_H].taps; j++, h += axis[CVY_H].tap_step)
            for (int64_t k = 0, w = first[CVY_W]; k < axis[CVY_W].taps;
                 k++, w += axis[CVY_W].tap_step, from += u->rows * LINE) {
                if (d >= kernel[CVY_D] || h >= kernel[CVY_H] || w >= kernel[CVY_W])
                    continue;
                float *to = cvy_unit_at(t, u, 0, (d * kernel[CVY_H] + h) * kernel[CVY_W] + w);
                for (int64_t row = 0; row < u->rows; row++)
                    for (int v = 0; v < LINE / VEC_LANES; v++) {
                        const vec value = vec_load(from + row * LINE + v * VEC_LANES);
                        vec_store(to + row * row_floats + v * VEC_LANES, value);
                        seen->results[row][v] += vec_abs(value);
                    }
            }
}

/* Notes the sums at the first pair's position. Every input that can cancel later reaches it. */
static void note_sources(const cvy_dw_work *t, const float *sums, int64_t row_step, int64_t rows,
                         sizes *seen)
{
    int64_t position = 0;
    float factor = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        const int points = t->scheme->axis[a].points;
        position = position * points + (points > 1);
        factor *= points > 1 ? fabsf(t->transform[a].from_pair[0][0]) : 1;
    }
    sums += position * position_floats(t);
    for (int64_t row = 0; row < rows; row++)
        for (int v = 0; v < LINE / VEC_LANES; v++)
            seen->sources[row][v] +=
                factor * vec_abs(vec_load(sums + row * row_step + v * VEC_LANES));
}

static bool is_sound(float results, float sources)
{
    return results <= FLT_MAX && sources / MOST_CANCELLATION <= results;
}

/* A huge value that no tap multiplies, as under a mask, cancels only in the last transform and
 * leaves its rounding errors behind. That shows throughout its channel: a row or a column. */
static void judge_sizes(cvy_dw_work *t, const cvy_dw_unit *u, const sizes *seen)
{
    if (u->row % LINE == 0) {
        memset(t->results, 0, sizeof t->results);
        memset(t->sources, 0, sizeof t->sources);
    }
    for (int64_t row = 0; row < u->rows; row++) {
        vec results = vec_zero(), sources = vec_zero();
        for (int v = 0; v < LINE / VEC_LANES; v++) {
            float *const column[] = {t->results + v * VEC_LANES, t->sources + v * VEC_LANES};
            vec_store(column[0], vec_load(column[0]) + seen->results[row][v]);
            vec_store(column[1], vec_load(column[1]) + seen->sources[row][v]);
            results += seen->results[row][v];
            sources += seen->sources[row][v];
        }
        t->doubtful |= !is_sound(vec_sum(results), vec_sum(sources));
    }
    /* Columns are judged a line of rows at a time, which no sharing of parts cuts. Fewer rows could
     * be small by chance. */
    const int64_t end = u->row + u->rows;
    const bool judges = end % LINE == 0 || (end == t->rows && end % LINE >= LINE / 2);
    for (int k = 0; judges && k < LINE; k++)
        t->doubtful |= !is_sound(t->results[k], t->sources[k]);
}

static void read_unit(cvy_dw_work *t, const cvy_dw_unit *u)
{
    const cvy_dw_scheme *s = t->scheme;
    int64_t step;
    const float *sums =
        t->scratch + s->scratch.sums + cvy_line_of_sums(t, s->pieces * t->rows, u->line, &step);
    sizes seen = {0};
    for (int64_t piece = 0; piece < s->pieces; piece++) {
        const float *first = sums + (piece * t->rows + u->row) * step;
        place_taps(t, u, piece, transform_back(t, first, step, u->rows), &seen);
        note_sources(t, first, step, u->rows, &seen);
    }
    judge_sizes(t, u, &seen);
}

const cvy_dw_method_ops CVY_ISA_NAME(cvy_dw_winograd) = {add, read_unit};
