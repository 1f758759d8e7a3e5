/* Blocks pass between the tensors and the scratch a strip at a time: some cells of one row of
 * tiles, and one line of channels, staged as [D point][H point][pixel]. The D and H transforms work
 * on whole staged rows, so tiles that overlap along W share them. */
#ifndef CVY_CPU_WINOGRAD_STRIP_H
#define CVY_CPU_WINOGRAD_STRIP_H

#include "cpu/winograd/state.h"

typedef struct strip {
    const cvy_block *block;
    int64_t done, cells; /* the block's cells before this strip, and in it */
    int64_t image, tile[CVY_AXES];
} strip;

/* Starts from a strip that has only its block set. False after the last. */
static inline bool next_cells(strip *s, int64_t most)
{
    const cvy_winograd *w = s->block->winograd;
    const cvy_tiling *t = &w->tiling;
    s->done += s->cells;
    if (s->done == s->block->cells)
        return false;
    const int64_t cell = s->block->first_cell + s->done, along = cell % t->row_cells;
    const int64_t row = cell / t->row_cells, plane = row / t->axis[CVY_H].tiles;
    s->image = plane / t->axis[CVY_D].tiles;
    s->tile[CVY_D] = plane % t->axis[CVY_D].tiles;
    s->tile[CVY_H] = row % t->axis[CVY_H].tiles;
    s->tile[CVY_W] = along * t->cell_tiles;
    int64_t left = cvy_min(s->block->cells - s->done, t->row_cells - along);
    if (t->apart)
        left = cvy_min(left, t->axis[CVY_W].lattices - along % t->axis[CVY_W].lattices);
    s->cells = cvy_min(left, most);
    return true;
}

static inline bool next_strip(strip *s)
{
    return next_cells(s, s->block->winograd->blocking.strip);
}

static inline int64_t element_index(const cvy_strides *strides, int64_t image, int64_t channel,
                                    const int64_t at[CVY_AXES])
{
    return image * strides->image + channel * strides->channel + at[CVY_D] * strides->axis[CVY_D] +
           at[CVY_H] * strides->axis[CVY_H] + at[CVY_W] * strides->axis[CVY_W];
}

static inline float *staged_row(const cvy_block *block, int64_t row_stride, int d, int h)
{
    return block->staged + (d * block->winograd->tiling.axis[CVY_H].points + h) * row_stride;
}

/* In place, along D or H, over `rows` of the other of the two. */
static inline cvy_sweep sweep_across(const cvy_block *block, int axis, int64_t row_stride, int rows,
                                     int64_t pixels)
{
    const int64_t plane_stride = block->winograd->tiling.axis[CVY_H].points * row_stride;
    const cvy_sweep_strides strides = {.point = axis == CVY_D ? plane_stride : row_stride,
                                       .item = CVY_LINE,
                                       .row = axis == CVY_D ? row_stride : plane_stride};
    return (cvy_sweep){.transform = &block->winograd->transform[axis],
                       .from = block->staged,
                       .to = block->staged,
                       .from_strides = strides,
                       .to_strides = strides,
                       .rows = rows,
                       .items = pixels};
}

#endif
