/* Estimates for the tensor-core products. A warpgroup's tile is a chain of steps. The chain bounds
 * the time where few warpgroups share a multiprocessor, and their total work where many do; the
 * links to the L2 cache and to memory bound it too. */
#include <math.h>

#include "core/arith.h"
#include "gpu/gemm/tiling.h"
#include "gpu/prices.h"

static const cvy_gemm_kind_prices *prices_of(const cvy_gpu *gpu, cvy_gemm_kind kind)
{
    const cvy_gpu_prices *all = gpu->prices;
    const cvy_gemm_kind_prices *const kinds[CVY_GEMM_KINDS] = {
        [CVY_MMA] = &all->mma,   [CVY_SMALL] = &all->small,   [CVY_WGMMA] = &all->gather,
        [CVY_LEAN] = &all->lean, [CVY_MATRIX] = &all->matrix, [CVY_STEM] = &all->stem};
    return kinds[kind];
}

/* A maximum that rounds off the corner. */
static double soft_max(double a, double b)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

static double step_of(const cvy_step_prices *c, cvy_access a)
{
    const double pieces =
        (double)CVY_TILE_PIXELS * CVY_CHUNK_BYTES / CVY_WARPGROUP_THREADS / a.piece_bytes;
    return c->fixed + c->piece * pieces + c->line * a.lines;
}

/* Of one warpgroup's tile. */
typedef struct tile_cost {
    double chain, tensor; /* clocks */
    double bytes;         /* to and from the L2 cache, less the weights */
    double chunks;
} tile_cost;

static tile_cost tile_cost_of(const cvy_gemm_task *task, const cvy_gpu *gpu, cvy_tile tile)
{
    const cvy_gemm_kind_prices *c = prices_of(gpu, tile.kind);
    const cvy_product *p = &task->product;
    const cvy_epilogue *epilogue = &task->problem->epilogue;
    const bool stem = tile.kind == CVY_STEM;
    const double chunk = (double)CVY_CHUNK_BYTES / p->element_bytes;
    const double splits = cvy_splits_k(tile.kind) ? tile.warpgroups * tile.cluster : 1;
    const double chunks = stem ? ceil(p->k.count / 32.0) * 32 / chunk : ceil(p->chunks / splits);
    const double n_count = fmin(tile.n, p->n.count), stages = ceil(n_count / chunk);

    const double products = CVY_TILE_PIXELS * tile.n * chunk * (task->parts == 2 ? 3 : 1);
    const double flops = p->element_bytes == sizeof(float) ? gpu->tf32_flops : gpu->f16_flops;
    const double tensor = 2 * products * gpu->multiprocessors * gpu->hertz / flops;
    cvy_access x = task->accesses.x;
    if (stem)
        x.piece_bytes = p->element_bytes;
    const cvy_prologue *pre = &task->problem->prologue;
    const double prologue =
        cvy_has_prologue(pre) ? gpu->prices->gemm.prologue[!cvy_act_is_piecewise(pre->act)] : 0;
    const double load = step_of(&c->load, x) + prologue + tensor +
                        c->operand * tile.n * task->parts + (task->parts - 1) * c->split;
    const double store = step_of(&c->store, task->accesses.y) +
                         (epilogue->residual ? step_of(&c->residual, task->accesses.residual) : 0);
    const double block_clocks =
        c->epilogue + (cvy_act_is_piecewise(epilogue->act) ? 0 : gpu->prices->gemm.curve);
    const double moved = (stem || x.piece_bytes < CVY_WIDEST_PIECE ? 0 : chunks) +
                         n_count / chunk * (1 + epilogue->residual) / splits;
    const bool scatters = tile.kind == CVY_LEAN && task->problem->y.channel != 1;
    const double scattered = scatters * gpu->prices->gemm.scattered_output * n_count / splits;
    return (tile_cost){
        .chain =
            c->width[(tile.n > 32) + (tile.n > 64)] *
            (c->tile + chunks * load + stages * store + ceil(n_count / CVY_N_BLOCK) * block_clocks),
        .tensor = chunks * tensor,
        .bytes = CVY_TILE_PIXELS * (moved * CVY_CHUNK_BYTES + scattered),
        .chunks = chunks,
    };
}

/* Of the busiest multiprocessor. */
static double busy_clocks(const cvy_gemm_task *task, const cvy_gpu *gpu, const cvy_gemm_tiling *t)
{
    const cvy_tile tile = t->tile;
    const cvy_gemm_kind_prices *c = prices_of(gpu, tile.kind);
    const tile_cost cost = tile_cost_of(task, gpu, tile);
    const bool small = cvy_splits_k(tile.kind);
    const bool in_step = tile.kind == CVY_MMA || t->slots < task->product.chunks;
    /* A cluster needs its multiprocessors in one group, which leaves some over. */
    const int usable = gpu->multiprocessors - (tile.cluster > 2 ? gpu->multiprocessors / 11 : 0);
    const double blocks = (double)cvy_ceil_div(t->blocks, usable);
    const double waves = ceil(blocks / t->blocks_per_sm);
    const double tiles = small ? tile.warpgroups : (double)cvy_ceil_div(t->pixel_tiles, t->peers);
    const double rounds = ceil(tiles / tile.warpgroups),
                 turns = in_step ? rounds * tile.warpgroups : tiles;

    const double chain = waves * rounds * cost.chain;
    const double work = blocks * turns * fmax(c->crowd * cost.chain, cost.tensor);
    const double weights = cost.chunks * tile.n * task->parts * CVY_CHUNK_BYTES *
                           (small     ? tile.warpgroups
                            : in_step ? rounds
                                      : 1);
    const double link = blocks * (tiles * cost.bytes + weights) / c->l2_bytes;
    const double cluster =
        tile.cluster > 1 ? gpu->prices->gemm.cluster + gpu->prices->gemm.rank * tile.cluster : 0;
    const double start = c->block + c->warpgroup * tile.warpgroups + c->weight_byte * weights;
    return waves * (start + cluster) + c->unhidden * work + soft_max(soft_max(chain, work), link);
}

/* The warpgroups of a block write neighbouring tiles at about the same time, which joins some
 * parts. */
static double memory_seconds(const cvy_gemm_task *task, const cvy_gpu *gpu, int warpgroups)
{
    const cvy_product *p = &task->product;
    double bytes = cvy_traffic_bytes(task->problem);
    if (bytes < gpu->prices->gemm.cached * (double)gpu->l2_bytes)
        return 0;
    if (task->accesses.y.rows == CVY_INDEX_ROWS && task->accesses.y.piece_bytes < CVY_WIDEST_PIECE)
        bytes += gpu->prices->gemm.partial_sectors * (1 + 1.0 / warpgroups) * p->pixels *
                 p->n.count * p->element_bytes * (double)task->problem->groups;
    return bytes / (gpu->prices->gemm.memory * gpu->memory_bytes_per_second);
}

/* A block's tiles pass through the link to L2, the tensor cores and the epilogue at once. Only the
 * weights' arrival, the first product and the last epilogue hide behind nothing. */
static double linear_seconds(const cvy_gemm_task *task, const cvy_gpu *gpu,
                             const cvy_gemm_tiling *t)
{
    const cvy_linear_prices *price = &gpu->prices->linear;
    const cvy_product *p = &task->product;
    const cvy_epilogue *e = &task->problem->epilogue;
    const double tiles = (double)cvy_ceil_div(t->pixel_tiles, t->peers);
    const double blocks = (double)cvy_ceil_div(t->blocks, gpu->multiprocessors);
    const double n = fmin(t->tile.n, p->n.count), n_blocks = ceil(n / CVY_N_BLOCK);
    const double multiply = p->chunks * (price->chunk + price->tensor * t->tile.n);
    const double curve = cvy_act_is_piecewise(e->act) ? 0 : price->curve[e->act == CONVOY_ACT_GELU];
    const double epilogue = n_blocks * (price->epilogue + curve + price->residual * e->residual);
    const double link =
        CVY_TILE_PIXELS * (p->k.count + n * (1 + e->residual)) * p->element_bytes / price->l2_bytes;
    const double ring = p->chunks * price->latency / (t->slots - 1.5); /* some stages are in use */
    const double chain =
        (price->tile + price->wait * e->residual + multiply + price->alone * epilogue) /
        t->tile.warpgroups;
    const double tile = soft_max(soft_max(multiply, epilogue), soft_max(fmax(link, ring), chain));
    const double start = price->block + price->weights * p->chunks * t->tile.n + epilogue;
    return price->launch / gpu->hertz +
           soft_max(blocks * (start + tiles * tile) / gpu->hertz,
                    price->memory * memory_seconds(task, gpu, t->tile.warpgroups));
}

double cvy_tiling_seconds(const cvy_gemm_task *task, const cvy_gpu *gpu, const cvy_gemm_tiling *t)
{
    if (t->tile.kind == CVY_LINEAR)
        return linear_seconds(task, gpu, t);
    return prices_of(gpu, t->tile.kind)->launch / gpu->hertz +
           soft_max(busy_clocks(task, gpu, t) / gpu->hertz,
                    memory_seconds(task, gpu, t->tile.warpgroups));
}
