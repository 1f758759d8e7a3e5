/* Blocks pass between the tensors and the scratch a strip at a time: some cells of one row of
 * tiles, and one line of channels, staged as [D point][H point][pixel]. The D and H transforms work
 * on whole staged rows, so tiles that overlap along W share them. */
#ifndef CVY_CPU_WINOGRAD_STRIP_H
#define CVY_CPU_WINOGRAD_STRIP_H

#include "core/element.h"
#include "cpu/winograd/state.h"

typedef struct strip {
    const cvy_cell_block *block;
    bool uneven;         /* which of the block's cells to visit */
    int64_t first;       /* cell, within the block */
    int64_t done, cells; /* those visited before this strip, and in it */
    int64_t image, tile[CVY_AXES];
} strip;

/* Starts from a strip that has only its block and `uneven` set. False after the last. */
static inline bool next_cells(strip *s, int64_t most)
{
    const cvy_cell_block *block = s->block;
    const cvy_winograd_tiling *t = &block->winograd->tiling;
    s->done += s->cells;
    s->first += s->cells;
    if (s->done == (s->uneven ? block->cells - block->even_cells : block->even_cells))
        return false;
    const bool mixed = block->even_cells > 0 && block->even_cells < block->cells;
    while (mixed && block->uneven[s->first] != s->uneven)
        s->first++;
    const int64_t cell = block->first_cell + s->first, along = cell % t->row_cells;
    const int64_t row = cell / t->row_cells, plane = row / t->axis[CVY_H].tiles;
    s->image = plane / t->axis[CVY_D].tiles;
    s->tile[CVY_D] = plane % t->axis[CVY_D].tiles;
    s->tile[CVY_H] = row % t->axis[CVY_H].tiles;
    s->tile[CVY_W] = along * t->cell_tiles;
    int64_t left = cvy_min(cvy_min(block->cells - s->first, t->row_cells - along), most);
    if (t->apart)
        left = cvy_min(left, t->axis[CVY_W].lattices - along % t->axis[CVY_W].lattices);
    s->cells = mixed ? 1 : left;
    while (s->cells < left && block->uneven[s->first + s->cells] == s->uneven)
        s->cells++;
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

/* The row of x at that position of a padded axis, or -1. A tile's overhang reads zeros. */
static inline int64_t source_row(const cvy_problem *p, int axis, int64_t position)
{
    if (p->pad_mode != CONVOY_PAD_ZEROS && position >= p->in[axis] + p->pad_end[axis])
        return -1;
    return cvy_pad_source(position, p->in[axis], p->pad_mode);
}

/* Rows of x that become staged rows: where they start, and how far apart they lie. */
typedef struct grid {
    int64_t channel, first[2], step[2];
} grid;

/* NULL for a row of zeros. */
static inline const void *find_row(const strip *s, const grid *g, int64_t i, int64_t j)
{
    const cvy_problem *p = s->block->problem;
    const int64_t at[] = {source_row(p, CVY_D, g->first[CVY_D] + i * g->step[CVY_D]),
                          source_row(p, CVY_H, g->first[CVY_H] + j * g->step[CVY_H]), 0};
    if (at[CVY_D] < 0 || at[CVY_H] < 0)
        return NULL;
    const int64_t channel = s->block->group * p->in_channels + g->channel;
    return (const char *)s->block->args->x +
           element_index(&p->x, s->image, channel, at) * cvy_element_bytes(p->dtype);
}

/* For some channels of the strip's group. */
static inline cvy_load_job strip_loader(const strip *s, int64_t channel, int64_t channels)
{
    const cvy_cell_block *block = s->block;
    const cvy_problem *p = block->problem;
    cvy_load_job job = cvy_layer_loader(p);
    job.channels = channels;
    job.to_pitch = (cvy_pitch){1, CVY_LINE};
    job.prologue =
        cvy_prologue_at(p, block->args, s->image, block->group * p->in_channels + channel);
    return job;
}

static inline float *staged_row(const cvy_cell_block *block, int64_t row_stride, int d, int h)
{
    return block->staged + (d * block->winograd->tiling.axis[CVY_H].points + h) * row_stride;
}

/* In place, along D or H, over `rows` of the other of the two. */
static inline cvy_axis_sweep sweep_across(const cvy_cell_block *block, int axis, int64_t row_stride,
                                          int rows, int64_t pixels)
{
    const int64_t plane_stride = block->winograd->tiling.axis[CVY_H].points * row_stride;
    const cvy_sweep_strides strides = {.point = axis == CVY_D ? plane_stride : row_stride,
                                       .item = CVY_LINE,
                                       .row = axis == CVY_D ? row_stride : plane_stride};
    return (cvy_axis_sweep){.transform = &block->winograd->transform[axis],
                            .from = block->staged,
                            .to = block->staged,
                            .from_strides = strides,
                            .to_strides = strides,
                            .rows = rows,
                            .items = pixels};
}

#endif
