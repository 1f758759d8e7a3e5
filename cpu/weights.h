/* Reads a filter of any layout and type, a block at a time, for the solvers that pack it. */
#ifndef CVY_CPU_WEIGHTS_H
#define CVY_CPU_WEIGHTS_H

#include "cpu/io/io.h"

/* All taps from some input channels of a group to some of its output channels. */
typedef struct cvy_weight_block {
    int64_t group, first_in, in_channels, first_out, out_channels;
} cvy_weight_block;

/* The weight from the block's input c to its output k, at tap (d, h, w), is
 * origin[c * in + d * axis[CVY_D] + ... + k]. */
typedef struct cvy_staged_weights {
    const float *origin;
    int64_t in, axis[CVY_AXES];
} cvy_staged_weights;

/* How many input channels a block should have, with `pitch` floats for each tap. */
int64_t cvy_weight_block_channels(const cvy_problem *p, int64_t pitch);

/* Copies the block to scratch, which has `pitch` floats for each of its input channels and taps. */
cvy_staged_weights cvy_stage_weights(const cvy_problem *p, const cvy_io_ops *io, const void *w,
                                     const cvy_weight_block *block, float *scratch, int64_t pitch);

#endif
