/* Counts what a tiled launch asks of a multiprocessor. */
#include <math.h>

#include "gpu/occupancy.h"
#include "gpu/prices.h"
#include "gpu/window/tiling.h"

enum { BANK_UNITS = 8, UNIT_PASSES = 4, SCHEDULERS = 4 };

/* Of one warp: instructions, passes through shared memory, and products on tensor cores. */
typedef struct effort {
    double instructions, passes, products;
} effort;

static void add(effort *total, double times, effort e)
{
    total->instructions += times * e.instructions;
    total->passes += times * e.passes;
    total->products += times * e.products;
}

/* ------------------------------------------------------------------------------------ cores */

/* Each of these is for one row of the filter, in one plane. */

static effort band_row(const cvy_fit *fit)
{
    const int channels = fit->across ? 1 : fit->channels;
    const int products = fit->across ? fit->columns : fit->columns / CVY_BAND_COLUMNS;
    const double steps = 0.5 * cvy_row_lines(fit), units = products + fit->taps - 1;
    const double weights = 2.0 * fit->taps * channels, all = weights * products / 2;
    return (effort){
        steps * (12 + units * (fit->element == 4 ? 8 : 2) + 2 * weights + 6 * fit->taps + all),
        steps * (UNIT_PASSES * units + weights), steps * all};
}

static double row_units(const cvy_tile_problem *t, const cvy_fit *fit)
{
    const double lines = cvy_row_lines(fit);
    if (!fit->across)
        return lines * cvy_parts((fit->columns - 1) * t->hop[CVY_W] + fit->taps, fit->unit);
    return lines * (fit->columns - 1) +
           (fit->kind == CVY_TILE_POOL ? lines * fit->taps : fit->reach);
}

static effort weigh_row(const cvy_tile_problem *t, const cvy_fit *fit)
{
    const double lines = cvy_row_lines(fit), taps = t->p.kernel[CVY_W], units = row_units(t, fit);
    const double weights =
        fit->across ? taps * fmax(fit->dotted, 1) : lines * fit->channels * fit->taps / fit->unit;
    const double overhead = fit->across ? 10 * lines + units + 3 * taps : (14 + fit->taps) * lines;
    return (effort){taps * fit->channels * fit->columns * fmax(fit->dotted, 1) + units + weights +
                        overhead,
                    UNIT_PASSES * units + 2 * weights, 0};
}

static effort pool_row(const cvy_tile_problem *t, const cvy_fit *fit)
{
    const bool most = t->p.op == CONVOY_OP_MAXPOOL;
    const double units = row_units(t, fit), per_unit = most ? 8 : fit->element == 2 ? 16 : 4;
    const double rows = t->p.kernel[CVY_D] * t->p.kernel[CVY_H];
    const double sliding = (most ? 2.0 : 1.0) * t->p.kernel[CVY_W] * fit->channels * fit->columns;
    return (effort){units * (2 + per_unit) + 10 * cvy_row_lines(fit) + sliding / rows,
                    UNIT_PASSES * units, 0};
}

/* One task over one step. */
static effort task_effort(const cvy_tile_problem *t, const cvy_fit *fit, int planes,
                          double conflicts)
{
    const bool band = fit->kind == CVY_TILE_BAND;
    const double sums =
        fit->channels * fit->columns * (band ? (double)CVY_BAND_ROWS / CVY_WARP : 1);
    double rows = (double)planes * t->p.kernel[CVY_D] * t->p.kernel[CVY_H];
    if (band && cvy_line_planes(t, fit, planes) == 1)
        rows += planes * (t->p.kernel[CVY_D] * t->p.kernel[CVY_H] * cvy_row_lines(fit) % 2) /
                (double)cvy_row_lines(fit);
    effort e = {(band ? 90 : 50) + 1.5 * sums, planes < fit->table.group_planes ? 2 * sums : sums,
                0};
    add(&e, rows,
        band                         ? band_row(fit)
        : fit->kind == CVY_TILE_POOL ? pool_row(t, fit)
                                     : weigh_row(t, fit));
    e.passes *= conflicts;
    return e;
}

static double tensor_clocks(const cvy_gpu *gpu, double products)
{
    const double product_flops = 2.0 * CVY_BAND_ROWS * CVY_BAND_COLUMNS * 16;
    const double reachable = gpu->capability == 90 ? gpu->prices->window.hopper_mma : 1;
    const double peak = gpu->f16_flops / (gpu->multiprocessors * gpu->hertz);
    return products ? products * product_flops / (reachable * peak) : 0;
}

double cvy_core_clocks(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_gpu *gpu)
{
    const effort e = task_effort(t, fit, fit->table.group_planes, 1);
    const double places = fit->kind == CVY_TILE_BAND ? CVY_BAND_ROWS : CVY_WARP;
    const double tasks = (double)fit->lanes * cvy_parts(t->out[CVY_W], fit->columns);
    const int element = cvy_element_bytes(t->p.dtype);
    /* Inputs that change their type or their neighbours go through registers. */
    const bool scattered = fit->element != element || t->x_across != fit->across;
    const double inputs = (double)t->p.groups * t->p.in_channels * t->out[CVY_W];
    return (e.instructions / SCHEDULERS + e.passes + e.products) * tasks / places +
           scattered * inputs * gpu->prices->window.scattering;
}

/* Eight neighbouring threads meet all the banks if they are in eight rows of one strip. */
static double core_conflicts(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tiling *g)
{
    const int rows = g->out.rows;
    if (rows % BANK_UNITS == 0 || g->places == rows)
        return rows % BANK_UNITS == 0 || g->shape.lanes == 1 || fit->kind == CVY_TILE_BAND
                   ? 1
                   : 1 + fmin(1, 4.0 / rows);
    if (rows > BANK_UNITS)
        return 1 + 5.0 / rows;
    const int step = t->hop[CVY_W] * fit->columns * g->in.column_pitch / CVY_UNIT_BYTES;
    const int repeats = (step | BANK_UNITS) & -(step | BANK_UNITS);
    return fmax((double)repeats / rows, rows > 1 ? 1.8 : 1);
}

/* ----------------------------------------------------------------------------------- movers */

/* What moving a box costs a block. */
typedef struct move {
    double item_warps, row_warps; /* warps' turns through the two loops */
    double thread_rows;           /* of the slowest thread */
    double lines, bytes;          /* of L1 and of L2 */
} move;

static move move_of(const cvy_box_shape *box, bool across, int element, int spacing, int threads)
{
    enum { LINE_BYTES = 128 };
    const cvy_walk_shape w = cvy_walk_of(box, across, box->vector, threads);
    const int item_warps = cvy_parts(w.items, CVY_WARP), rows = cvy_parts(box->rows, w.row_groups);
    const int run = across ? box->channels * element : box->width * cvy_min(spacing * element, 32);
    const double runs = (double)box->rows * (across ? box->width : box->channels);
    const double row_warps = (double)item_warps * box->rows / w.row_groups;
    return (move){item_warps, row_warps, (double)cvy_parts(w.items, threads) * rows,
                  fmax(row_warps, runs * (1 + (double)(run - 32) / LINE_BYTES * (run > 32))),
                  runs * cvy_sector_bytes(run, across && (run & 31) == 0)};
}

/* The share of a box that lies within the tensor, along one axis. */
static double inside(int64_t size, int tile)
{
    return size < tile ? (double)size / tile : 1;
}

cvy_window_work cvy_tile_work(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tiling *g,
                              const cvy_gpu *gpu)
{
    const cvy_gpu_window_prices *price = &gpu->prices->window;
    const cvy_problem *p = &t->p;
    const cvy_tile_shape *s = &g->shape;
    const int element = cvy_element_bytes(p->dtype), warps = s->threads / CVY_WARP;
    const double steps = cvy_parts(cvy_parts(fit->table.group_planes, s->step_planes), s->splits);
    const move in = move_of(&g->in, t->x_across, element, p->dilation[CVY_W], s->threads);
    const move out = move_of(&g->out, t->y_across && s->splits == 1, s->splits > 1 ? 4 : element,
                             t->phases[CVY_W], s->threads);
    const bool transposed_in = t->x_across != fit->across,
               transposed_out = t->y_across != fit->across;
    const bool scattered =
        element == 2 && (transposed_in || fit->element == 4 || g->in.vector == 1);
    const double loaded = inside(p->in[CVY_W], g->in.width * p->dilation[CVY_W]) *
                          inside(p->in[CVY_H], g->inputs[CVY_H] * p->dilation[CVY_H]);
    const double weight_bytes =
        s->step_planes < fit->table.group_planes ? g->in_table_at - g->weights_at : 0;
    const double weight_warps =
        weight_bytes / (CVY_WARP * (fit->kind == CVY_TILE_WEIGH && fit->lead ? 4 : 16));
    const int task_warps = cvy_task_warps(fit, s->lanes, g->places);
    effort task = task_effort(t, fit, s->step_planes, core_conflicts(t, fit, g));
    task.instructions *= price->task[fit->kind][fit->across];
    if (fit->kind == CVY_TILE_POOL)
        task.instructions += price->pool_tap[p->op == CONVOY_OP_MAXPOOL] *
                             (double)p->kernel[CVY_W] * fit->channels * fit->columns;
    task.passes *= price->passes[fit->kind][fit->across];
    const effort staged_row = {
        price->staged + (scattered ? 2 + 4.0 * g->in.vector : 0),
        1 + (transposed_in ? 2.0 * g->in.vector : fmax(1, g->in.vector * fit->element / 4.0)), 0};
    const effort stored_row = {price->stored +
                                   g->out.vector * (2 + cvy_activation_cost(p->epilogue.act)),
                               1 + g->out.vector * (transposed_out ? 3.0 : 1.0), 0};

    effort total = {warps * (price->warp + price->step * steps) +
                        price->table_row * (g->in.rows + g->out.rows),
                    0, 0};
    add(&total, steps * in.item_warps + out.item_warps, (effort){price->item, 1, 0});
    add(&total, steps * in.row_warps, staged_row);
    add(&total, steps * weight_warps, (effort){price->weight_warp, 4, 0});
    add(&total, steps * task_warps, task);
    add(&total, out.row_warps, stored_row);
    const double task_clocks =
        fmax(price->task_latency * task.instructions, tensor_clocks(gpu, task.products) * 4);
    const double waits = scattered ? in.thread_rows / (g->in.vector == 1 ? 8 : 4) + 0.5 : 1;
    const cvy_block block = {s->threads, cvy_tile_registers(fit), g->shared_bytes};
    return (cvy_window_work){
        .issue = total.instructions / SCHEDULERS,
        .shared = total.passes,
        .lines = steps * in.lines * loaded + out.lines,
        .tensor = tensor_clocks(gpu, total.products),
        .waits = steps * waits + (p->epilogue.residual ? out.thread_rows : 0),
        .latency = price->chain[fit->kind][fit->across] *
                   (price->warp_start * warps +
                    steps * (price->step_latency + price->row_latency * in.thread_rows +
                             cvy_parts(task_warps, warps) * task_clocks) +
                    out.thread_rows * (price->store_latency + 3 * stored_row.instructions)),
        .start = price->start[fit->kind],
        .l2_bytes = steps * (in.bytes * loaded + weight_bytes) + out.bytes,
        .resident = cvy_occupancy_of(gpu, block).blocks};
}

double cvy_tile_seconds(const cvy_tile_problem *t, const cvy_tiling *g, const cvy_window_work *tile,
                        const cvy_gpu *gpu)
{
    const cvy_gpu_window_prices *price = &gpu->prices->window;
    const double tiles = (double)g->image_tiles / g->tile_step, most = g->shape.block_tiles;
    const double weight_bytes = g->in_table_at - g->weights_at;
    const cvy_window_work work = {.issue = tiles * tile->issue +
                                           price->block * g->shape.threads / CVY_WARP / SCHEDULERS +
                                           price->weight_byte * weight_bytes,
                                  .shared = tiles * tile->shared,
                                  .tensor = tiles * tile->tensor,
                                  .lines = tiles * tile->lines,
                                  .l2_bytes = tiles * tile->l2_bytes + weight_bytes,
                                  .latency = (1 + price->later_tile * (most - 1)) * tile->latency,
                                  .start = tile->start,
                                  .waits = most * tile->waits,
                                  .drift = 1 - 1 / most,
                                  .blocks = g->blocks,
                                  .resident = tile->resident};
    const int splits = g->shape.splits;
    const double gathering =
        (price->gathering + price->gathered_split * splits) / gpu->hertz +
        price->gathered_byte * cvy_partial_sum_bytes(&t->p, splits) / gpu->memory_bytes_per_second;
    return cvy_window_seconds(t->traffic, gpu, &work) *
               (1 + price->long_block * work.drift * work.drift) +
           (splits > 1 ? gathering : 0);
}
