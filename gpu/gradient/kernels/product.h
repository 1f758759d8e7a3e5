/* The parameter of the weight gradient's tensor-core kernels. docs/gpu-gradients.md has the design.
 *
 * A stage holds one box of positions of a, and the part of b that its taps reach, as 16-bit values.
 * Each operand lies as [channel block][copy][image][d][h][w][channel]: a row of 16 to 128 bytes for
 * each pixel, under the swizzle of that width. That is wgmma's MN-major layout, in which a tap is
 * an address offset. A stride along w needs a copy for each phase. */
#ifndef CVY_GPU_GRADIENT_KERNELS_PRODUCT_H
#define CVY_GPU_GRADIENT_KERNELS_PRODUCT_H

#include "gpu/driver.h"
#include "gpu/gradient/kernels/parameters.h"

enum {
    CVY_DW_K = 16,             /* positions in a step */
    CVY_DW_MOST_STEPS = 64,    /* of a box */
    CVY_DW_CONSUMERS = 2,      /* warpgroups */
    CVY_DW_MOST_PRODUCTS = 16, /* of a block */
    CVY_DW_MOST_SLOTS = 256,   /* channels of one operand in a stage */
    CVY_DW_MOST_STAGES = 6,
    CVY_DW_UNIT = 32, /* a producer warp loads this many pixels or pairs, by as many channels */
    CVY_DW_WGMMA_PRODUCERS = 8, /* warps */
    CVY_DW_MMA_PRODUCERS = 4,
    CVY_DW_MMA_STRIP = 32,         /* columns that mma takes at a time */
    CVY_DW_MMA_STRIPS = 6,         /* of a warpgroup */
    CVY_DW_MOST_SPAN = 1 << 14,    /* pixels along an axis, from a stage's first to its last */
    CVY_DW_MATRIX_ROW_BYTES = 128, /* of a channel, in the K-major stages of matrix.cu */
    CVY_DW_ITEM_BYTES = 16,
    CVY_DW_STAGE_ALIGNMENT = 1024,  /* the period of the widest swizzle */
    CVY_DW_CONTROL_BYTES = 21 << 9, /* of shared memory, that alignment included */
};

/* X(N, products of a warpgroup) for each unrolled form of the wgmma loop. f32 in three parts needs
 * registers for one product more, and may have any count up to the one given. */
// clang-format off
#define CVY_DW_FORMS(X) X(32, 1) X(32, 2) X(32, 4) X(48, 1) X(48, 2) X(48, 4) X(64, 1) X(64, 2) \
    X(64, 4) X(96, 1) X(96, 2) X(96, 3) X(112, 1) X(112, 2) X(128, 1) X(128, 2) X(192, 1)
#define CVY_DW_SPLIT_FORMS(X) X(32, 6) X(48, 4) X(64, 3) X(96, 2) X(112, 1) X(128, 1)
#define CVY_DW_MATRIX_FORMS(X) X(64, 1) X(64, 2) X(128, 1) X(128, 2)
// clang-format on

typedef enum cvy_dw_loader {
    CVY_DW_BY_TMA,     /* aligned channels-last tensors of 16 bits */
    CVY_DW_BY_VECTORS, /* a lane loads 16 bytes of a pixel's channels */
    CVY_DW_BY_PAIRS,   /* a lane loads two neighbouring 16-bit pixels of each channel */
    CVY_DW_BY_PIXELS,  /* a lane loads one pixel of each channel */
    CVY_DW_BY_TABLE,   /* any element from anywhere */
} cvy_dw_loader;

typedef struct cvy_dw_operand {
    cvy_tensor_map map;
    const void *data;
    cvy_dw_loader loader;
    bool channels_last; /* a table's lanes then lie along the channels */
    convoy_pad_mode pad_mode;
    int size[CVY_DW_AXES];
    uint32_t stride[CVY_DW_AXES], channel_stride;

    /* `fold` neighbouring taps of the innermost axis count as channels. */
    cvy_divider fold;
    int channels;                /* of all groups, with those taps */
    int slots;                   /* the stage's channels that need loading */
    int blocks, width_bits;      /* a block has 1 << width_bits slots */
    int pitch;                   /* channels from one block's first to the next one's */
    int group_pitch, tile_pitch; /* the same for thread blocks, by group and within a group */

    /* Row i of box q's copy j holds the pixel at
     * first + q * advance + tap_tile * tap_advance + i * step + j * copy_step. */
    int first[CVY_DW_AXES], advance[CVY_DW_AXES], tap_advance[CVY_DW_AXES], step[CVY_DW_AXES];
    cvy_divider rows[CVY_DW_AXES], copies;
    int copy_step;
    cvy_divider line_items, channel_units; /* a line is all rows along the innermost axis */
    int lines, runs, first_item;           /* a run is CVY_DW_UNIT items; TMA has none */

    /* Bytes: where it starts in a stage, and between copies, between channel blocks, between the
     * atoms of a product, and between the halves of a step. */
    uint32_t start, copy_bytes, block_bytes, atom_bytes, half_bytes;
} cvy_dw_operand;

/* Where a's and b's matrices start, in units of 16 bytes. */
typedef struct cvy_dw_offsets {
    uint32_t a, b;
} cvy_dw_offsets;

typedef struct cvy_dw_product_run {
    cvy_dw_operand operand[CVY_DW_OPERANDS];
    cvy_dw_walk walk;
    /* A block has one slice of one tile of dw. The tiles count through these, and then the groups.
     */
    cvy_divider tap_tiles[CVY_DW_AXES], channel_tiles[CVY_DW_OPERANDS];
    cvy_divider tiles; /* of this launch */
    int first_tile;

    int n, products, each; /* columns of a product; products of a block, and of a warpgroup */
    int steps, stages;
    int chunk_boxes; /* after which a 16-bit wgmma sum is added to the workspace */
    uint32_t stage_offset, part_bytes, stage_bytes, tma_bytes;
    cvy_dw_offsets product[CVY_DW_MOST_PRODUCTS], step[CVY_DW_MOST_STEPS];

    float *sums;          /* [slice][tile][product][64][n] */
    float *bias_sums;     /* [slice][channel], or NULL */
    uint32_t bias_offset; /* in bytes, of the shift of a that covers it whole */
} cvy_dw_product_run;

#endif
