/* Derives a tiling from a choice: the flat run, the stages, and the rings in shared memory. */
#include "gpu/halo/tiling.h"

#include "core/arith.h"

enum {
    MOST_MOMENT_BYTES = 32 << 20,
    SWIZZLE_ROWS = 8,
    STAGE_ALIGNMENT = 1024, /* the period of the widest swizzle */
    BUFFER_SLACK = 128,     /* an epilogue warp reads 32 sums, even where a position has fewer */
    MOST_SLOTS = 4096,
    MOST_POSITIONS = INT32_MAX - (1 << 20), /* leaves room for the last tile's overhang */
    LARGEST_PIECE_BYTES = 24 << 10,
    MOST_UNPROMOTED_STEPS = 9, /* of split products: more, and truncation shows in their error */
    /* Limits of TMA's im2col mode. */
    LONGEST_COPY = 1024,
    LARGEST_COPY_STRIDE = 8,
    CORNER_BITS = 16,              /* shared by the axes */
    SMALLEST_MAP_BYTES = 128 << 10 /* some drivers encode a smaller tensor wrongly */
};

static int round_up(int a, int multiple)
{
    return cvy_parts(a, multiple) * multiple;
}

static int inner_taps_of(int taps, bool inner)
{
    if (!inner)
        return 1;
    int count = (int)cvy_min(taps, CVY_HALO_MAX_STEPS);
    while (taps % count != 0)
        count--;
    return count;
}

/* With `share`, a line's trailing zeros are the next line's leading zeros. */
static cvy_halo_cut cut_line(const cvy_halo_line *line, int inner_taps, int lead, bool share)
{
    const int reach = lead + (inner_taps - 1) * line->dilation, pad = line->pad + lead;
    cvy_halo_cut cut = {inner_taps, (int)cvy_min(line->stride, reach + 1), reach / line->stride, 0,
                        lead};
    cut.period = line->positions + cut.halo;
    if (share && line->stride == 1 && inner_taps == line->taps)
        cut.period -= (int)cvy_clamp(cvy_min(pad, cut.period - pad - line->in), 0, cut.halo);
    return cut;
}

double cvy_halo_run_length(const cvy_halo_layer *layer, cvy_halo_inner inner)
{
    const cvy_halo_line *h = &layer->line[CVY_H], *w = &layer->line[CVY_W];
    const bool zeros = layer->problem.pad_mode == CONVOY_PAD_ZEROS;
    const double planes = (double)layer->problem.batch * layer->line[CVY_D].positions;
    const int height = cut_line(h, inner == CVY_INNER_HW ? h->taps : 1, 0, zeros).period;
    const int width = cut_line(w, inner == CVY_INNER_NONE ? 1 : w->taps, 0, zeros).period;
    return ((planes - 1) * height + h->positions - 1) * width + w->positions;
}

static bool cut_axes(const cvy_halo_layer *layer, cvy_halo_tiling *t)
{
    const cvy_halo_choice *c = &t->choice;
    const cvy_halo_line *h = &layer->line[CVY_H], *w = &layer->line[CVY_W];
    const bool zeros = layer->problem.pad_mode == CONVOY_PAD_ZEROS;
    const int inner_w = inner_taps_of(w->taps, c->inner >= CVY_INNER_W);
    const int inner_h = c->inner == CVY_INNER_HW ? h->taps : 1;
    if (inner_h > 1 && (inner_w < w->taps || inner_h * inner_w > CVY_HALO_MAX_STEPS))
        return false;
    t->inner_taps = inner_h * inner_w;

    t->loader = c->tma ? CVY_HALO_TMA : layer->loader;
    if (t->loader == CVY_HALO_PAIRS && (inner_w < w->taps || (w->stride > 1 && w->taps == 1)))
        t->loader = CVY_HALO_ELEMENTS;
    const bool pairs = t->loader == CVY_HALO_PAIRS;
    cvy_halo_cut *cut = &t->cut[CVY_W];
    t->cut[CVY_D] = cut_line(&layer->line[CVY_D], 1, 0, false);
    t->cut[CVY_H] = cut_line(h, inner_h, 0, zeros);
    *cut = cut_line(w, inner_w, pairs ? w->pad & 1 : 0, zeros && c->bands == 1);

    /* Pairs are two W phases, or else two positions: then every line must start at an even one. */
    const int multiple = pairs && w->stride == 1 ? 2 : 1;
    if (pairs && w->stride > 1)
        cut->phases = round_up(cut->phases, 2);
    t->band_width = w->positions;
    if (c->bands > 1) {
        t->band_width = round_up(cvy_parts(w->positions, c->bands), multiple);
        cut->period = t->band_width + cut->halo;
    }
    cut->period = round_up(cut->period, multiple);

    const int64_t span = t->tile_positions + (int64_t)t->cut[CVY_H].halo * cut->period + cut->halo;
    if (span > MOST_SLOTS || span * t->cut[CVY_H].phases > MOST_SLOTS / cut->phases)
        return false;
    t->span = round_up((int)span, multiple);
    t->slots = t->span * t->cut[CVY_H].phases * cut->phases;
    return true;
}

static bool offsets_fit(const cvy_problem *p, int images)
{
    const int64_t more = images - 1;
    return cvy_max(more * p->x.image + cvy_halo_reach(&p->x, p->in),
                   cvy_max(more * p->y.image + cvy_halo_reach(&p->y, p->out),
                           more * p->residual.image + cvy_halo_reach(&p->residual, p->out))) <=
           INT32_MAX;
}

/* The most that one image meets. */
static int tiles_of_image(const cvy_halo_tiling *t)
{
    const bool straddles = t->image_period % t->tile_positions != 0;
    return (int)cvy_min(cvy_parts(t->image_period, t->tile_positions) + straddles, t->tiles);
}

size_t cvy_halo_moment_bytes(const cvy_halo_layer *layer, const cvy_halo_tiling *tiling)
{
    const cvy_problem *p = &layer->problem;
    return (size_t)(p->batch * p->groups * p->out_channels * layer->phases) *
           (size_t)tiling->moment_parts * sizeof(cvy_partial_moments);
}

/* Images that are kept apart each start a tile, which sees no other. That keeps offsets within 32
 * bits. A scaled tile follows its largest value, so it needs this for the same bits in any batch.
 * So does a prologue with factors for each image, since a producer holds one set. */
static bool count_items(const cvy_halo_layer *layer, const cvy_gpu *gpu, cvy_halo_tiling *t)
{
    const cvy_problem *p = &layer->problem;
    const int pitch = t->cut[CVY_W].period, rows = t->cut[CVY_H].period;
    const double period = (double)pitch * rows * t->choice.bands * t->cut[CVY_D].period;
    if (period > MOST_POSITIONS)
        return false;
    const int spanned = (int)cvy_min(p->batch, t->span / (int)period + 2);
    const bool apart = (t->choice.invariant && layer->scaled) ||
                       (p->batch > 1 && p->prologue.image_stride != 0) || !offsets_fit(p, spanned);
    if ((period + t->tile_positions * apart) * (double)p->batch > MOST_POSITIONS ||
        (apart && t->choice.tma))
        return false;
    t->image_period = round_up((int)period, apart ? t->tile_positions : 1);
    t->images_per_tile = apart ? 1 : spanned;

    const int unused = (rows - layer->line[CVY_H].positions + 1) * pitch - t->band_width;
    const int used = (int)(p->batch - 1) * t->image_period + (int)period - unused;
    t->row_tiles = cvy_parts(layer->rows, t->tile_rows);
    t->tiles = cvy_parts(used, t->tile_positions);
    const int64_t items = t->tiles * p->groups * t->row_tiles * t->choice.splits;
    if (items > MOST_POSITIONS)
        return false;
    t->items = (int)items;
    t->blocks = t->choice.splits > 1 ? t->items : (int)cvy_min(items, gpu->multiprocessors);
    t->moment_parts = p->statistics ? tiles_of_image(t) * t->choice.splits : 0;
    return cvy_halo_moment_bytes(layer, t) <= MOST_MOMENT_BYTES;
}

static bool count_stages(const cvy_halo_layer *layer, cvy_halo_tiling *t)
{
    const cvy_halo_choice *c = &t->choice;
    t->stage_channel_steps = c->slot_bytes / CVY_HALO_STEP_BYTES / layer->planes;
    if (t->stage_channel_steps == 0 || t->stage_channel_steps * t->inner_taps > CVY_HALO_MAX_STEPS)
        return false;
    t->stages_per_tap = cvy_parts(layer->channel_steps, t->stage_channel_steps);
    t->stages = layer->taps / t->inner_taps * t->stages_per_tap;
    t->stages_per_split = cvy_parts(t->stages, c->splits);
    t->phase_bytes = round_up(t->span, SWIZZLE_ROWS) * c->slot_bytes;
    t->stage_bytes =
        round_up(t->phase_bytes * t->cut[CVY_H].phases * t->cut[CVY_W].phases, STAGE_ALIGNMENT);
    return t->stages_per_split * (c->splits - 1) < t->stages;
}

void cvy_halo_box(const cvy_halo_line *line, const cvy_halo_cut *cut, int *lower, int *upper)
{
    *lower = -line->pad;
    *upper = (cut->period - 1) * line->stride + 1 - line->pad - line->in;
}

static bool is_flat(const cvy_halo_line *line)
{
    return line->in == 1 && line->positions == 1 && line->taps == 1 && line->pad == 0;
}

/* TMA fills with zeros only outside the tensor, so a group must end where a stage does. */
static bool suits_tma(const cvy_halo_layer *layer, cvy_halo_tiling *t)
{
    const cvy_problem *p = &layer->problem;
    const int64_t bytes =
        p->batch * p->groups * p->in_channels * cvy_volume(p->in) * layer->element_bytes;
    if (layer->scaled || layer->prologue || layer->loader != CVY_HALO_VECTORS ||
        p->pad_mode != CONVOY_PAD_ZEROS || t->choice.bands > 1 || t->choice.invariant ||
        t->span > LONGEST_COPY || bytes < SMALLEST_MAP_BYTES || (p->batch > 1 && p->x.image == 0) ||
        (p->groups > 1 && p->in_channels * layer->element_bytes % t->choice.slot_bytes != 0))
        return false;

    const int axes = !is_flat(&layer->line[CVY_D]) ? 3 : !is_flat(&layer->line[CVY_H]) ? 2 : 1;
    const int limit = 1 << (CORNER_BITS / axes - 1);
    t->map_dims = axes + 2;
    for (int a = CVY_AXES - axes; a < CVY_AXES; a++) {
        const cvy_halo_line *line = &layer->line[a];
        int lower, upper;
        cvy_halo_box(line, &t->cut[a], &lower, &upper);
        const int shift = (line->taps - t->cut[a].inner_taps) * line->dilation + t->cut[a].phases;
        if (line->stride > LARGEST_COPY_STRIDE || cvy_min(lower, upper) < -limit ||
            cvy_max(lower, upper) >= limit || shift > 2 * limit ||
            (line->in > 1 && p->x.axis[a] == 0))
            return false;
    }
    return true;
}

/* Even pieces of at most `most` steps: some channel steps at all inner taps, or one at some. */
static void cut_pieces(cvy_halo_tiling *t, int channel_steps, int most)
{
    t->piece_taps = cvy_parts(t->inner_taps, cvy_parts(t->inner_taps, most));
    t->piece_channel_steps =
        cvy_parts(channel_steps, cvy_parts(channel_steps, (int)cvy_max(most / t->inner_taps, 1)));
    t->piece_steps = t->piece_taps * t->piece_channel_steps;
    t->piece_bytes = t->piece_steps * t->tile_rows * CVY_HALO_STEP_BYTES;
}

static int count_pieces(const cvy_halo_layer *layer, const cvy_halo_tiling *t)
{
    const int whole = t->stages_per_tap - 1;
    const int last_steps = layer->channel_steps - whole * t->stage_channel_steps;
    const int per_tap = whole * cvy_parts(t->stage_channel_steps, t->piece_channel_steps) +
                        cvy_parts(last_steps, t->piece_channel_steps);
    return t->stages / t->stages_per_tap * per_tap * cvy_parts(t->inner_taps, t->piece_taps) *
           layer->planes;
}

/* Weights stay if a block always gets the same rows, and they leave room for enough stages. */
static bool keep_weights(const cvy_halo_layer *layer, cvy_halo_tiling *t, int room, int stages)
{
    const int64_t kinds = t->row_tiles * layer->problem.groups;
    if (t->choice.splits > 1 || t->items == t->blocks || kinds > t->blocks)
        return false;
    const int blocks = t->blocks - t->blocks % (int)kinds, pieces = t->pieces;
    if (pieces > CVY_HALO_MAX_PIECES || pieces * t->piece_bytes + stages * t->stage_bytes > room ||
        cvy_parts(t->items, blocks) * 31 > cvy_parts(t->items, t->blocks) * 32)
        return false;
    t->blocks = blocks;
    t->weight_ring = pieces;
    return true;
}

/* Rings start as short as can work. The one that looks fewer steps ahead then grows. */
static bool size_rings(const cvy_halo_layer *layer, cvy_halo_tiling *t, int room)
{
    const bool split = layer->math == CVY_HALO_SPLIT;
    const int steps = (int)cvy_min(t->stage_channel_steps, layer->channel_steps) * t->inner_taps;
    const int step_bytes = t->tile_rows * CVY_HALO_STEP_BYTES;
    const bool alone = t->items == t->blocks && !t->choice.invariant;
    const int most_stages =
        (int)cvy_min(alone ? t->stages_per_split : INT32_MAX, CVY_HALO_MAX_STAGES);
    t->pixel_ring = (int)cvy_min(2, most_stages);
    t->weight_ring = 3;

    const int left = room - t->pixel_ring * t->stage_bytes;
    const int most = split ? (int)cvy_min(left / (3 * step_bytes), MOST_UNPROMOTED_STEPS)
                           : (int)cvy_min(cvy_min(left / 4, LARGEST_PIECE_BYTES) / step_bytes,
                                          CVY_HALO_MAX_STEPS);
    if (most < 1)
        return false;
    cut_pieces(t, steps / t->inner_taps, most);
    t->pieces = count_pieces(layer, t);
    t->weights_stay = keep_weights(layer, t, room, t->choice.tma ? 3 : 2);

    room -= t->pixel_ring * t->stage_bytes + t->weight_ring * t->piece_bytes;
    for (;;) {
        const bool pixels = t->pixel_ring < most_stages && t->stage_bytes <= room;
        const bool weights =
            !t->weights_stay && t->weight_ring < CVY_HALO_MAX_PIECES && t->piece_bytes <= room;
        const int weights_ahead = (t->weight_ring - layer->planes) * t->piece_steps / layer->planes;
        if (weights && (!pixels || weights_ahead < (t->pixel_ring - 1) * steps)) {
            t->weight_ring++;
            room -= t->piece_bytes;
        } else if (pixels) {
            t->pixel_ring++;
            room -= t->stage_bytes;
        } else {
            return true;
        }
    }
}

/* A block with one item has no use for its rings once the sums are done, so its epilogue buffer
 * overlays them. */
static bool lay_out(const cvy_halo_layer *layer, const cvy_gpu *gpu, cvy_halo_tiling *t)
{
    const int buffer_bytes =
        t->tile_positions * (t->tile_rows + CVY_HALO_BUFFER_PADDING) * (int)sizeof(float) +
        BUFFER_SLACK;
    t->buffer_overlays_rings = t->items == t->blocks && !t->choice.invariant;
    t->table_at = round_up(sizeof(cvy_halo_control), 16);
    t->buffer_at = round_up(t->table_at + t->slots * (int)sizeof(cvy_halo_entry), 128);
    t->pixels_at =
        round_up(t->buffer_at + (t->buffer_overlays_rings ? 0 : buffer_bytes), STAGE_ALIGNMENT);
    if (!size_rings(layer, t, gpu->shared_per_block - t->pixels_at))
        return false;
    t->weights_at = t->pixels_at + t->pixel_ring * t->stage_bytes;
    t->shared_bytes =
        (int)cvy_max(t->weights_at + t->weight_ring * t->piece_bytes, t->buffer_at + buffer_bytes);
    return t->shared_bytes <= gpu->shared_per_block;
}

static bool assign_helpers(cvy_halo_tiling *t)
{
    const cvy_halo_choice *c = &t->choice;
    t->epilogue_warps = CVY_HALO_HELPERS - c->tma - c->producers;
    return c->tma == (c->producers == 0) && t->epilogue_warps >= !t->buffer_overlays_rings;
}

static cvy_halo_storer storer_of(const cvy_halo_layer *layer, const cvy_halo_tiling *t)
{
    const bool pairs_fit = layer->line[CVY_W].up == 1
                               ? (t->cut[CVY_W].period | t->band_width) % 2 == 0
                               : t->tile_rows % (2 * layer->granule) == 0;
    return layer->storer == CVY_HALO_BY_PAIR && !pairs_fit ? CVY_HALO_BY_PIXEL : layer->storer;
}

bool cvy_halo_tile(const cvy_halo_layer *layer, const cvy_gpu *gpu, const cvy_halo_choice *choice,
                   cvy_halo_tiling *tiling)
{
    tiling->choice = *choice;
    tiling->tile_rows = choice->rows * (choice->side_by_side ? CVY_HALO_CONSUMERS : 1);
    tiling->tile_positions = choice->positions * (choice->side_by_side ? 1 : CVY_HALO_CONSUMERS);
    tiling->map_dims = 0;
    if (!cut_axes(layer, tiling))
        return false;
    tiling->storer = storer_of(layer, tiling);
    return (!choice->tma || suits_tma(layer, tiling)) && count_stages(layer, tiling) &&
           count_items(layer, gpu, tiling) && lay_out(layer, gpu, tiling) && assign_helpers(tiling);
}
