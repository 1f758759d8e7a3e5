/* The register tiles of the direct solver. A tile is a few sites by a few units, and its vectors
 * run along either output channels or pixels:
 *
 *                     a site is              a unit is
 *     along channels  one pixel, broadcast   a vector of weights
 *     along pixels    a vector of pixels     one weight, broadcast
 *
 * Where output channels are too few for either, a tile takes dot products: its vectors run along
 * input channels, a site is a pixel and a unit an output channel.
 *
 * A kernel knows nothing of ranks, strides or layouts: step i of the sum reads each site's x at
 * offsets[i]. */
#ifndef CVY_CPU_DIRECT_TILES_H
#define CVY_CPU_DIRECT_TILES_H

#include "cpu/io/io.h"

/* Each site takes an address register, of which x86 has few. */
enum { CVY_TILE_SITES = 8, CVY_TILE_UNITS = 8 };

enum { CVY_WHOLE_LINE = 1 << 20 };

/* Where a site lies, in elements from a job's pointers. */
typedef struct cvy_site {
    int64_t x, y, residual;
    int32_t sums;
    int32_t pixels; /* the lanes that count, along pixels */
} cvy_site;

/* Equal panels of weights, over part of the sum. Pointers are those of column 0. */
typedef struct cvy_tile_job {
    const float *x;
    const int32_t *offsets;
    int64_t steps;
    int64_t first_column, end_column, columns; /* the last is a panel's */
    /* A panel is [step][column]. Whole vectors are read, past its last column too. */
    const float *weights;
    float *sums;
    bool resumes; /* start from `sums`, not from zero */
    /* Where y is not NULL tiles are finished into it, and otherwise kept in `sums`. Vectors are
     * contiguous in all three. */
    void *y;
    const void *residual;
    const float *scale, *bias;
    int64_t weights_column, sums_column, y_column,
        residual_column; /* from one column to the next */
    convoy_dtype dtype;
    cvy_activation activation;
    bool streams; /* along channels, in aligned whole lines: y is stored past the caches */
    bool fetches; /* false where the rest asks for nothing */
    /* Unless NULL, a tile fetches its lines from these, which stand for y and the residual: a run
     * of them every `run_steps`, since all at once would stall the loop. */
    const float *y_ahead, *residual_ahead;
    int64_t run_steps;
    int64_t x_ahead; /* unless 0, dot products fetch as much of x as they read, this far on */
    /* Once in every round of steps, the kernel fetches line ahead[fetched / CVY_WHOLE_LINE] and
     * adds `pace` to `fetched`. */
    const char *const *ahead;
    uint64_t fetched, pace;
    /* Floats from this panel to the next that will be read, or 0. Each round spans several lines of
     * weights, so successive tiles take turns to fetch one of them. */
    int64_t weights_ahead, turn;
} cvy_tile_job;

/* Computes `tiles` tiles, whose sites follow each other, for each panel in turn. */
typedef void (*cvy_tile_kernel)(cvy_tile_job *job, const cvy_site *sites, int64_t tiles);

typedef struct cvy_tile_set {
    int lanes, round;                   /* the second is a count of steps */
    bool fast_masks;                    /* a partial vector leaves a tile as fast as a whole one */
    int most_units[2];                  /* by along_pixels */
    int most_sites[CVY_TILE_UNITS + 1]; /* by units */
    /* By along_pixels, units - 1 and sites - 1, within those limits. */
    cvy_tile_kernel kernels[2][CVY_TILE_UNITS][CVY_TILE_SITES];
} cvy_tile_set;

CVY_ISA_DECLARE(cvy_tile_set, cvy_tiles);

/* Tiles with the most sites, by along_pixels and units - 1, or NULL. They take a whole sum of at
 * least a round, in whole vectors, into an f32 y. Their epilogue has no residual and at most
 * clamps. They fetch nothing that the job asks for, and give the bits of the general tiles. */
typedef struct cvy_small_k_set {
    cvy_tile_kernel kernels[2][CVY_TILE_UNITS];
} cvy_small_k_set;

CVY_ISA_DECLARE(cvy_small_k_set, cvy_small_k_tiles);

/* These take a cache line of steps at once, and keep a vector for each sum. Their sizes
 * are those along channels. */
typedef struct cvy_dot_set {
    cvy_tile_kernel kernels[CVY_TILE_UNITS][CVY_TILE_SITES];
    /* Sets sums[i] to the sum of vector i, for i up to `count` rounded up to the lanes. */
    void (*add_lanes)(float *sums, int64_t count);
} cvy_dot_set;

CVY_ISA_DECLARE(cvy_dot_set, cvy_dots);

#endif
