/* The register tiles of the direct solver, which sees a layer as a matrix product: M counts output
 * pixels, N output channels (the columns), and K input channels and taps (the steps of a sum).
 * A tile is MR by NR vectors of sums, and its vectors run along either N or M:
 *
 *                     each of the MR rows is   each of the NR is
 *     along channels  one pixel, broadcast     a vector of weights
 *     along pixels    a vector of pixels       one weight, broadcast
 *
 * Where output channels are too few for either, a tile takes dot products: its vectors run along
 * K, for MR pixels and NR output channels.
 *
 * A kernel knows nothing of ranks, strides or layouts. It reads x through two indirection tables:
 * step i of the sum finds row m at m_rows[m].x + offsets[i]. */
#ifndef CVY_CPU_DIRECT_TILES_H
#define CVY_CPU_DIRECT_TILES_H

#include "cpu/io/io.h"

/* Each of the MR rows takes an address register, of which x86 has few. */
enum { CVY_MAX_MR = 8, CVY_MAX_NR = 8 };

enum { CVY_WHOLE_LINE = 1 << 20 };

/* Where one row of M lies, in elements from a job's pointers. */
typedef struct cvy_m_row {
    int64_t x, y, residual;
    int32_t sums;
    int32_t pixels; /* the lanes in use, along pixels */
} cvy_m_row;

/* Equal panels of weights, over part of the sum. Pointers are those of column 0. */
typedef struct cvy_tile_job {
    const float *x;
    const int32_t *offsets;
    int64_t steps;
    int64_t n_first, n_end, columns; /* the last is a panel's */
    /* A panel is [step][column]. Whole vectors are read, past its last column too. */
    const float *weights;
    float *sums;
    bool resumes; /* start from `sums`, not from zero */
    /* Where y is not NULL tiles go through the epilogue into it, and otherwise into `sums`. Vectors
     * are contiguous in all three. */
    void *y;
    const void *residual;
    const float *scale, *bias;
    int64_t weights_n_stride, sums_n_stride, y_n_stride,
        residual_n_stride; /* from one column to the next */
    convoy_dtype dtype;
    cvy_activation activation;
    bool streams; /* along channels, in aligned whole lines: y is stored past the caches */
    bool fetches; /* false where the fields below ask for no prefetch */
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

/* Computes `tiles` tiles, whose rows follow each other, for each panel in turn. */
typedef void (*cvy_tile_kernel)(cvy_tile_job *job, const cvy_m_row *m_rows, int64_t tiles);

typedef struct cvy_tile_set {
    int lanes, round;            /* the second is a count of steps */
    bool fast_masks;             /* a partial vector leaves a tile as fast as a whole one */
    int most_nr[2];              /* by along_pixels */
    int most_mr[CVY_MAX_NR + 1]; /* by NR */
    /* By along_pixels, NR - 1 and MR - 1, within those limits. */
    cvy_tile_kernel kernels[2][CVY_MAX_NR][CVY_MAX_MR];
} cvy_tile_set;

CVY_ISA_DECLARE(cvy_tile_set, cvy_tiles);

/* Tiles with the largest MR, by along_pixels and NR - 1, or NULL. They take a whole sum of at
 * least a round, in whole vectors, into an f32 y. Their epilogue has no residual and at most
 * clamps. They fetch nothing that the job asks for, and give the bits of the general tiles. */
typedef struct cvy_small_k_set {
    cvy_tile_kernel kernels[2][CVY_MAX_NR];
} cvy_small_k_set;

CVY_ISA_DECLARE(cvy_small_k_set, cvy_small_k_tiles);

/* These take a cache line of steps at once, and keep a vector for each sum. Their sizes
 * are those along channels. */
typedef struct cvy_dot_set {
    cvy_tile_kernel kernels[CVY_MAX_NR][CVY_MAX_MR];
    /* Sets sums[i] to the sum of vector i, for i up to `count` rounded up to the lanes. */
    void (*add_lanes)(float *sums, int64_t count);
} cvy_dot_set;

CVY_ISA_DECLARE(cvy_dot_set, cvy_dots);

#endif
