/* Seeded inputs for a problem. */
#ifndef CVY_CHECK_DATA_H
#define CVY_CHECK_DATA_H

#include "ref/bound.h"

typedef enum cvy_data_kind {
    CVY_DATA_NORMAL,     /* sums cancel */
    CVY_DATA_UNIFORM,    /* x and w are positive, so biased rounding adds up */
    CVY_DATA_INTEGER,    /* small non-zero integers, times a power of two: sums are exact */
    CVY_DATA_NON_FINITE, /* normal, with a few NaNs and infinities in x */
    /* In the kinds above, all finite inputs are of one size. Those below test what only our own
     * solvers promise: that an output's error follows its own window. */
    CVY_DATA_EVEN_KINDS,
    CVY_DATA_MASKED = CVY_DATA_EVEN_KINDS, /* holes of zeros, and a nearly silent patch */
    CVY_DATA_FILL_VALUES,                  /* a few inputs from -9999 to 9.97e36 */
    CVY_DATA_CAUSAL,        /* w is zero after its centre, and x huge from some row on */
    CVY_DATA_HDR,           /* positive and dim, with bright lights */
    CVY_DATA_LOUD_IMAGE,    /* one image is 1e15 times the others */
    CVY_DATA_MIXED_UNITS,   /* channels of x from 1e-9 to 1e5, and weights to match */
    CVY_DATA_LARGE_INTEGER, /* zeros and ones, or integers up to 2^11 */
    CVY_DATA_EXTREME,       /* x, w or the sums are near an end of their range */
    CVY_DATA_KINDS
} cvy_data_kind;

const char *cvy_data_name(cvy_data_kind kind);

enum { CVY_MAX_PLANTED = 8 };

/* Host buffers for the operands that a problem reads, and what they hold. The kinds speak of x and
 * w: for a gradient they mean what stands for those in its cvy_reference. */
typedef struct cvy_data {
    union {
        void *operands[CVY_INPUT_OPERANDS];
        struct {
            void *x, *w, *residual;
            float *scale, *bias, *slope, *pre_scale, *pre_bias;
            void *dy;
            int32_t *sum_bias;
        };
    };
    cvy_data_facts facts;
    cvy_point planted[CVY_MAX_PLANTED]; /* where x is not finite, or changes in size */
    int planted_count;
} cvy_data;

_Static_assert(offsetof(cvy_data, sum_bias) == offsetof(cvy_data, operands[CVY_OPERAND_SUM_BIAS]),
               "the names follow cvy_operand_id");

convoy_tensors cvy_data_tensors(const cvy_data *data);

/* Fills the buffers that the problem has. A view's gaps get poison. Weights are scaled so that
 * sums are of order 1. The data depend only on the problem, the kind and the seed. */
void cvy_data_fill(cvy_data *data, const convoy_problem *normal, cvy_data_kind kind, uint64_t seed,
                   const cvy_pool *pool);

#endif
