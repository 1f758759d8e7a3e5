/* What the pooling solver and its kernels share. */
#ifndef CVY_CPU_POOL_POOL_H
#define CVY_CPU_POOL_POOL_H

#include "cpu/isa.h"
#include "cpu/window/taps.h"

enum {
    CVY_POOL_CUBE_TAPS = 3,
    CVY_POOL_PARTS = 4,          /* that `long` joins into one window */
    CVY_POOL_MAX_TAPS = 128,     /* of one pass */
    CVY_POOL_MAX_CHANNELS = 1024 /* of a direct pooling's tile, whose sums lie on the stack */
};

typedef enum cvy_pool_variant {
    CVY_POOL_DIRECT,
    CVY_POOL_WINDOW,
    CVY_POOL_CHANNELS, /* separable, as is the next */
    CVY_POOL_PIXELS,
    CVY_POOL_SQUARE,
    CVY_POOL_CUBE,
    CVY_POOL_LONG,
    CVY_POOL_VARIANTS
} cvy_pool_variant;

typedef struct cvy_pool_plan {
    cvy_pool_variant variant;
    int vector;          /* lanes */
    cvy_problem problem; /* with the axes that a window covers whole merged into W */
    cvy_tile_walk tiling;
    cvy_lanes lanes;
    convoy_dtype dtype; /* that the kernel reads and writes: f32 unless nothing is staged */
    bool stage_x, stage_y, prefetch, bypasses;
    bool splits; /* lines of pixels are sorted by phase, for strides that the microkernel lacks */
    int64_t planes;     /* of pixels, that pass together */
    int64_t ring_rows;  /* reduced along D and kept for the windows of H */
    int64_t line_pitch; /* floats of a row that is reduced along D and H, padding included */
    /* Where the parts of a worker's scratch start, in floats. Staged x comes first. `cube` keeps
     * its planes in the ring, and a pixel of padding in the phases. `long` takes turns with x, the
     * ring and the lines. */
    int64_t y_at, ring_at, lines_at, phases_at, factors_at;
} cvy_pool_plan;

typedef struct cvy_pool_kernel {
    int lanes;
    cvy_tile_work work;
    bool converts; /* it can take 16-bit tensors where they lie */
} cvy_pool_kernel;

CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_separable);
CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_window);
CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_square);
CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_cube);
CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_long);
CVY_ISA_DECLARE(cvy_pool_kernel, cvy_pool_direct);

/* The taps in each part of a long window, or 0 where it is short enough for one pass. */
static inline int64_t cvy_pool_part(int64_t taps)
{
    return taps < 2 * CVY_POOL_PARTS ? 0 : taps / CVY_POOL_PARTS;
}

/* The floats of a tile's inputs and their padding. */
static inline double cvy_padded_floats(const cvy_problem *p, const cvy_tile_size *tile)
{
    double floats = (double)tile->channels;
    for (int a = 0; a < CVY_AXES; a++)
        floats *= (double)cvy_reach(p, a, tile->axis[a]);
    return floats;
}

/* One thread's time. */
double cvy_pool_seconds(const cvy_pool_plan *plan, const cvy_cpu *cpu);

#endif
