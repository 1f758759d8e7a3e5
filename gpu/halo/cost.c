/* The cost model. A tile takes about as long as the slowest of the things that work on it at once,
 * and a block takes its tiles one after another. Times are in clocks of one multiprocessor. */
#include "gpu/halo/cost.h"

#include <math.h>

#include "core/arith.h"
#include "gpu/halo/rates.h"

enum { GROUP = 16 }; /* multiprocessors that a cluster can span */
enum { WARP = 32, WARPS = CVY_HALO_THREADS / WARP, SHARED_BYTES_PER_CLOCK = 128, M = 64 };

/* The amounts of work in one item. */
typedef struct {
    double stages, steps, pieces, outputs;
    double staged_bytes, input_bytes, weight_bytes, output_bytes;
    double blocks; /* that run at once */
    bool uncached; /* the tensors outgrow the L2 cache */
} work;

static work work_of(const cvy_halo_layer *layer, const cvy_gpu *gpu, const cvy_halo_tiling *t)
{
    const double share = (double)t->stages_per_split / t->stages;
    const double filled =
        (double)layer->channel_steps / (t->stages_per_tap * t->stage_channel_steps);
    const double rows = (double)layer->rows / t->row_tiles;
    work w = {
        .stages = t->stages_per_split,
        .steps = share * layer->channel_steps * layer->taps,
        .pieces = share * t->pieces,
        .outputs = (double)t->tile_rows * t->tile_positions,
        .staged_bytes = (double)t->stages_per_split * t->slots * t->choice.slot_bytes,
        .output_bytes = rows * t->tile_positions * layer->element_bytes,
        .blocks = (double)cvy_min(t->blocks, gpu->multiprocessors),
        .uncached = layer->traffic_bytes > 0.6 * (double)gpu->l2_bytes,
    };
    w.input_bytes = w.staged_bytes * filled * (layer->math == CVY_HALO_SCALED ? 2 : 1);
    w.weight_bytes = t->weights_stay ? 0 : w.steps * rows * CVY_HALO_STEP_BYTES * layer->planes;
    return w;
}

static double fourth(double x)
{
    return x * x * x * x;
}

static double larger(double a, double b)
{
    return a > b ? a : b;
}

/* Of both consumers, for one step. */
static double shared_reads(int rows, int positions)
{
    const int width = rows != M ? M : positions > CVY_HALO_WIDEST ? positions / 2 : positions;
    const double n = rows == M ? width : rows, instructions = (double)positions / width;
    return CVY_HALO_CONSUMERS * instructions * (M + n) * CVY_HALO_STEP_BYTES /
           SHARED_BYTES_PER_CLOCK;
}

static double step_clocks(const cvy_halo_layer *layer, int rows, int positions)
{
    const double tensor = larger((double)rows * positions / M, shared_reads(rows, positions));
    const double products = layer->math == CVY_HALO_SPLIT ? 3 : 1;
    return products *
           (rates.tensor[layer->math == CVY_HALO_SPLIT] * larger(tensor, rates.least_step) +
            rates.step);
}

static double multiplying(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double promote =
        layer->math == CVY_HALO_SPLIT ? rates.promote + rates.promote_sum * w->outputs : 0;
    return w->steps * step_clocks(layer, t->choice.rows, t->choice.positions) +
           w->pieces * (rates.piece + promote) + w->stages * rates.stage;
}

static double sharing(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double products = layer->math == CVY_HALO_SPLIT ? 3 : 1;
    const double by_threads = t->choice.tma ? 0 : w->input_bytes;
    return rates.shared_read * products * w->steps *
               shared_reads(t->choice.rows, t->choice.positions) +
           rates.shared_write * (w->staged_bytes + w->weight_bytes) +
           rates.shared_load * by_threads + rates.shared_output[t->storer] * w->outputs;
}

/* The time from asking for one stage to having it. */
static double bringing(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    if (t->choice.tma)
        return rates.tma_latency[w->uncached] + rates.tma_slot * t->slots;
    const int load_bytes = t->loader == CVY_HALO_ELEMENTS ? layer->element_bytes : 4;
    const double widened = layer->math == CVY_HALO_SCALED ? 2 : 1;
    const double words =
        widened * t->slots * t->choice.slot_bytes / (load_bytes * t->choice.producers * WARP);
    const double row_bytes = (double)t->band_width * layer->element_bytes;
    const double scattered =
        t->loader == CVY_HALO_VECTORS
            ? rates.narrow_slot / (widened * t->choice.slot_bytes)
            : (t->choice.bands > 1 ? rates.short_row / row_bytes : 0) +
                  rates.strided * (layer->line[CVY_W].stride > t->cut[CVY_W].phases);
    return rates.staging[layer->scaled] +
           ceil(words / CVY_HALO_LOAD_WORDS) * rates.load_latency[w->uncached] +
           ceil(words / 16) *
               (rates.batch[t->loader] * (t->loader == CVY_HALO_PAIRS && layer->element_bytes == 4
                                              ? rates.wide_pairs
                                              : 1) +
                rates.convert[layer->math]) +
           words * t->choice.producers * (rates.word[t->loader] + scattered);
}

static double tabling(const cvy_halo_tiling *t)
{
    if (t->choice.tma)
        return 0;
    const double entries = t->loader == CVY_HALO_PAIRS ? t->slots / 2 : t->slots;
    return rates.table + rates.table_entry * ceil(entries / (t->choice.producers * WARP));
}

static double staging(const cvy_halo_tiling *t, const work *w, double one_stage)
{
    if (t->choice.tma)
        return w->stages * larger(one_stage / larger(t->pixel_ring - rates.held_stages, 1),
                                  rates.tma_slot * t->slots + rates.tma_stage);
    return w->stages * one_stage + ceil(w->stages / t->stages_per_tap) * tabling(t);
}

static double weighting(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double ahead = larger(t->weight_ring - layer->planes * rates.held_pieces, 0.5);
    const double latency = rates.weight_latency + rates.weight_byte * t->piece_bytes;
    return t->weights_stay ? 0 : w->pieces * larger(latency / ahead, rates.weight_copy);
}

/* The time that some warps take to store their block's share of a tile. */
static double epilogue_clocks(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w,
                              int warps)
{
    const cvy_epilogue *e = &layer->problem.epilogue;
    const bool smooth = !cvy_act_is_piecewise(e->act);
    const double rounds = w->output_bytes / (layer->element_bytes * t->choice.splits * WARP * WARP);
    const bool by_pixel = cvy_halo_by_pixels(t->storer);
    const double round =
        rates.round[t->storer] + (layer->element_bytes == 4) * rates.wide_round +
        by_pixel * (layer->line[CVY_W].up > 2) * rates.interleaved +
        e->residual * rates.residual[w->uncached] + smooth * rates.smooth +
        (e->act != CONVOY_ACT_NONE && e->act != CONVOY_ACT_RELU) * rates.shared_loop +
        (t->tile_rows % M != 0) * rates.short_run;
    return ceil(rounds / warps) * round;
}

/* A cluster stays within one group of multiprocessors, so large ones leave some unused. */
static int waves_of(const cvy_gpu *gpu, const cvy_halo_tiling *t)
{
    const int at_once = t->choice.splits == 1 ? t->blocks : cvy_halo_room(gpu, t->choice.splits);
    return (t->items + at_once - 1) / at_once;
}

int cvy_halo_room(const cvy_gpu *gpu, int splits)
{
    if (splits <= 2)
        return gpu->multiprocessors / splits * splits;
    const int usable = gpu->multiprocessors * 10 / 11;
    return (usable / GROUP * (GROUP / splits) + usable % GROUP / splits) * splits;
}

/* The bytes of a wave that come from memory once more: by a block's next outer tap, some of what it
 * read for the last has left the L2 cache. */
static double read_again(const cvy_halo_tiling *t, const work *w)
{
    const double later_taps = 1 - t->stages_per_tap / larger(w->stages, t->stages_per_tap);
    return rates.reread * w->blocks * w->input_bytes * later_taps;
}

static double joining(int splits, double outputs)
{
    return splits > 1 ? rates.cluster + rates.cluster_sum * outputs + rates.cluster_block * splits
                      : 0;
}

double cvy_halo_rough_clocks(const cvy_halo_layer *layer, const cvy_halo_choice *c, double waves)
{
    const double outputs = (double)CVY_HALO_CONSUMERS * c->rows * c->positions;
    const double positions = c->positions << !c->side_by_side, rows = outputs / positions;
    const double operands = rates.rough_row * rows + rates.rough_position * positions / layer->taps;
    const double step = step_clocks(layer, c->rows, c->positions) + operands * layer->planes;
    return waves * step * layer->channel_steps * layer->taps / c->splits +
           joining(c->splits, outputs) + rates.rough_output * outputs / c->splits;
}

double cvy_halo_seconds(const cvy_halo_layer *layer, const cvy_gpu *gpu, const cvy_halo_tiling *t)
{
    const work w = work_of(layer, gpu, t);
    const int waves = waves_of(gpu, t), splits = t->choice.splits;
    const int launches = splits > 1 ? waves : 1, items = splits > 1 ? 1 : waves;
    const double crowding = w.blocks / gpu->multiprocessors;
    const double written = w.output_bytes * (1 + layer->problem.epilogue.residual) / splits;
    const double l2_byte = larger(rates.l2_byte_crowded * crowding, rates.l2_byte);
    const double row_bytes = (double)t->band_width * layer->line[CVY_W].up * layer->element_bytes;
    const bool cut = cvy_halo_by_pixels(t->storer) && t->choice.bands > 1;
    const double store_byte = rates.store_byte[t->storer] + cut * rates.short_store / row_bytes;
    const double stored = written * larger(store_byte * crowding, rates.l2_byte);
    const double buffer = rates.buffer * w.outputs, one_stage = bringing(layer, t, &w);

    /* The first stage and the last tile's stores have nothing to hide behind. */
    const double hidden = (items - 1.0) / items, later = 1 - 1 / (items * w.stages);
    const double epilogue_warps =
        items > 1 ? hidden * (epilogue_clocks(layer, t, &w, t->epilogue_warps) + buffer) : 0;
    const double from_memory = rates.memory_byte *
                               (layer->traffic_bytes / waves + read_again(t, &w)) * gpu->hertz /
                               gpu->memory_bytes_per_second * w.uncached;
    const double traffic =
        l2_byte * (w.input_bytes * rates.l2_input[t->choice.tma] + w.weight_bytes) +
        hidden * stored;
    const double powers =
        fourth(multiplying(layer, t, &w) + buffer) + fourth(sharing(layer, t, &w)) +
        fourth(later * staging(t, &w, one_stage)) + fourth(weighting(layer, t, &w)) +
        fourth(epilogue_warps) + fourth(traffic) + fourth(from_memory);
    const double start = rates.start[t->choice.tma] + rates.first_stage * (one_stage + tabling(t));
    const double end = rates.last_epilogue * epilogue_clocks(layer, t, &w, WARPS) + stored +
                       joining(splits, w.outputs);
    return launches * (start + items * sqrt(sqrt(powers)) + end) / gpu->hertz;
}
