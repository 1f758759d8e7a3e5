/* The order of the direct solver's work: blocks of outputs, the parts of each block, and the chunks
 * of each part's sum. A walk is a value, so a copy of it can look ahead. */
#ifndef CVY_CPU_DIRECT_WALK_H
#define CVY_CPU_DIRECT_WALK_H

#include "cpu/direct/scheme.h"

typedef struct cvy_output_block {
    int64_t group, first_channel, out_channels;
    int64_t first[CVY_BOX_AXES], outputs[CVY_BOX_AXES]; /* of its first part */
    int64_t phase[CVY_AXES];
} cvy_output_block;

typedef struct cvy_chunk_walk {
    int64_t at[CVY_BLOCK_COUNTERS], blocks_left;
    cvy_output_block block;
    cvy_part part;
    cvy_chunk start, chunk;
    int64_t steps_done, steps_in_all;
    /* The outputs that the chunk adds to, within the block. There may be none. */
    int64_t skipped[CVY_AXES], outputs[CVY_BOX_AXES];
    cvy_window_source source;
} cvy_chunk_walk;

/* Each returns whether the walk stands on a chunk. */
bool cvy_walk_begin(cvy_chunk_walk *walk, const cvy_scheme *s, int64_t first_block, int64_t blocks);
bool cvy_walk_advance(cvy_chunk_walk *walk, const cvy_scheme *s);

static inline bool cvy_walk_begins_block(const cvy_chunk_walk *walk)
{
    return walk->steps_done == 0 && walk->part.phase[CVY_W] == walk->block.phase[CVY_W];
}

/* The input under the last output's last tap. */
static inline int64_t cvy_walk_last_input(const cvy_chunk_walk *walk, int axis)
{
    return walk->source.first[axis] + (walk->outputs[axis] - 1) * walk->part.stride[axis] +
           (walk->chunk.taps[axis] - 1) * walk->part.axis[axis].dilation;
}

/* From one output of a part to the next, in y or the residual. */
static inline int64_t cvy_output_step(const cvy_problem *p, const cvy_strides *tensor, int axis)
{
    return axis == CVY_N ? tensor->image : tensor->axis[axis] * cvy_y_step(p, axis);
}

/* The element of y or the residual at a block's first pixel, in channel 0. */
int64_t cvy_block_pixel(const cvy_problem *p, const cvy_strides *tensor,
                        const cvy_output_block *block);

/* The outputs in a row of a block, over all its phases. */
int64_t cvy_block_width(const cvy_scheme *s, const cvy_output_block *block);

#endif
