/* How the direct solver computes one problem: the method that a candidate names, and the blocks
 * that follow from it. Only the packing bears on the bits of the result. */
#ifndef CVY_CPU_DIRECT_SCHEME_H
#define CVY_CPU_DIRECT_SCHEME_H

#include "core/arith.h"
#include "core/element.h"
#include "core/solver.h"
#include "cpu/direct/gemv.h"
#include "cpu/direct/tiles.h"
#include "cpu/direct/window.h"

/* With this much scratch for each worker, every method runs every problem. */
enum { CVY_DIRECT_LEAST_SCRATCH = 30 << 10 };

typedef struct cvy_method {
    cvy_packing packing;
    bool along_pixels;
    bool in_place; /* blocks that need no padding read x where it lies */
    bool clipped;  /* short chunks, each of which skips the outputs that it would add zeros to */
    cvy_staging_style style;
    int64_t scratch_bytes;
} cvy_method;

/* Blocks are numbered by these, the last running fastest: neighbours read the same inputs. */
enum {
    CVY_AT_N,
    CVY_AT_GROUP,
    CVY_AT_D,
    CVY_AT_H,
    CVY_AT_W,
    CVY_AT_PHASE_D,
    CVY_AT_PHASE_H,
    CVY_AT_PHASE_W,
    CVY_AT_CHANNEL,
    CVY_BLOCK_COUNTERS
};

/* Offsets in a worker's scratch, in bytes. The rows of M come first. */
typedef struct cvy_scratch_map {
    int64_t offsets, window, sums, ahead, end;
} cvy_scratch_map;

/* Distances within a block's sums, and their number. */
typedef struct cvy_sums_layout {
    int64_t axis[CVY_BOX_AXES], channel, phase, count;
} cvy_sums_layout;

typedef struct cvy_scheme {
    cvy_problem problem;             /* with its axes folded */
    int64_t first_channel, channels; /* the outputs to compute, from the start of a panel */
    cvy_part largest;
    const cvy_tile_set *tiles;
    const cvy_small_k_set *small_k_tiles;
    const cvy_dot_set *dots;
    const cvy_io_ops *io;
    cvy_method method;
    cvy_gemv_kernel gemv; /* unless NULL, it takes the place of the tiles */
    int64_t mr;
    int64_t band; /* rows of M that all panels pass over together; 0: a panel takes all of M */
    bool fused;   /* the epilogue runs on the registers */
    bool small_k; /* and most tiles are small-K kernels */
    /* Beyond the core's own caches, and so worth fetching ahead. */
    bool x_is_far, y_is_far, weights_are_far;
    int64_t x_ahead; /* for dot products that use up x faster than a list of lines could bring it */
    bool streams;    /* y is written past the caches, if it starts on a line */
    /* The most that a block holds. */
    int64_t outputs[CVY_BOX_AXES];
    int64_t out_channels;
    int64_t phases; /* of W: one, or all so that the epilogue writes whole rows of y */
    cvy_chunk chunk;
    int64_t blocks[CVY_BLOCK_COUNTERS];
    cvy_sums_layout sums;
    cvy_scratch_map map;
} cvy_scheme;

/* Without the gaps of a view. `channels` are those of a group. */
static inline int64_t cvy_dense_bytes(const cvy_problem *p, int64_t channels,
                                      const int64_t size[CVY_AXES])
{
    return p->batch * p->groups * channels * cvy_volume(size) * cvy_element_bytes(p->dtype);
}

/* Whether to avoid staging a row that ends within a vector. Its vectors then straddle cache lines
 * for each panel, so many output channels do better with an aligned copy. */
static inline bool cvy_spares_ragged_rows(const cvy_problem *p)
{
    return p->out_channels <= 32;
}

/* A 1x1 layer's row of this length stages only its last part, where that is less than a vector. */
enum { CVY_LONG_ROW_VECTORS = 16 };

/* Whether each image of x is planes that follow one another without a gap. */
static inline bool cvy_has_dense_planes(const cvy_problem *p)
{
    int64_t size = 1;
    for (int a = CVY_W; a >= CVY_D; size *= p->in[a--])
        if (p->in[a] > 1 && p->x.axis[a] != size)
            return false;
    return p->x.channel == size;
}

/* Dot products over a large kernel. Their windows are read so often, and their sums take so much
 * room, that a smaller halo is worth more than L2. */
static inline bool cvy_wants_large_blocks(const cvy_scheme *s, const cvy_method *method)
{
    enum { MANY_TAPS = 128 };
    return method->packing.lanes && cvy_part_taps(&s->largest) >= MANY_TAPS;
}

/* A 1x1 layer that does little with each of many large planes. The hardware fetches those best by
 * itself, if they are read in long runs and a few at a time. */
static inline bool cvy_skims_planes(const cvy_scheme *s, const cvy_cpu *cpu)
{
    enum { FEW_OUTPUTS = 12 };
    const cvy_problem *p = &s->problem;
    return s->method.along_pixels && s->method.in_place && cvy_part_taps(&s->largest) == 1 &&
           p->out_channels <= FEW_OUTPUTS &&
           p->in_channels * cvy_volume(p->in) > cpu->l2_bytes / (int64_t)sizeof(float);
}

/* The NR of a tile with that many columns. */
static inline int64_t cvy_nr_for(const cvy_scheme *s, int64_t columns)
{
    const bool one_each = s->method.along_pixels || s->method.packing.lanes > 0;
    return one_each ? columns : cvy_ceil_div(columns, s->tiles->lanes);
}

/* Sets what follows from the problem and the instruction set alone. */
void cvy_scheme_begin(cvy_scheme *s, const cvy_problem *p, const cvy_cpu *cpu);

/* Whether a method may have joined_rows. */
bool cvy_rows_can_join(const cvy_scheme *s);

/* Adds what is cheap to derive from a method: the tile, the chunk and `fused`. */
void cvy_scheme_adopt(cvy_scheme *s, const cvy_method *method, const cvy_cpu *cpu);

/* Then chooses blocks that fit the method's scratch, and enough of them for the workers. The chunk
 * may shrink to fit, but never depends on the workers. */
void cvy_scheme_block(cvy_scheme *s, const cvy_cpu *cpu, int workers);

/* The largest chunk of at most that many steps, or else the smallest that the packing allows. */
cvy_chunk cvy_chunk_of_steps(const cvy_scheme *s, int64_t steps);

int64_t cvy_block_count(const cvy_scheme *s);

/* One for each image and each block of its pixels. See cpu/io/fusion.h. */
int64_t cvy_statistics_parts(const cvy_scheme *s);

/* About how many the loader writes in a run, where nothing is read in place. */
double cvy_staged_floats(const cvy_scheme *s);

/* cvy_scheme_begin(), cvy_scheme_adopt() and cvy_scheme_block(). */
static inline void cvy_make_scheme(cvy_scheme *s, const cvy_problem *p, const cvy_method *method,
                                   const cvy_cpu *cpu, int workers)
{
    cvy_scheme_begin(s, p, cpu);
    cvy_scheme_adopt(s, method, cpu);
    cvy_scheme_block(s, cpu, workers);
}

#endif
