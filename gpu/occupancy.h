/* How many blocks of a kernel fit a multiprocessor, and what stops more from fitting. */
#ifndef CVY_GPU_OCCUPANCY_H
#define CVY_GPU_OCCUPANCY_H

#include <stdbool.h>

#include "core/machine.h"

enum {
    CVY_WARP = 32,
    CVY_MAX_BLOCK_THREADS = 1024,
    CVY_MAX_THREAD_REGISTERS = 255,
    CVY_MAX_BARRIERS = 16
};

/* What one block asks for. threads is at least 1; shared_bytes counts static and dynamic. */
typedef struct cvy_block {
    int threads, registers, shared_bytes;
} cvy_block;

typedef enum cvy_resource {
    CVY_BY_THREADS,
    CVY_BY_REGISTERS,
    CVY_BY_SHARED,
    CVY_BY_BLOCKS,
    CVY_RESOURCES
} cvy_resource;

typedef struct cvy_occupancy {
    int blocks, warps;          /* on one multiprocessor; 0 where the block cannot launch */
    double fraction;            /* of the warps that a multiprocessor can hold */
    cvy_resource limit;         /* the first that allows no more */
    int allowed[CVY_RESOURCES]; /* blocks by each resource alone; INT_MAX where it is unused */
} cvy_occupancy;

cvy_occupancy cvy_occupancy_of(const cvy_gpu *gpu, cvy_block block);

/* From sm_90 on, barriers limit the blocks too. CUDA does not report how many a kernel has, so this
 * stands apart: __syncthreads() is one, and a barrier numbered at run time takes CVY_MAX_BARRIERS.
 */
int cvy_blocks_by_barriers(const cvy_gpu *gpu, int barriers);

/* "threads", "registers", "shared memory" or "block slots". */
const char *cvy_resource_name(cvy_resource resource);

/* How many times a grid fills the GPU; 0 where the block cannot launch. */
double cvy_waves(const cvy_gpu *gpu, cvy_block block, int64_t grid_blocks);

/* The nearest block of which one more fits: each resource that is in the way is lowered just
 * enough. False where the multiprocessor has no more block slots. */
bool cvy_gain_block(const cvy_gpu *gpu, cvy_block block, cvy_block *smaller);

#endif
