/* The one microkernel of pooling: the maximum or the sum of a few shifted copies of some rows. */
#ifndef CVY_CPU_POOL_REDUCE_H
#define CVY_CPU_POOL_REDUCE_H

#include "cpu/isa.h"
#include "cpu/window/taps.h"

/* A loop over rows. Steps count elements. */
typedef struct cvy_reduce_loop {
    int64_t count, from, to;
} cvy_reduce_loop;

/* Memory that is prefetched a line at a time, while the kernel works on what is already cached. */
typedef struct cvy_stream {
    const char *at, *end;
} cvy_stream;

/* In each row, to[i] = reduction over t < taps of from[offsets[t] + i * stride], for i < length.
 * With a stride, whole vectors are read, up to `stride` of them past the last input. */
typedef struct cvy_pool_reduction {
    bool maximum;
    convoy_dtype dtype; /* of both. A 16-bit one needs a stride of 1, and no `bypasses` */
    void *to;
    const void *from;
    const int64_t *offsets;
    int64_t taps, length;
    int64_t stride; /* 1, 2 or 4 */
    cvy_reduce_loop rows, planes;
    /* Sums are multiplied by factors[i], or else by factors[row * factor_step]. May be NULL. */
    const float *factors;
    bool factor_by_lane;
    int64_t factor_step;
    bool bypasses;       /* the caches, with aligned stores; the caller then needs vec_fence() */
    cvy_stream *streams; /* two of them, or NULL */
} cvy_pool_reduction;

#define cvy_reduce CVY_ISA_NAME(cvy_reduce)
#define cvy_make_factors CVY_ISA_NAME(cvy_make_factors)
#define cvy_fill_neutral CVY_ISA_NAME(cvy_fill_neutral)

/* Merges the rows into one where they have no gaps. */
void cvy_reduce(cvy_pool_reduction *s);

/* Writes, in whole vectors, what the sums of these outputs of a row are multiplied by. `divisor` is
 * the share of D and H. */
void cvy_make_factors(const cvy_problem *p, cvy_span outputs, int64_t divisor, float *factors);

/* Writes what an empty window gives. */
void cvy_fill_neutral(float *to, int64_t length, bool maximum);

#endif
