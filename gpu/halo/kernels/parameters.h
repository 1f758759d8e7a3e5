/* What the halo solver and its kernels agree on. docs/gpu-halo.md describes the design.
 *
 *   position  one output pixel of the flat run: (image, z, band, row, column), padding included
 *   row       of weights: one output channel in one output phase
 *   item      a tile of positions and rows, or one split of its sum
 *   step      one wgmma's share of the sum: 32 bytes of operand channels at one tap
 *   slot      one staged position in one stride phase
 *   stage     all slots of a tile, for a few steps' channels and one outer tap
 *   piece     the weights of a few steps
 *   pass      all stages of an item; f32 inputs of very different sizes need several
 *   buffer    the epilogue buffer: shared memory where a tile's sums wait to be stored */
#ifndef CVY_GPU_HALO_KERNELS_PARAMETERS_H
#define CVY_GPU_HALO_KERNELS_PARAMETERS_H

#include "core/problem.h"
#include "gpu/divider.h"
#include "gpu/driver.h"
#include "gpu/fusion.h"

typedef enum cvy_halo_math {
    CVY_HALO_TF32,
    CVY_HALO_F16,
    CVY_HALO_BF16,
    CVY_HALO_SCALED, /* f32 as one f16 times a power of two: TF32's digits at twice its rate */
    CVY_HALO_SPLIT   /* f32 as a high and a low f16, in three products */
} cvy_halo_math;

enum {
    CVY_HALO_THREADS = 512,
    CVY_HALO_REGISTERS = 128, /* at launch; the warpgroups then trade them */
    CVY_HALO_CONSUMERS = 2,   /* warpgroups that multiply */
    CVY_HALO_HELPERS = 7,     /* producer and epilogue warps; an eighth copies weights */
    CVY_HALO_STEP_BYTES = 32,
    CVY_HALO_WIDEST = 200,       /* N of a wgmma: ptxas refuses more in a block of this size */
    CVY_HALO_MAX_STEPS = 128,    /* of a stage */
    CVY_HALO_MAX_SPLITS = 8,     /* the portable size of a cluster */
    CVY_HALO_MAX_STAGES = 8,     /* in the ring of pixels */
    CVY_HALO_MAX_PIECES = 16,    /* in the ring of weights */
    CVY_HALO_VERDICTS = 10,      /* in the ring that tells how each pass ended */
    CVY_HALO_BUFFER_PADDING = 4, /* floats after each position, against bank conflicts */
    CVY_HALO_LOAD_WORDS = 48,    /* that a staging thread keeps in flight */
    CVY_HALO_MOMENT_ROWS = 16,   /* that a warp measures at once; they share a phase */
    CVY_HALO_PACK_THREADS = 256
};

/* What one consumer can own, as X(rows, positions). With 64 rows the weights are wgmma's M operand
 * and the positions its N; with any other number they change places. Split products need two sets
 * of accumulators, so their shapes are half as large. */
#define CVY_HALO_SMALL_SHAPES(X)                                                                   \
    X(64, 32)                                                                                      \
    X(64, 64) X(64, 88) X(64, 112) X(64, 128) X(16, 256) X(32, 128) X(32, 256) X(96, 64)
#define CVY_HALO_LARGE_SHAPES(X)                                                                   \
    X(64, 144) X(64, 168) X(64, 176) X(64, 200) X(64, 224) X(64, 256) X(96, 128)
#define CVY_HALO_SHAPE_ID(rows, positions) ((rows)*1024 + (positions))

/* How x reaches shared memory. */
typedef enum cvy_halo_loader {
    CVY_HALO_ELEMENTS, /* any strides */
    CVY_HALO_PAIRS,    /* two neighbouring pixels at a time */
    CVY_HALO_VECTORS,  /* 16 bytes of channels at a time */
    CVY_HALO_TMA       /* TMA, in im2col mode */
} cvy_halo_loader;

/* What neighbouring lanes store. */
typedef enum cvy_halo_storer {
    CVY_HALO_BY_PIXEL,
    CVY_HALO_BY_PAIR, /* two pixels each */
    CVY_HALO_BY_CHANNEL,
    CVY_HALO_BY_VECTOR /* four channels each */
} cvy_halo_storer;

/* At outer tap t, phase f of position q holds input q * stride + t * outer_step + f - pad.
 * Its sums for output phase r go to output q * up + r - crop. */
typedef struct cvy_halo_axis {
    int in, out, stride, outer_step, pad, crop;
    cvy_divider period; /* positions; unused along D */
    cvy_divider outer_taps, phases, up;
} cvy_halo_axis;

/* Element strides. Offsets count from a tile's first image, which keeps them within 32 bits. */
typedef struct cvy_halo_strides {
    int64_t image;
    int channel, axis[CVY_AXES];
} cvy_halo_strides;

/* Rows run [D phase][H phase][granule][W phase][channel of the granule]. */
typedef struct cvy_halo_rows {
    int count; /* of a group */
    cvy_divider granule, granules;
} cvy_halo_rows;

/* Tap j of position q reads input q * stride + j * input_step - pad. In output phase r it is the
 * filter's tap t, where t * dilation = origin + j * per_tap + r * per_phase. Without such a t its
 * weights are zero. */
typedef struct cvy_halo_taps {
    cvy_divider count, dilation, up;
    int kernel, input_step, pad;
    int64_t origin, per_tap, per_phase;
} cvy_halo_taps;

/* One slot, or a pair of them. */
typedef struct __attribute__((aligned(8))) cvy_halo_entry {
    int32_t source;   /* the offset in x of its first channel, or -1 for zeros */
    uint32_t targets; /* 16 bits for each slot: its first 16 bytes in a stage */
} cvy_halo_entry;

typedef struct cvy_halo_control {
    uint64_t pixels_full[CVY_HALO_MAX_STAGES], pixels_empty[CVY_HALO_MAX_STAGES];
    uint64_t weights_full[CVY_HALO_MAX_PIECES], weights_empty[CVY_HALO_MAX_PIECES];
    uint64_t buffer_full, buffer_empty;
    uint64_t verdict_full[CVY_HALO_VERDICTS];
    int stage_exponent[CVY_HALO_MAX_STAGES], verdict[CVY_HALO_VERDICTS];
    uint32_t largest[2][CVY_HALO_HELPERS + 1];
} cvy_halo_control;

typedef struct cvy_halo_parameter {
    cvy_tensor_map weights_map, x_map;
    const void *x;
    void *y;
    const float *row_scale, *channel_scale;
    cvy_halo_strides x_strides, y_strides, residual_strides;
    convoy_pad_mode pad_mode;
    cvy_gpu_epilogue epilogue;

    /* The flat run. */
    cvy_halo_axis axis[CVY_AXES];
    cvy_divider image_period, bands;
    int images, depth, band_width;
    int images_per_tile; /* that a tile may read */

    /* Items are numbered [tile of positions][group][tile of rows][split]. */
    int items, last_wave; /* the first item of that wave */
    int tile_positions, tile_rows, shape;
    int side_by_side; /* 1: the consumers share positions; 0: they share rows */
    cvy_divider splits, row_tiles, groups;
    cvy_halo_rows rows;
    int in_channels, out_channels; /* of a group */

    /* Stages are numbered [outer tap][channels], and their steps [channel step][inner tap]. */
    int stages, stages_per_split, channel_steps, stage_channel_steps;
    cvy_divider stages_per_tap, inner_taps;

    /* A stage is [H phase][W phase][position][slot_bytes], swizzled across slot_bytes. */
    int slots, slot_bytes, phase_bytes, stage_bytes, piece_bytes;
    cvy_divider span;
    int pixel_ring, weight_ring, weights_stay;
    int buffer_at, pixels_at, weights_at, table_at; /* control is at 0 */
    int buffer_overlays_rings;

    cvy_halo_loader loader;
    int has_prologue; /* here, so that other layers never read the prologue's line of constants */
    int map_dims, producers, epilogue_warps;
    int invariant; /* a tile's scale must not depend on earlier tiles */
    /* Staging threads divide a stage by parts of its channels and by entries: slots or pairs. */
    int entries, lanes_along_channels;
    cvy_divider parts, entries_per_pass;
    cvy_halo_storer storer;
    /* A unit of the epilogue is 32 outputs or pairs of them, from 2^phase_shift W phases, by a run
     * of 2^run_shift channels. It has 2^round_shift rounds. */
    int run_shift, phase_shift, round_shift, rounds; /* the last: of a block's share of a tile */
    int rounds_per_warp;
    int columns_in_turn; /* epilogue warps take whole columns of units in turn, not a range of
                            rounds */
    cvy_divider runs;
    int repairs; /* a sum that is not finite may be wrong */

    /* Statistics. A part is what one block of one tile has of an image. */
    cvy_partial_moments *moments; /* [image][channel][phase][part], or NULL */
    int tiles, phases, moment_parts;
    int writes_back; /* the epilogue changes the sums, so it returns its results to the buffer */

    uint32_t step_offset[CVY_HALO_MAX_STEPS]; /* of each step's pixels in a stage, in 16 bytes */
    uint8_t piece_end[CVY_HALO_MAX_STEPS];    /* the step after the piece that starts at each */

    cvy_gpu_prologue prologue;

    /* Only for repairs. */
    const char *weights;
    cvy_halo_taps taps[CVY_AXES];
} cvy_halo_parameter;

typedef struct cvy_halo_pack_parameter {
    const void *w;
    char *weights; /* [group][high, low][channel step][tap][row / 8][2][8][16 bytes] */
    /* Scaled weights were divided by both of these. */
    float *row_scale;     /* [group][output channel] */
    float *channel_scale; /* [group][channel step][input channel]: powers of four, or 0 */
    cvy_weight_strides strides;
    cvy_halo_taps axis[CVY_AXES];
    cvy_halo_rows rows;
    int groups, in_channels, out_channels, channel_steps, taps;
} cvy_halo_pack_parameter;

#endif
