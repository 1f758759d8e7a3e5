/* Counts the events of a depthwise or narrow grouped layout, in cycles. */
#include <math.h>

#include "cpu/depthwise/depthwise.h"
#include "cpu/window/estimate.h"

_Static_assert((int)CVY_DEPTHWISE_VARIANTS == CVY_PRICED_DEPTHWISE_VARIANTS, "each has its prices");

typedef struct {
    cvy_window_model window;
    const cvy_depthwise_layout *layout;
    const cvy_depthwise_prices *price;
    double epilogue; /* for one vector */
} model;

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

static double epilogue_cycles(const cvy_problem *p, const cvy_depthwise_prices *price)
{
    const convoy_act act = p->epilogue.act;
    return (!cvy_act_is_piecewise(act) ? price->smooth_vector
            : act == CONVOY_ACT_NONE   ? 0
                                       : price->clamped_vector) +
           p->epilogue.residual * price->residual_vector;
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

/* The same where the block's staged inputs and its weights are simply too many. */
static double spilled_share(const model *m, double vectors)
{
    const double bytes = vectors * m->layout->vector * sizeof(float);
    return m->layout->variant == CVY_DEPTHWISE_STAGED_CHANNELS
               ? cvy_share_beyond(2 * bytes, (double)m->window.cpu->l1_bytes)
               : 0;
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
static double column_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_depthwise_prices *price = m->price;
    const int d = layout->lanes == CVY_LANES_PIXELS, a = cvy_sliding_axis(layout);
    const int64_t taps = cvy_steps(p->kernel[a], cvy_phase_count(p, a));
    const int64_t chains = cvy_min(layout->run_step, taps);
    const double runs = (double)chains * cvy_real_parts(cvy_steps(taps, chains), CVY_SLIDE_TAPS);
    const double across =
        taps_along(p, CVY_D) * (a == CVY_W ? taps_along(p, CVY_H) : (double)p->kernel[CVY_W]);
    const double outputs = layout->outputs, slid = taps_along(p, a);
    const double inputs = runs * (outputs - 1) * (double)layout->run_stride + slid;
    /* Loads from the second level hide behind multiplications, until even stores evict each other.
     */
    const double load = price->load[d + (d && layout->run_stride == 2)] +
                        price->spilled_load * spilled_share(m, across * (inputs + slid)) +
                        price->refetched_load * refetched_share(p, layout, across * inputs);
    const bool stalls = crowding_of(p, layout, inputs / runs) > 1.3;
    const double line =
        fmax(price->fma[d] * slid * outputs, load * inputs + price->weight_load * slid) +
        stalls * price->stalled_load * inputs +
        (runs > 1 ? price->line_run[d] * runs : price->line[d]) +
        masked_share(p, layout) * (price->masked_run * runs + price->masked_load * inputs);
    const double passes = (double)layout->packing.rotation;
    const bool single = runs == 1 && taps >= 3 && p->op == CONVOY_OP_CONV;
    return price->column[d] + (double)p->in_channels * across * line +
           (single ? 0 : passes * runs * price->run[d]) +
           outputs * ((passes - 1) * price->rotation + m->epilogue);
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

static double channel_tile_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const double columns = cvy_real_parts(tile->channels, layout->vector);
    const double block =
        price->channel_block + columns * column_cycles(m) +
        (tile->channels % layout->vector ? price->partial_column[layout->spreads] : 0);
    double cycles =
        (double)(tile->axis[CVY_D] * tile->axis[CVY_H]) *
        (price->channel_row[p->op == CONVOY_OP_TRANSPOSED] + count_blocks(p, layout) * block);
    /* A lone input channel is staged as a plain copy. */
    if (layout->stage_x && !(layout->spreads && p->groups * p->in_channels == 1))
        cycles += cvy_staging_cycles(&m->window);
    if (layout->spreads)
        cycles +=
            price->spread_vector * cvy_input_pixels(p, tile) * columns * (double)p->in_channels;
    return cycles;
}

static double ring_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const bool gathers = p->x.axis[CVY_W] != 1 || p->stride[CVY_W] > 2;
    const double copy = price->ring_copy * cvy_transfer_cycles(&m->window, &p->x);
    const double row = price->ring_row[gathers || p->pad_mode != CONVOY_PAD_ZEROS] +
                       (double)cvy_inputs_along(p, tile, CVY_W) *
                           (gathers ? price->ring_gather : copy * (double)p->stride[CVY_W]);
    return (double)(cvy_steps(tile->channels, p->out_channels) * p->in_channels) *
           (double)cvy_inputs_along(p, tile, CVY_D) *
           (price->ring_plane + (double)cvy_inputs_along(p, tile, CVY_H) * row);
}

static double pixel_tile_cycles(const model *m)
{
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_tile_size *tile = m->window.tile;
    const double block =
        m->price->pixel_block[layout->along_row ? 2 : tile->axis[CVY_W] < layout->vector];
    const double columns =
        layout->along_row ? 1 : cvy_real_parts(tile->axis[CVY_W], layout->vector);
    const double plane = m->price->pixel_plane +
                         count_blocks(m->window.p, layout) * (block + columns * column_cycles(m));
    return (double)(tile->channels * tile->axis[CVY_D]) * plane +
           (layout->stage_x ? ring_cycles(m) : 0);
}

static double row_tile_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const double taps = (double)p->kernel[CVY_W];
    const double vectors = cvy_real_parts(tile->axis[CVY_W], layout->vector);
    const double ends = 1 + cvy_real_parts(p->pad[CVY_W], layout->vector) +
                        cvy_real_parts(p->pad_end[CVY_W], layout->vector);
    const double edge = vectors - ends < layout->outputs ? vectors : ends;
    const bool shares_loads = p->dilation[CVY_W] == 1 && taps >= 2 * layout->vector;
    return (double)tile->channels *
           (price->row_channel +
            (vectors - edge) * (price->row_vector + taps * price->row_tap[shares_loads]) +
            edge * (price->edge_vector + taps * price->edge_tap) +
            vectors * (m->epilogue + cvy_conversion_cycles(&m->window, taps)));
}

static double short_tile_cycles(const model *m)
{
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const double vector =
        price->short_vector + price->short_tap * taps_along(m->window.p, CVY_W) +
        price->short_epilogue * m->epilogue +
        cvy_conversion_cycles(&m->window, (double)(m->window.p->kernel[CVY_W] + 1) / 2);
    return (double)tile->axis[CVY_W] *
           (price->short_pixel + cvy_real_parts(tile->channels, m->layout->vector) * vector);
}

static double doubling_tile_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const double rows = cvy_real_parts(tile->axis[CVY_H] + 1, 2);
    const bool calls = p->epilogue.residual || !cvy_act_is_piecewise(p->epilogue.act);
    const double four_vectors =
        price->doubling_vectors + 4 * (m->epilogue + calls * price->doubling_call);
    if (layout->lanes == CVY_LANES_CHANNELS)
        return rows * cvy_real_parts(tile->axis[CVY_W] + 1, 2) *
               (price->doubling_pixel[tile->channels % layout->vector != 0] +
                cvy_real_parts(tile->channels, layout->vector) * four_vectors);
    const double columns = cvy_real_parts(tile->axis[CVY_W], 2 * (int64_t)layout->vector);
    return (double)tile->channels *
           (price->doubling_plane +
            columns * (price->doubling_column + rows * price->doubling_rows * four_vectors));
}

static double tile_2x2_cycles(const model *m)
{
    const cvy_problem *p = m->window.p;
    const cvy_depthwise_layout *layout = m->layout;
    const cvy_depthwise_prices *price = m->price;
    const cvy_tile_size *tile = m->window.tile;
    const double side = (double)(p->stride[CVY_W] + p->kernel[CVY_W]);
    const double inputs = side * side, weights = (double)cvy_volume(p->kernel);
    /* Wide pixels leave the first-level cache between blocks, and may all fall in one of its sets.
     */
    const double overflow = (double)tile->channels * (inputs + weights) / (WAYS * WAY_FLOATS) - 1;
    const bool crowded = p->x.axis[CVY_W] % WAY_FLOATS == 0;
    const double four_vectors = price->weight_2x2 * weights +
                                (price->input_2x2 + crowded * price->crowded_2x2) * inputs +
                                price->overflow_2x2 * fmin(fmax(overflow, 0), 1);
    double blocks = 1;
    for (int a = CVY_H; a <= CVY_W; a++) {
        const int64_t spacing = p->dilation[a], size = tile->axis[a];
        const int64_t pairs =
            size / (2 * spacing) * spacing + cvy_min(size % (2 * spacing), spacing);
        blocks *= (double)pairs;
    }
    return blocks *
           (price->block_2x2 +
            cvy_real_parts(tile->channels, layout->vector) *
                (four_vectors + 4 * (m->epilogue + cvy_conversion_cycles(&m->window, inputs / 4))));
}

static double tile_cycles(const model *m)
{
    const cvy_depthwise_layout *layout = m->layout;
    if (layout->variant == CVY_DEPTHWISE_2X2)
        return tile_2x2_cycles(m);
    if (layout->variant == CVY_DEPTHWISE_DOUBLING)
        return doubling_tile_cycles(m);
    if (layout->variant == CVY_DEPTHWISE_SQUARE)
        return cvy_square_cycles(&m->window);
    if (layout->variant == CVY_DEPTHWISE_SHORT)
        return short_tile_cycles(m);
    if (layout->lanes == CVY_LANES_CHANNELS)
        return channel_tile_cycles(m);
    return layout->along_row && !layout->stage_x ? row_tile_cycles(m) : pixel_tile_cycles(m);
}

double cvy_depthwise_seconds(const cvy_problem *p, const cvy_cpu *cpu,
                             const cvy_depthwise_layout *layout)
{
    const cvy_depthwise_prices *price = &cpu->prices->depthwise;
    const model m = {{p, cpu, &layout->tiling.tile, layout->lanes, layout->vector,
                      !layout->stage_x && p->dtype != CONVOY_F32},
                     layout,
                     price,
                     epilogue_cycles(p, price)};
    double cycles = price->tile + price->work[layout->variant] * tile_cycles(&m);
    /* Staging adds a store to L2 for each line, which may cost more than loading it again. */
    if (layout->variant == CVY_DEPTHWISE_STAGED_CHANNELS && p->x.channel == 1 &&
        layout->vector == CVY_LINE_FLOATS)
        cycles *= price->line_staging;
    if (layout->stage_y)
        cycles += cvy_epilogue_cycles(&m.window);
    const double weight_lines =
        (double)(p->groups * p->out_channels * layout->packing.slots * layout->packing.taps) /
        CVY_LINE_FLOATS;
    return (price->call + weight_lines * price->weight_line) / cpu->hertz +
           cvy_overlapped_seconds(&m.window, cycles * cvy_tile_share(&m.window),
                                  price->unhidden[layout->variant]);
}
