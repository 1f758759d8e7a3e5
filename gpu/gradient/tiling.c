/* The geometry of a tiling: its products, and its stages. */
#include "gpu/gradient/tiling.h"

#include "core/arith.h"
#include "core/element.h"

enum { A = CVY_DW_A, B = CVY_DW_B, INNER = CVY_DW_INNER, AXES = CVY_DW_AXES };
enum { LOADS_IN_FLIGHT_BYTES = 32 << 10 };
enum { TMA_MOST_EXTENT = 256, TMA_MOST_STEP = 8, STAGE_ALIGNMENT = CVY_DW_STAGE_ALIGNMENT };

typedef struct {
    int n, each;
} form;

#define FORM(n, each) {n, each},
static const form forms[] = {CVY_DW_FORMS(FORM){0, 0}},
                  split_forms[] = {CVY_DW_SPLIT_FORMS(FORM){0, 0}};

static const form matrix_forms[] = {CVY_DW_MATRIX_FORMS(FORM){0, 0}};

/* The narrowest form for these columns, with `each` products or else with as many as it can. */
static form form_for(const cvy_dw_setting *setting, int columns, int each)
{
    if (!setting->wgmma) {
        const int strips = cvy_parts(columns, CVY_DW_MMA_STRIP);
        return (form){strips * CVY_DW_MMA_STRIP, (int)cvy_min(each, CVY_DW_MMA_STRIPS / strips)};
    }
    const form *f = setting->parts == 3 ? split_forms : setting->k_major ? matrix_forms : forms;
    while (f->n && f->n < columns)
        f++;
    while (f->n && f->each < each && f[1].n == f->n)
        f++;
    return setting->parts == 3 ? (form){f->n, (int)cvy_min(each, f->each)} : *f;
}

int cvy_dw_most_products(const cvy_dw_setting *setting, int columns)
{
    return form_for(setting, columns, CVY_DW_MOST_PRODUCTS / CVY_DW_CONSUMERS).each;
}

cvy_dw_taps_of_axis cvy_dw_taps_on(const cvy_dw_layer *layer, const cvy_dw_tiling *tiling, int axis)
{
    const int stride = layer->stride[axis], dilation = layer->dilation[axis];
    const int common = stride == 1 || dilation == 1 ? 1 : (int)cvy_gcd(stride, dilation);
    cvy_dw_taps_of_axis t = {.kernel = axis == INNER && tiling->fold ? 1 : layer->kernel[axis],
                             .lows = 1,
                             .shifts = 1,
                             .highs = tiling->tap_products[axis],
                             .tiles = 1,
                             .period = stride / common,
                             .spacing = dilation / common};
    if (t.kernel == 1)
        return t;
    if (axis == tiling->axis[B])
        t.lows = tiling->atoms[B];
    if (axis == tiling->axis[A]) {
        t.lows = axis == tiling->axis[B] ? t.lows : t.period;
        t.shifts = tiling->atoms[A];
        t.shift = t.lows / t.period * t.spacing;
    }
    t.tiles = cvy_parts(t.kernel, t.lows * t.shifts * t.highs);
    t.last = (int)cvy_min(t.lows * t.shifts * (t.highs - 1) + t.lows, t.kernel) - 1;
    return t;
}

/* Shifts of a lengthen the walk. Where b is only zero padding, it is cut short again, so long as
 * one shift still covers all of a for the bias. */
static void find_extent(const cvy_dw_setting *setting, int axis, cvy_dw_products *p)
{
    const cvy_dw_layer *layer = &setting->layer;
    const cvy_dw_taps_of_axis *t = &p->taps[axis];
    const int size = (int)layer->tensor[A].size[axis], stride = layer->stride[axis];
    p->extent[axis] = size + (t->shifts - 1) * t->shift;
    if (t->shift == 0 || layer->pad_mode != CONVOY_PAD_ZEROS)
        return;
    const int reach =
        ((t->tiles - 1) * t->lows * t->shifts * t->highs + t->last) * layer->dilation[axis];
    const int first = cvy_parts((int)cvy_max(layer->pad[axis] - reach, 0), stride);
    const int end = (int)cvy_min(p->extent[axis],
                                 (layer->tensor[B].size[axis] - 1 + layer->pad[axis]) / stride + 1);
    const int bias_shift = cvy_parts(first, t->shift) * t->shift;
    if (first >= end || (cvy_dw_fuses_bias(setting) && bias_shift + size > end))
        return;
    p->first[axis] = first;
    p->extent[axis] = end - first;
    p->bias_shift = bias_shift;
}

static void divide_channels(const cvy_dw_layer *layer, const cvy_dw_tiling *tiling,
                            cvy_dw_products *p)
{
    const int groups = (int)layer->groups;
    p->tile_groups = tiling->groups ? tiling->groups * tiling->channel_products[A] : 1;
    p->group_tiles = cvy_parts(groups, p->tile_groups);
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const int width = tiling->width[o];
        p->channels[o] =
            (int)layer->tensor[o].channels * (o == B && tiling->fold ? layer->kernel[INNER] : 1);
        p->blocks[o] = tiling->channel_products[tiling->groups ? A : o] *
                       (o == B && !tiling->axis[B] ? tiling->atoms[B] : 1);
        p->pitch[o] = tiling->groups ? tiling->groups * p->channels[o] : width;
        p->channel_tiles[o] = cvy_parts(p->channels[o], p->blocks[o] * width);
        const int used = tiling->groups ? (p->blocks[o] - 1) * width + p->pitch[o] : p->channels[o];
        p->slots[o] = (int)cvy_min(p->blocks[o] * width, (used + 7) & ~7);
    }
}

bool cvy_dw_find_products(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                          cvy_dw_products *p)
{
    *p = (cvy_dw_products){.count = tiling->channel_products[A] * tiling->channel_products[B]};
    divide_channels(&setting->layer, tiling, p);
    int64_t inner_tiles = p->channel_tiles[B];
    for (int a = 0; a < AXES; a++) {
        p->taps[a] = cvy_dw_taps_on(&setting->layer, tiling, a);
        p->count *= p->taps[a].highs * (a == tiling->axis[B] ? 1 : p->taps[a].lows);
        inner_tiles *= p->taps[a].tiles;
        find_extent(setting, a, p);
    }
    const int each = cvy_parts(p->count, CVY_DW_CONSUMERS);
    const form f = form_for(setting, tiling->atoms[B] * tiling->width[B], each);
    p->n = f.n;
    p->each = f.each;
    p->inner_tiles = (int)inner_tiles;
    p->tiles = inner_tiles * p->channel_tiles[A] * p->group_tiles;
    for (int o = 0; o < CVY_DW_OPERANDS; o++)
        p->loader[o] = cvy_dw_loader_for(setting, tiling, p, o, 16, setting->wgmma);
    /* Taps of the innermost axis lie evenly only in one copy, or in one row of several copies. */
    const cvy_dw_taps_of_axis *t = &p->taps[INNER];
    const bool even = tiling->axis[B] != INNER || t->period == 1 || t->period % t->lows == 0 ||
                      (t->lows < t->period && t->highs == 1);
    return even && f.each >= each && p->blocks[A] * tiling->width[A] <= CVY_DW_MOST_SLOTS &&
           p->blocks[B] * tiling->width[B] <= CVY_DW_MOST_SLOTS && p->tiles <= INT32_MAX &&
           inner_tiles * cvy_dw_tile_bytes(p) <= (int64_t)setting->room;
}

int cvy_dw_launch_tiles(const cvy_dw_setting *setting, const cvy_dw_products *p)
{
    if (p->tiles * cvy_dw_tile_bytes(p) <= (int64_t)setting->room)
        return (int)p->tiles;
    const int64_t most = (int64_t)setting->room / cvy_dw_tile_bytes(p);
    return (int)cvy_even_piece(p->tiles, most, p->inner_tiles);
}

static int copies_of(const cvy_dw_products *p, int operand)
{
    const cvy_dw_taps_of_axis *t = &p->taps[INNER];
    return operand == A ? 1 : (int)cvy_min(t->period, t->last + 1);
}

cvy_dw_loader cvy_dw_loader_for(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                                const cvy_dw_products *p, int operand, int alignment, bool tma)
{
    const cvy_dw_layer *layer = &setting->layer;
    const cvy_dw_tensor *t = &layer->tensor[operand];
    const int vector = setting->parts == 1 ? 8 : 4;
    const bool zeros = operand == A || layer->pad_mode == CONVOY_PAD_ZEROS;
    if (setting->k_major)
        return alignment >= 16 ? CVY_DW_BY_TMA : CVY_DW_BY_PIXELS;
    if (operand == B && tiling->fold)
        return CVY_DW_BY_TABLE;
    if (t->channel_stride == 1 && alignment >= 16 &&
        (tiling->groups ? p->pitch[operand] : p->channels[operand]) % vector == 0 &&
        cvy_dw_comes_in_runs(t, layer->groups, -1, vector)) {
        for (int a = 0; a < AXES; a++)
            tma &= t->size[a] == 1 || t->stride[a] > 0;
        return tma && setting->parts == 1 && zeros ? CVY_DW_BY_TMA : CVY_DW_BY_VECTORS;
    }
    if ((t->channel_stride == 1 && p->slots[operand] > CVY_DW_UNIT / 2) ||
        (p->blocks[operand] > 1 && p->pitch[operand] != tiling->width[operand]))
        return CVY_DW_BY_TABLE;
    const int stride = operand == A ? 1 : layer->stride[INNER];
    const bool whole_line =
        stride == 1 || (layer->dilation[INNER] == 1 && copies_of(p, operand) == stride);
    return setting->parts == 1 && alignment >= 4 && zeros && whole_line &&
                   cvy_dw_comes_in_runs(t, layer->groups, INNER, 2)
               ? CVY_DW_BY_PAIRS
               : CVY_DW_BY_PIXELS;
}

int cvy_dw_line_items(const cvy_dw_region *region, cvy_dw_loader loader)
{
    const int pixels = region->rows[INNER] * region->copies;
    return loader == CVY_DW_BY_PAIRS ? (pixels + 1 + !region->starts_even) / 2 : pixels;
}

int cvy_dw_runs(const cvy_dw_region *region, cvy_dw_loader loader)
{
    return loader == CVY_DW_BY_TMA
               ? 0
               : cvy_parts(region->lines * cvy_dw_line_items(region, loader), CVY_DW_UNIT);
}

int cvy_dw_fixed_bytes(const cvy_dw_stage *stage, int runs)
{
    return CVY_DW_CONTROL_BYTES + runs * CVY_DW_UNIT * CVY_DW_ITEM_BYTES + stage->spare_bytes;
}

/* The L1 cache has what shared memory leaves, and every load in flight needs a line of it. */
static int roomy_bytes(const cvy_gpu *gpu)
{
    return gpu->shared_per_block - LOADS_IN_FLIGHT_BYTES;
}

int cvy_dw_stages_beside(const cvy_dw_setting *setting, const cvy_dw_stage *stage, int runs)
{
    const int fixed = cvy_dw_fixed_bytes(stage, runs);
    const int most = (setting->gpu->shared_per_block - fixed) / stage->bytes;
    const int roomy = (roomy_bytes(setting->gpu) - fixed) / stage->bytes;
    if (runs == 0)
        return (int)cvy_min(most, CVY_DW_MOST_STAGES);
    return (int)cvy_min(most, cvy_clamp(roomy, setting->parts == 3 ? 2 : 3, 4));
}

/* Along the outer axes, b keeps only the lines that some position's tap meets. */
static void span_b(const cvy_dw_layer *layer, const cvy_dw_taps_of_axis *t, int axis, int box,
                   cvy_dw_region *r)
{
    const int stride = layer->stride[axis], dilation = layer->dilation[axis];
    if (axis == INNER || t->last == 0) {
        r->step[axis] = stride;
        r->tap_rows[axis] = t->spacing;
        r->rows[axis] = box + t->last / t->period * t->spacing;
    } else if (box == 1) {
        r->step[axis] = dilation;
        r->rows[axis] = t->last + 1;
    } else {
        r->step[axis] = stride / t->period;
        r->position_rows[axis] = t->period;
        r->tap_rows[axis] = t->spacing;
        r->rows[axis] = (box - 1) * t->period + t->last * t->spacing + 1;
    }
}

static bool find_region(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                        const cvy_dw_products *p, int operand, cvy_dw_region *r)
{
    enum { MOST_ROWS = 1 << 14 };
    *r = (cvy_dw_region){.step = {1, 1, 1, 1},
                         .position_rows = {1, 1, 1, 1},
                         .tap_rows = {1, 1, 1, 1},
                         .copies = copies_of(p, operand),
                         .loader = p->loader[operand]};
    int64_t rows = 1;
    for (int a = 0; a < AXES; a++) {
        if (operand == A)
            r->rows[a] = tiling->box[a] + (p->taps[a].shifts - 1) * p->taps[a].shift;
        else
            span_b(&setting->layer, &p->taps[a], a, tiling->box[a], r);
        r->step[a] = r->rows[a] > 1 ? r->step[a] : 1;
        r->lines = (int)rows;
        if ((rows *= r->rows[a]) * r->copies > MOST_ROWS ||
            r->rows[a] * r->step[a] + r->copies * setting->layer.dilation[a] * (r->copies > 1) >
                CVY_DW_MOST_SPAN)
            return false;
        if (r->loader == CVY_DW_BY_TMA &&
            (r->step[a] > TMA_MOST_STEP || r->rows[a] * r->step[a] > TMA_MOST_EXTENT))
            r->loader = CVY_DW_BY_VECTORS;
    }
    const cvy_dw_taps_of_axis *t = &p->taps[INNER];
    const int before = operand == A ? (t->shifts - 1) * t->shift : setting->layer.pad[INNER];
    r->starts_even =
        (p->first[INNER] * (operand == A ? 1 : setting->layer.stride[INNER]) - before) % 2 == 0 &&
        (operand == A || t->tiles == 1);
    r->copy_bytes = tiling->width[operand] *
                    (setting->k_major ? CVY_DW_MATRIX_ROW_BYTES : 2 * (int)((rows + 7) & ~7));
    return true;
}

/* The atoms that fill a product up are computed and dropped. They read beyond their operand. */
static int64_t overrun_bytes(const cvy_dw_tiling *tiling, const cvy_dw_products *p, int operand,
                             const cvy_dw_region *r)
{
    const int width = tiling->width[operand], axis = tiling->axis[operand];
    const int atoms = cvy_parts(operand == A ? CVY_DW_M : p->n, width);
    if (tiling->atoms[operand] == 1)
        return 0; /* all atoms are that one */
    int64_t apart = operand == A ? p->taps[axis].shift : r->tap_rows[axis];
    for (int a = axis + 1; a < AXES; a++)
        apart *= r->rows[a];
    const cvy_dw_taps_of_axis *t = &p->taps[axis];
    apart = axis ? apart * 2 * width : r->copies * r->copy_bytes;
    if (operand == B && axis == INNER && t->period > 1)
        apart = r->copy_bytes;
    const int beyond = operand == B && axis
                           ? t->lows * t->shifts * (t->highs - 1) + atoms - 1 - t->last
                           : atoms - tiling->atoms[operand];
    return beyond * apart;
}

bool cvy_dw_find_stage(const cvy_dw_setting *setting, const cvy_dw_tiling *tiling,
                       const cvy_dw_products *p, cvy_dw_stage *stage)
{
    int positions = 1, bytes[CVY_DW_OPERANDS];
    int64_t boxes = 1, overrun[CVY_DW_OPERANDS];
    stage->paired_axis = -1;
    for (int a = 0; a < AXES; a++) {
        positions *= tiling->box[a];
        boxes *= cvy_parts(p->extent[a], tiling->box[a]);
        if (tiling->box[a] % (a == INNER ? CVY_DW_K : 2) == 0)
            stage->paired_axis = a;
    }
    stage->steps =
        setting->k_major ? CVY_DW_MATRIX_ROW_BYTES / (2 * CVY_DW_K) : positions / CVY_DW_K;
    stage->boxes = (int)boxes;
    if (stage->paired_axis < 0 || stage->steps > CVY_DW_MOST_STEPS || boxes > INT32_MAX / 2)
        return false;
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const cvy_dw_region *r = &stage->region[o];
        if (!find_region(setting, tiling, p, o, &stage->region[o]))
            return false;
        bytes[o] =
            (p->blocks[o] * r->copies * r->copy_bytes + STAGE_ALIGNMENT - 1) & -STAGE_ALIGNMENT;
        overrun[o] = overrun_bytes(tiling, p, o, r);
    }
    stage->part_bytes = bytes[A] + bytes[B];
    stage->bytes = setting->parts * stage->part_bytes +
                   (setting->parts == 2 && cvy_dw_fuses_bias(setting) ? bytes[A] : 0);
    stage->spare_bytes =
        (int)cvy_min(cvy_max(overrun[A] - bytes[B], overrun[B]), setting->gpu->shared_per_block);
    /* A misaligned tensor needs an item for each pixel, and must still leave two stages. */
    int runs = 0, most_runs = 0;
    for (const cvy_dw_region *r = stage->region; r < stage->region + CVY_DW_OPERANDS; r++) {
        runs += cvy_dw_runs(r, r->loader);
        most_runs += cvy_dw_runs(r, CVY_DW_BY_PIXELS);
    }
    stage->stages = cvy_dw_stages_beside(setting, stage, most_runs) < 2
                        ? 0
                        : cvy_dw_stages_beside(setting, stage, runs);
    stage->crowds_l1 = runs > 0 && cvy_dw_fixed_bytes(stage, runs) + stage->stages * stage->bytes >
                                       roomy_bytes(setting->gpu);
    return true;
}
