/* What takes a kernel's place in a pooling: each step of a job is a tap, and there are no weights.
 */
#ifndef CVY_CPU_DOT_POOL_H
#define CVY_CPU_DOT_POOL_H

#include "cpu/dot/kernel.h"
#include "cpu/isa.h"

/* Each may read a line beyond a pixel's channels. */
typedef struct cvy_dot_pool_ops {
    /* s32: the largest u8, less `zero`. */
    void (*maximum)(const cvy_dot_job *job, int channels, int32_t zero);
    /* f32: the sum of each u8 less `zero`, over the pixel's divisor. */
    void (*average)(const cvy_dot_job *job, int channels, int32_t zero, const float *divisors);
    /* f32: the one tap. */
    void (*copy)(const cvy_dot_job *job, int channels);
} cvy_dot_pool_ops;

CVY_ISA_DECLARE(cvy_dot_pool_ops, cvy_dot_pools);

#endif
