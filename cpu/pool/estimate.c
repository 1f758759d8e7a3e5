/* What a pooling costs, in cycles. */
#include <math.h>

#include "cpu/pool/pool.h"
#include "cpu/window/square.h"

static double tap_cycles(const cvy_problem *p)
{
    return p->op == CONVOY_OP_MAXPOOL ? 0.85 : 0.75;
}

static double direct_cycles(const cvy_pool_plan *plan)
{
    const double output_cycles = 300, row_cycles = 8, window_cycles = 8, gather_cycles = 3;
    const cvy_problem *p = &plan->problem;
    const double rows =
        (double)(cvy_min(p->kernel[CVY_D], p->in[CVY_D]) * cvy_min(p->kernel[CVY_H], p->in[CVY_H]));
    const int64_t taps = cvy_min(p->kernel[CVY_W], p->in[CVY_W]);
    const double channels = (double)p->groups, vectors = cvy_real_parts(p->groups, plan->vector);
    double cycles = output_cycles * cvy_real_parts(p->groups, plan->tiling.tile.channels) +
                    channels * cvy_transfer_cycles(p, &p->y, CVY_LANES_CHANNELS, 2 * plan->vector);
    if (plan->lanes == CVY_LANES_CHANNELS)
        cycles += vectors * (window_cycles + rows * (5 + (double)taps * tap_cycles(p)));
    else if (p->x.axis[CVY_W] * p->dilation[CVY_W] == 1)
        cycles +=
            channels * (window_cycles +
                        rows * (row_cycles + cvy_real_parts(taps, plan->vector) * tap_cycles(p)));
    else
        cycles += channels * (window_cycles + rows * (row_cycles + (double)taps * gather_cycles));
    return cycles * (double)(p->batch * cvy_volume(p->out));
}

/* For one vector of one pass. */
static double pass_cycles(const cvy_problem *p, int64_t taps)
{
    return 1.2 + (double)taps * tap_cycles(p) *
                     (taps > 16  ? 1.7
                      : taps > 8 ? 1.3
                      : taps > 3 ? 1.05
                                 : 1);
}

static double window_tile_cycles(const cvy_pool_plan *plan)
{
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    return (double)cvy_volume(tile->axis) * (5 + cvy_real_parts(tile->channels, plan->vector) *
                                                     pass_cycles(p, cvy_volume(p->kernel)));
}

static double separable_tile_cycles(const cvy_pool_plan *plan)
{
    const double call_cycles = 90, run_cycles = 3;
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    const bool by_channel = plan->lanes == CVY_LANES_CHANNELS, deep = p->kernel[CVY_D] > 1;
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
    const double split = plan->splits ? 1.5 * (double)cvy_min(p->stride[CVY_W], plan->vector) : 0;
    const double groups = by_channel ? rows : fmin(rows, (double)(1 + 2 * p->pad[CVY_H]));
    const double plane = deep * in_rows * (in_row * pass_cycles(p, p->kernel[CVY_D]) + run_cycles) +
                         rows * (in_row * (pass_cycles(p, p->kernel[CVY_H]) + split) +
                                 out_row * pass_cycles(p, p->kernel[CVY_W]) + 2 * run_cycles) +
                         groups * (2 + deep) * call_cycles / (double)plan->planes;
    /* Rows that fill no vector are loaded through masks and stored in pieces. */
    const double narrow = !by_channel && out_pixels < plan->vector / 2 ? 2 : 1;
    return narrow * plane * (double)(tile->axis[CVY_D] * (by_channel ? 1 : tile->channels));
}

static double cube_tile_cycles(const cvy_pool_plan *plan)
{
    const double pixel_overhead = 14;
    const cvy_tile_size *tile = &plan->tiling.tile;
    const int64_t halo = CVY_POOL_CUBE_TAPS - 1;
    return (double)((tile->axis[CVY_D] + halo) * (tile->axis[CVY_H] + halo) * tile->axis[CVY_W]) *
           (pixel_overhead +
            cvy_real_parts(tile->channels, plan->vector) * 9 * tap_cycles(&plan->problem));
}

static double long_tile_cycles(const cvy_pool_plan *plan)
{
    const double call_cycles = 90, from_l2 = 2.5, lone_output = 2;
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    double vector = from_l2;
    for (int a = 0; a < CVY_AXES; a++)
        for (int64_t taps = p->kernel[a]; taps > 1; taps = cvy_pool_part(taps))
            vector +=
                from_l2 +
                pass_cycles(p, cvy_pool_part(taps) ? CVY_POOL_PARTS + taps % CVY_POOL_PARTS : taps);
    const bool lone = plan->lanes == CVY_LANES_PIXELS && p->stride[CVY_W] > 1;
    const double output = lone ? lone_output : (from_l2 + pass_cycles(p, 1)) / plan->vector;
    return cvy_padded_floats(p, tile) / plan->vector * vector +
           (double)(tile->axis[CVY_D] * tile->axis[CVY_H]) *
               (call_cycles + output * (double)(tile->channels * tile->axis[CVY_W]));
}

static double tile_cycles(const cvy_pool_plan *plan)
{
    if (plan->variant == CVY_POOL_LONG)
        return long_tile_cycles(plan);
    if (plan->variant == CVY_POOL_SQUARE)
        return cvy_square_cycles(&plan->problem, &plan->tiling.tile, plan->vector);
    if (plan->variant == CVY_POOL_CUBE)
        return cube_tile_cycles(plan);
    return plan->variant == CVY_POOL_WINDOW ? window_tile_cycles(plan)
                                            : separable_tile_cycles(plan);
}

double cvy_pool_seconds(const cvy_pool_plan *plan, const cvy_cpu *cpu)
{
    const double tile_overhead = 400;
    const cvy_problem *p = &plan->problem;
    const cvy_tile_size *tile = &plan->tiling.tile;
    if (plan->variant == CVY_POOL_DIRECT)
        return cvy_overlapped_seconds(p, cpu, direct_cycles(plan), plan->vector, 0.9);
    const bool one_pass = plan->variant == CVY_POOL_WINDOW || plan->variant == CVY_POOL_CUBE;
    double cycles = tile_overhead + tile_cycles(plan);
    if (plan->stage_x)
        cycles += cvy_staging_cycles(p, tile, plan->lanes, plan->vector);
    if (plan->stage_y)
        cycles += cvy_finishing_cycles(p, tile, plan->lanes, plan->vector);
    const double overlap = plan->stage_x ? 0.2 : one_pass ? 0.8 : 0.5;
    return cvy_overlapped_seconds(p, cpu, cycles * cvy_tile_share(p, tile), plan->vector, overlap);
}
