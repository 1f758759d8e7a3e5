/* The parameter of the element-wise kernels: a cvy_elementwise with its axes sorted and merged. */
#ifndef CVY_GPU_COMMON_APPLY_H
#define CVY_GPU_COMMON_APPLY_H

#include "core/problem.h"
#include "gpu/divider.h"

enum {
    CVY_PASS_AXES = 2 + CVY_AXES,
    CVY_PASS_THREADS = 256,
    CVY_PASS_ITEMS = 4, /* of one thread */
    CVY_PASS_TILE = 64  /* elements on a side, when transposing */
};

/* The channel counts as a fourth tensor, whose stride is 1 on its own axis and 0 on the rest. */
typedef struct cvy_pass_offsets {
    int64_t x, y, residual, channel;
} cvy_pass_offsets;

/* Axis 0 is y's innermost. An item is a vector along it or, when transposing, a tile of axes 0 and
 * 1, where axis 1 is x's innermost. */
typedef struct cvy_pass_parameter {
    int axes, items;
    int size[CVY_PASS_AXES];
    cvy_divider items_along[CVY_PASS_AXES];
    cvy_pass_offsets stride[CVY_PASS_AXES];
    convoy_act act;
    float alpha;
    const void *x, *residual;
    const float *scale, *bias;
    void *y;
} cvy_pass_parameter;

#endif
