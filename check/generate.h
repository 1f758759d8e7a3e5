/* Random problems of every kind, for the property tests, `verify` and audits. */
#ifndef CVY_CHECK_GENERATE_H
#define CVY_CHECK_GENERATE_H

#include "core/shape.h"

/* Problem `index` of a seed's sequence, in normal form, with at most about `products` of them
 * (0: a few million). It is named after the family that it was drawn from and its index, such as
 * "depthwise.17". */
convoy_problem cvy_random_problem(uint64_t seed, int64_t index, int64_t products);

/* Which keys are drawn beside the layer's shape. */
typedef enum cvy_draw {
    CVY_DRAW_PLAIN, /* an epilogue that needs no slopes or bounds, as cvy_random_problem() does */
    CVY_DRAW_FUSED, /* at least one of PReLU, clip, a prologue and statistics */
    CVY_DRAW_DX,
    CVY_DRAW_DW,
    CVY_DRAW_QUANTIZED,
    CVY_DRAW_ANY /* a mix of those in floating point */
} cvy_draw;

convoy_problem cvy_draw_problem(cvy_draw draw, uint64_t seed, int64_t index, int64_t products);

#endif
