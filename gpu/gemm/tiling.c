/* Blocks, shared memory and grids of the tensor-core products. */
#include "gpu/gemm/tiling.h"

#include <math.h>

#include "core/arith.h"
#include "gpu/gemm/lower.h"

enum {
    /* The static shared memory of cuda.lean, and of the other wgmma blocks. */
    LEAN_TABLE_BYTES = 16 * CVY_TEAM_PIXELS + 8 * CVY_MOST_SLOTS,
    GATE_BYTES = 16 * CVY_MOST_SLOTS,
    RING_BYTES = 96 << 10, /* of weights that do not all fit */
    TERM_BYTES = 8,        /* in the table of cuda.stem */
    LEAST_SLOTS = 3,
    MOST_WAVES = 4
};

static const cvy_tile tiles[] = {
    {CVY_MATRIX, 128, 4, 3, 1}, {CVY_MATRIX, 128, 4, 2, 1}, {CVY_MATRIX, 128, 3, 3, 1},
    {CVY_MATRIX, 128, 2, 3, 1}, {CVY_MATRIX, 128, 1, 3, 1}, {CVY_MATRIX, 64, 4, 3, 1},
    {CVY_MATRIX, 64, 4, 2, 1},  {CVY_MATRIX, 64, 3, 3, 1},  {CVY_MATRIX, 64, 2, 3, 1},
    {CVY_MATRIX, 64, 1, 3, 1},  {CVY_MATRIX, 32, 4, 3, 1},  {CVY_MATRIX, 32, 1, 3, 1},
    {CVY_WGMMA, 128, 4, 2, 1},  {CVY_WGMMA, 128, 3, 3, 1},  {CVY_WGMMA, 128, 2, 3, 1},
    {CVY_WGMMA, 64, 4, 2, 1},   {CVY_WGMMA, 64, 3, 3, 1},   {CVY_WGMMA, 64, 1, 3, 1},
    {CVY_STEM, 64, 5, 1, 1},    {CVY_STEM, 64, 4, 1, 1},    {CVY_STEM, 64, 1, 1, 1},
    {CVY_STEM, 32, 5, 1, 1},    {CVY_STEM, 32, 4, 1, 1},    {CVY_STEM, 32, 1, 1, 1},
    {CVY_MMA, 128, 2, 2, 1},    {CVY_MMA, 128, 2, 3, 1},    {CVY_MMA, 64, 2, 2, 1},
    {CVY_MMA, 64, 2, 3, 1},     {CVY_SMALL, 32, 1, 3, 1},   {CVY_SMALL, 32, 2, 3, 1},
    {CVY_SMALL, 32, 3, 3, 1},   {CVY_SMALL, 32, 4, 3, 1},   {CVY_SMALL, 32, 4, 3, 2},
    {CVY_SMALL, 32, 4, 3, 4},   {CVY_SMALL, 32, 4, 2, 1},   {CVY_LEAN, 32, 1, 2, 1},
    {CVY_LEAN, 32, 1, 4, 1},    {CVY_LEAN, 64, 1, 2, 1},    {CVY_LEAN, 32, 2, 2, 1},
    {CVY_LEAN, 32, 2, 4, 1},    {CVY_LEAN, 64, 2, 2, 1},    {CVY_LEAN, 64, 2, 4, 1},
    {CVY_LEAN, 32, 4, 2, 1},    {CVY_LEAN, 32, 4, 4, 1},    {CVY_LEAN, 64, 4, 2, 1},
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

/* Of a kernel that is built for blocks of so many teams. */
static int registers_for(const cvy_gpu *gpu, int teams)
{
    return gpu->registers_per_sm / (teams * CVY_TEAM_THREADS) / 8 * 8;
}

static int table_bytes(const cvy_gemm_task *task, cvy_tile tile)
{
    const cvy_product *p = &task->product;
    const int outputs =
        2 * CVY_STEP_BYTES * (int)cvy_ceil_div(tile.columns * p->element_bytes, CVY_CHUNK_BYTES);
    const int chunk_bytes =
        tile.engine == CVY_STEM ? CVY_CHUNK_BYTES / p->element_bytes * TERM_BYTES : CVY_STEP_BYTES;
    return tile.engine == CVY_WGMMA ? 0 : outputs + (int)cvy_min(p->chunks, 1 << 16) * chunk_bytes;
}

/* Sets the slots for weights, the registers and the static shared memory. */
static bool size_block(const cvy_gemm_task *task, const cvy_gpu *gpu, int slot_bytes,
                       cvy_gemm_tiling *t)
{
    const cvy_tile tile = t->tile;
    const int chunks = task->product.chunks;
    t->block = (cvy_block){tile.teams * CVY_TEAM_THREADS, 128, 0};
    if (tile.engine == CVY_MMA) {
        t->slots = tile.depth;
        t->block.registers = tile.columns > 64 ? 168 : 128;
        return true;
    }
    if (tile.engine == CVY_SMALL) {
        t->slots = tile.teams * tile.depth;
        return tile.teams * tile.cluster <= chunks && (tile.cluster == 1 || gpu->capability == 90);
    }
    if (tile.engine == CVY_LEAN) { /* a ring is no longer than a team's share */
        t->slots = tile.teams * tile.depth;
        t->block.shared_bytes = LEAN_TABLE_BYTES;
        t->dynamic_bytes = t->slots * CVY_SLAB_BYTES;
        return tile.teams <= chunks && (tile.depth == 2 || t->slots - tile.teams < chunks);
    }
    t->dynamic_bytes += table_bytes(task, tile);
    const int most_teams =
        tile.engine == CVY_STEM
            ? CVY_STEM_TEAMS(tile.columns * task->parts * task->product.element_bytes)
            : CVY_WGMMA_TEAMS;
    const int room = (int)cvy_min(
        (gpu->shared_per_block - GATE_BYTES - t->dynamic_bytes) / slot_bytes, CVY_MOST_SLOTS);
    t->block.registers = registers_for(gpu, most_teams);
    t->block.shared_bytes = GATE_BYTES;
    t->slots = chunks <= room ? chunks : (int)cvy_min(room, RING_BYTES / slot_bytes);
    return tile.teams <= most_teams &&
           t->slots >= (tile.engine == CVY_STEM ? chunks : cvy_min(chunks, LEAST_SLOTS));
}

/* The blocks that share a tile of columns: as few as keep the GPU evenly busy, since each loads the
 * weights and fills its ring anew. */
static int peers_of(const cvy_gemm_tiling *t, int64_t column_tiles, int64_t places)
{
    const double start_tiles = 1; /* what starting a block costs */
    const int64_t most = cvy_ceil_div(t->pixel_tiles, t->tile.teams);
    int64_t best = 1;
    double least = INFINITY;
    for (int waves = 1; waves <= MOST_WAVES + 1; waves++) {
        const int64_t peers =
            waves > MOST_WAVES ? most : cvy_clamp(waves * places / column_tiles, 1, most);
        const double cost = (double)cvy_ceil_div(peers * column_tiles, places) *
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
    const int slot_bytes = tile.columns * task->parts * CVY_CHUNK_BYTES;
    cvy_gemm_tiling t = {.tile = tile,
                         .dynamic_bytes = tile.teams * CVY_TEAM_BYTES(tile.depth, tile.columns)};
    if (tile.columns > p->width || tile.columns * task->parts > 128 ||
        !size_block(task, gpu, slot_bytes, &t))
        return false;
    t.dynamic_bytes += t.slots * slot_bytes;
    t.block.shared_bytes += t.dynamic_bytes;
    t.blocks_per_sm = (int)cvy_min(cvy_occupancy_of(gpu, t.block).blocks,
                                   cvy_blocks_by_barriers(gpu, CVY_MAX_BARRIERS));
    if (t.blocks_per_sm == 0)
        return false;

    t.pixel_tiles = (int)cvy_ceil_div(p->pixels, CVY_TEAM_PIXELS);
    t.column_tiles = (int)cvy_ceil_div(p->columns.count, tile.columns);
    const int64_t column_tiles = t.column_tiles * task->problem->groups;
    t.peers = cvy_shares_sums(tile.engine)
                  ? t.pixel_tiles
                  : peers_of(&t, column_tiles, (int64_t)t.blocks_per_sm * gpu->multiprocessors);
    t.blocks = column_tiles * t.peers * tile.cluster;
    *tiling = t;
    return t.blocks <= INT32_MAX;
}
