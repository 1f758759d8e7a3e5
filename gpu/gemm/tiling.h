/* The ways to cut a product into blocks, and what each costs on a GPU that is described. */
#ifndef CVY_GPU_GEMM_TILING_H
#define CVY_GPU_GEMM_TILING_H

#include "gpu/gemm/stage.h"
#include "gpu/occupancy.h"

typedef enum cvy_gemm_kind {
    CVY_MMA,
    CVY_SMALL,
    CVY_WGMMA,
    CVY_LEAN,
    CVY_MATRIX,
    CVY_STEM,
    CVY_LINEAR,
    CVY_GEMM_KINDS
} cvy_gemm_kind;

/* Whether a block has one tile, and splits its K among warpgroups. */
static inline bool cvy_splits_k(cvy_gemm_kind kind)
{
    return kind == CVY_SMALL || kind == CVY_LEAN;
}

/* What a variant names. */
typedef struct cvy_tile {
    cvy_gemm_kind kind;
    int n, warpgroups, depth, cluster;
} cvy_tile;

/* A problem as a product. */
typedef struct cvy_gemm_task {
    const cvy_problem *problem;
    cvy_product product;
    cvy_accesses accesses;
    int parts; /* 2 where products are split */
} cvy_gemm_task;

typedef struct cvy_gemm_tiling {
    cvy_tile tile;
    int pixel_tiles, n_tiles, peers, slots;
    int64_t blocks;
    cvy_block block; /* with nominal registers */
    int dynamic_bytes, blocks_per_sm;
} cvy_gemm_tiling;

static inline int cvy_parts_of(const cvy_problem *p)
{
    return p->dtype == CONVOY_F32 && p->math != CONVOY_MATH_TF32 ? 2 : 1;
}

/* Lowers a problem, with its K and N in one of CVY_ORDERS. */
bool cvy_task_of(const cvy_problem *p, int order, cvy_gemm_task *task, cvy_reason *why);

/* Every tile that has a kernel; NULL past the last. */
const cvy_tile *cvy_tile_at(int index);

/* False where the tile does not suit the weights or fit the GPU, or needs over 2^31 blocks. */
bool cvy_tile_task(const cvy_gemm_task *task, const cvy_gpu *gpu, cvy_tile tile,
                   cvy_gemm_tiling *tiling);

double cvy_tiling_seconds(const cvy_gemm_task *task, const cvy_gpu *gpu,
                          const cvy_gemm_tiling *tiling);

#endif
