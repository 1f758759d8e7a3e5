/* Which cores can compute a layer, and the lines into which each cuts its filter. */
#include "gpu/window/core.h"

#include <assert.h>
#include <inttypes.h>

enum { MOST_SIZE = 1 << 29, MOST_SPAN = 1 << 12, MOST_HOP = 8, DOTTED_CHANNELS = 4 };

typedef struct core_shape {
    bool across;
    int channels, columns, hop, taps;
} core_shape;

typedef struct core_list {
    const char *kernel; /* NULL for a pooling, whose kernel follows its op */
    cvy_tile_kind kind;
    int sm_threads;
    int element;     /* the only size of element that it takes, or 0 */
    bool transposed; /* its planar shapes are used across */
    int count;
    const core_shape *shapes;
} core_list;

#define SHAPE(...) {__VA_ARGS__},
static const core_shape narrow_weigh[] = {CVY_NARROW_WEIGH_CORES(SHAPE)};
static const core_shape wide_weigh[] = {CVY_WIDE_WEIGH_CORES(SHAPE)};
static const core_shape pool32[] = {CVY_POOL32_CORES(SHAPE)};
static const core_shape pool16[] = {CVY_POOL16_CORES(SHAPE)};
static const core_shape narrow_band[] = {CVY_NARROW_BAND_CORES(SHAPE)};
static const core_shape wide_band[] = {CVY_WIDE_BAND_CORES(SHAPE)};

#define SHAPES(array) CVY_COUNT(array), array
static const core_list lists[] = {
    {"weigh", CVY_TILE_WEIGH, CVY_NARROW_WEIGH_THREADS, 0, false, SHAPES(narrow_weigh)},
    {"weigh.wide", CVY_TILE_WEIGH, CVY_WIDE_THREADS, 0, false, SHAPES(wide_weigh)},
    {NULL, CVY_TILE_POOL, CVY_POOL_THREADS, 4, false, SHAPES(pool32)},
    {NULL, CVY_TILE_POOL, CVY_POOL_THREADS, 2, false, SHAPES(pool16)},
    {"band", CVY_TILE_BAND, CVY_NARROW_BAND_THREADS, 0, false, SHAPES(narrow_band)},
    {"band", CVY_TILE_BAND, CVY_NARROW_BAND_THREADS, 0, true, SHAPES(narrow_band)},
    {"band.wide", CVY_TILE_BAND, CVY_WIDE_THREADS, 0, false, SHAPES(wide_band)}};

/* ---------------------------------------------------------------------------------- problem */

static bool axis_fits(const cvy_tile_problem *t, int a, cvy_reason *why)
{
    const cvy_problem *p = &t->p;
    if (p->in[a] > MOST_SIZE)
        return cvy_decline(why, "an axis has %" PRId64 " inputs, needs at most %d", p->in[a],
                           MOST_SIZE);
    if (p->kernel[a] > MOST_SPAN || p->dilation[a] > MOST_SPAN)
        return cvy_decline(why,
                           "%" PRId64 " taps are %" PRId64 " apart, needs at most %d of either",
                           p->kernel[a], p->dilation[a], MOST_SPAN);
    if (t->hop[a] > MOST_HOP)
        return cvy_decline(why, "stride is %" PRId64 ", needs at most %d", p->stride[a], MOST_HOP);
    return true;
}

static int64_t widest_step(const cvy_strides *s, const int64_t size[CVY_AXES])
{
    const int64_t rows = (size[CVY_D] - 1) * s->axis[CVY_D] + (size[CVY_H] - 1) * s->axis[CVY_H];
    return cvy_max(rows, cvy_max(s->channel, s->axis[CVY_W]));
}

static bool rows_fit(const cvy_problem *p, cvy_reason *why)
{
    const int64_t residual = p->epilogue.residual ? widest_step(&p->residual, p->out) : 0;
    const int64_t last =
        cvy_max(cvy_max(widest_step(&p->x, p->in), widest_step(&p->y, p->out)), residual);
    return last < CVY_NO_ROW ||
           cvy_decline(why,
                       "rows or channels lie up to %" PRId64 " elements apart, needs under 2^32",
                       last);
}

static bool lower(const cvy_problem *given, bool batch_as_axis, cvy_tile_problem *t,
                  cvy_reason *why)
{
    cvy_problem *p = &t->p;
    if (given->op == CONVOY_OP_TRANSPOSED)
        return cvy_decline(why, "op is transposed");
    *p = *given;
    t->traffic = cvy_traffic_bytes(p);
    t->x_across = cvy_channels_inner(cvy_input_tensor(p));
    t->y_across = cvy_channels_inner(cvy_output_tensor(p, &p->y));
    t->batch_axis = batch_as_axis ? cvy_batch_as_axis(p) : -1;
    for (int a = 0; a < CVY_AXES; a++) {
        if (p->kernel[a] == 1)
            p->dilation[a] = 1;
        const int64_t gcd = cvy_gcd(p->stride[a], p->dilation[a]);
        t->phases[a] = p->dilation[a] / gcd;
        t->hop[a] = p->stride[a] / gcd;
        if (!axis_fits(t, a, why))
            return false;
        assert(t->phases[a] > 0);
        t->out[a] = cvy_ceil_div(p->out[a], t->phases[a]);
    }
    const bool whole_columns = p->dilation[CVY_W] == 1 && p->pad_mode == CONVOY_PAD_ZEROS;
    const int unit = CVY_UNIT_BYTES / cvy_element_bytes(p->dtype);
    t->x_vector = cvy_longest_vector(cvy_input_tensor(p), t->x_across,
                                     t->x_across || whole_columns ? unit : 1);
    t->y_vector = cvy_longest_output_vector(
        p, t->y_across, t->y_across || t->phases[CVY_W] == 1 ? CVY_STORE_VECTOR : 1);
    return rows_fit(p, why);
}

/* As an axis, a large batch may pass the limits that each of its images keeps. */
bool cvy_tile_problem_of(const cvy_problem *p, cvy_tile_problem *t, cvy_reason *why)
{
    return lower(p, true, t, why) || lower(p, false, t, why);
}

/* -------------------------------------------------------------------------------------- fit */

int cvy_core_count(void)
{
    int count = 0;
    for (size_t i = 0; i < CVY_COUNT(lists); i++)
        count += lists[i].count;
    return count;
}

static bool is_dotted(const core_list *list, const core_shape *shape)
{
    return list->shapes == wide_weigh && shape->across;
}

static bool may_apply(const cvy_tile_problem *t, const core_list *list, const core_shape *shape)
{
    const cvy_problem *p = &t->p;
    if (cvy_is_pooling(p->op) != (list->kind == CVY_TILE_POOL) ||
        (list->element && list->element != (int)cvy_element_bytes(p->dtype)) ||
        (list->kind == CVY_TILE_BAND && p->math == CONVOY_MATH_DIRECT))
        return false;
    if (list->transposed)
        return t->x_across && shape->channels == 1;
    if (is_dotted(list, shape))
        return t->x_across && shape->channels == cvy_min(p->out_channels, DOTTED_CHANNELS);
    if (shape->across)
        return t->x_across;
    return p->out_channels % shape->channels == 0 && (!shape->hop || shape->hop == t->hop[CVY_W]);
}

static bool find_table(const cvy_problem *p, cvy_fit *fit)
{
    if (fit->kind == CVY_TILE_POOL) {
        fit->table = (cvy_table){.runs = cvy_ceil_div(p->groups, fit->channels),
                                 .run_channels = fit->channels,
                                 .plane_channels = fit->channels,
                                 .group_runs = 1,
                                 .group_planes = 1};
        return true;
    }
    if (fit->kind == CVY_TILE_BAND)
        fit->table_kind = fit->across ? CVY_TABLE_ACROSS_BAND : CVY_TABLE_PLANAR_BAND;
    else if (fit->dotted)
        fit->table_kind = CVY_TABLE_DOTTED;
    else
        fit->table_kind = fit->across ? CVY_TABLE_ACROSS : CVY_TABLE_PLANAR;
    fit->table = cvy_table_shape(p, fit->table_kind);
    return fit->table.bytes > 0 && fit->table.filter_words <= UINT16_MAX;
}

int cvy_staging_vector(const cvy_tile_problem *t, const cvy_fit *fit, int vector)
{
    enum { SCATTERED = 4 };
    const int bytes = cvy_element_bytes(t->p.dtype);
    if (t->x_across == fit->across && bytes == fit->element)
        return vector;
    return bytes == 2 && vector >= SCATTERED ? SCATTERED : 1;
}

/* Planar cores in plain fp32 stride within their registers; all others take the taps in classes. */
static void cut_rows(const cvy_tile_problem *t, int most_taps, cvy_fit *fit)
{
    const int taps = t->p.kernel[CVY_W], hop = t->hop[CVY_W];
    if (!fit->across && fit->kind != CVY_TILE_BAND) {
        fit->hop = fit->classes = 1;
        fit->reach = fit->lead + taps;
        fit->taps = most_taps;
        fit->chunk_taps = most_taps & -fit->unit;
        fit->chunks = 1 + cvy_ceil_div(cvy_max(fit->reach - most_taps, 0), fit->chunk_taps);
        return;
    }
    fit->hop = fit->across ? hop : hop * CVY_BAND_COLUMNS / fit->unit;
    fit->reach = fit->across
                     ? taps
                     : cvy_ceil_div(fit->lead + (CVY_BAND_COLUMNS - 1) * hop + taps, fit->unit);
    fit->classes = cvy_min(fit->hop, fit->reach);
    const int class_taps = cvy_ceil_div(fit->reach, fit->hop);
    fit->chunks = cvy_ceil_div(class_taps, most_taps);
    fit->chunk_taps =
        fit->kind == CVY_TILE_POOL ? most_taps : cvy_ceil_div(class_taps, fit->chunks);
    fit->taps = fit->chunk_taps;
}

bool cvy_fit_core(const cvy_tile_problem *t, int id, int most_vector, cvy_fit *fit)
{
    const core_list *list = lists;
    for (; id >= list->count; list++)
        id -= list->count;
    const core_shape *shape = &list->shapes[id];
    if (!may_apply(t, list, shape))
        return false;
    const bool sums = t->p.op == CONVOY_OP_AVGPOOL, dotted = is_dotted(list, shape);
    *fit =
        (cvy_fit){.kernel = list->kernel ? list->kernel
                            : sums       ? "sum"
                                         : "max",
                  .sm_threads = sums ? CVY_WIDE_THREADS : list->sm_threads,
                  .core = id,
                  .kind = list->kind,
                  .across = shape->across || list->transposed,
                  .channels = list->transposed ? CVY_BAND_COLUMNS
                              : dotted         ? DOTTED_CHANNELS
                                               : shape->channels,
                  .dotted = dotted ? shape->channels : 0,
                  .columns = list->transposed ? shape->columns / CVY_BAND_COLUMNS : shape->columns,
                  .element = list->kind == CVY_TILE_WEIGH ? (int)sizeof(float)
                                                          : cvy_element_bytes(t->p.dtype)};
    if (!find_table(&t->p, fit))
        return false;
    const int lane_runs = fit->channels / fit->table.run_channels;
    fit->lanes = fit->table.runs / lane_runs;
    fit->slices = fit->table.group_runs / lane_runs;
    fit->unit = CVY_UNIT_BYTES / fit->element;
    fit->x_vector = cvy_staging_vector(t, fit, cvy_min(t->x_vector, most_vector));
    /* The lead affects the order of a sum, so it ignores how this batch happens to be aligned. */
    fit->lead =
        t->x_across ? 0 : (int)-t->p.pad[CVY_W] & (cvy_staging_vector(t, fit, most_vector) - 1);
    cut_rows(t, shape->taps, fit);
    return t->p.kernel[CVY_D] * t->p.kernel[CVY_H] * cvy_row_lines(fit) <= CVY_MOST_LINES;
}

/* ------------------------------------------------------------------------------------ lines */

/* Only the last chunk may have fewer classes. */
int cvy_row_lines(const cvy_fit *fit)
{
    const int rest = fit->reach - (fit->chunks - 1) * fit->chunk_taps * fit->hop;
    return (fit->chunks - 1) * fit->classes + cvy_min(rest, fit->classes);
}

/* A product takes two lines, so an odd number of them is better paired with the next plane's. */
int cvy_line_planes(const cvy_tile_problem *t, const cvy_fit *fit, int step_planes)
{
    const int lines = t->p.kernel[CVY_D] * t->p.kernel[CVY_H] * cvy_row_lines(fit);
    const bool paired = fit->kind == CVY_TILE_BAND && lines % 2 == 1 && step_planes % 2 == 0;
    return paired && 2 * lines <= CVY_MOST_LINES ? 2 : 1;
}

/* The part of a line that is the same in every row. `first` counts as the fit's reach does. */
static cvy_line line_from(const cvy_fit *fit, int first, bool last_chunk, int column_pitch)
{
    const int word = sizeof(uint32_t);
    const int tap_words = fit->table.tap_words, x = first * column_pitch / CVY_UNIT_BYTES;
    if (fit->kind == CVY_TILE_BAND && fit->across)
        return (cvy_line){x, 0, first * tap_words * word};
    if (fit->kind == CVY_TILE_BAND)
        return (cvy_line){first, 0, (first * fit->unit - fit->lead + (fit->element == 2)) * word};
    const int count = cvy_min(cvy_ceil_div(fit->reach - first, fit->hop),
                              last_chunk ? fit->taps : fit->chunk_taps);
    return (cvy_line){x, first * tap_words, (1 << count) - (1 << (first ? 0 : fit->lead))};
}

static void add_rows(const cvy_tile_problem *t, const cvy_fit *fit, cvy_line line,
                     cvy_tile_parameter *k)
{
    int w = line.w;
    for (int d = 0; d < t->p.kernel[CVY_D]; d++) {
        for (int h = 0; h < t->p.kernel[CVY_H]; h++, w += fit->table.row_words) {
            const int x = d * k->z_pitch + (h >> k->odd_mask) * k->in.row_pitch +
                          (h & k->odd_mask) * k->odd_rows_at;
            k->line[k->tasks.lines++] = (cvy_line){line.x + x / CVY_UNIT_BYTES, w, line.taps};
        }
    }
}

void cvy_fill_lines(const cvy_tile_problem *t, const cvy_fit *fit, cvy_tile_parameter *k)
{
    cvy_tasks *tasks = &k->tasks;
    tasks->line_planes = cvy_line_planes(t, fit, k->step_planes);
    tasks->pass_lines = t->p.kernel[CVY_D] * t->p.kernel[CVY_H];
    for (int plane = 0; plane < tasks->line_planes; plane++) {
        for (int i = 0; i < cvy_row_lines(fit); i++) {
            const int chunk = i / fit->classes;
            cvy_line line = line_from(fit, chunk * fit->chunk_taps * fit->hop + i % fit->classes,
                                      chunk == fit->chunks - 1, k->in.column_pitch);
            line.x += plane * tasks->x_plane / CVY_UNIT_BYTES;
            line.w += plane * fit->table.filter_words;
            add_rows(t, fit, line, k);
        }
    }
    if (fit->kind == CVY_TILE_BAND && tasks->lines % 2 == 1)
        k->line[tasks->lines++] = (cvy_line){0, 0, CVY_NO_TAP};
}
