/* Cuts a problem into blocks that fit the caches, and lays out a worker's scratch. */
#include <assert.h>

#include "core/arith.h"
#include "cpu/direct/scheme.h"

enum {
    MOST_BLOCK_M = 1024,  /* of a block */
    FIRST_CHANNELS = 128, /* of a block that keeps sums, before it grows */
    X_AHEAD_FLOATS = 2048,
    STATISTICS_WORKERS = 16, /* in place of the real ones, which must not change its parts */
    FEW_PIXELS = 256,
    LONG_SUM = 48,
    SMALL_K = 64,
    LONG_ROW = 256,
    SQUARE_ROW = 32, /* dot products do little with each input, so their halo matters more */
    ROW_COST = 24    /* starting a row costs about as much as copying this many floats */
};

static int64_t extent(const cvy_scheme *s, int axis)
{
    return axis == CVY_N ? s->problem.batch : s->largest.axis[axis].outputs;
}

static bool keeps_sums(const cvy_scheme *s)
{
    return !s->fused ||
           cvy_chunk_steps(&s->chunk) < s->problem.in_channels * cvy_part_taps(&s->largest);
}

/* Returns the floats that the sums take. */
static int64_t lay_out_sums(cvy_scheme *s)
{
    const int64_t lanes = s->tiles->lanes;
    cvy_sums_layout *sums = &s->sums;
    const bool along_pixels = s->method.along_pixels;
    const cvy_packing *packing = &s->method.packing;
    sums->phase = cvy_round_up(s->out_channels, packing->stacked || packing->lanes ? 1 : lanes);
    int64_t size = along_pixels ? 1 : sums->phase * s->phases;
    for (int a = CVY_W; a >= CVY_D; a--) {
        sums->axis[a] = size;
        size *= s->outputs[a];
        if (along_pixels && (a != CVY_W || !s->method.style.joined_rows))
            size = cvy_round_up(size, lanes);
    }
    sums->axis[CVY_N] = size;
    size *= s->outputs[CVY_N];
    sums->channel = along_pixels ? size : 1;
    sums->count = along_pixels ? size * s->out_channels : size;
    return packing->lanes ? cvy_round_up(sums->count, lanes) * lanes : sums->count;
}

static int64_t block_m(const cvy_scheme *s)
{
    const int64_t width = s->method.along_pixels ? cvy_ceil_div(s->outputs[CVY_W], s->tiles->lanes)
                                                 : s->outputs[CVY_W];
    return width * s->outputs[CVY_H] * s->outputs[CVY_D] * s->outputs[CVY_N];
}

/* Lays out the sums and the scratch. A vector may be read past the window and the sums. */
static bool fits(cvy_scheme *s)
{
    const int64_t m = block_m(s), sums = lay_out_sums(s), bytes = sizeof(float);
    const int64_t window =
        cvy_window_staged(&s->largest, s->outputs, &s->chunk, s->method.style).floats;
    cvy_scratch_map *map = &s->map;
    map->offsets = m * (int64_t)sizeof(cvy_m_row);
    map->window = cvy_round_up(map->offsets + cvy_chunk_steps(&s->chunk) * bytes, CVY_LINE_BYTES);
    map->sums = cvy_round_up(map->window + window * bytes, CVY_LINE_BYTES) + CVY_LINE_BYTES;
    map->ahead = map->sums +
                 (keeps_sums(s) ? cvy_round_up(sums * bytes, CVY_LINE_BYTES) + CVY_LINE_BYTES : 0);
    map->end = map->ahead + s->method.scratch_bytes / 8;
    return m <= MOST_BLOCK_M * (cvy_wants_large_blocks(s, &s->method) ? 5 : 1) &&
           map->end <= s->method.scratch_bytes;
}

static int64_t grain(const cvy_scheme *s, int axis)
{
    if (axis != CVY_W)
        return 1;
    if (s->method.along_pixels)
        return s->tiles->lanes * (extent(s, CVY_H) == 1 ? s->mr : 1);
    return extent(s, CVY_H) == 1 ? s->mr : 1;
}

/* Whole rows where they are short, and enough of them to pay for reading the weights. */
static void start_outputs(cvy_scheme *s)
{
    int64_t pixels = s->method.style.planar ? 256 : 96;
    const int64_t width = extent(s, CVY_W);
    const int64_t row = s->method.packing.lanes ? SQUARE_ROW : LONG_ROW;
    s->outputs[CVY_W] =
        cvy_even_piece(width, extent(s, CVY_H) == 1 ? pixels : row, grain(s, CVY_W));
    pixels = cvy_ceil_div(pixels, s->outputs[CVY_W]);
    static const int outer[] = {CVY_H, CVY_D, CVY_N};
    for (int i = 0; i < CVY_COUNT(outer); i++) {
        s->outputs[outer[i]] = cvy_min(extent(s, outer[i]), pixels);
        pixels = cvy_ceil_div(pixels, s->outputs[outer[i]]);
    }
}

static bool halve_outputs(cvy_scheme *s, bool in_grains)
{
    static const int outer_first[] = {CVY_N, CVY_D, CVY_H, CVY_W};
    for (int i = 0; i < CVY_BOX_AXES; i++) {
        const int a = outer_first[i];
        const int64_t least = in_grains ? grain(s, a) : 1;
        if (s->outputs[a] > least) {
            s->outputs[a] = cvy_round_up(cvy_ceil_div(s->outputs[a], 2), least);
            return true;
        }
    }
    return false;
}

static bool halve_channels(cvy_scheme *s)
{
    const cvy_packing *packing = &s->method.packing;
    if (packing->stacked || s->out_channels <= packing->panel)
        return false;
    s->out_channels = cvy_round_up(cvy_ceil_div(s->out_channels, 2), packing->panel);
    return true;
}

static bool halve_chunk(cvy_scheme *s, int64_t least_steps)
{
    const int64_t steps = cvy_chunk_steps(&s->chunk);
    if (steps / 2 < least_steps)
        return false;
    s->chunk = cvy_chunk_of_steps(s, steps / 2);
    return cvy_chunk_steps(&s->chunk) < steps;
}

/* Halves the chunk, the channels or the outputs, whichever costs least, until a block fits. */
static void shrink_to_fit(cvy_scheme *s)
{
    enum { GOOD_STEPS = 128, GOOD_CHANNELS = 64 };
    /* Without a halo, a smaller block costs less than keeping its sums between chunks. */
    const int64_t good_steps = cvy_part_taps(&s->largest) == 1 ? 4 * GOOD_STEPS : GOOD_STEPS;
    while (!fits(s)) {
        const bool sums_weigh = s->map.ahead - s->map.sums > s->map.sums;
        if (sums_weigh ? s->out_channels > GOOD_CHANNELS && halve_channels(s)
                       : halve_chunk(s, good_steps))
            continue;
        if (halve_outputs(s, true) || (sums_weigh ? halve_channels(s) : halve_chunk(s, 1)))
            continue;
        if (sums_weigh && s->phases > 1 && !s->method.packing.stacked)
            s->phases = 1;
        else if (!halve_outputs(s, false) && !halve_chunk(s, 1))
            break;
    }
    assert(fits(s));
}

/* Inputs read for each output, along one axis of a block. */
static double halo_ratio(const cvy_scheme *s, int axis, int64_t outputs)
{
    if (axis == CVY_N)
        return 1;
    const int64_t taps = s->chunk.taps[axis], stride = s->largest.stride[axis];
    const int64_t span = (outputs - 1) * stride + (taps - 1) * s->largest.axis[axis].dilation + 1;
    const int64_t inputs = cvy_min(span, outputs * taps);
    const bool short_rows_cost = axis == CVY_W && !s->method.packing.lanes;
    return (double)(inputs + (short_rows_cost ? ROW_COST : 0)) / (double)outputs;
}

static void count_blocks(cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    s->blocks[CVY_AT_N] = cvy_ceil_div(p->batch, s->outputs[CVY_N]);
    s->blocks[CVY_AT_GROUP] = p->groups;
    s->blocks[CVY_AT_CHANNEL] = cvy_ceil_div(s->channels, s->out_channels);
    for (int a = 0; a < CVY_AXES; a++) {
        s->blocks[CVY_AT_D + a] = cvy_ceil_div(extent(s, a), s->outputs[a]);
        s->blocks[CVY_AT_PHASE_D + a] = cvy_min(cvy_y_step(p, a), p->out[a]);
    }
    if (s->phases > 1)
        s->blocks[CVY_AT_PHASE_W] = 1;
}

int64_t cvy_block_count(const cvy_scheme *s)
{
    int64_t count = 1;
    for (int i = 0; i < CVY_BLOCK_COUNTERS; i++)
        count *= s->blocks[i];
    return count;
}

int64_t cvy_statistics_parts(const cvy_scheme *s)
{
    int64_t parts = s->problem.batch;
    for (int i = CVY_AT_D; i <= CVY_AT_PHASE_W; i++)
        parts *= s->blocks[i];
    return parts;
}

double cvy_staged_floats(const cvy_scheme *s)
{
    const double chunks = (double)(s->problem.in_channels * cvy_part_taps(&s->largest)) /
                          (double)cvy_max(cvy_chunk_steps(&s->chunk), 1) * (double)s->phases;
    const int64_t sharing = chunks > 1 ? 1 : s->blocks[CVY_AT_CHANNEL];
    return chunks * (double)cvy_block_count(s) / (double)sharing *
           (double)cvy_window_staged(&s->largest, s->outputs, &s->chunk, s->method.style).floats;
}

/* Doubles the axis that spares the most staging, for as long as one can grow. */
static void grow_outputs(cvy_scheme *s)
{
    static const int inner_first[] = {CVY_W, CVY_H, CVY_D, CVY_N};
    bool stuck[CVY_BOX_AXES] = {false};
    for (;;) {
        int best = -1;
        double best_gain = 0;
        for (int i = 0; i < CVY_BOX_AXES; i++) {
            const int a = inner_first[i];
            if (stuck[a] || s->outputs[a] == extent(s, a))
                continue;
            double gain = halo_ratio(s, a, s->outputs[a]) / halo_ratio(s, a, 2 * s->outputs[a]);
            gain = a == CVY_W && s->method.style.joined_rows ? 1e9 : gain;
            if (gain > best_gain) {
                best = a;
                best_gain = gain;
            }
        }
        if (best < 0)
            return;
        const int64_t before = s->outputs[best];
        s->outputs[best] = cvy_min(2 * before, extent(s, best));
        stuck[best] = !fits(s);
        if (stuck[best])
            s->outputs[best] = before;
    }
}

static void grow_channels(cvy_scheme *s)
{
    const int64_t all = s->channels, panel = s->method.packing.panel;
    while (s->out_channels < all) {
        const int64_t before = s->out_channels;
        s->out_channels = cvy_even_piece(all, 2 * before, panel);
        if (!fits(s) || s->out_channels == before) {
            s->out_channels = before;
            return;
        }
    }
}

/* A block that ends in part of a vector must stage some of its inputs. Blocks of a long row that is
 * otherwise read in place leave that part a short block of its own. */
static void shorten_ragged_block(cvy_scheme *s)
{
    const int64_t lanes = s->tiles->lanes, width = extent(s, CVY_W);
    if (s->method.along_pixels && s->method.in_place && cvy_part_taps(&s->largest) == 1 &&
        cvy_spares_ragged_rows(&s->problem) && width % lanes != 0 &&
        s->outputs[CVY_W] >= CVY_LONG_ROW_VECTORS * lanes)
        s->outputs[CVY_W] = width / lanes / cvy_ceil_div(width, s->outputs[CVY_W]) * lanes;
}

static void even_out(cvy_scheme *s)
{
    for (int a = 0; a < CVY_BOX_AXES; a++)
        if (s->outputs[a] >= grain(s, a))
            s->outputs[a] = cvy_even_piece(extent(s, a), s->outputs[a], grain(s, a));
    if (s->outputs[CVY_W] < extent(s, CVY_W) && s->method.style.joined_rows)
        s->outputs[CVY_H] = 1;
    count_blocks(s);
}

/* Halves the channels where the weights outweigh the inputs, and otherwise the outermost axis. */
static bool halve_block(cvy_scheme *s)
{
    const int64_t pixels = cvy_volume(s->outputs) * s->outputs[CVY_N];
    const bool weights_weigh = s->out_channels * cvy_part_taps(&s->largest) > 2 * pixels;
    return (weights_weigh && halve_channels(s)) || halve_outputs(s, true) || halve_channels(s);
}

static void split_among(cvy_scheme *s, int workers)
{
    enum { BLOCKS_PER_WORKER = 8 };
    for (;;) {
        even_out(s);
        const int64_t blocks = cvy_block_count(s);
        if (blocks % workers == 0 || blocks >= BLOCKS_PER_WORKER * workers || !halve_block(s))
            return;
    }
}

/* Where the weights of a chunk stay in L2, M is cut into bands that fit L1. */
static int64_t band_m(const cvy_scheme *s, const cvy_cpu *cpu)
{
    const int64_t steps = cvy_chunk_steps(&s->chunk);
    const bool weights_stay =
        s->method.style.planar
            ? s->out_channels * steps * (int64_t)sizeof(float) <= cpu->l2_bytes / 2
            : !s->weights_are_far;
    /* A short sum along pixels is bound by its stores, which want long runs in few planes. So is
     * one that writes many more planes than it reads, where y does not stay in L3. */
    const int64_t y = cvy_dense_bytes(&s->problem, s->problem.out_channels, s->problem.out);
    const bool stores_bind = steps < 24 || (y > cpu->l3_bytes / 4 && 3 * steps <= s->out_channels);
    if (!weights_stay || (s->method.along_pixels && stores_bind))
        return 0;
    if (s->small_k && !s->method.along_pixels) /* each of its tiles takes all panels */
        return MOST_BLOCK_M;
    const int64_t tile_bytes = (s->map.sums - s->map.window) * s->mr / block_m(s) + 1;
    int64_t tiles = cpu->l1_bytes / 2 / tile_bytes;
    /* Along channels, a short band also keeps the stores to a far y close together. */
    if (s->fused && s->y_is_far && !s->streams && !s->method.along_pixels)
        tiles = cvy_min(tiles,
                        3 * cpu->l1_bytes / 2 / (s->mr * s->out_channels * (int64_t)sizeof(float)));
    return cvy_max(1, tiles) * s->mr;
}

/* Whether each tile writes whole lines of y. */
static bool fills_lines(const cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    int64_t floats = p->out_channels | s->method.packing.panel | p->y.image;
    for (int a = 0; a < CVY_AXES; a++)
        floats |= p->y.axis[a];
    return s->fused && !s->method.along_pixels && p->dtype == CONVOY_F32 &&
           floats % CVY_LINE_FLOATS == 0;
}

static void weigh_tensors(cvy_scheme *s, const cvy_cpu *cpu)
{
    const cvy_problem *p = &s->problem;
    const int64_t x = cvy_dense_bytes(p, p->in_channels, p->in);
    const int64_t y = cvy_dense_bytes(p, p->out_channels, p->out);
    const int64_t share = cpu->l3_bytes / cvy_max(1, cpu->l3_cores);
    /* From a large L3, the hardware prefetches whole pixels or planes faster than a list of lines
     * can. An Intel server's L3 is too slow for that with AVX-512. */
    const bool narrow_points = s->method.along_pixels && cvy_part_taps(&s->largest) == 1 &&
                               s->tiles->lanes < CVY_LINE_FLOATS;
    const bool streamed =
        s->method.in_place &&
        (p->x.channel == 1 || p->out_channels < 2 * CVY_LINE_FLOATS || narrow_points);
    s->x_is_far = cpu->intel_server && s->tiles->lanes == CVY_LINE_FLOATS
                      ? x > cpu->l2_bytes
                      : x > cvy_max(2 * cpu->l2_bytes, streamed ? share / 2 : 0);
    s->x_ahead = 0;
    if (s->method.packing.lanes && s->method.in_place && cvy_part_taps(&s->largest) == 1) {
        s->x_ahead = x > cpu->l2_bytes ? X_AHEAD_FLOATS : 0;
        s->x_is_far = false;
    }
    /* One line of each pixel crowds into a few sets of the cache, and would be gone when needed. */
    if (cvy_wants_large_blocks(s, &s->method) && p->x.channel == 1)
        s->x_is_far = false;
    if (cvy_skims_planes(s, cpu))
        s->x_is_far = false;
    s->y_is_far = y * (1 + p->epilogue.residual) > cpu->l2_bytes;
    /* In a network, other layers push the weights out of L2 between runs. Few pixels then leave
     * the first pass over them a large share of the time. */
    const bool few_pixels = p->batch * cvy_volume(p->out) <= FEW_PIXELS;
    s->weights_are_far =
        (int64_t)cvy_packed_bytes(p) > (few_pixels ? cpu->l1_bytes : cpu->l2_bytes / 2);
    /* After a short sum, non-temporal stores of parts of lines are slower than plain ones. */
    const bool keeps_up = s->tiles->lanes == CVY_LINE_FLOATS ||
                          p->in_channels * cvy_part_taps(&s->largest) >= LONG_SUM;
    s->streams = y > cpu->l3_bytes / 2 && !p->epilogue.residual && !p->statistics && keeps_up &&
                 fills_lines(s);
}

static bool has_small_k(const cvy_scheme *s)
{
    const cvy_problem *p = &s->problem;
    /* Longer sums gain less than they would lose by not fetching x. */
    const bool wide_or_far = s->tiles->lanes == CVY_LINE_FLOATS || s->x_is_far;
    return !keeps_sums(s) && cvy_chunk_steps(&s->chunk) <= (wide_or_far ? 1 : 4) * SMALL_K &&
           !s->streams && !s->weights_are_far && p->dtype == CONVOY_F32 && !p->epilogue.residual &&
           cvy_act_clamps(p->epilogue.act);
}

void cvy_scheme_block(cvy_scheme *s, const cvy_cpu *cpu, int workers)
{
    const cvy_problem *p = &s->problem;
    const cvy_method *method = &s->method;
    weigh_tensors(s, cpu);
    s->phases = s->fused || method->along_pixels ? 1 : cvy_y_step(p, CVY_W);
    s->out_channels = keeps_sums(s) && !method->packing.stacked
                          ? cvy_even_piece(s->channels, FIRST_CHANNELS, method->packing.panel)
                          : s->channels;
    start_outputs(s);
    shrink_to_fit(s);
    grow_outputs(s);
    even_out(s);
    grow_channels(s);
    split_among(s, p->statistics ? STATISTICS_WORKERS : workers);
    shorten_ragged_block(s);
    count_blocks(s);
    fits(s);
    s->small_k = has_small_k(s);
    s->x_is_far &= !s->small_k;
    s->band = band_m(s, cpu);
}
