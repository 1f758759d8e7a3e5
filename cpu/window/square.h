/* Which windows the `square` variants take, and the size of their blocks. */
#ifndef CVY_CPU_WINDOW_SQUARE_H
#define CVY_CPU_WINDOW_SQUARE_H

#include "cpu/window/tile.h"

enum { CVY_SQUARE_TAPS = 5, CVY_SQUARE_ROWS = 7 }; /* at most */

static inline bool cvy_is_square(const cvy_problem *p)
{
    const int64_t taps = p->kernel[CVY_W], stride = p->stride[CVY_W];
    for (int a = 0; a < CVY_AXES; a++) /* no window is empty */
        if (p->dilation[a] != 1 || p->pad[a] >= p->kernel[a] ||
            (p->out[a] - 1) * p->stride[a] - p->pad[a] >= p->in[a])
            return false;
    if (p->kernel[CVY_H] != taps || p->stride[CVY_H] != stride || stride > 2)
        return false;
    if (cvy_is_pooling(p->op))
        return taps == 3 || taps == (stride == 1 ? 5 : 2);
    return p->op == CONVOY_OP_CONV && p->in_channels * p->out_channels * p->kernel[CVY_D] == 1 &&
           taps == 3;
}

/* The rows of outputs in a band. */
static inline int cvy_square_rows(int stride)
{
    return stride == 1 ? CVY_SQUARE_ROWS : 4;
}

/* The outputs in a vector of pixels. */
static inline int cvy_square_lanes(int taps, int stride, int vector)
{
    return vector - (taps - 1) / stride;
}

/* Whether a vector of pixels is long enough to give outputs. */
static inline bool cvy_square_fits(const cvy_problem *p, int vector)
{
    return cvy_is_square(p) && p->kernel[CVY_W] <= vector && p->kernel[CVY_D] <= CVY_SQUARE_TAPS;
}

#endif
