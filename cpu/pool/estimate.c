/* Counts the events of a pooling, in cycles. */
#include <math.h>

#include "cpu/pool/pool.h"
#include "cpu/window/estimate.h"

_Static_assert((int)CVY_POOL_VARIANTS == CVY_PRICED_POOL_VARIANTS, "each has its prices");

typedef struct {
    cvy_window_model window;
    const cvy_pool_plan *plan;
    const cvy_pool_prices *price;
    double tap; /* of one vector */
} model;

static double direct_cycles(const model *m)
{
    const cvy_pool_prices *price = m->price;
    const cvy_pool_plan *plan = m->plan;
    const cvy_problem *p = &plan->problem;
    const double rows =
        (double)(cvy_min(p->kernel[CVY_D], p->in[CVY_D]) * cvy_min(p->kernel[CVY_H], p->in[CVY_H]));
    const int64_t taps = cvy_min(p->kernel[CVY_W], p->in[CVY_W]);
    const int d = plan->lanes == CVY_LANES_PIXELS;
    const double windows = d ? (double)p->groups : cvy_real_parts(p->groups, plan->vector);
    const double row = !d ? (double)taps * m->tap
                       : p->x.axis[CVY_W] * p->dilation[CVY_W] == 1
                           ? cvy_real_parts(taps, plan->vector) * m->tap
                           : (double)taps * price->direct_gather;
    cvy_window_model stores = m->window;
    stores.lanes = CVY_LANES_CHANNELS;
    stores.vector *= 2;
    const double cycles =
        price->direct_output * cvy_real_parts(p->groups, plan->tiling.tile.channels) +
        price->direct_store * (double)p->groups * cvy_transfer_cycles(&stores, &p->y) +
        windows * (price->direct_window[d] + rows * (price->direct_row[d] + row));
    return cycles * (double)(p->batch * cvy_volume(p->out));
}

/* For one vector of one pass. */
static double pass_cycles(const model *m, int64_t taps)
{
    return m->price->pass +
           (double)taps * m->tap * (taps > 3 ? m->price->long_taps[(taps > 8) + (taps > 16)] : 1);
}

static double window_tile_cycles(const model *m)
{
    const cvy_tile_size *tile = m->window.tile;
    const int64_t taps = cvy_volume(m->window.p->kernel);
    const double vector = pass_cycles(m, taps) + cvy_conversion_cycles(&m->window, (double)taps);
    return (double)cvy_volume(tile->axis) *
           (m->price->window_pixel + cvy_real_parts(tile->channels, m->window.vector) * vector);
}

static double separable_tile_cycles(const model *m)
{
    const cvy_pool_prices *price = m->price;
    const cvy_pool_plan *plan = m->plan;
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    const bool by_channel = plan->lanes == CVY_LANES_CHANNELS, deep = p->kernel[CVY_D] > 1;
    const double call = price->separable_call[!by_channel], run = price->separable_run[!by_channel];
    const int64_t in_pixels = cvy_inputs_along(p, tile, CVY_W), out_pixels = tile->axis[CVY_W];
    const double columns = cvy_real_parts(tile->channels, plan->vector);
    const double in_row =
        by_channel ? columns * (double)in_pixels : cvy_real_parts(in_pixels, plan->vector);
    const double out_row =
        by_channel     ? columns * (double)out_pixels
        : plan->splits ? cvy_real_parts(out_pixels, plan->vector)
                       : cvy_real_parts(out_pixels, plan->vector) * (double)p->stride[CVY_W];
    const double in_rows = (double)cvy_inputs_along(p, tile, CVY_H),
                 rows = (double)tile->axis[CVY_H];
    const double split =
        plan->splits ? price->split_phase * (double)cvy_min(p->stride[CVY_W], plan->vector) : 0;
    const double groups = by_channel ? rows : fmin(rows, (double)(1 + 2 * p->pad[CVY_H]));
    const double plane = deep * in_rows * (in_row * pass_cycles(m, p->kernel[CVY_D]) + run) +
                         rows * (in_row * (pass_cycles(m, p->kernel[CVY_H]) + split) +
                                 out_row * pass_cycles(m, p->kernel[CVY_W]) + 2 * run) +
                         groups * (2 + deep) * call / (double)plan->planes;
    /* Rows that fill no vector are loaded through masks and stored in pieces. */
    const double narrow = !by_channel && out_pixels < plan->vector / 2 ? price->narrow_rows : 1;
    return narrow * plane * (double)(tile->axis[CVY_D] * (by_channel ? 1 : tile->channels));
}

static double cube_tile_cycles(const model *m)
{
    const cvy_tile_size *tile = m->window.tile;
    const int64_t halo = CVY_POOL_CUBE_TAPS - 1, joins = 3 * CVY_POOL_CUBE_TAPS;
    return (double)((tile->axis[CVY_D] + halo) * (tile->axis[CVY_H] + halo) * tile->axis[CVY_W]) *
           (m->price->cube_pixel +
            cvy_real_parts(tile->channels, m->window.vector) * (double)joins * m->tap);
}

static double long_tile_cycles(const model *m)
{
    const cvy_pool_prices *price = m->price;
    const cvy_pool_plan *plan = m->plan;
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    double vector = price->long_vector;
    for (int a = 0; a < CVY_AXES; a++)
        for (int64_t taps = p->kernel[a]; taps > 1; taps = cvy_pool_part(taps))
            vector +=
                price->long_vector +
                pass_cycles(m, cvy_pool_part(taps) ? CVY_POOL_PARTS + taps % CVY_POOL_PARTS : taps);
    const bool lone = plan->lanes == CVY_LANES_PIXELS && p->stride[CVY_W] > 1;
    const double output =
        lone ? price->long_output : (price->long_vector + pass_cycles(m, 1)) / plan->vector;
    return cvy_padded_floats(p, tile) / plan->vector * vector +
           (double)(tile->axis[CVY_D] * tile->axis[CVY_H]) *
               (price->long_call + output * (double)(tile->channels * tile->axis[CVY_W]));
}

static double tile_cycles(const model *m)
{
    const cvy_pool_variant variant = m->plan->variant;
    if (variant == CVY_POOL_LONG)
        return long_tile_cycles(m);
    if (variant == CVY_POOL_SQUARE)
        return cvy_square_cycles(&m->window);
    if (variant == CVY_POOL_CUBE)
        return cube_tile_cycles(m);
    return variant == CVY_POOL_WINDOW ? window_tile_cycles(m) : separable_tile_cycles(m);
}

static double all_cycles(const model *m)
{
    const cvy_pool_plan *plan = m->plan;
    const double work = m->price->work[plan->variant];
    if (plan->variant == CVY_POOL_DIRECT)
        return work * direct_cycles(m);
    return cvy_tile_share(&m->window) * (m->price->tile + work * tile_cycles(m) +
                                         (plan->stage_x ? cvy_staging_cycles(&m->window) : 0) +
                                         (plan->stage_y ? cvy_epilogue_cycles(&m->window) : 0));
}

double cvy_pool_seconds(const cvy_pool_plan *plan, const cvy_cpu *cpu)
{
    const cvy_pool_prices *price = &cpu->prices->pool;
    const cvy_problem *p = &plan->problem;
    const model m = {
        {p, cpu, &plan->tiling.tile, plan->lanes, plan->vector, plan->dtype != CONVOY_F32},
        plan,
        price,
        price->tap[p->op == CONVOY_OP_MAXPOOL]};
    const double unhidden = plan->stage_x ? price->unhidden_staged : price->unhidden[plan->variant];
    return price->call / cpu->hertz + cvy_overlapped_seconds(&m.window, all_cycles(&m), unhidden);
}
