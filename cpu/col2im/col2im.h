/* A transposed layer with few output channels, in two steps. A 1x1 layer multiplies each input
 * pixel by every tap, which gives a *column* for each output channel and tap. Each output then adds
 * up the columns' elements that fall on it. x is read once, and a register tile has all taps to
 * work on. */
#ifndef CVY_CPU_COL2IM_COL2IM_H
#define CVY_CPU_COL2IM_COL2IM_H

#include "cpu/window/tile.h"

enum { CVY_MOST_COLUMNS = 256 }; /* of a group */

typedef struct cvy_col2im_kernel {
    /* From the columns of a box of inputs, as planes in the order [channel][tap], to the planes of
     * a tile's sums. Each sum takes its taps in a fixed order. */
    void (*gather)(const cvy_problem *p, const cvy_image_box *in, const cvy_patch *columns,
                   const cvy_image_box *tile, const cvy_patch *sums);
    void (*epilogue)(const cvy_problem *p, const cvy_args *args, const cvy_image_box *tile,
                     const cvy_patch *sums);
} cvy_col2im_kernel;

CVY_ISA_DECLARE(cvy_col2im_kernel, cvy_col2im);

#endif
