/* The definition of a quantized problem: exact integer sums, then the roundings that
 * docs/quantized.md lists. */
#ifndef CVY_REF_QUANTIZED_H
#define CVY_REF_QUANTIZED_H

#include "ref/bound.h"

/* op(x - x_zero, w - w_zero) at one output, without sum_bias. */
typedef struct cvy_quantized_sum {
    double value;
    double saturated; /* as vpmaddubsw gives it, with each pair of products held to 16 bits */
    double weights;   /* the sum of those that meet an input */
    int64_t terms;
} cvy_quantized_sum;

typedef enum cvy_integer_rounding {
    CVY_ROUND_TO_EVEN, /* the right one */
    CVY_ROUND_TIES_AWAY,
    CVY_ROUND_TIES_UP,
    CVY_ROUND_Y_TO_EVEN, /* y_zero is added first */
    CVY_ROUND_TOWARD_ZERO,
    CVY_ROUND_DOWN,
    CVY_INTEGER_ROUNDINGS
} cvy_integer_rounding;

cvy_quantized_sum cvy_quantized_sum_at(const cvy_reference *r, const cvy_point *output);

/* The sum of w - w_zero over the whole filter of an output channel. */
double cvy_quantized_filter_sum(const cvy_reference *r, int64_t k);

/* The result's `value` is the element of y, and its `argument` is the activation's in f64. */
cvy_exact cvy_quantized_finish(const cvy_reference *r, const cvy_point *output,
                               cvy_quantized_sum sum, cvy_integer_rounding rounding);

/* Our own solvers must give `value` itself, unless the activation does more than clamp. Otherwise
 * the last rounding may go either way where fp32 cannot tell. */
cvy_comparison cvy_compare_quantized(const cvy_reference *r, bool foreign, const cvy_exact *exact,
                                     double got);

#endif
