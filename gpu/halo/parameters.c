/* From a layer and its tiling to what the kernels read. */
#include "gpu/halo/parameters.h"

#include <string.h>

#include "core/arith.h"

enum {
    WARP = 32,
    CHUNK_BYTES = 16,
    LONGEST_RUN_SHIFT = 7,
    LANE_SHIFT = 5,
    MOST_PHASE_SHIFT = 3,
    MOST_UNEVEN_PERCENT = 125, /* of an even share of rounds, for the busiest epilogue warp */
    SPARE_PRODUCERS = 4        /* that replace TMA for a misaligned x */
};

/* An axis of size 1 may have any stride, which no offset uses. */
static cvy_halo_strides strides_of(const cvy_strides *s)
{
    return (cvy_halo_strides){
        s->image, (int)s->channel, {(int)s->axis[CVY_D], (int)s->axis[CVY_H], (int)s->axis[CVY_W]}};
}

static cvy_halo_rows rows_of(const cvy_halo_layer *layer)
{
    return (cvy_halo_rows){layer->rows, cvy_divider_of(layer->granule),
                           cvy_divider_of(layer->granules)};
}

static cvy_halo_axis axis_of(const cvy_halo_line *line, const cvy_halo_cut *cut)
{
    return (cvy_halo_axis){
        .in = line->in,
        .out = line->out,
        .stride = line->stride,
        .outer_step = cut->inner_taps * line->dilation,
        .pad = line->pad + cut->lead,
        .crop = line->crop,
        .period = cvy_divider_of(cut->period),
        .outer_taps = cvy_divider_of(line->taps / cut->inner_taps),
        .phases = cvy_divider_of(cut->phases),
        .up = cvy_divider_of(line->up),
    };
}

static void fill_taps(const cvy_halo_layer *layer, cvy_halo_taps taps[CVY_AXES])
{
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_halo_line *line = &layer->line[a];
        taps[a] = (cvy_halo_taps){
            .count = cvy_divider_of(line->taps),
            .dilation = cvy_divider_of(layer->problem.dilation[a]),
            .up = cvy_divider_of(line->up),
            .kernel = (int)layer->problem.kernel[a],
            .input_step = line->dilation,
            .pad = line->pad,
            .origin = line->origin,
            .per_tap = line->per_tap,
            .per_phase = line->per_phase,
        };
    }
}

static void fill_step_offsets(const cvy_halo_layer *layer, const cvy_halo_tiling *t,
                              uint32_t *offset)
{
    const cvy_halo_line *h = &layer->line[CVY_H], *w = &layer->line[CVY_W];
    const cvy_halo_cut *cut = &t->cut[CVY_W];
    for (int tap = 0; tap < t->inner_taps; tap++) {
        const int dy = tap / cut->inner_taps * h->dilation;
        const int dx = tap % cut->inner_taps * w->dilation + cut->lead;
        const int phase = dy % h->stride * cut->phases + dx % w->stride;
        const int position = dy / h->stride * cut->period + dx / w->stride;
        const int bytes = phase * t->phase_bytes + position * t->choice.slot_bytes;
        for (int step = 0; step < t->stage_channel_steps; step++)
            offset[step * t->inner_taps + tap] =
                (uint32_t)(bytes + step * layer->planes * CVY_HALO_STEP_BYTES) / CHUNK_BYTES;
    }
}

static void fill_piece_ends(const cvy_halo_tiling *t, uint8_t *end)
{
    const int steps = t->stage_channel_steps * t->inner_taps;
    for (int first = 0; first < steps; first = end[first]) {
        const int taps = (int)cvy_min(t->piece_taps, t->inner_taps - first % t->inner_taps);
        end[first] = (uint8_t)cvy_min(first + taps * t->piece_channel_steps, steps);
    }
}

static void set_loader(const cvy_halo_layer *layer, cvy_halo_loader loader, int producers,
                       cvy_halo_parameter *k)
{
    const cvy_strides *x = &layer->problem.x;
    const bool one_vector = loader == CVY_HALO_VECTORS && !layer->scaled;
    const int parts = k->stage_channel_steps * (one_vector ? 2 : layer->step_channels / 8);
    k->loader = loader;
    k->producers = producers;
    k->epilogue_warps = CVY_HALO_HELPERS - producers - (loader == CVY_HALO_TMA);
    k->entries = loader == CVY_HALO_PAIRS ? k->slots / 2 : k->slots;
    k->lanes_along_channels = loader == CVY_HALO_VECTORS || x->channel < x->axis[CVY_W];
    k->parts = cvy_divider_of(parts);
    k->entries_per_pass = cvy_divider_of(cvy_max(producers, 1) * WARP / parts);
}

/* A run of channels stays within one granule. By pixel, neighbouring lanes take neighbouring W
 * phases, which keeps their stores contiguous. */
static void set_storer(const cvy_halo_layer *layer, const cvy_halo_tiling *t,
                       cvy_halo_storer storer, cvy_halo_parameter *k)
{
    const bool phased = layer->rows > layer->granule;
    const int common = t->tile_rows | (phased ? layer->granule : 0);
    const int run = (int)cvy_min(__builtin_ctz((unsigned)common),
                                 storer == CVY_HALO_BY_CHANNEL ? LANE_SHIFT : LONGEST_RUN_SHIFT);
    const int pairs = storer == CVY_HALO_BY_PAIR;
    int phase = 0;
    if (cvy_halo_by_pixels(storer) && 1 << run == layer->granule) {
        const int both = layer->line[CVY_W].up | t->tile_rows >> run;
        phase = (int)cvy_min(__builtin_ctz((unsigned)both), MOST_PHASE_SHIFT);
    }
    const int64_t share = 2 * cvy_ceil_div(t->tile_positions / 2, t->choice.splits);
    const int columns = (int)cvy_ceil_div(share << phase, WARP << pairs);
    k->storer = storer;
    k->run_shift = run;
    k->phase_shift = phase;
    k->runs = cvy_divider_of(t->tile_rows >> (run + phase));
    k->round_shift = (int)cvy_max(run + pairs - LANE_SHIFT, 0);
    k->rounds = columns * (int)k->runs.value << k->round_shift;

    /* The parts of a sector of y that two columns share are cheap only if they arrive together. */
    const int epilogue_warps = (int)cvy_max(k->epilogue_warps, 1),
              even = cvy_parts(k->rounds, epilogue_warps);
    const int whole = cvy_parts(columns, epilogue_warps) * (k->rounds / columns);
    k->columns_in_turn = cvy_halo_by_pixels(storer) && 100 * whole <= MOST_UNEVEN_PERCENT * even;
    k->rounds_per_warp = k->columns_in_turn ? whole : even;
}

static void set_items(const cvy_halo_layer *layer, const cvy_halo_tiling *t, cvy_halo_parameter *k)
{
    const cvy_problem *p = &layer->problem;
    for (int a = 0; a < CVY_AXES; a++)
        k->axis[a] = axis_of(&layer->line[a], &t->cut[a]);
    k->image_period = cvy_divider_of(t->image_period);
    k->bands = cvy_divider_of(t->choice.bands);
    k->images = (int)p->batch;
    k->depth = layer->line[CVY_D].positions;
    k->band_width = t->band_width;
    k->images_per_tile = t->images_per_tile;
    k->tiles = t->tiles;
    k->items = t->items;
    k->last_wave = (t->items - 1) / t->blocks * t->blocks;
    k->tile_positions = t->tile_positions;
    k->tile_rows = t->tile_rows;
    k->shape = CVY_HALO_SHAPE_ID(t->choice.rows, t->choice.positions);
    k->side_by_side = t->choice.side_by_side;
    k->splits = cvy_divider_of(t->choice.splits);
    k->row_tiles = cvy_divider_of(t->row_tiles);
    k->groups = cvy_divider_of(p->groups);
    k->rows = rows_of(layer);
    k->in_channels = (int)p->in_channels;
    k->out_channels = (int)p->out_channels;
}

static void set_stages(const cvy_halo_layer *layer, const cvy_halo_tiling *t, cvy_halo_parameter *k)
{
    k->stages = t->stages;
    k->stages_per_split = t->stages_per_split;
    k->channel_steps = layer->channel_steps;
    k->stage_channel_steps = t->stage_channel_steps;
    k->stages_per_tap = cvy_divider_of(t->stages_per_tap);
    k->inner_taps = cvy_divider_of(t->inner_taps);
    k->slots = t->slots;
    k->slot_bytes = t->choice.slot_bytes;
    k->phase_bytes = t->phase_bytes;
    k->stage_bytes = t->stage_bytes;
    k->piece_bytes = t->piece_bytes;
    k->span = cvy_divider_of(t->span);
    k->pixel_ring = t->pixel_ring;
    k->weight_ring = t->weight_ring;
    k->weights_stay = t->weights_stay;
    k->buffer_at = t->buffer_at;
    k->pixels_at = t->pixels_at;
    k->weights_at = t->weights_at;
    k->table_at = t->table_at;
    k->buffer_overlays_rings = t->buffer_overlays_rings;
    k->invariant = t->choice.invariant;
    k->map_dims = t->map_dims;
    fill_step_offsets(layer, t, k->step_offset);
    fill_piece_ends(t, k->piece_end);
}

void cvy_halo_parameter_of(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling,
                           cvy_halo_parameter *parameter)
{
    const cvy_problem *p = &layer->problem;
    memset(parameter, 0, sizeof *parameter);
    parameter->x_strides = strides_of(&p->x);
    parameter->y_strides = strides_of(&p->y);
    parameter->residual_strides = strides_of(&p->residual);
    parameter->pad_mode = p->pad_mode;
    parameter->has_prologue = layer->prologue;
    parameter->repairs = layer->lacks_taps || layer->math == CVY_HALO_TF32;
    parameter->phases = layer->phases;
    parameter->moment_parts = tiling->moment_parts;
    parameter->writes_back = layer->writes_back;
    fill_taps(layer, parameter->taps);
    set_items(layer, tiling, parameter);
    set_stages(layer, tiling, parameter);
    set_loader(layer, tiling->loader, tiling->choice.producers, parameter);
}

/* Describes x so that TMA's im2col walk is the kernel's flat run of positions. */
static cvy_tensor_map_shape x_shape_of(const cvy_halo_layer *layer, const cvy_halo_tiling *t,
                                       const void *x)
{
    const cvy_problem *p = &layer->problem;
    cvy_tensor_map_shape shape = {
        .im2col = true,
        .round_to_tf32 = layer->math == CVY_HALO_TF32,
        .dtype = p->dtype,
        .dims = t->map_dims,
        .swizzle_bytes = t->choice.slot_bytes,
        .base = x,
        .size = {(uint64_t)(p->groups * p->in_channels)},
        .step = {1},
        .box = {(uint32_t)(t->choice.slot_bytes / layer->element_bytes), (uint32_t)t->span},
    };
    uint64_t extent = shape.size[0] * (uint64_t)layer->element_bytes;
    for (int i = 1; i < shape.dims; i++) {
        const bool image = i == shape.dims - 1;
        const int a = image ? 0 : CVY_AXES - i;
        const int64_t size = image ? p->batch : p->in[a],
                      stride = image ? p->x.image : p->x.axis[a];
        shape.size[i] = (uint64_t)size;
        shape.stride_bytes[i - 1] = size > 1 ? (uint64_t)(stride * layer->element_bytes) : extent;
        shape.step[i] = image ? 1 : (uint32_t)layer->line[a].stride;
        extent = shape.size[i] * shape.stride_bytes[i - 1];
        if (!image)
            cvy_halo_box(&layer->line[a], &t->cut[a], &shape.lower[i - 1], &shape.upper[i - 1]);
    }
    return shape;
}

/* The axes are 8 rows' bytes, such groups of rows, inner taps, outer taps, and channel steps. */
static cvy_tensor_map_shape weights_shape_of(const cvy_halo_layer *layer, const cvy_halo_tiling *t,
                                             const void *packed)
{
    enum { GROUP_ROWS = 8, GROUP_BYTES = GROUP_ROWS * CVY_HALO_STEP_BYTES };
    const uint64_t step_bytes = (uint64_t)layer->rows * CVY_HALO_STEP_BYTES;
    return (cvy_tensor_map_shape){
        .dtype = CONVOY_F32,
        .dims = 5,
        .base = (const char *)packed + cvy_halo_scale_bytes(layer),
        .size = {GROUP_BYTES / sizeof(float), layer->rows / GROUP_ROWS, t->inner_taps,
                 layer->taps / t->inner_taps,
                 layer->problem.groups * layer->planes * layer->channel_steps},
        .stride_bytes = {GROUP_BYTES, step_bytes, step_bytes * t->inner_taps,
                         step_bytes * layer->taps},
        .step = {1, 1, 1, 1, 1},
        .box = {GROUP_BYTES / sizeof(float), t->tile_rows / GROUP_ROWS, t->piece_taps, 1,
                t->piece_channel_steps},
    };
}

static bool is_aligned(uintptr_t address, int bytes)
{
    return (address & (uintptr_t)(bytes - 1)) == 0;
}

convoy_status cvy_halo_bind(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling,
                            const cvy_device *device, const cvy_args *args,
                            cvy_halo_parameter *parameter, cvy_reason *why)
{
    parameter->x = args->x;
    parameter->y = args->y;
    parameter->moments = layer->problem.statistics ? args->workspace : NULL;
    parameter->row_scale = args->packed;
    parameter->channel_scale =
        parameter->row_scale + cvy_halo_row_scale_bytes(layer) / sizeof(float);
    parameter->weights = (const char *)args->packed + cvy_halo_scale_bytes(layer);
    parameter->prologue = cvy_gpu_prologue_of(&layer->problem.prologue, args);
    parameter->epilogue = cvy_gpu_epilogue_of(&layer->problem.epilogue, args);

    const int load_bytes =
        tiling->loader == CVY_HALO_PAIRS ? 2 * layer->element_bytes : CHUNK_BYTES;
    if (tiling->loader != CVY_HALO_ELEMENTS && !is_aligned((uintptr_t)args->x, load_bytes))
        set_loader(layer, CVY_HALO_ELEMENTS, (int)cvy_max(parameter->producers, SPARE_PRODUCERS),
                   parameter);
    const uintptr_t outputs = (uintptr_t)args->y | (uintptr_t)args->residual;
    cvy_halo_storer storer = tiling->storer;
    if (storer == CVY_HALO_BY_VECTOR && !is_aligned(outputs, 4 * layer->element_bytes))
        storer = CVY_HALO_BY_CHANNEL;
    if (storer == CVY_HALO_BY_PAIR && !is_aligned(outputs, 2 * layer->element_bytes))
        storer = CVY_HALO_BY_PIXEL;
    set_storer(layer, tiling, storer, parameter);

    cvy_tensor_map_shape shape = weights_shape_of(layer, tiling, args->packed);
    const convoy_status status =
        device->driver->encode_map(device, &shape, &parameter->weights_map, why);
    if (status != CONVOY_OK || parameter->loader != CVY_HALO_TMA)
        return status;
    shape = x_shape_of(layer, tiling, args->x);
    return device->driver->encode_map(device, &shape, &parameter->x_map, why);
}

cvy_halo_pack_parameter cvy_halo_pack_parameter_of(const cvy_halo_layer *layer, const void *w,
                                                   void *packed)
{
    const cvy_problem *p = &layer->problem;
    cvy_halo_pack_parameter parameter = {
        .w = w,
        .weights = (char *)packed + cvy_halo_scale_bytes(layer),
        .row_scale = packed,
        .channel_scale = (float *)packed + cvy_halo_row_scale_bytes(layer) / sizeof(float),
        .strides = p->w,
        .rows = rows_of(layer),
        .groups = (int)p->groups,
        .in_channels = (int)p->in_channels,
        .out_channels = (int)p->out_channels,
        .channel_steps = layer->channel_steps,
        .taps = layer->taps,
    };
    fill_taps(layer, parameter.axis);
    return parameter;
}
