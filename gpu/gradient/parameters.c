/* Where each product finds its operands in a stage, and where each weight's sums then lie. */
#include "gpu/gradient/parameters.h"

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/join.h"

enum { A = CVY_DW_A, B = CVY_DW_B, INNER = CVY_DW_INNER, AXES = CVY_DW_AXES };

/* A running sum of this many terms errs by less than rounding its operands to f16 would. */
enum { MOST_CHUNK = 8192 };

static int chunk_boxes(const cvy_dw_design *d)
{
    const int boxes = cvy_parts(d->stage.boxes, d->tiling.slices);
    if (!d->setting.wgmma || d->setting.parts == 3)
        return 1;
    return (int)cvy_even_piece(boxes, MOST_CHUNK / (CVY_DW_K * d->stage.steps), 1);
}

int cvy_dw_chunk(const cvy_dw_design *d)
{
    return chunk_boxes(d) * CVY_DW_K * d->stage.steps;
}

/* Between neighbouring rows of a region along an axis. */
static uint32_t row_pitch(const cvy_dw_design *d, int operand, int axis)
{
    uint32_t bytes = 2 * (uint32_t)d->tiling.width[operand];
    for (int a = axis + 1; a < AXES; a++)
        bytes *= (uint32_t)d->stage.region[operand].rows[a];
    return bytes;
}

static uint32_t position_bytes(const cvy_dw_design *d, int operand, int axis)
{
    return row_pitch(d, operand, axis) * (uint32_t)d->stage.region[operand].position_rows[axis];
}

static uint32_t block_bytes(const cvy_dw_design *d, int operand)
{
    return (uint32_t)(d->stage.region[operand].copies * d->stage.region[operand].copy_bytes);
}

static uint32_t tap_bytes(const cvy_dw_design *d, int axis, int tap)
{
    const cvy_dw_region *r = &d->stage.region[B];
    const int period = axis == INNER ? d->products.taps[axis].period : 1;
    return (uint32_t)(tap % period * r->copy_bytes) +
           (uint32_t)(tap / period * r->tap_rows[axis]) * row_pitch(d, B, axis);
}

static uint32_t atom_bytes(const cvy_dw_design *d, int operand)
{
    const int axis = d->tiling.axis[operand];
    if (d->tiling.atoms[operand] == 1)
        return 0;
    if (operand == A)
        return (uint32_t)d->products.taps[axis].shift * row_pitch(d, A, axis);
    return axis ? tap_bytes(d, axis, 1) : block_bytes(d, B);
}

static void fill_operand(const cvy_dw_design *d, int operand, cvy_dw_operand *of)
{
    const cvy_dw_layer *layer = &d->setting.layer;
    const cvy_dw_tensor *tensor = &layer->tensor[operand];
    const cvy_dw_products *p = &d->products;
    const cvy_dw_region *r = &d->stage.region[operand];
    const int width = d->tiling.width[operand], paired = d->stage.paired_axis;
    const bool fold = operand == B && d->tiling.fold;
    *of = (cvy_dw_operand){
        .channels_last = tensor->channel_stride == 1 && p->slots[operand] > CVY_DW_UNIT / 2,
        .pad_mode = operand == A ? CONVOY_PAD_ZEROS : layer->pad_mode,
        .channel_stride = (uint32_t)tensor->channel_stride,
        .fold = cvy_divider_of(fold ? layer->kernel[INNER] : 1),
        .channels = (int)layer->groups * p->channels[operand],
        .slots = p->slots[operand],
        .blocks = p->blocks[operand],
        .width_bits = __builtin_ctz((unsigned)width),
        .pitch = p->pitch[operand],
        .group_pitch = p->tile_groups * p->channels[operand],
        .tile_pitch = p->blocks[operand] * width,
        .copies = cvy_divider_of(r->copies),
        .copy_step = layer->dilation[INNER],
        .channel_units = cvy_divider_of(cvy_parts(p->slots[operand], CVY_DW_UNIT)),
        .lines = r->lines,
        .start = operand == A ? 0
                              : (uint32_t)cvy_round_up(p->blocks[A] * (int64_t)block_bytes(d, A),
                                                       CVY_DW_STAGE_ALIGNMENT),
        .copy_bytes = (uint32_t)r->copy_bytes,
        .block_bytes = block_bytes(d, operand),
        .atom_bytes = atom_bytes(d, operand),
        .half_bytes = position_bytes(d, operand, paired) * (paired == INNER ? CVY_DW_K / 2 : 1),
    };
    for (int a = 0; a < AXES; a++) {
        const cvy_dw_taps_of_axis *t = &p->taps[a];
        const int stride = operand == A ? 1 : layer->stride[a];
        of->size[a] = (int)tensor->size[a];
        of->stride[a] = (uint32_t)tensor->stride[a];
        of->first[a] =
            p->first[a] * stride - (operand == A ? (t->shifts - 1) * t->shift : layer->pad[a]);
        of->advance[a] = d->tiling.box[a] * stride;
        of->tap_advance[a] = operand == A ? 0 : t->lows * t->shifts * t->highs * layer->dilation[a];
        of->step[a] = r->step[a];
        of->rows[a] = cvy_divider_of(r->rows[a]);
    }
}

static void fill_steps(const cvy_dw_design *d, cvy_dw_offsets *steps)
{
    for (int s = 0; s < d->stage.steps; s++) {
        uint32_t bytes[CVY_DW_OPERANDS] = {0};
        for (int a = INNER, rest = s; a >= 0; a--) {
            const int grain = (a == INNER ? CVY_DW_K / 2 : 1) * (a == d->stage.paired_axis ? 2 : 1);
            const int count = d->tiling.box[a] / grain;
            for (int o = 0; o < CVY_DW_OPERANDS; o++)
                bytes[o] += (uint32_t)(rest % count * grain) * position_bytes(d, o, a);
            rest /= count;
        }
        if (d->setting.k_major)
            bytes[A] = bytes[B] = (uint32_t)s * 2 * CVY_DW_K;
        steps[s] = (cvy_dw_offsets){bytes[A] / 16, bytes[B] / 16};
    }
}

/* Products count through the taps, innermost axis first, then b's channel blocks, then a's. */
static cvy_dw_offsets product_offsets(const cvy_dw_design *d, int rest)
{
    const cvy_dw_tiling *tiling = &d->tiling;
    uint32_t b = 0;
    for (int a = INNER; a > 0; a--) {
        const cvy_dw_taps_of_axis *t = &d->products.taps[a];
        const int lows = a == tiling->axis[B] ? 1 : t->lows;
        const int tap = rest % lows + rest / lows % t->highs * t->lows * t->shifts;
        b += tap_bytes(d, a, (int)cvy_min(tap, t->last));
        rest /= lows * t->highs;
    }
    const int a_block = rest / tiling->channel_products[B];
    const int b_block = tiling->groups ? a_block
                                       : rest % tiling->channel_products[B] *
                                             (tiling->axis[B] ? 1 : tiling->atoms[B]);
    return (cvy_dw_offsets){(uint32_t)a_block * block_bytes(d, A) / 16,
                            (b + (uint32_t)b_block * block_bytes(d, B)) / 16};
}

/* The reverse of that order, and of the tiles'. a's shifts lie in a product last first. */
static void fill_digits(const cvy_dw_design *d, cvy_dw_join_run *join)
{
    const cvy_dw_tiling *tiling = &d->tiling;
    const cvy_dw_products *p = &d->products;
    const uint32_t a_atom = (uint32_t)tiling->width[A] * CVY_DW_ROW,
                   b_atom = (uint32_t)tiling->width[B];
    uint32_t product = CVY_DW_M * CVY_DW_ROW, tile = product * (uint32_t)p->count;
    join->origin = (uint32_t)(tiling->atoms[A] - 1) * a_atom;
    for (int a = INNER; a >= 0; a--) {
        const cvy_dw_taps_of_axis *t = &p->taps[a];
        const uint32_t low = a == tiling->axis[B] ? b_atom : product;
        product *= a == tiling->axis[B] ? 1 : (uint32_t)t->lows;
        join->tap[a] = cvy_dw_digits_of((int[]){t->lows, t->shifts, t->highs},
                                        (uint32_t[]){low, -a_atom, product, tile});
        product *= (uint32_t)t->highs;
        tile *= (uint32_t)t->tiles;
    }
    join->c = cvy_dw_digits_of((int[]){tiling->width[B], tiling->axis[B] ? 1 : tiling->atoms[B],
                                       tiling->channel_products[B]},
                               (uint32_t[]){1, b_atom, product, tile});
    product *= (uint32_t)tiling->channel_products[B];
    tile *= (uint32_t)p->channel_tiles[B];
    join->k = cvy_dw_digits_of((int[]){tiling->width[A], tiling->channel_products[A], 1},
                               (uint32_t[]){CVY_DW_ROW, product, 0, tile});
    tile *= (uint32_t)p->channel_tiles[A];
    const uint32_t diagonal = (uint32_t)(p->channels[A] * CVY_DW_ROW + p->channels[B]);
    const int in_atom = tiling->groups ? tiling->groups : 1;
    join->group = cvy_dw_digits_of((int[]){in_atom, p->tile_groups / in_atom, 1},
                                   (uint32_t[]){diagonal, product, 0, tile});
}

static cvy_dw_walk walk_of(const cvy_dw_design *d)
{
    const cvy_dw_products *p = &d->products;
    cvy_dw_walk walk = {.count = d->stage.boxes,
                        .per_slice = cvy_parts(d->stage.boxes, d->tiling.slices),
                        .shift_axis = d->tiling.axis[A],
                        .shift = p->taps[d->tiling.axis[A]].shift,
                        .bias_shift = p->bias_shift};
    for (int a = 0; a < AXES; a++) {
        walk.boxes[a] = cvy_divider_of(cvy_parts(p->extent[a], d->tiling.box[a]));
        walk.box[a] = cvy_divider_of(d->tiling.box[a]);
        walk.first[a] = p->first[a];
    }
    return walk;
}

void cvy_dw_fill_parameters(const cvy_dw_design *d, cvy_dw_product_run *run, cvy_dw_join_run *join)
{
    const cvy_dw_products *p = &d->products;
    const int shift_axis = d->tiling.axis[A];
    const cvy_dw_taps_of_axis *shifts = &p->taps[shift_axis];
    *run = (cvy_dw_product_run){
        .walk = walk_of(d),
        .n = p->n,
        .products = p->count,
        .each = p->each,
        .steps = d->stage.steps,
        .chunk_boxes = chunk_boxes(d),
        .part_bytes = (uint32_t)d->stage.part_bytes,
        .stage_bytes = (uint32_t)d->stage.bytes,
        .bias_offset = (uint32_t)((shifts->shifts - 1) * shifts->shift - p->bias_shift) *
                       row_pitch(d, A, shift_axis),
    };
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        fill_operand(d, o, &run->operand[o]);
        run->channel_tiles[o] = cvy_divider_of(p->channel_tiles[o]);
    }
    for (int a = 0; a < AXES; a++)
        run->tap_tiles[a] = cvy_divider_of(p->taps[a].tiles);
    for (int i = 0; i < p->count; i++)
        run->product[i] = product_offsets(d, i);
    fill_steps(d, run->step);

    *join = (cvy_dw_join_run){.layer = d->setting.layer,
                              .slices = d->tiling.slices,
                              .fold = (int)run->operand[B].fold.value,
                              .n = p->n,
                              .walk = run->walk};
    fill_digits(d, join);
}

static convoy_status encode_map(const cvy_dw_design *d, const cvy_device *device,
                                cvy_dw_operand *of, cvy_reason *why)
{
    const int width = 1 << of->width_bits,
              channel = d->setting.k_major; /* its place among the axes */
    const uint64_t element = (uint64_t)cvy_element_bytes(d->setting.layer.dtype);
    cvy_tensor_map_shape shape = {.dtype = d->setting.layer.dtype,
                                  .dims = 1 + AXES,
                                  .swizzle_bytes = width > 8 ? 2 * width : 0,
                                  .base = of->data,
                                  .round_to_tf32 = d->setting.layer.dtype == CONVOY_F32};
    for (int a = -1; a < AXES; a++) {
        const int place = a < 0 ? channel : a == INNER ? !channel : AXES - a;
        shape.size[place] = (uint64_t)(a < 0 ? of->channels : of->size[a]);
        shape.step[place] = a < 0 ? 1 : (uint32_t)of->step[a];
        shape.box[place] = a < 0 ? (uint32_t)width : of->rows[a].value * shape.step[place];
        if (place > 0)
            shape.stride_bytes[place - 1] =
                shape.size[place] > 1 ? element * (a < 0 ? of->channel_stride : of->stride[a]) : 16;
    }
    return device->driver->encode_map(device, &shape, &of->map, why);
}

convoy_status cvy_dw_bind_operand(const cvy_dw_design *d, int operand, const void *data,
                                  const cvy_device *device, cvy_dw_product_run *run,
                                  cvy_reason *why)
{
    cvy_dw_operand *of = &run->operand[operand];
    const cvy_dw_region *r = &d->stage.region[operand];
    const int alignment = 1 << __builtin_ctzll((uintptr_t)data | 16);
    of->data = data;
    of->loader = alignment == 16 ? r->loader
                                 : cvy_dw_loader_for(&d->setting, &d->tiling, &d->products, operand,
                                                     alignment, false);
    if (of->loader == CVY_DW_BY_TMA) {
        const int pixels = of->blocks * r->copies * r->lines * r->rows[INNER];
        run->tma_bytes += (uint32_t)(pixels * cvy_element_bytes(d->setting.layer.dtype))
                          << of->width_bits;
        return encode_map(d, device, of, why);
    }
    of->line_items = cvy_divider_of(cvy_dw_line_items(r, of->loader));
    of->runs = cvy_dw_runs(r, of->loader);
    return CONVOY_OK;
}

uint32_t cvy_dw_divide_shared(const cvy_dw_design *d, cvy_dw_product_run *run)
{
    const int runs = run->operand[A].runs + run->operand[B].runs;
    run->operand[B].first_item = run->operand[A].runs * CVY_DW_UNIT;
    run->stages = cvy_dw_stages_beside(&d->setting, &d->stage, runs);
    run->stage_offset = (uint32_t)(cvy_dw_fixed_bytes(&d->stage, runs) - d->stage.spare_bytes);
    return (uint32_t)(cvy_dw_fixed_bytes(&d->stage, runs) + run->stages * d->stage.bytes);
}
