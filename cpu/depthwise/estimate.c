/* What a depthwise or narrow grouped layout costs, in cycles of a core with two FMA pipes. */
#include <math.h>

#include "cpu/depthwise/depthwise.h"
#include "cpu/window/square.h"

/* The part of the first-level cache that a kernel can count on. */
enum { WAYS = 6, WAY_FLOATS = 1024 };

/* The taps of an average output that fall on inputs. */
static double taps_along(const cvy_problem *p, int axis)
{
    const double taps = (double)p->kernel[axis] / (double)cvy_phase_count(p, axis);
    if (p->pad_mode != CONVOY_PAD_ZEROS || p->op == CONVOY_OP_TRANSPOSED)
        return taps;
    const double pad = (double)p->pad[axis];
    const double lost =
        pad * (pad + 1) / (double)(p->dilation[axis] * p->stride[axis] * p->out[axis]);
    return fmin(fmax(taps - lost, taps / 4), (double)p->in[axis]);
}

/* For one vector. */
static double epilogue_cycles(const cvy_problem *p)
{
    const convoy_act act = p->epilogue.act;
    return (!cvy_act_is_piecewise(act) ? 14
            : act == CONVOY_ACT_NONE   ? 0
                                       : 0.7) +
           (p->epilogue.residual ? 2.5 : 0);
}

/* How many times over a block's inputs fill the sets of the first-level cache that they fall in. */
static double crowding_of(const cvy_problem *p, const cvy_depthwise_layout *layout, double inputs)
{
    const int64_t common = cvy_gcd(p->x.axis[CVY_W] * layout->spacing, WAY_FLOATS);
    if (layout->variant != CVY_DEPTHWISE_CHANNELS)
        return 0;
    return (inputs + layout->outputs) * (double)cvy_max(common, CVY_LINE_FLOATS) /
           (WAYS * WAY_FLOATS);
}

/* Of a block's loads, those that miss the first-level cache. */
static double refetched_share(const cvy_problem *p, const cvy_depthwise_layout *layout,
                              double inputs)
{
    const double excess = crowding_of(p, layout, inputs) - 1;
    if (layout->vector == CVY_LINE_FLOATS)
        return excess > 0;
    /* With a dilation, a row of outputs reads none of the inputs of the row before. */
    if (layout->variant == CVY_DEPTHWISE_CHANNELS && p->dilation[CVY_H] > 1)
        return 1;
    return fmin(fmax(excess, 0), 1);
}

/* The share of the lines of pixels that hang over an end of their row. */
static double masked_share(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    if (layout->variant != CVY_DEPTHWISE_PIXELS)
        return 0;
    const double overhang = (double)(p->pad[CVY_W] + p->pad_end[CVY_W]) / (double)p->stride[CVY_W];
    const double columns = (overhang > 0 ? 0.8 : 0) + overhang / (4 * layout->vector);
    return p->out[CVY_W] < layout->vector
               ? 1
               : fmin(columns / cvy_real_parts(p->out[CVY_W], layout->vector), 1);
}

/* For one column of the microkernel's outputs. */
static double column_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const double column_overhead = 16, run_overhead = 13, fma = 0.53, mask_overhead = 9;
    const bool by_channel = layout->lanes == CVY_LANES_CHANNELS;
    const int a = cvy_sliding_axis(layout);
    const int64_t taps = cvy_steps(p->kernel[a], cvy_phase_count(p, a));
    const int64_t chains = cvy_min(layout->run_step, taps);
    const double runs = (double)chains * cvy_real_parts(cvy_steps(taps, chains), CVY_SLIDE_TAPS);
    const double across =
        taps_along(p, CVY_D) * (a == CVY_W ? taps_along(p, CVY_H) : (double)p->kernel[CVY_W]);
    const double outputs = layout->outputs, slid = taps_along(p, a);
    const double inputs = runs * (outputs - 1) * (double)layout->run_stride + slid;
    const double load = by_channel ? 0.6 : layout->run_stride == 2 ? 2 : 0.9;
    /* Loads from the second level hide behind multiplications, until even stores evict each other.
     */
    const double refetched = 1.1 * inputs * refetched_share(p, layout, across * inputs);
    const double stalls = crowding_of(p, layout, inputs / runs) > 1.3 ? 1.8 * inputs : 0;
    const double line = fmax(fma * slid * outputs, load * inputs + refetched + slid / 2) + stalls +
                        (runs > 1 ? 2.5 * runs : 0.5) +
                        masked_share(p, layout) * (mask_overhead * runs + inputs / 4);
    const double passes = (double)layout->packing.rotation;
    const bool single = runs == 1 && taps >= 3 && p->op == CONVOY_OP_CONV;
    return column_overhead + (double)p->in_channels * across * line +
           (single ? 0 : passes * runs * run_overhead) + (passes - 1) * 0.8 * outputs +
           outputs * epilogue_cycles(p);
}

/* The microkernel's blocks along the sliding axis of a tile. */
static double count_blocks(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const int a = cvy_sliding_axis(layout);
    const int64_t size = layout->tiling.tile.axis[a];
    if (layout->along_row)
        return cvy_real_parts(size, (int64_t)layout->vector * layout->outputs);
    const int64_t chains = cvy_min(cvy_phase_count(p, a) * layout->spacing, size);
    const int64_t outputs = cvy_steps(size, chains), rest = -outputs % layout->outputs;
    /* A partial block skips about half of the work of its missing outputs. */
    return (double)chains *
           ((double)outputs + (rest ? 0.6 * (double)(layout->outputs + rest) : 0)) /
           layout->outputs;
}

static double channel_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const double block_overhead = 25, partial_column = layout->spreads ? 15 : 30;
    const cvy_tile_size *tile = &layout->tiling.tile;
    const double row_overhead = p->op == CONVOY_OP_TRANSPOSED ? 200 : 50;
    const double columns = cvy_real_parts(tile->channels, layout->vector);
    const double block = block_overhead + columns * column_cycles(p, layout) +
                         (tile->channels % layout->vector ? partial_column : 0);
    double cycles = (double)(tile->axis[CVY_D] * tile->axis[CVY_H]) *
                    (row_overhead + count_blocks(p, layout) * block);
    /* A lone input channel is staged as a plain copy. */
    if (layout->stage_x && !(layout->spreads && p->groups * p->in_channels == 1))
        cycles += cvy_staging_cycles(p, tile, layout->lanes, layout->vector);
    if (layout->spreads)
        cycles += 2.5 * cvy_input_pixels(p, tile) * columns * (double)p->in_channels;
    return cycles;
}

static double ring_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const double plane_overhead = 120, row_overhead = 5, gather_overhead = 60;
    const cvy_tile_size *tile = &layout->tiling.tile;
    const bool gathers = p->x.axis[CVY_W] != 1 || p->stride[CVY_W] > 2;
    const double copy = cvy_transfer_cycles(p, &p->x, layout->lanes, layout->vector) / 2;
    const double row =
        (gathers || p->pad_mode != CONVOY_PAD_ZEROS ? gather_overhead : row_overhead) +
        (double)cvy_inputs_along(p, tile, CVY_W) *
            (gathers ? 2.5 : copy * (double)p->stride[CVY_W]);
    return (double)(cvy_steps(tile->channels, p->out_channels) * p->in_channels) *
           (double)cvy_inputs_along(p, tile, CVY_D) *
           (plane_overhead + (double)cvy_inputs_along(p, tile, CVY_H) * row);
}

static double pixel_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const cvy_tile_size *tile = &layout->tiling.tile;
    const double block_overhead = layout->along_row                    ? 60
                                  : tile->axis[CVY_W] < layout->vector ? 18
                                                                       : 12;
    const double columns =
        layout->along_row ? 1 : cvy_real_parts(tile->axis[CVY_W], layout->vector);
    const double plane =
        count_blocks(p, layout) * (block_overhead + columns * column_cycles(p, layout));
    return (double)(tile->channels * tile->axis[CVY_D]) * plane +
           (layout->stage_x ? ring_cycles(p, layout) : 0);
}

static double row_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const cvy_tile_size *tile = &layout->tiling.tile;
    const int64_t taps = p->kernel[CVY_W], size = tile->axis[CVY_W];
    const double vectors = cvy_real_parts(size, layout->vector);
    const double ends = 1 + cvy_real_parts(p->pad[CVY_W], layout->vector) +
                        cvy_real_parts(p->pad_end[CVY_W], layout->vector);
    const double edge = vectors - ends < layout->outputs ? vectors : ends;
    const bool shares_loads = p->dilation[CVY_W] == 1 && taps >= 2 * layout->vector;
    return (double)tile->channels *
           ((vectors - edge) * (2 + (double)taps * (shares_loads ? 0.65 : 0.9)) +
            edge * (8 + (double)taps * 2) + vectors * epilogue_cycles(p));
}

static double short_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const double pixel_overhead = 40;
    const cvy_tile_size *tile = &layout->tiling.tile;
    const double vector = 0.8 + 0.55 * taps_along(p, CVY_W) + 0.8 * epilogue_cycles(p);
    return (double)tile->axis[CVY_W] *
           (pixel_overhead + cvy_real_parts(tile->channels, layout->vector) * vector);
}

static double doubling_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const double pixel_overhead = 20, plane_overhead = 40, column_overhead = 40, call = 8;
    const cvy_tile_size *tile = &layout->tiling.tile;
    const double rows = cvy_real_parts(tile->axis[CVY_H] + 1, 2), epilogue = epilogue_cycles(p);
    const double four_vectors = 13 + 4 * (epilogue + (epilogue > 1 ? call : 0));
    if (layout->lanes == CVY_LANES_CHANNELS)
        return rows * cvy_real_parts(tile->axis[CVY_W] + 1, 2) *
               (pixel_overhead * (tile->channels % layout->vector ? 3 : 1) +
                cvy_real_parts(tile->channels, layout->vector) * four_vectors);
    const double columns = cvy_real_parts(tile->axis[CVY_W], 2 * (int64_t)layout->vector);
    return (double)tile->channels *
           (plane_overhead + columns * (column_overhead + rows * 1.5 * four_vectors));
}

static double quad_tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    const cvy_tile_size *tile = &layout->tiling.tile;
    const double quad_overhead = 12, side = (double)(p->stride[CVY_W] + p->kernel[CVY_W]);
    const double inputs = side * side, weights = (double)cvy_volume(p->kernel);
    /* Wide pixels leave the first-level cache between quads, and may all fall in one of its sets.
     */
    const double overflow = (double)tile->channels * (inputs + weights) / (WAYS * WAY_FLOATS) - 1;
    const double four_vectors = 1.9 * weights + 0.45 * inputs + 10 * fmin(fmax(overflow, 0), 1) +
                                (p->x.axis[CVY_W] % WAY_FLOATS == 0 ? inputs : 0);
    double quads = 1;
    for (int a = CVY_H; a <= CVY_W; a++) {
        const int64_t spacing = p->dilation[a], size = tile->axis[a];
        const int64_t pairs =
            size / (2 * spacing) * spacing + cvy_min(size % (2 * spacing), spacing);
        quads *= (double)pairs;
    }
    return quads * (quad_overhead + cvy_real_parts(tile->channels, layout->vector) *
                                        (four_vectors + 4 * epilogue_cycles(p)));
}

static double tile_cycles(const cvy_problem *p, const cvy_depthwise_layout *layout)
{
    if (layout->variant == CVY_DEPTHWISE_QUAD)
        return quad_tile_cycles(p, layout);
    if (layout->variant == CVY_DEPTHWISE_DOUBLING)
        return doubling_tile_cycles(p, layout);
    if (layout->variant == CVY_DEPTHWISE_SQUARE)
        return cvy_square_cycles(p, &layout->tiling.tile, layout->vector);
    if (layout->variant == CVY_DEPTHWISE_SHORT)
        return short_tile_cycles(p, layout);
    if (layout->lanes == CVY_LANES_CHANNELS)
        return channel_tile_cycles(p, layout);
    return layout->along_row && !layout->stage_x ? row_tile_cycles(p, layout)
                                                 : pixel_tile_cycles(p, layout);
}

double cvy_depthwise_seconds(const cvy_problem *p, const cvy_cpu *cpu,
                             const cvy_depthwise_layout *layout)
{
    const double tile_overhead = 300, distant_staging = 1.8;
    const cvy_tile_size *tile = &layout->tiling.tile;
    double cycles = tile_overhead + tile_cycles(p, layout);
    /* Staging adds a store to L2 for each line, which costs more than loading whole lines again. */
    if (cpu->intel_server && layout->variant == CVY_DEPTHWISE_STAGED_CHANNELS &&
        p->x.channel == 1 && layout->vector == CVY_LINE_FLOATS)
        cycles *= distant_staging;
    if (layout->stage_y)
        cycles += cvy_finishing_cycles(p, tile, layout->lanes, layout->vector);
    const bool in_order =
        layout->variant == CVY_DEPTHWISE_SHORT || layout->variant == CVY_DEPTHWISE_QUAD;
    return cvy_overlapped_seconds(p, cpu, cycles * cvy_tile_share(p, tile), layout->vector,
                                  layout->stage_x ? 0.4
                                  : in_order      ? 0.85
                                                  : 0.7);
}
