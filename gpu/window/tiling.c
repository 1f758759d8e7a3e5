/* The geometry of tiles: boxes, shared memory, grids, and how threads walk a box. */
#include "gpu/window/tiling.h"

#include "gpu/occupancy.h"

enum { REGISTERS_PER_SM = 65536, REGISTER_STEP = 8, BANK_UNITS = 8 };
enum {
    OVERREAD_BYTES = 4 * CVY_UNIT_BYTES
}; /* planar cores load whole lines, and ignore the rest */

int cvy_tile_registers(const cvy_fit *fit)
{
    return REGISTERS_PER_SM / fit->sm_threads & -REGISTER_STEP;
}

int cvy_task_warps(const cvy_fit *fit, int lanes, int places)
{
    return fit->kind == CVY_TILE_BAND ? lanes * cvy_parts(places, CVY_BAND_ROWS)
                                      : cvy_parts(lanes * places, CVY_WARP);
}

size_t cvy_partial_sum_bytes(const cvy_problem *p, int splits)
{
    const int64_t outputs = p->batch * p->groups * p->out_channels * cvy_volume(p->out);
    return splits > 1 ? outputs * splits * sizeof(float) : 0;
}

/* The least odd multiple of `step`, a power of two, that holds the bytes. */
static int odd_pitch(int bytes, int step)
{
    return ((bytes + step - 1) & -step) | step;
}

/* Every vector must lie within the box and start at a multiple of its length. */
static int vector_within(int longest, int multiples)
{
    const int bits = longest | multiples;
    return bits & -bits;
}

/* Cores read all the taps of a line, also those that do not count. A band core multiplies them. */
static int input_width(const cvy_tile_problem *t, const cvy_fit *fit, int outputs)
{
    if (fit->kind == CVY_TILE_BAND || (fit->kind == CVY_TILE_POOL && fit->across)) {
        const int products = fit->across ? outputs : outputs / CVY_BAND_COLUMNS;
        const int units = fit->hop * (products + fit->chunks * fit->taps - 2) + fit->classes;
        return fit->across ? units : units * fit->unit;
    }
    const int width = (outputs - 1) * t->hop[CVY_W] + fit->reach;
    return fit->across ? width : (width + fit->unit - 1) & -fit->unit;
}

/* Planes along D are spaced so that threads go on through the banks where they pass from one to the
 * next. */
static int z_pitch(const cvy_tile_problem *t, const cvy_tiling *g)
{
    const int pitch = g->inputs[CVY_H] * g->in.row_pitch;
    if (g->outputs[CVY_D] == 1 || t->hop[CVY_D] != 1)
        return pitch;
    const int row_step = t->hop[CVY_H] % 2 ? t->hop[CVY_H] : t->hop[CVY_H] / 2;
    const int wanted = g->outputs[CVY_H] * row_step * g->in.row_pitch;
    return pitch + ((wanted - pitch) & (BANK_UNITS * CVY_UNIT_BYTES - 1));
}

/* With too few rows for all the banks, neighbouring strips must meet different ones. */
static void pitch_rows(const cvy_fit *fit, const cvy_tiling *g, int element, int step,
                       cvy_box_shape *box)
{
    const int pixel = box->channels * element;
    const bool few_rows = g->outputs[CVY_D] * g->outputs[CVY_H] < BANK_UNITS;
    box->column_pitch = !fit->across ? element : few_rows ? odd_pitch(pixel, step) : pixel;
    box->row_pitch = odd_pitch(box->width * box->column_pitch, step);
}

/* Both return the bytes of their box. */
static int lay_out_input(const cvy_tile_problem *t, const cvy_fit *fit, cvy_tiling *g)
{
    cvy_box_shape *in = &g->in;
    const int plane_channels = fit->table.plane_channels;
    pitch_rows(fit, g, fit->element, CVY_UNIT_BYTES, in);
    in->z_pitch = z_pitch(t, g);
    const int bytes = odd_pitch(g->inputs[CVY_D] * in->z_pitch, CVY_UNIT_BYTES);
    in->channel_pitch = fit->across ? fit->element : bytes;
    in->vector = fit->x_vector;
    if (t->x_across) {
        const int starts = in->channels | g->groups * fit->table.group_planes * plane_channels;
        in->vector = cvy_staging_vector(t, fit, vector_within(in->vector, starts));
    }
    return fit->across ? bytes : bytes * in->channels;
}

static int lay_out_output(const cvy_tile_problem *t, const cvy_fit *fit, cvy_tiling *g)
{
    cvy_box_shape *out = &g->out;
    const int step = fit->kind == CVY_TILE_BAND ? CVY_BAND_COLUMNS * sizeof(float) : CVY_UNIT_BYTES;
    pitch_rows(fit, g, sizeof(float), step, out);
    const int bytes = odd_pitch(out->rows * out->row_pitch, CVY_UNIT_BYTES);
    out->channel_pitch = fit->across ? (int)sizeof(float) : bytes;
    out->vector = g->shape.splits > 1
                      ? 1
                      : vector_within(t->y_vector, t->y_across ? out->channels : out->width);
    const int all = fit->across ? bytes : bytes * out->channels;
    out->channels = cvy_min(out->channels, t->p.groups * t->p.out_channels);
    return all;
}

/* A rough test first, so that no pitch can overflow. */
static bool lay_out_shared(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_gpu *gpu,
                           cvy_tiling *g)
{
    const int runs = g->shape.lanes * fit->channels / fit->table.run_channels;
    const double inputs = (double)g->in.channels * g->in.rows * g->in.width;
    const double outputs = (double)g->out.channels * g->out.rows * g->out.width;
    const double words = (double)runs * g->shape.step_planes * fit->table.filter_words;
    if (inputs * fit->element + (outputs + words) * sizeof(float) > gpu->shared_per_block)
        return false;
    g->run_pitch = odd_pitch(g->shape.step_planes * fit->table.filter_words * 4, CVY_UNIT_BYTES);
    g->out_at = lay_out_input(t, fit, g) + OVERREAD_BYTES;
    g->weights_at = g->out_at + lay_out_output(t, fit, g);
    g->in_table_at = g->weights_at + runs * g->run_pitch + OVERREAD_BYTES;
    g->out_table_at = g->in_table_at + g->in.rows * 2 * (int)sizeof(uint32_t);
    g->affine_at = g->out_table_at + g->out.rows * 2 * (int)sizeof(uint32_t);
    g->factors_at = g->affine_at + g->out.channels * 2 * (int)sizeof(float);
    const int factors = t->p.op == CONVOY_OP_AVGPOOL ? g->out.rows + g->out.width : 0;
    g->shared_bytes = g->factors_at + factors * (int)sizeof(float);
    return g->shared_bytes <= gpu->shared_per_block;
}

bool cvy_deal_tiles(const cvy_tile_problem *t, int block_tiles, cvy_tiling *g)
{
    g->shape.block_tiles = block_tiles;
    g->tile_step = cvy_parts(g->image_tiles, block_tiles);
    const double blocks = (double)t->p.batch * g->lane_blocks * g->shape.splits * g->tile_step;
    g->blocks = blocks <= INT32_MAX ? (int64_t)blocks : 0;
    return g->blocks > 0;
}

bool cvy_tiling_of(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tile_shape *s,
                   const cvy_gpu *gpu, cvy_tiling *g)
{
    g->shape = *s;
    g->outputs[CVY_D] = s->depth;
    g->outputs[CVY_H] = s->height;
    g->outputs[CVY_W] = s->strips * fit->columns;
    g->groups = cvy_parts(s->lanes, fit->slices);
    g->places = s->depth * s->height * s->strips;
    g->lane_blocks = cvy_parts(fit->lanes, s->lanes);
    double tiles = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        g->inputs[a] = (g->outputs[a] - 1) * t->hop[a] + t->p.kernel[a];
        g->tiles[a] = cvy_parts(t->out[a], g->outputs[a]) * t->phases[a];
        tiles *= g->tiles[a];
    }
    if (tiles > INT32_MAX / 2)
        return false;
    g->image_tiles = (int)tiles;
    g->in = (cvy_box_shape){.channels = g->groups * s->step_planes * fit->table.plane_channels,
                            .rows = g->inputs[CVY_D] * g->inputs[CVY_H],
                            .width = input_width(t, fit, g->outputs[CVY_W])};
    g->out = (cvy_box_shape){.channels = s->lanes * fit->channels,
                             .rows = s->depth * s->height,
                             .width = g->outputs[CVY_W]};
    return cvy_deal_tiles(t, s->block_tiles, g) && lay_out_shared(t, fit, gpu, g);
}

/* A thread pays once for each item and once for each of its rows, and all wait for the slowest. */
static int row_groups_for(int positions, int rows, int threads)
{
    enum { ITEM_COST = 4, MOST_PASSES = 2 };
    int best = 1, least = INT32_MAX;
    for (int passes = 1; passes <= MOST_PASSES; passes++) {
        const int groups = cvy_min(passes * threads / positions, rows);
        const int cost = groups ? passes * (ITEM_COST + cvy_parts(rows, groups)) : INT32_MAX;
        if (cost < least) {
            best = groups;
            least = cost;
        }
    }
    return best;
}

cvy_walk_shape cvy_walk_of(const cvy_box_shape *box, bool across, int vector, int threads)
{
    cvy_walk_shape w = {.lanes = across ? box->channels / vector : 1,
                        .columns = across ? box->width : box->width / vector};
    const int positions = w.columns * (across ? w.lanes : box->channels);
    w.row_groups = row_groups_for(positions, box->rows, threads);
    w.items = positions * w.row_groups;
    return w;
}
