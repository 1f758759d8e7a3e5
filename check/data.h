/* Seeded inputs for a problem. */
#ifndef CVY_CHECK_DATA_H
#define CVY_CHECK_DATA_H

#include "ref/bound.h"

typedef enum cvy_data_kind {
    CVY_DATA_NORMAL,     /* sums cancel */
    CVY_DATA_UNIFORM,    /* x and w are positive, so biased rounding adds up */
    CVY_DATA_INTEGER,    /* small non-zero integers, times a power of two: sums are exact */
    CVY_DATA_NON_FINITE, /* normal, with a few NaNs and infinities in x */
    CVY_DATA_KINDS
} cvy_data_kind;

const char *cvy_data_name(cvy_data_kind kind);

enum { CVY_MAX_PLANTED = 3 };

/* Host buffers of cvy_tensor_bytes(), or of a float for each output channel, and what they hold. */
typedef struct cvy_data {
    void *x, *w, *residual;
    float *scale, *bias;
    cvy_data_facts facts;
    cvy_point planted[CVY_MAX_PLANTED]; /* where x is not finite */
    int planted_count;
} cvy_data;

/* Fills the buffers that the problem has. A view's gaps get poison. Weights are scaled so that
 * sums are of order 1. An element depends only on the kind, the seed and its offset. */
void cvy_data_fill(cvy_data *data, const convoy_problem *normal, cvy_data_kind kind, uint64_t seed,
                   const cvy_pool *pool);

#endif
