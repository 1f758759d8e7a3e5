/* The parameter of the tile kernels. A block stages a box of inputs in shared memory, a core folds
 * it into a box of fp32 sums, and the block stores that through the epilogue to y.
 *
 * A box is made of 16-byte units: of columns (planar), or of channels (across). A core's task is a
 * strip of outputs along W. It runs through a table of lines, each of which is a row of units that
 * slides past a few taps. Neighbouring threads take neighbouring rows, and rows lie an odd number
 * of units apart, so that they meet different banks. */
#ifndef CVY_GPU_WINDOW_TILE_H
#define CVY_GPU_WINDOW_TILE_H

#include "gpu/window/point.h"

enum {
    CVY_UNIT_BYTES = 16,
    CVY_MOST_LINES = 320,
    CVY_STORE_VECTOR = 4, /* at most */
    CVY_BAND_ROWS = 16,   /* of a tensor core's product */
    CVY_BAND_COLUMNS = 8,
    /* Threads that fit a multiprocessor, which caps the registers of each kernel. */
    CVY_NARROW_WEIGH_THREADS = 640,
    CVY_POOL_THREADS = 640,
    CVY_NARROW_BAND_THREADS = 640,
    CVY_WIDE_THREADS = 512
};

/* In plain fp32, by pooling, or on tensor cores. */
typedef enum cvy_tile_kind { CVY_TILE_WEIGH, CVY_TILE_POOL, CVY_TILE_BAND } cvy_tile_kind;

/* The cores of each kernel, as X(across, channels, columns, hop, taps): a task is that many output
 * channels by that many columns, and a line has at most that many taps. A hop of 0 admits any
 * stride along W. A planar band core's taps are whole units. */
/* clang-format off */
#define CVY_NARROW_WEIGH_CORES(X) \
    X(0, 1, 32, 1, 8) X(0, 1, 28, 1, 8) X(0, 1, 16, 1, 8) X(0, 1, 8, 1, 8) X(0, 1, 8, 2, 8) \
    X(1, 4, 8, 0, 8) X(1, 4, 7, 0, 8)
/* Across, these sum over the channels of a unit, and pad their outputs to a unit. */
#define CVY_WIDE_WEIGH_CORES(X) \
    X(0, 3, 16, 1, 8) X(0, 4, 8, 1, 8) X(0, 4, 8, 2, 8) \
    X(1, 1, 7, 0, 5) X(1, 2, 7, 0, 5) X(1, 3, 7, 0, 5) X(1, 4, 7, 0, 5)
#define CVY_POOL32_CORES(X) X(0, 1, 16, 1, 4) X(0, 1, 16, 1, 8) X(0, 1, 8, 2, 8) X(1, 4, 7, 0, 3)
#define CVY_POOL16_CORES(X) X(0, 1, 16, 1, 8) X(0, 1, 16, 1, 12) X(0, 1, 8, 2, 12) X(1, 8, 4, 0, 3)
/* Band cores serve both orientations, and are listed in their planar form. Across, the 8 columns
 * of a product are 8 channels of one column. */
#define CVY_NARROW_BAND_CORES(X) \
    X(0, 1, 64, 0, 7) X(0, 1, 56, 0, 7) X(0, 1, 32, 0, 5) X(0, 1, 16, 0, 3) X(0, 2, 32, 0, 3)
#define CVY_WIDE_BAND_CORES(X) X(0, 3, 32, 0, 3) X(0, 4, 16, 0, 3)
/* clang-format on */

/* A tile holds every `phases`th output. Those need only every `dilation`th input, so within the
 * tile nothing is dilated, and the stride is `hop`. */
typedef struct cvy_tile_axis {
    int in, out, kernel, stride, dilation, pad;
    int count_from, count_to;    /* the positions that an average counts */
    cvy_divider outputs, inputs; /* of a tile */
    cvy_divider phases, tiles;   /* the tiles of all phases */
} cvy_tile_axis;

/* How threads share the moving of a box between a tensor and shared memory. An item is a vector
 * in every `row_groups`th row; items run through lanes of channels, columns, row groups, and then
 * the remaining channels. */
typedef struct cvy_walk {
    int vector;        /* elements */
    bool across;       /* a vector is of channels, and not of columns */
    int element_pitch; /* bytes between a vector's elements in the box */
    int items;
    cvy_divider lanes, columns, row_groups;
} cvy_walk;

/* Places in shared memory are in bytes. Rows run through H and then D. */
typedef struct cvy_box {
    int at, table_at, rows;
    int channel_pitch, column_pitch, row_pitch;
    cvy_walk walk;
} cvy_box;

/* Where a line starts: in units of the input box, and in words of a filter. `taps` is a mask of the
 * taps that count. For a band core it is the first tap's byte in the filter's row instead. */
typedef struct __attribute__((aligned(8))) cvy_line {
    uint16_t x, w;
    int32_t taps;
} cvy_line;

/* The offset of a row that lies outside its tensor. Like any other, it keeps vectors aligned. */
#define CVY_NO_ROW 0xfffffff0u

/* Far outside any row of a filter. */
enum { CVY_NO_TAP = 1 << 28 };

/* A lane is one task's output channels, and a plane is an input channel, or a unit of them. Tasks
 * run through rows, strips, and then lanes. */
typedef struct cvy_tasks {
    int core; /* its place in the kernel's list */
    bool across;
    cvy_divider rows, slices; /* the latter are the lanes of a group */
    cvy_divider per_lane;     /* of threads, or of warps in a band core */
    int places;               /* rows times strips */
    int x_step[CVY_AXES], x_group, x_plane, x_unit;
    int out_strip, out_lane;
    int filter_bytes, w_channel, w_lane, tap_step;
    int lines, line_planes; /* the table covers that many planes */
    int pass_lines;         /* a pooling folds that many lines before it slides along them */
    int hop, band_taps, band_row_bytes;
    bool diagonal; /* a band's tap has one word for each output channel */
} cvy_tasks;

/* The block's part of a table of weights: a run of filters for each output channel or lane. */
typedef struct cvy_weight_box {
    const char *table;
    int at, shift;  /* the copy starts `shift` bytes after `at` */
    int piece_bits; /* log2 of the bytes that a thread copies at once */
    int runs_per_lane, table_planes;
    cvy_divider pieces; /* of a run */
} cvy_weight_box;

/* As cvy_strides. Two rows of an image are less than 2^32 elements apart. */
typedef struct cvy_tile_strides {
    int64_t image;
    uint32_t channel, axis[CVY_AXES];
} cvy_tile_strides;

typedef struct cvy_tile_parameter {
    const void *x;
    cvy_window_output output;
    cvy_tile_strides x_strides, y_strides, residual_strides;
    int64_t split_stride; /* of y, which then holds partial sums */
    convoy_dtype dtype;
    uint32_t element; /* bytes */
    int copy_bytes;   /* of a vector of x, or 0 where it has to pass through registers */
    convoy_pad_mode pad_mode;
    cvy_tile_axis axis[CVY_AXES];

    bool phased;

    /* Blocks run through splits, blocks of lanes and first tiles in either order, and images. */
    cvy_divider splits, inner_blocks, outer_blocks;
    bool lanes_inner;
    int tiles, tile_step;
    int block_lanes, lanes, lane_channels, out_channels;
    int group_planes, step_planes, plane_channels, in_channels;
    int block_plane_channels; /* one plane of each of the block's groups */

    bool clamped; /* after scale and bias there are only these limits to apply */
    float least, most;
    bool uneven;  /* an average counts fewer taps near the edges */
    float factor; /* of any other average */

    cvy_box in, out;
    int lead; /* columns of the input box before the tile's first */
    int z_pitch;
    int odd_mask, odd_rows_at; /* under an even hop along H, the odd rows follow the even ones */
    int affine_at, factors_at;
    cvy_weight_box weights;
    cvy_tasks tasks;
    cvy_line line[CVY_MOST_LINES];
} cvy_tile_parameter;

#endif
