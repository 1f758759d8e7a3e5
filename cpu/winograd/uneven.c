/* A transform gives every output of a tile an error in proportion to the tile's largest input.
 * This finds the cells in which that is too large for some output's own window. The verdict on a
 * cell follows from the inputs of its segment alone, however the work is divided. */
#include <math.h>

#include "cpu/winograd/strip.h"

/* A tile's peak may be 2^4 times that of each of its windows. Peaks are the bits of floats. */
enum { ALLOWED_RISE = 4 << 23 };
/* Under this, the transformed weights' and inputs' underflow could show. */
static const float LEAST_PEAK = 0x1p-70f * CVY_PEAK_SCALE;

/* A strip's rows of peaks, as [D input][H input][pixel], and the rows that are pooled from them. */
typedef struct survey {
    const strip *strip;
    const cvy_winograd_tiling *tiling;
    int64_t row_stride, runs, run_pixels;
    int64_t tap; /* from one input of a tile to the next, within a row */
    int32_t *inputs;
    int32_t *highest;   /* the peak of the tile that starts at each pixel */
    int32_t *lowest[2]; /* the least peak of any row's window that starts there: short and long */
    int32_t *column;
} survey;

static survey begin_survey(const strip *s, int32_t *peaks)
{
    const cvy_winograd *w = s->block->winograd;
    const cvy_winograd_tiling *t = &w->tiling;
    const int64_t stride = w->scratch.peak_row_stride, pixels = cvy_run_peaks(t, s->cells);
    int32_t *pooled = peaks + t->span[CVY_D].inputs * t->span[CVY_H].inputs * stride;
    return (survey){.strip = s,
                    .tiling = t,
                    .row_stride = stride,
                    .runs = t->apart ? t->span[CVY_W].inputs : 1,
                    .run_pixels = pixels,
                    .tap = t->apart ? pixels : t->axis[CVY_W].dilation,
                    .inputs = peaks,
                    .highest = pooled,
                    .lowest = {pooled + stride, pooled + 2 * stride},
                    .column = pooled + 3 * stride};
}

static int32_t *input_row(const survey *v, int64_t d, int64_t h)
{
    return v->inputs + (d * v->tiling->span[CVY_H].inputs + h) * v->row_stride;
}

/* ------------------------------------------------------------------------------- measuring */

/* Moves up the rows that the strip above has measured, and returns how many a plane keeps. */
static int64_t keep_rows(const survey *v, const cvy_peak_rows *before, const cvy_peak_rows *now)
{
    const int64_t rows = v->tiling->span[CVY_H].inputs, pitch = v->tiling->axis[CVY_H].dilation;
    const int64_t distance = now->origin[CVY_H] - before->origin[CVY_H], shift = distance / pitch;
    if (before->cells != now->cells || before->group != now->group || before->image != now->image ||
        before->origin[CVY_D] != now->origin[CVY_D] ||
        before->origin[CVY_W] != now->origin[CVY_W] || distance < 0 || distance % pitch != 0 ||
        shift >= rows)
        return 0;
    for (int64_t d = 0; d < v->tiling->span[CVY_D].inputs; d++)
        memmove(input_row(v, d, 0), input_row(v, d, shift),
                (size_t)((rows - shift) * v->row_stride) * sizeof(int32_t));
    return rows - shift;
}

static void measure_rows(const survey *v, cvy_peak_rows *held)
{
    const strip *s = v->strip;
    const cvy_problem *p = s->block->problem;
    const cvy_winograd *w = s->block->winograd;
    const cvy_axis_tiling *axis = w->tiling.axis;
    cvy_peak_rows now = {held->peaks, s->block->group, s->image, .cells = s->cells};
    for (int a = 0; a < CVY_AXES; a++)
        now.origin[a] =
            cvy_tile_input(&axis[a], s->tile[a]) * axis[a].folded + w->tiling.span[a].offset;
    const int64_t kept = keep_rows(v, held, &now);
    *held = now;

    const grid g = {.first = {now.origin[CVY_D], now.origin[CVY_H]},
                    .step = {axis[CVY_D].dilation, axis[CVY_H].dilation}};
    const float *norms =
        (const float *)s->block->args->packed + w->packed.norms + now.group * p->in_channels;
    cvy_load_job row = strip_loader(s, 0, p->in_channels);
    row.ahead = p->in[CVY_H] > 1 ? axis[CVY_H].dilation * p->x.axis[CVY_H]
                                 : 4 * CVY_LINE * p->x.axis[CVY_W];
    row.pixels = v->run_pixels;
    for (int64_t d = 0; d < w->tiling.span[CVY_D].inputs; d++)
        for (int64_t h = kept; h < w->tiling.span[CVY_H].inputs; h++) {
            row.x = find_row(s, &g, d, h);
            for (int64_t run = 0; run < v->runs; run++) {
                row.first = now.origin[CVY_W] + run * axis[CVY_W].dilation;
                row.to = (float *)(input_row(v, d, h) + run * v->run_pixels);
                w->peaks->measure(&row, norms);
            }
        }
}

/* --------------------------------------------------------------------------------- pooling */

enum { NO_WINDOW = -1 };

/* The phases of one of a tile's outputs have windows that lie within each other. This gives the
 * shortest among those in y: 0 for the short one, 1 for the long one, or NO_WINDOW. */
static int shortest_window(const cvy_axis_span *span, int64_t position, int64_t size)
{
    const int64_t end = cvy_min(span->fed_phases, size - position);
    return end <= cvy_max(-position, 0) ? NO_WINDOW : end <= span->long_phases;
}

typedef struct {
    int64_t first, taps;
} window;

/* Lists the windows of the strip's outputs along D or H, and returns their number. */
static int list_windows(const survey *v, int a, window windows[CVY_MAX_POINTS])
{
    const cvy_axis_tiling *axis = &v->tiling->axis[a];
    const cvy_axis_span *span = &v->tiling->span[a];
    const int64_t origin = cvy_tile_output(axis, v->strip->tile[a]);
    int count = 0;
    for (int i = 0; i < axis->outputs; i++) {
        const int longer =
            shortest_window(span, origin + i * axis->out_step, v->strip->block->problem->out[a]);
        if (longer != NO_WINDOW)
            windows[count++] = (window){span->start + i * span->step - longer, span->taps + longer};
    }
    return count;
}

/* Gives the peaks over those rows. */
static const int32_t *pool_across(const survey *v, window d, window h)
{
    const cvy_peak_pool pool = {.from = input_row(v, d.first, h.first),
                                .count = {d.taps, h.taps},
                                .stride = {input_row(v, 1, 0) - v->inputs, v->row_stride},
                                .to = v->column,
                                .pixels = v->runs * v->run_pixels};
    if (d.taps * h.taps == 1)
        return pool.from;
    v->strip->block->winograd->peaks->pool(&pool);
    return v->column;
}

static void pool_along(const survey *v, const int32_t *from, int64_t taps, int32_t *to, bool lowers)
{
    v->strip->block->winograd->peaks->pool(
        &(cvy_peak_pool){.from = from,
                         .count = {1, taps},
                         .stride = {0, v->tap},
                         .to = to,
                         .pixels = v->runs * v->run_pixels - (taps - 1) * v->tap,
                         .lowers = lowers});
}

static void pool_windows(const survey *v)
{
    const cvy_axis_span *span = v->tiling->span;
    window along_d[CVY_MAX_POINTS], along_h[CVY_MAX_POINTS];
    const int planes = list_windows(v, CVY_D, along_d), rows = list_windows(v, CVY_H, along_h);
    if (planes * rows == 0) /* the outputs lie between the taps of a transposed layer */
        memset(v->lowest[0], 0, (size_t)(2 * v->row_stride) * sizeof(int32_t));
    for (int d = 0; d < planes; d++)
        for (int h = 0; h < rows; h++) {
            const int32_t *column = pool_across(v, along_d[d], along_h[h]);
            for (int longer = 0; longer <= (span[CVY_W].long_phases > 0); longer++)
                pool_along(v, column, span[CVY_W].taps + longer, v->lowest[longer], d + h > 0);
        }
    pool_along(v, pool_across(v, (window){0, span[CVY_D].inputs}, (window){0, span[CVY_H].inputs}),
               span[CVY_W].inputs, v->highest, false);
}

/* --------------------------------------------------------------------------------- judging */

static int32_t bits_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The tile's inputs start at that pixel of the rows, and its outputs at that position of y. */
static bool is_uneven(const survey *v, int64_t pixel, int64_t position)
{
    const cvy_axis_tiling *w = &v->tiling->axis[CVY_W];
    const cvy_axis_span *span = &v->tiling->span[CVY_W];
    const int64_t width = v->strip->block->problem->out[CVY_W], step = span->step * v->tap;
    const int32_t highest = v->highest[pixel];
    if (highest < bits_of(LEAST_PEAK) || highest >= bits_of(INFINITY))
        return highest != 0;
    int32_t lowest = highest;
    pixel += span->start * v->tap;
    if (position >= 0 && position + w->outputs * w->out_step <= width)
        for (int i = 0; i < w->outputs; i++, pixel += step)
            lowest = (int32_t)cvy_min(lowest, v->lowest[0][pixel]);
    else
        for (int i = 0; i < w->outputs; i++, pixel += step, position += w->out_step) {
            const int longer = shortest_window(span, position, width);
            if (longer != NO_WINDOW)
                lowest = (int32_t)cvy_min(lowest, v->lowest[longer][pixel - longer * v->tap]);
        }
    return highest - lowest > ALLOWED_RISE;
}

/* Returns whether any of the strip's cells is uneven. */
static bool judge_cells(const survey *v, bool *uneven)
{
    const cvy_winograd_tiling *t = v->tiling;
    const cvy_axis_tiling *w = &t->axis[CVY_W];
    const int64_t cell_pixels = t->apart ? w->lattice_step : w->outputs * w->in_step * w->folded;
    const int64_t cell_outputs = t->apart ? 1 : w->outputs * w->out_step;
    const int64_t origin = cvy_tile_output(w, v->strip->tile[CVY_W]);
    bool any = false;
    for (int64_t cell = 0; cell < v->strip->cells; cell++) {
        uneven[cell] = false;
        for (int64_t lattice = 0; lattice < t->cell_tiles; lattice++)
            uneven[cell] |= is_uneven(v, cell * cell_pixels + lattice * w->lattice_step,
                                      origin + cell * cell_outputs + lattice);
        any |= uneven[cell];
    }
    return any;
}

static int64_t segment_start(const cvy_winograd_tiling *t, int64_t cell)
{
    return cell - cell % t->segment_period % t->segment;
}

static int64_t segment_end(const cvy_winograd_tiling *t, int64_t cell)
{
    return cvy_min(segment_start(t, cell) + t->segment, cvy_round_up(cell + 1, t->segment_period));
}

/* Scattered cells are slow to compute directly, so a segment that has many goes that way whole. */
static void spread_over_segments(const cvy_cell_block *block)
{
    const cvy_winograd *w = block->winograd;
    for (int64_t first = 0, end; first < block->cells; first = end) {
        end = segment_end(&w->tiling, block->first_cell + first) - block->first_cell;
        int64_t count = 0;
        for (int64_t i = first; i < end; i++)
            count += block->uneven[i];
        if ((double)count > w->segment_share * (double)(end - first))
            memset(block->uneven + first, true, (size_t)(end - first));
    }
}

bool cvy_winograd_flag_uneven(const cvy_cell_block *block, cvy_peak_rows *rows)
{
    bool any = false;
    for (strip s = {.block = block}; next_strip(&s);) {
        const survey v = begin_survey(&s, rows->peaks);
        measure_rows(&v, rows);
        pool_windows(&v);
        any |= judge_cells(&v, block->uneven + s.first);
    }
    return any;
}

void cvy_winograd_find_uneven(cvy_cell_block *block, cvy_peak_rows *rows)
{
    const cvy_winograd_tiling *t = &block->winograd->tiling;
    cvy_cell_block segments = *block;
    segments.first_cell = segment_start(t, block->first_cell);
    segments.cells = segment_end(t, block->first_cell + block->cells - 1) - segments.first_cell;
    segments.even_cells = segments.cells;
    const bool any = cvy_winograd_flag_uneven(&segments, rows);
    block->uneven += block->first_cell - segments.first_cell;
    block->even_cells = block->cells;
    if (!any)
        return;
    spread_over_segments(&segments);
    for (int64_t i = 0; i < block->cells; i++)
        block->even_cells -= block->uneven[i];
}
