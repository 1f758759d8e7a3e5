/* Blocks, shared memory and grids of the tensor-core products. */
#include "gpu/gemm/tiling.h"

#include <assert.h>
#include <math.h>

#include "core/arith.h"
#include "gpu/gemm/kernels/linear.h"
#include "gpu/gemm/lower.h"

enum {
    /* The static shared memory of cuda.lean, and of the other wgmma blocks. */
    LEAN_TABLE_BYTES = 16 * CVY_TILE_PIXELS + 8 * CVY_MOST_SLOTS,
    GATE_BYTES = 16 * CVY_MOST_SLOTS,
    RING_BYTES = 96 << 10, /* of weights that do not all fit */
    K_ENTRY_BYTES = 8,     /* in the table of cuda.stem */
    WIDEST_PROLOGUE = 64,  /* N of a tile */
    LEAST_SLOTS = 3,
    MOST_WAVES = 4
};

static const cvy_tile tiles[] = {
    {CVY_MATRIX, 128, 4, 2, 1},  {CVY_MATRIX, 128, 3, 3, 1},  {CVY_MATRIX, 128, 2, 3, 1},
    {CVY_MATRIX, 64, 4, 2, 1},   {CVY_MATRIX, 64, 3, 3, 1},   {CVY_MATRIX, 64, 2, 3, 1},
    {CVY_MATRIX, 64, 1, 3, 1},   {CVY_MATRIX, 32, 4, 3, 1},   {CVY_MATRIX, 32, 1, 3, 1},
    {CVY_WGMMA, 128, 3, 3, 1},   {CVY_WGMMA, 128, 2, 3, 1},   {CVY_WGMMA, 64, 4, 2, 1},
    {CVY_WGMMA, 64, 1, 3, 1},    {CVY_STEM, 64, 5, 1, 1},     {CVY_STEM, 64, 4, 1, 1},
    {CVY_STEM, 64, 1, 1, 1},     {CVY_STEM, 32, 5, 1, 1},     {CVY_STEM, 32, 4, 1, 1},
    {CVY_STEM, 32, 1, 1, 1},     {CVY_MMA, 128, 2, 2, 1},     {CVY_MMA, 128, 2, 3, 1},
    {CVY_MMA, 64, 2, 2, 1},      {CVY_MMA, 64, 2, 3, 1},      {CVY_SMALL, 32, 1, 3, 1},
    {CVY_SMALL, 32, 2, 3, 1},    {CVY_SMALL, 32, 3, 3, 1},    {CVY_SMALL, 32, 4, 3, 1},
    {CVY_SMALL, 32, 4, 3, 2},    {CVY_SMALL, 32, 4, 3, 4},    {CVY_SMALL, 32, 4, 2, 1},
    {CVY_LEAN, 32, 1, 2, 1},     {CVY_LEAN, 64, 1, 2, 1},     {CVY_LEAN, 32, 2, 2, 1},
    {CVY_LEAN, 64, 2, 2, 1},     {CVY_LEAN, 32, 4, 2, 1},     {CVY_LEAN, 64, 4, 2, 1},
    {CVY_LINEAR, 128, 3, 12, 1}, {CVY_LINEAR, 128, 2, 12, 1}, {CVY_LINEAR, 128, 4, 12, 1},
    {CVY_LINEAR, 64, 4, 12, 1},
};

const cvy_tile *cvy_tile_at(int index)
{
    return index < CVY_COUNT(tiles) ? &tiles[index] : NULL;
}

bool cvy_task_of(const cvy_problem *p, int order, cvy_gemm_task *task, cvy_reason *why)
{
    task->problem = p;
    task->parts = cvy_parts_of(p);
    if (!cvy_lower_product(p, order, &task->product, why))
        return false;
    task->accesses = cvy_accesses_of(&task->product, p->epilogue.residual);
    return true;
}

/* Of a kernel that is built for blocks of so many warpgroups. */
static int registers_for(const cvy_gpu *gpu, int warpgroups)
{
    return gpu->registers_per_sm / (warpgroups * CVY_WARPGROUP_THREADS) / 8 * 8;
}

static int table_bytes(const cvy_gemm_task *task, cvy_tile tile)
{
    const cvy_product *p = &task->product;
    const int outputs =
        2 * CVY_STEP_BYTES * (int)cvy_ceil_div(tile.n * p->element_bytes, CVY_CHUNK_BYTES);
    const int chunk_bytes =
        tile.kind == CVY_STEM ? CVY_CHUNK_BYTES / p->element_bytes * K_ENTRY_BYTES : CVY_STEP_BYTES;
    return tile.kind == CVY_WGMMA ? 0 : outputs + (int)cvy_min(p->chunks, 1 << 16) * chunk_bytes;
}

/* Sets the slots for weights, the registers and the static shared memory. */
static bool size_block(const cvy_gemm_task *task, const cvy_gpu *gpu, int slot_bytes,
                       cvy_gemm_tiling *t)
{
    const cvy_tile tile = t->tile;
    const int chunks = task->product.chunks;
    t->block = (cvy_block){tile.warpgroups * CVY_WARPGROUP_THREADS, 128, 0};
    if (tile.kind == CVY_MMA) {
        t->slots = tile.depth;
        t->block.registers = tile.n > 64 ? 168 : 128;
        return true;
    }
    if (tile.kind == CVY_SMALL) {
        t->slots = tile.warpgroups * tile.depth;
        return tile.warpgroups * tile.cluster <= chunks &&
               (tile.cluster == 1 || gpu->capability == 90);
    }
    if (tile.kind == CVY_LEAN) { /* a ring is no longer than a warpgroup's part of K */
        t->slots = tile.warpgroups * tile.depth;
        t->block.shared_bytes = LEAN_TABLE_BYTES;
        t->dynamic_bytes = t->slots * CVY_STAGE_BYTES;
        return tile.warpgroups <= chunks &&
               (tile.depth == 2 || t->slots - tile.warpgroups < chunks);
    }
    t->dynamic_bytes += table_bytes(task, tile);
    const int most_warpgroups =
        tile.kind == CVY_STEM
            ? CVY_STEM_WARPGROUPS(tile.n * task->parts * task->product.element_bytes)
            : CVY_WGMMA_WARPGROUPS;
    const int room = (int)cvy_min(
        (gpu->shared_per_block - GATE_BYTES - t->dynamic_bytes) / slot_bytes, CVY_MOST_SLOTS);
    t->block.registers = registers_for(gpu, most_warpgroups);
    t->block.shared_bytes = GATE_BYTES;
    t->slots = chunks <= room ? chunks : (int)cvy_min(room, RING_BYTES / slot_bytes);
    return tile.warpgroups <= most_warpgroups &&
           t->slots >= (tile.kind == CVY_STEM ? chunks : cvy_min(chunks, LEAST_SLOTS));
}

/* All weights stay in shared memory, and the ring of x takes the rest. */
static bool size_linear_block(const cvy_gemm_task *task, const cvy_gpu *gpu, cvy_gemm_tiling *t)
{
    const cvy_tile tile = t->tile;
    const int chunks = task->product.chunks;
    if (chunks > CVY_MOST_SLOTS)
        return false;
    const int room = gpu->shared_per_block - CVY_LINEAR_BYTES(0, tile.warpgroups, tile.n, chunks);
    assert(tile.depth <= CVY_LINEAR_STAGES);
    t->slots = (int)cvy_min(room / CVY_LINEAR_STAGE_BYTES, tile.depth);
    t->dynamic_bytes = CVY_LINEAR_BYTES(t->slots, tile.warpgroups, tile.n, chunks);
    t->block = (cvy_block){(tile.warpgroups + 1) * CVY_WARPGROUP_THREADS, CVY_LINEAR_REGISTERS, 0};
    return t->slots >= LEAST_SLOTS;
}

/* The blocks that share a tile of N: as few as keep the GPU evenly busy, since each loads the
 * weights and fills its ring anew. */
static int peers_of(const cvy_gemm_tiling *t, int64_t n_tiles, int64_t places)
{
    const double start_tiles = 1; /* what starting a block costs */
    const int64_t most = cvy_ceil_div(t->pixel_tiles, t->tile.warpgroups);
    int64_t best = 1;
    double least = INFINITY;
    for (int waves = 1; waves <= MOST_WAVES + 1; waves++) {
        const int64_t peers =
            waves > MOST_WAVES ? most : cvy_clamp(waves * places / n_tiles, 1, most);
        const double cost = (double)cvy_ceil_div(peers * n_tiles, places) *
                            ((double)cvy_ceil_div(most, peers) + start_tiles);
        if (cost < least) {
            least = cost;
            best = peers;
        }
    }
    return (int)best;
}

bool cvy_tile_task(const cvy_gemm_task *task, const cvy_gpu *gpu, cvy_tile tile,
                   cvy_gemm_tiling *tiling)
{
    const cvy_product *p = &task->product;
    const int slot_bytes = tile.n * task->parts * CVY_CHUNK_BYTES;
    cvy_gemm_tiling t = {
        .tile = tile, .dynamic_bytes = tile.warpgroups * CVY_WARPGROUP_BYTES(tile.depth, tile.n)};
    if (tile.n > p->width ||
        (tile.n > WIDEST_PROLOGUE && cvy_has_prologue(&task->problem->prologue)) ||
        tile.n * task->parts > 128 ||
        !(tile.kind == CVY_LINEAR ? size_linear_block(task, gpu, &t)
                                  : size_block(task, gpu, slot_bytes, &t)))
        return false;
    if (tile.kind != CVY_LINEAR)
        t.dynamic_bytes += t.slots * slot_bytes;
    t.block.shared_bytes += t.dynamic_bytes;
    t.blocks_per_sm = (int)cvy_min(cvy_occupancy_of(gpu, t.block).blocks,
                                   cvy_blocks_by_barriers(gpu, CVY_MAX_BARRIERS));
    if (t.blocks_per_sm == 0)
        return false;

    t.pixel_tiles = (int)cvy_ceil_div(p->pixels, CVY_TILE_PIXELS);
    t.n_tiles = (int)cvy_ceil_div(p->n.count, tile.n);
    const int64_t n_tiles = t.n_tiles * task->problem->groups;
    t.peers = cvy_splits_k(tile.kind)
                  ? t.pixel_tiles
                  : peers_of(&t, n_tiles, (int64_t)t.blocks_per_sm * gpu->multiprocessors);
    t.blocks = n_tiles * t.peers * tile.cluster;
    *tiling = t;
    return t.blocks <= INT32_MAX;
}
