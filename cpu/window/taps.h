/* Which taps of a window fall on x, and what an average then divides by. */
#ifndef CVY_CPU_WINDOW_TAPS_H
#define CVY_CPU_WINDOW_TAPS_H

#include "cpu/window/tile.h"

/* The taps of one output that fall on inputs. */
typedef struct cvy_pool_taps {
    int64_t first_input, count;
    int64_t divisor; /* this axis's share of what an average divides by */
} cvy_pool_taps;

static inline cvy_pool_taps cvy_pool_taps_of(const cvy_problem *p, int axis, int64_t output)
{
    const int64_t start = output * p->stride[axis] - p->pad[axis];
    const int64_t dilation = p->dilation[axis], kernel = p->kernel[axis];
    const cvy_span taps = cvy_inside(start, dilation, kernel, p->in[axis]);
    const int64_t padded = p->pad[axis] + p->in[axis] + p->pad_end[axis];
    return (cvy_pool_taps){start + taps.first * dilation, taps.count,
                           p->count_pad
                               ? cvy_inside(start + p->pad[axis], dilation, kernel, padded).count
                               : taps.count};
}

/* How many of `left` outputs, from the one with these taps on, have all their taps; at least 1. */
static inline int64_t cvy_pool_like_outputs(const cvy_problem *p, int axis, cvy_pool_taps taps,
                                            int64_t left)
{
    if (taps.count < p->kernel[axis])
        return 1;
    const int64_t last = taps.first_input + (taps.count - 1) * p->dilation[axis];
    return cvy_inside(last, p->stride[axis], cvy_min(left, p->out[axis]), p->in[axis]).count;
}

/* What a sum is multiplied by. An empty window's sum is 0. */
static inline float cvy_pool_factor(int64_t divisor)
{
    return 1 / (float)cvy_max(divisor, 1);
}

#endif
