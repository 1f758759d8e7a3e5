/* Chooses the tiles, runs and scratch of a depthwise or narrow grouped convolution. */
#include "cpu/depthwise/depthwise.h"
#include "cpu/io/io.h"
#include "cpu/window/square.h"

enum { LEAST_ROWS = 16 }; /* of a tile that is not staged */

/* A layout in the making. */
typedef struct {
    const cvy_problem *p;
    const cvy_cpu *cpu;
    const cvy_depthwise_layout *layout;
    int64_t scratch_limit;
} draft;

/* Whether there is so little work for each byte that moving the bytes matters most. */
static bool is_light(const cvy_problem *p)
{
    return cvy_volume(p->kernel) * p->in_channels <= 16;
}

/* Whether the lanes of x's own vectors line up with those of y. */
static bool lanes_line_up(const cvy_problem *p)
{
    return p->in_channels == p->out_channels && (p->in_channels & (p->in_channels - 1)) == 0;
}

static cvy_depthwise_packing choose_packing(const cvy_problem *p, int64_t lanes)
{
    return (cvy_depthwise_packing){lanes, p->in_channels, cvy_volume(p->kernel),
                                   lanes_line_up(p) ? cvy_min(p->in_channels, lanes) : 1};
}

/* Whether all taps along an axis make one run, which moves two inputs from output to output. */
static bool strides_by_two(const cvy_problem *p, int a)
{
    return p->op == CONVOY_OP_CONV && p->stride[a] == 2 && p->dilation[a] == 1 &&
           (p->kernel[a] == 3 || p->kernel[a] == 5 || p->kernel[a] == 7);
}

/* Taps form a run where they lie as far apart as the microkernel's outputs. */
static void choose_runs(const cvy_problem *p, cvy_depthwise_layout *layout)
{
    const int a = cvy_sliding_axis(layout);
    layout->spacing = layout->run_step = layout->run_stride = 1;
    if (strides_by_two(p, a) &&
        (layout->lanes == CVY_LANES_CHANNELS || (!layout->stage_x && p->stride[CVY_W] == 2))) {
        layout->run_stride = 2;
        return;
    }
    const int64_t step = p->stride[a] * (layout->along_row ? layout->vector : 1);
    const int64_t common = cvy_gcd(step, p->dilation[a]);
    layout->spacing = p->dilation[a] / common;
    layout->run_step = p->op == CONVOY_OP_TRANSPOSED ? 1 : step / common;
    const int64_t outputs = cvy_steps(p->out[a], cvy_phase_count(p, a));
    const int64_t worthwhile = layout->outputs / 2 + 1;
    if (layout->run_step >= p->kernel[a] ||
        (layout->spacing > 1 && (layout->along_row || outputs < worthwhile * layout->spacing))) {
        layout->spacing = 1;
        layout->run_step = p->kernel[a];
    }
}

static double ring_floats(const cvy_problem *p, const cvy_tile_size *tile,
                          cvy_depthwise_layout *layout)
{
    const int64_t lanes = layout->vector, stride = p->stride[CVY_W];
    const int64_t phase = cvy_steps(cvy_reach(p, CVY_W, tile->axis[CVY_W]), stride) + lanes + 1;
    layout->ring_planes =
        cvy_min(cvy_reach(p, CVY_D, 1), cvy_max(cvy_inputs_along(p, tile, CVY_D), 1));
    const double rows = (double)(cvy_inputs_along(p, tile, CVY_H) * stride);
    const int64_t guard = cvy_min(p->pad[CVY_W], phase) + lanes;
    return (double)(layout->ring_planes * p->in_channels) * (rows * (double)phase + (double)guard) +
           (double)lanes;
}

/* Returns the floats of scratch, which may be beyond all limits. */
static double lay_out_scratch(const cvy_problem *p, const cvy_tile_size *tile,
                              cvy_depthwise_layout *layout)
{
    const cvy_depthwise_packing *packing = &layout->packing;
    const bool by_channel = layout->lanes == CVY_LANES_CHANNELS;
    const int64_t width =
        by_channel ? cvy_round_up(tile->channels, packing->lanes) : tile->channels;
    const int64_t across = cvy_sliding_axis(layout) == CVY_W ? CVY_H : CVY_W;
    const int64_t lines = p->in_channels * p->kernel[CVY_D] * p->kernel[across];
    double x = 0, extra = 0, floats = 0;
    if (!by_channel) {
        x = layout->stage_x ? ring_floats(p, tile, layout) : 0;
    } else if (layout->spreads) {
        x = cvy_input_pixels(p, tile) * (double)(width * p->in_channels);
        const int64_t groups = width / p->out_channels + 2;
        extra = cvy_input_pixels(p, tile) * (double)(groups * p->in_channels);
    } else if (layout->stage_x) {
        x = cvy_input_pixels(p, tile) * (double)width;
    }
    cvy_reserve_floats(&floats, (double)lines * sizeof(cvy_slide_line) / sizeof(float));
    const double runs = (double)p->kernel[cvy_sliding_axis(layout)] / sizeof(float);
    layout->present_at = cvy_reserve_floats(&floats, runs * sizeof(uint64_t));
    if (!by_channel) {
        layout->runs_at = cvy_reserve_floats(&floats, runs * sizeof(cvy_slide_run));
        layout->offsets_at =
            cvy_reserve_floats(&floats, (double)p->kernel[CVY_W] * sizeof(int64_t) / sizeof(float));
    }
    layout->x_at = cvy_reserve_floats(&floats, x);
    layout->extra_at = cvy_reserve_floats(&floats, extra);
    layout->y_at = cvy_reserve_floats(
        &floats, layout->stage_y ? (double)cvy_volume(tile->axis) * (double)width : 0);
    return floats;
}

static double scratch_bytes(const draft *d, const cvy_tile_size *tile)
{
    cvy_depthwise_layout parts = *d->layout;
    return sizeof(float) * lay_out_scratch(d->p, tile, &parts);
}

static double limit_pressure(const void *context, const cvy_tile_size *tile)
{
    const draft *d = context;
    return scratch_bytes(d, tile) / (double)(d->scratch_limit + 1);
}

static double cache_pressure(const void *context, const cvy_tile_size *tile)
{
    const draft *d = context;
    const cvy_problem *p = d->p;
    const cvy_depthwise_layout *layout = d->layout;
    const double l1 = (double)d->cpu->l1_bytes, l2 = (double)d->cpu->l2_bytes;
    const double scratch = scratch_bytes(d, tile);
    const double reused = layout->stage_x ? 0 : cvy_reused_pixels(p, tile) * sizeof(float);
    if (layout->lanes == CVY_LANES_PIXELS)
        return (scratch + reused * (double)p->in_channels) /
               (!layout->stage_x || p->kernel[CVY_D] * p->in_channels > 1 ? l2 / 4 : 0.75 * l1);
    const double weights = (double)(layout->packing.slots * layout->packing.taps) * sizeof(float);
    const bool transposes = p->x.channel != 1 || p->y.channel != 1;
    const double light_room = p->dtype == CONVOY_F32 ? 1.25 * l1 : l2 / 4;
    /* A pass over the tile costs the shortest filters more than their sums do. */
    const double planar_room = cvy_volume(p->kernel) <= CVY_SHORT_TAPS ? l1 : 4 * l1;
    const double room = transposes                       ? planar_room
                        : layout->stage_x && is_light(p) ? light_room
                                                         : l2 / 2;
    return (scratch + (weights + reused) * (double)tile->channels) / room;
}

static void choose_unit(const cvy_problem *p, cvy_depthwise_layout *layout)
{
    const int64_t lanes = layout->vector;
    cvy_tile_size *unit = &layout->unit;
    *unit = (cvy_tile_size){p->out_channels, {1, 1, cvy_phase_count(p, CVY_W)}};
    if (layout->lanes == CVY_LANES_PIXELS)
        unit->axis[CVY_W] = lanes;
    else if (p->x.channel == 1 || p->y.channel == 1)
        unit->channels = CVY_LINE_FLOATS;
    else
        unit->channels = layout->spreads ? lanes : cvy_max(lanes, p->in_channels);
}

static void choose_tile(const draft *d, cvy_depthwise_layout *layout)
{
    const cvy_problem *p = d->p;
    const int64_t channels = p->groups * p->out_channels;
    const bool by_channel = layout->lanes == CVY_LANES_CHANNELS;
    cvy_tile_size *tile = &layout->tiling.tile, unit = layout->unit;
    *tile = (cvy_tile_size){channels, {p->out[CVY_D], p->out[CVY_H], p->out[CVY_W]}};
    unit.axis[cvy_sliding_axis(layout)] *= layout->outputs * layout->spacing;
    if (!by_channel) {
        unit.axis[CVY_W] *= layout->along_row ? 1 : 16;
        if (layout->stage_y)
            tile->channels = unit.channels;
    } else if (layout->variant == CVY_DEPTHWISE_SHORT && !cvy_outgrows_l2(p, d->cpu)) {
        /* The weights and a window's inputs then stay in L1. */
        tile->channels = cvy_even_part(channels, d->cpu->l1_bytes / 64, unit.channels);
    } else if (!layout->stage_x) {
        unit.channels *= 4;
        if (!is_light(p)) /* so that a block's inputs and weights stay in L1 */
            tile->channels = cvy_even_part(channels, unit.channels, CVY_LINE_FLOATS);
        else if (d->cpu->intel_server && !cvy_outgrows_l2(p, d->cpu) &&
                 p->out[CVY_H] > LEAST_ROWS / 2) /* or the rows that it reuses */
            tile->channels = cvy_even_part(channels, 2 * unit.channels, CVY_LINE_FLOATS);
    } else if (p->x.channel == 1 && p->dtype != CONVOY_F32) {
        unit.channels *= 4; /* conversions want long runs */
    } else if (p->x.channel == 1 && is_light(p)) {
        unit.channels *= 2;
    }
    layout->tiling.channels_inside = by_channel && p->x.channel == 1;
    cvy_fit_tile(p, &unit, 3, cache_pressure, d, tile);
    cvy_fit_tile(p, &layout->unit, 0, limit_pressure, d, tile);
    layout->unit.axis[cvy_sliding_axis(layout)] *= layout->outputs;
}

static bool is_one_row(const cvy_problem *p)
{
    for (int a = CVY_D; a < CVY_W; a++)
        if (p->in[a] * p->out[a] * p->kernel[a] > 1 || p->pad[a] > 0)
            return false;
    return true;
}

static bool reads_in_place(const cvy_problem *p, cvy_lanes lanes)
{
    if (!cvy_lies_along(&p->x, lanes) || p->pad_mode != CONVOY_PAD_ZEROS)
        return false;
    if (lanes == CVY_LANES_CHANNELS)
        return lanes_line_up(p);
    if (is_one_row(p))
        return p->stride[CVY_W] == 1 && p->in_channels == 1;
    return p->stride[CVY_W] == 1 || (p->stride[CVY_W] == 2 && strides_by_two(p, CVY_H));
}

static bool is_short(const cvy_problem *p)
{
    return is_one_row(p) && p->op == CONVOY_OP_CONV && p->in_channels == 1 &&
           p->kernel[CVY_W] <= CVY_SHORT_TAPS;
}

static const cvy_depthwise_kernel *pick_kernel(const cvy_problem *p, cvy_depthwise_variant variant,
                                               convoy_isa isa)
{
    if (variant == CVY_DEPTHWISE_SHORT)
        return CVY_ISA_PICK(cvy_depthwise_short, isa);
    if (variant == CVY_DEPTHWISE_SQUARE)
        return CVY_ISA_PICK(cvy_depthwise_square, isa);
    if (variant <= CVY_DEPTHWISE_STAGED_CHANNELS)
        return CVY_ISA_PICK(cvy_depthwise_channels, isa);
    if (variant == CVY_DEPTHWISE_PIXELS && is_one_row(p))
        return CVY_ISA_PICK(cvy_depthwise_rows, isa);
    return CVY_ISA_PICK(cvy_depthwise_pixels, isa);
}

static bool writes_in_place(const cvy_problem *p, cvy_lanes lanes)
{
    return cvy_lies_along(&p->y, lanes) && cvy_kernels_can_apply(p->epilogue.act) &&
           (!p->epilogue.residual || cvy_lies_along(&p->residual, lanes));
}

/* Whether values after the epilogue need only a transposition or a change of type to become y. */
static bool only_moves(const cvy_problem *p, cvy_lanes lanes)
{
    if (p->epilogue.residual || !cvy_kernels_can_apply(p->epilogue.act))
        return false;
    if (p->dtype == CONVOY_F32)
        return lanes == CVY_LANES_CHANNELS && p->y.axis[CVY_W] == 1;
    return cvy_lies_along(&p->y, lanes);
}

static bool only_clamps(const cvy_problem *p)
{
    return !p->epilogue.residual && cvy_act_clamps(p->epilogue.act);
}

/* Depthwise, on a single plane, with zeros around it. */
static bool is_plain_image(const cvy_problem *p)
{
    return p->in[CVY_D] * p->out[CVY_D] * p->kernel[CVY_D] == 1 && p->pad[CVY_D] == 0 &&
           p->in_channels * p->out_channels == 1 && p->pad_mode == CONVOY_PAD_ZEROS;
}

/* For a kernel that neither slides nor stages, and reads the weights of channels. */
static cvy_depthwise_layout unstaged_layout(const cvy_problem *p, cvy_depthwise_variant variant,
                                            const cvy_depthwise_kernel *kernel, cvy_lanes lanes)
{
    const bool by_channel = lanes == CVY_LANES_CHANNELS;
    return (cvy_depthwise_layout){
        .variant = variant,
        .tiling = {{p->groups, {1, p->out[CVY_H], p->out[CVY_W]}},
                   by_channel,
                   .work = kernel->work},
        .unit = {by_channel ? CVY_LINE_FLOATS : 1, {1, LEAST_ROWS, 2 * CVY_LINE_FLOATS}},
        .packing = choose_packing(p, kernel->lanes),
        .vector = kernel->lanes,
        .outputs = kernel->outputs,
        .lanes = lanes,
        .spacing = 1,
        .run_step = 1,
        .run_stride = 1};
}

static bool doubles(const cvy_problem *p)
{
    for (int a = CVY_H; a <= CVY_W; a++)
        if (cvy_phase_count(p, a) != 2 || p->kernel[a] != CVY_DOUBLING_TAPS || p->dilation[a] != 1)
            return false;
    return is_plain_image(p);
}

static bool lay_out_doubling(const cvy_problem *p, const cvy_cpu *cpu, cvy_depthwise_layout *layout)
{
    const bool by_channel = p->x.axis[CVY_W] != 1;
    const cvy_lanes lanes = by_channel ? CVY_LANES_CHANNELS : CVY_LANES_PIXELS;
    if (!doubles(p) || p->dtype != CONVOY_F32 || !cvy_lies_along(&p->x, lanes) ||
        !writes_in_place(p, lanes))
        return false;
    *layout = unstaged_layout(p, CVY_DEPTHWISE_DOUBLING,
                              CVY_ISA_PICK(cvy_depthwise_doubling, cpu->isa), lanes);
    /* L1 holds the weights of channels, or the rows that columns of pixels go
     * down. */
    const int64_t room = (int64_t)(cpu->l1_bytes / sizeof(float));
    cvy_tile_size *tile = &layout->tiling.tile;
    if (by_channel)
        tile->channels =
            cvy_even_part(p->groups, room / 2 / cvy_volume(p->kernel), CVY_LINE_FLOATS);
    else
        tile->axis[CVY_H] =
            cvy_even_part(p->out[CVY_H], cvy_max(room / p->out[CVY_W], LEAST_ROWS), 2);
    return true;
}

static bool suits_2x2(const cvy_problem *p)
{
    const int64_t taps = p->kernel[CVY_W], stride = p->stride[CVY_W];
    for (int a = CVY_H; a <= CVY_W; a++)
        if (p->kernel[a] != taps || p->stride[a] != stride ||
            stride > (taps == 3 && p->dilation[a] == 1 ? 2 : 1))
            return false;
    return (taps == 3 || taps == 4) && p->op == CONVOY_OP_CONV && is_plain_image(p) &&
           cvy_lies_along(&p->x, CVY_LANES_CHANNELS) && writes_in_place(p, CVY_LANES_CHANNELS);
}

/* Vectors of a whole line have registers enough to slide, and never come back to a line. In f32
 * they need 2x2 output tiles only on Intel servers, whose caches serve lines fastest in order. They
 * also have masks for the last channels. */
static bool lay_out_2x2(const cvy_problem *p, const cvy_cpu *cpu, cvy_depthwise_layout *layout)
{
    const cvy_depthwise_kernel *kernel = CVY_ISA_PICK(cvy_depthwise_2x2, cpu->isa);
    const bool wide = kernel->lanes == CVY_LINE_FLOATS;
    if (!suits_2x2(p) || (wide && !cpu->intel_server && p->dtype == CONVOY_F32) ||
        (p->groups % kernel->lanes != 0 && !wide))
        return false;
    *layout = unstaged_layout(p, CVY_DEPTHWISE_2X2, kernel, CVY_LANES_CHANNELS);
    return true;
}

/* Sliding channels fetch the next row, so they need one. */
static bool prefetches(const cvy_problem *p, const cvy_cpu *cpu, cvy_depthwise_variant variant)
{
    enum { MOST_TAPS = 27 }; /* more leave the hardware time enough */
    if (variant == CVY_DEPTHWISE_SQUARE)
        return cvy_outgrows_l2(p, cpu);
    if (variant == CVY_DEPTHWISE_CHANNELS && is_one_row(p))
        return false;
    return cvy_outgrows_l3(p, cpu) ||
           (cpu->intel_server && cvy_volume(p->kernel) * p->in_channels <= MOST_TAPS &&
            cvy_traffic_bytes(p) > 1.5 * (double)cpu->l2_bytes);
}

bool cvy_depthwise_lay_out(const cvy_problem *p, const cvy_cpu *cpu, cvy_depthwise_variant variant,
                           int64_t scratch_limit, cvy_depthwise_layout *layout)
{
    if (variant == CVY_DEPTHWISE_DOUBLING)
        return lay_out_doubling(p, cpu, layout);
    if (variant == CVY_DEPTHWISE_2X2)
        return lay_out_2x2(p, cpu, layout);
    const bool square = variant == CVY_DEPTHWISE_SQUARE;
    const bool by_channel = variant <= CVY_DEPTHWISE_STAGED_CHANNELS;
    const bool staged =
        variant == CVY_DEPTHWISE_STAGED_CHANNELS || variant == CVY_DEPTHWISE_STAGED_PIXELS;
    const cvy_lanes lanes = by_channel ? CVY_LANES_CHANNELS : CVY_LANES_PIXELS;
    if ((!by_channel && p->op == CONVOY_OP_TRANSPOSED) || (!staged && !reads_in_place(p, lanes)))
        return false;
    const bool along_row = !by_channel && (staged ? p->out[CVY_H] == 1 : is_one_row(p));
    const cvy_depthwise_kernel *kernel =
        pick_kernel(p, variant, by_channel ? cpu->isa : cvy_isa_for_pixels(p, cpu));
    const bool in_place = writes_in_place(p, lanes) && (!square || only_clamps(p)) &&
                          (p->dtype == CONVOY_F32 || kernel->converts);
    if ((variant == CVY_DEPTHWISE_SHORT && !(is_short(p) && in_place)) ||
        (square && !cvy_is_square(p)) || (p->dtype != CONVOY_F32 && !staged && !in_place))
        return false;
    *layout = (cvy_depthwise_layout){.tiling.work = kernel->work,
                                     .packing = choose_packing(p, by_channel ? kernel->lanes : 1),
                                     .vector = kernel->lanes,
                                     .outputs = kernel->outputs,
                                     .lanes = lanes,
                                     .stage_x = staged,
                                     .stage_y = !in_place,
                                     .fuses_epilogue = in_place || only_moves(p, lanes),
                                     .variant = variant,
                                     .prefetch = prefetches(p, cpu, variant),
                                     .spreads = by_channel && !lanes_line_up(p),
                                     .along_row = along_row};
    choose_runs(p, layout);
    choose_unit(p, layout);
    choose_tile(&(draft){p, cpu, layout, scratch_limit}, layout);
    const double floats = lay_out_scratch(p, &layout->tiling.tile, layout);
    if (floats * sizeof(float) > (double)scratch_limit)
        return false;
    layout->scratch_floats = (int64_t)floats;
    return true;
}
