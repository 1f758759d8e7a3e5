/* Counts the events of a tiling. A tile takes about as long as the slowest of the things that work
 * on it at once, and a block takes its tiles one after another. Times are in clocks of one
 * multiprocessor. */
#include "gpu/halo/cost.h"

#include <math.h>

#include "core/arith.h"
#include "gpu/prices.h"

enum { GROUP = 16 }; /* multiprocessors that a cluster can span */
enum { WARP = 32, WARPS = CVY_HALO_THREADS / WARP, SHARED_BYTES_PER_CLOCK = 128, M = 64 };

/* The amounts of work in one item. */
typedef struct {
    double stages, steps, pieces, outputs;
    double staged_bytes, input_bytes, weight_bytes, output_bytes;
    double blocks; /* that run at once */
    bool uncached; /* the tensors outgrow the L2 cache */
    const cvy_halo_prices *price;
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
        .price = &gpu->prices->halo,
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

static double step_clocks(const cvy_halo_prices *price, const cvy_halo_layer *layer, int rows,
                          int positions)
{
    const double tensor = larger((double)rows * positions / M, shared_reads(rows, positions));
    const double products = layer->math == CVY_HALO_SPLIT ? 3 : 1;
    return products *
           (price->tensor[layer->math == CVY_HALO_SPLIT] * larger(tensor, price->least_step) +
            price->step);
}

static double multiplying(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double promote =
        layer->math == CVY_HALO_SPLIT ? w->price->promote + w->price->promote_sum * w->outputs : 0;
    return w->steps * step_clocks(w->price, layer, t->choice.rows, t->choice.positions) +
           w->pieces * (w->price->piece + promote) + w->stages * w->price->stage;
}

static double sharing(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double products = layer->math == CVY_HALO_SPLIT ? 3 : 1;
    const double again = layer->problem.statistics + layer->writes_back;
    const double by_threads = t->choice.tma ? 0 : w->input_bytes;
    return w->price->shared_read * products * w->steps *
               shared_reads(t->choice.rows, t->choice.positions) +
           w->price->shared_write * (w->staged_bytes + w->weight_bytes) +
           w->price->shared_load * by_threads +
           (w->price->shared_output[t->storer] + again * w->price->shared_moments) * w->outputs;
}

/* The time from asking for one stage to having it. */
static double bringing(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    if (t->choice.tma)
        return w->price->tma_latency[w->uncached] + w->price->tma_slot * t->slots;
    const int load_bytes = t->loader == CVY_HALO_ELEMENTS ? layer->element_bytes : 4;
    const double widened = layer->math == CVY_HALO_SCALED ? 2 : 1;
    const double words =
        widened * t->slots * t->choice.slot_bytes / (load_bytes * t->choice.producers * WARP);
    const double row_bytes = (double)t->band_width * layer->element_bytes;
    const double scattered =
        t->loader == CVY_HALO_VECTORS
            ? w->price->narrow_slot / (widened * t->choice.slot_bytes)
            : (t->choice.bands > 1 ? w->price->short_row / row_bytes : 0) +
                  w->price->strided * (layer->line[CVY_W].stride > t->cut[CVY_W].phases);
    const bool smooth = !cvy_act_is_piecewise(layer->problem.prologue.act);
    const double prologue =
        layer->prologue ? ceil(words / 16) * 4 / layer->element_bytes * w->price->prologue[smooth]
                        : 0;
    const int in_flight =
        CVY_HALO_LOAD_WORDS - 16 * layer->prologue * (1 + (t->loader == CVY_HALO_ELEMENTS));
    return w->price->staging[layer->scaled] + prologue +
           ceil(words / in_flight) * w->price->load_latency[w->uncached] +
           ceil(words / 16) *
               (w->price->batch[t->loader] *
                    (t->loader == CVY_HALO_PAIRS && layer->element_bytes == 4 ? w->price->wide_pairs
                                                                              : 1) +
                w->price->convert[layer->math]) +
           words * t->choice.producers * (w->price->word[t->loader] + scattered);
}

static double tabling(const cvy_halo_prices *price, const cvy_halo_tiling *t)
{
    if (t->choice.tma)
        return 0;
    const double entries = t->loader == CVY_HALO_PAIRS ? t->slots / 2 : t->slots;
    return price->table + price->table_entry * ceil(entries / (t->choice.producers * WARP));
}

static double staging(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w,
                      double one_stage)
{
    const double slot =
        w->price->tma_slot + (layer->line[CVY_W].stride > 1) * w->price->tma_strided;
    if (t->choice.tma)
        return w->stages * larger(one_stage / larger(t->pixel_ring - w->price->held_stages, 1),
                                  slot * t->slots + w->price->tma_stage);
    return w->stages * one_stage + ceil(w->stages / t->stages_per_tap) * tabling(w->price, t);
}

static double weighting(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const double ahead = larger(t->weight_ring - layer->planes * w->price->held_pieces, 0.5);
    const double latency = w->price->weight_latency + w->price->weight_byte * t->piece_bytes;
    return t->weights_stay ? 0 : w->pieces * larger(latency / ahead, w->price->weight_copy);
}

static double measuring(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w,
                        int warps)
{
    if (!layer->problem.statistics)
        return 0;
    const double images = larger((double)t->tile_positions / t->image_period, 1);
    return ceil((double)t->tile_rows / (CVY_HALO_MOMENT_ROWS * warps)) *
           (images * w->price->moments[0] +
            w->price->moments[1] * t->tile_positions / t->choice.splits);
}

/* The time that some warps take to store their block's share of a tile. */
static double epilogue_clocks(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w,
                              int warps)
{
    const cvy_epilogue *e = &layer->problem.epilogue;
    const bool smooth = !cvy_act_is_piecewise(e->act);
    const double rounds = w->output_bytes / (layer->element_bytes * t->choice.splits * WARP * WARP);
    const bool by_pixel = cvy_halo_by_pixels(t->storer);
    const bool shared_loop =
        layer->writes_back || (e->act != CONVOY_ACT_NONE && e->act != CONVOY_ACT_RELU);
    const double round =
        w->price->round[t->storer] + (layer->element_bytes == 4) * w->price->wide_round +
        by_pixel * (layer->line[CVY_W].up > 2) * w->price->interleaved +
        e->residual * w->price->residual[w->uncached] + smooth * w->price->smooth +
        shared_loop * w->price->shared_loop + layer->writes_back * w->price->write_back +
        (t->tile_rows % M != 0) * w->price->short_run;
    return ceil(rounds / warps) * round + measuring(layer, t, w, warps);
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
    return w->price->reread * w->blocks * w->input_bytes * later_taps;
}

static double joining(const cvy_halo_prices *price, int splits, double outputs)
{
    return splits > 1
               ? price->cluster + price->cluster_sum * outputs + price->cluster_block * splits
               : 0;
}

static double item_factor(const cvy_halo_layer *layer, const cvy_halo_tiling *t, const work *w)
{
    const cvy_halo_prices *price = w->price;
    const cvy_halo_choice *c = &t->choice;
    return price->by_math[layer->math] * price->by_halo[c->inner] *
           price->by_slot[c->tma][c->slot_bytes / 64] *
           (layer->paired_axis == CVY_HALO_UNPAIRED ? 1 : price->paired) *
           (c->side_by_side ? price->side_by_side : 1) * (w->stages > 1 ? 1 : price->one_stage);
}

double cvy_halo_rough_clocks(const cvy_halo_layer *layer, const cvy_gpu *gpu,
                             const cvy_halo_choice *c, double waves)
{
    const cvy_halo_prices *price = &gpu->prices->halo;
    const double outputs = (double)CVY_HALO_CONSUMERS * c->rows * c->positions;
    const double positions = c->positions << !c->side_by_side, rows = outputs / positions;
    const double operands =
        price->rough_row * rows + price->rough_position * positions / layer->taps;
    const double step = step_clocks(price, layer, c->rows, c->positions) + operands * layer->planes;
    return waves * step * layer->channel_steps * layer->taps / c->splits +
           joining(price, c->splits, outputs) + price->rough_output * outputs / c->splits;
}

double cvy_halo_seconds(const cvy_halo_layer *layer, const cvy_gpu *gpu, const cvy_halo_tiling *t)
{
    const cvy_halo_prices *price = &gpu->prices->halo;
    const work w = work_of(layer, gpu, t);
    const int waves = waves_of(gpu, t), splits = t->choice.splits;
    const int launches = splits > 1 ? waves : 1, items = splits > 1 ? 1 : waves;
    const double crowding = w.blocks / gpu->multiprocessors;
    const double written = w.output_bytes * (1 + layer->problem.epilogue.residual) / splits;
    const double l2_byte = larger(price->l2_byte_crowded * crowding, price->l2_byte);
    const double row_bytes = (double)t->band_width * layer->line[CVY_W].up * layer->element_bytes;
    const bool cut = cvy_halo_by_pixels(t->storer) && t->choice.bands > 1;
    const double store_byte = price->store_byte[t->storer] + cut * price->short_store / row_bytes;
    const double stored = written * larger(store_byte * crowding, price->l2_byte);
    const double buffer = price->buffer * w.outputs, one_stage = bringing(layer, t, &w);

    /* The first stage and the last tile's stores have nothing to hide behind. */
    const double hidden = (items - 1.0) / items, later = 1 - 1 / (items * w.stages);
    const double epilogue_warps =
        items > 1 ? hidden * (epilogue_clocks(layer, t, &w, t->epilogue_warps) + buffer) : 0;
    const double from_memory = price->memory_byte *
                               (layer->traffic_bytes / waves + read_again(t, &w)) * gpu->hertz /
                               gpu->memory_bytes_per_second * w.uncached;
    const double traffic =
        l2_byte * (w.input_bytes * price->l2_input[t->choice.tma] + w.weight_bytes) +
        hidden * stored;
    const double multiplied = multiplying(layer, t, &w) + buffer;
    const double staged = later * staging(layer, t, &w, one_stage);
    const double powers = fourth(multiplied) + fourth(sharing(layer, t, &w)) + fourth(staged) +
                          fourth(weighting(layer, t, &w)) + fourth(epilogue_warps) +
                          fourth(traffic) + fourth(from_memory);
    const double item =
        item_factor(layer, t, &w) *
        (sqrt(sqrt(powers)) + price->unhidden[0] * multiplied + price->unhidden[1] * staged +
         price->unhidden[2] * epilogue_warps + price->unhidden[3] * traffic);
    const double start =
        price->start[t->choice.tma] + price->first_stage * (one_stage + tabling(price, t));
    const double end = price->last_epilogue * epilogue_clocks(layer, t, &w, WARPS) + stored +
                       joining(price, splits, w.outputs);
    const double weights = t->weights_stay ? price->first_weights * w.pieces * t->piece_bytes : 0;
    const double launch = price->by_splits[splits > 4 ? splits / 2 + 1 : splits - 1] *
                          (start + weights + items * item + end);
    return (launches * launch + layer->problem.statistics * price->merge) / gpu->hertz;
}
