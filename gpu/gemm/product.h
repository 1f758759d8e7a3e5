/* A convolution as a GEMM, in the form that the tensor-core kernels take. M counts pixels:
 *
 *     y(pixel, n) = sum over k of x(pixel, k) * w(k, n)
 *
 * k is an input channel and a tap. n is an output channel and, in a transposed layer, a phase. Both
 * are mixed-radix numbers of four digits, and an element's offset is linear in those digits and in
 * the pixel's coordinates. docs/gpu.md has the reasons. */
#ifndef CVY_GPU_GEMM_PRODUCT_H
#define CVY_GPU_GEMM_PRODUCT_H

#include "core/problem.h"
#include "gpu/divider.h"
#include "gpu/fusion.h"

enum {
    CVY_DIGITS = 1 + CVY_AXES,
    CVY_WARPGROUP_THREADS = 128, /* a warpgroup computes a tile, at its own pace */
    CVY_TILE_PIXELS = 64,
    CVY_CHUNK_BYTES = 128,  /* of one pixel along K or N: what moves at once */
    CVY_STAGE_BYTES = 9216, /* a chunk of each of a warpgroup's pixels, in padded rows */
    CVY_N_BLOCK = 32,       /* the epilogue takes this much of N at a time */
    CVY_MOST_SLOTS = 32,    /* chunks of weights in a wgmma block */
    CVY_STEP_BYTES = 128,   /* of the table of a matrix, for each stage */
    CVY_MMA_WARPGROUPS = 2,
    CVY_SMALL_WARPGROUPS = 4,
    CVY_WGMMA_WARPGROUPS = 4
};

/* The most that the registers allow, by the bytes of a tile's weights for one k. */
#define CVY_STEM_WARPGROUPS(tile_n_bytes) ((tile_n_bytes) > CVY_CHUNK_BYTES ? 4 : 5)

/* The padding puts neighbouring rows of a stage in different banks. */
#define CVY_ROW_PITCH(bytes) ((bytes) / 8 * 9)

/* Bounds are checked on all axes at once. A pixel and an index (k or n) each have a word of bit
 * fields, and the element exists where their sum has all the side's `guards` set. Each word has
 * CVY_PRESENT, or is 0 for an index past the end. */
#define CVY_PRESENT (UINT32_C(1) << 30)

/* Pixel q's window starts at start + q * step, in a tensor of `size`. Two fields hold
 * reach - (positions before the tensor) and reach - 1 + (positions before its end), each clamped
 * to reach, a power of two; an index adds its position to the first and takes it from the second.
 */
typedef struct cvy_bound {
    int32_t start, step, spacing, size, reach;
    uint32_t low, high; /* the fields' lowest bits; 0 where no window leaves the tensor */
} cvy_bound;

/* K and x, or N and y. Digit 0 runs fastest. */
typedef struct cvy_side {
    int32_t count, channel_digit;
    int32_t one_digit; /* all but digit 0 are always 0 */
    cvy_divider radix[CVY_DIGITS];
    uint32_t word[CVY_DIGITS], guards;
    cvy_bound bound[CVY_AXES];
} cvy_side;

/* In elements. */
typedef struct cvy_offsets {
    int32_t origin, group, image, pixel[CVY_AXES], digit[CVY_DIGITS];
    int32_t axis[CVY_AXES]; /* for padding other than zeros; 0 on an axis that has none */
                            /* Where `flat`, pixel q lies at q / run * across + q % run * along. */
    int32_t flat, along, across;
    cvy_divider run;
} cvy_offsets;

typedef struct cvy_product {
    int32_t element_bytes, pixels;
    cvy_divider grid[CVY_AXES]; /* the pixels of an image */
    int32_t one_row;            /* that they form */
    cvy_side k, n;
    cvy_offsets x, y, residual;
    convoy_pad_mode pad_mode; /* zeros too where no window leaves x */
    int32_t channels;         /* outputs of a group */
    int32_t chunks;           /* of K */
    int32_t width;            /* N of a group, as padded in the packed weights */
    int32_t lacks_taps;       /* some phase has zeros in the place of a tap */
} cvy_product;

/* What lies along a row of a stage follows what lies together in the tensor. An index is a k or an
 * n. */
typedef enum cvy_rows {
    CVY_PIXEL_ROWS, /* the indices of one pixel */
    CVY_INDEX_ROWS, /* the pixels of one index */
    CVY_PAIR_ROWS   /* the pixels of two values of n, alternating */
} cvy_rows;

/* Thread t of a warpgroup gets (t >> piece_shift) * high + (t & mask) * low. */
typedef struct cvy_deal {
    int32_t mask, high, low;
} cvy_deal;

/* How a stage lies in shared memory and moves to or from its tensor. A thread copies the same piece
 * of every few rows. It works out the place of its piece and of one of those rows, and has the
 * places of the others from the lanes that share them. */
typedef struct cvy_stage_layout {
    cvy_rows rows;
    int32_t piece_bytes, piece_shift; /* a row has 1 << piece_shift pieces */
    int32_t lanes;                    /* of a warp that share rows */
    int32_t pass_bytes;               /* from one of a thread's pieces to the next */
    cvy_deal pixel, index, address;
    int32_t pass_items; /* pixels or indices from one of a thread's pieces to the next */
    /* The offset across pass_items indices, where that is the same everywhere. */
    int32_t pass_offset;
} cvy_stage_layout;

/* Times 2 to this power, every f32 has exact TF32 parts. */
enum { CVY_MOST_K_EXPONENT = 24 };

/* TF32 parts lose digits near underflow, which shows where the other factor is huge. So a k with
 * extreme weights has them divided by a power of two, and its inputs multiplied. */
typedef struct cvy_k_scales {
    uint32_t any;  /* of the scales is not 1 */
    float scale[]; /* [group][chunk][k]: at most 2^CVY_MOST_K_EXPONENT; 0 past the end of K */
} cvy_k_scales;

/* `peers` blocks share each tile of N of each group, and deal out the tiles of pixels among
 * their warpgroups. In cuda.small and cuda.lean the warpgroups split one tile's K instead. */
typedef struct cvy_product_run {
    cvy_product product;
    cvy_stage_layout x_stage, y_stage, residual_stage;
    cvy_divider splits, cluster, n_tiles, groups;
    int32_t peers, peer_pixels, depth, slots;
    cvy_gpu_prologue prologue;
    cvy_divider image_pixels; /* for the prologue */
    cvy_gpu_epilogue epilogue;
    const void *x, *packed;
    const cvy_k_scales *k_scales; /* for split products */
    void *y;
} cvy_product_run;

/* Shared memory starts with each warpgroup's stages and its scales and biases; weights follow. */
#define CVY_WARPGROUP_BYTES(depth, tile_n) ((depth)*CVY_STAGE_BYTES + (tile_n)*8)

/* Packed weights are [group][chunk][n / 8][high, low part][16 bytes of the chunk][n % 8][16
 * bytes]: the innermost two make the matrix that wgmma and ldmatrix read. */
typedef struct cvy_product_pack {
    cvy_product product;
    cvy_problem problem;
    int64_t words;
    int32_t parts;
    const void *w;
    uint32_t *packed;
    cvy_k_scales *k_scales; /* follow the weights, for split products */
} cvy_product_pack;

#endif
