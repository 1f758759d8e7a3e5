/* Cuts tensors of one extent into blocks of channels by pixels for threads, and walks their rows.
 * The pixels of all images are numbered in one sequence. */
#ifndef CVY_CPU_NORM_BLOCKS_H
#define CVY_CPU_NORM_BLOCKS_H

#include "cpu/norm/norm.h"

enum { CVY_GRID_TENSORS = 4, CVY_GRID_AXES = CVY_AXES + 1 };

/* The pixel axes, innermost first, merged wherever every tensor allows. */
typedef struct cvy_pixel_grid {
    const cvy_tensor *tensors[CVY_GRID_TENSORS];
    int tensor_count;
    int64_t size[CVY_GRID_AXES], stride[CVY_GRID_TENSORS][CVY_GRID_AXES];
} cvy_pixel_grid;

/* Sets the sizes and strides from the tensors. */
void cvy_merge_pixel_axes(cvy_pixel_grid *grid, const cvy_extent *extent);

/* Gives each tensor's matrix from (channel, pixel) on. Returns how many of the pixels before `end`
 * those cover. */
int64_t cvy_grid_row(const cvy_pixel_grid *grid, int64_t channel, int64_t pixel, int64_t end,
                     cvy_io_matrix *const matrices[]);

typedef struct cvy_pass_block {
    int64_t channel, channels, pixel, end;
    int64_t span, part; /* the part's number within its span */
} cvy_pass_block;

typedef struct cvy_block_split {
    int64_t channels, spans, span_pixels; /* no block crosses from one span of pixels to the next */
    int64_t block_channels, block_pixels;
    void (*run)(const void *argument, const cvy_pass_block *block);
    const void *argument;
} cvy_block_split;

void cvy_run_blocks(const cvy_device *d, cvy_block_split *split);

#endif
