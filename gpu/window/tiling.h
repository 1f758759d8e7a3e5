/* The shapes of the tile method, and what follows from one. */
#ifndef CVY_GPU_WINDOW_TILING_H
#define CVY_GPU_WINDOW_TILING_H

#include "gpu/window/core.h"

/* What there is to choose. Only the first four affect the order of a sum. */
typedef struct cvy_tile_shape {
    int core, x_vector; /* the arguments of cvy_fit_core() */
    int step_planes, splits;
    int lanes; /* of a block: whole merged groups, or an even part of one */
    int depth, height, strips;
    int threads, block_tiles;
} cvy_tile_shape;

/* A box's sizes, and its pitches in bytes. */
typedef struct cvy_box_shape {
    int channels, rows, width;
    int channel_pitch, column_pitch, row_pitch, z_pitch;
    int vector; /* of the tensor, where its address is aligned */
} cvy_box_shape;

/* The sizes that follow from a shape. Shared memory starts with the input box. */
typedef struct cvy_tiling {
    cvy_tile_shape shape;
    int outputs[CVY_AXES], inputs[CVY_AXES], tiles[CVY_AXES];
    int groups, places, lane_blocks;
    int image_tiles, tile_step; /* a block takes every `tile_step`th of them */
    cvy_box_shape in, out;
    int run_pitch; /* of the weights */
    int out_at, weights_at, in_table_at, out_table_at, affine_at, factors_at, shared_bytes;
    int64_t blocks;
} cvy_tiling;

typedef struct cvy_walk_shape {
    int lanes, columns, row_groups, items;
} cvy_walk_shape;

/* False where the block does not fit the GPU, or the grid is too large. */
bool cvy_tiling_of(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tile_shape *shape,
                   const cvy_gpu *gpu, cvy_tiling *tiling);

/* Changes only the tiles that a block takes. False where the grid is too large. */
bool cvy_deal_tiles(const cvy_tile_problem *t, int block_tiles, cvy_tiling *tiling);

/* How `threads` walk a box in vectors that are of channels (across) or of columns. */
cvy_walk_shape cvy_walk_of(const cvy_box_shape *box, bool across, int vector, int threads);

/* Warps that a block's tasks would fill. */
int cvy_task_warps(const cvy_fit *fit, int lanes, int places);

/* The registers of a thread, at most. */
int cvy_tile_registers(const cvy_fit *fit);

size_t cvy_partial_sum_bytes(const cvy_problem *p, int splits);

/* A core's clocks for each output, if tiles cost nothing: for a first choice among the cores. */
double cvy_core_clocks(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_gpu *gpu);

/* The work of one tile, and the time of a launch of such tiles. */
cvy_window_work cvy_tile_work(const cvy_tile_problem *t, const cvy_fit *fit,
                              const cvy_tiling *tiling, const cvy_gpu *gpu);
double cvy_tile_seconds(const cvy_tile_problem *t, const cvy_tiling *tiling,
                        const cvy_window_work *tile, const cvy_gpu *gpu);

bool cvy_list_tiles(const cvy_window_search *search, cvy_reason *why);

/* A shape lies in a candidate's choice after the method. */
static inline cvy_tile_shape cvy_chosen_shape(const cvy_candidate *candidate)
{
    cvy_tile_shape shape;
    memcpy(&shape, &candidate->choice[1], sizeof shape);
    return shape;
}

#endif
