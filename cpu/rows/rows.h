/* Rows of pixels on their way from x into f32 scratch, and from f32 sums into y. These two calls
 * handle every layout, view and element type, so that microkernels need not. */
#ifndef CVY_CPU_ROWS_ROWS_H
#define CVY_CPU_ROWS_ROWS_H

#include "core/problem.h"
#include "cpu/isa.h"

/* Element (c, i) of a matrix of channels by pixels lies at c * channel + i * pixel. */
typedef struct cvy_pitch {
    int64_t channel, pixel;
} cvy_pitch;

/* to(c, i) = x(c, first + i * step), padded where that lies outside [0, size). */
typedef struct cvy_staging {
    const void *x; /* at channel 0 and pixel 0 of the row; NULL for a row of zeros */
    cvy_pitch x_pitch;
    convoy_dtype dtype;
    convoy_pad_mode pad_mode;
    int64_t size, first, step;
    int64_t channels, pixels;
    float *to;
    cvy_pitch to_pitch; /* one of the two is 1 */
} cvy_staging;

/* y(c, i) = act(scale[c] * sums(c, i) + bias[c] + residual(c, i)) */
typedef struct cvy_finishing {
    const float *sums;
    const float *scale, *bias; /* each may be NULL */
    const void *residual;      /* may be NULL, or y */
    void *y;
    cvy_pitch sums_pitch, residual_pitch, y_pitch;
    int64_t channels, pixels;
    convoy_dtype dtype;
    convoy_act act;
    float alpha;
} cvy_finishing;

#define cvy_stage_row CVY_ISA_NAME(cvy_stage_row)
#define cvy_finish_row CVY_ISA_NAME(cvy_finish_row)

/* For microkernel files. Neither touches an element outside its matrices. */
void cvy_stage_row(const cvy_staging *s);
void cvy_finish_row(const cvy_finishing *f);

/* The same two, for code that chooses the instruction set at run time. */
typedef struct cvy_row_ops {
    void (*stage)(const cvy_staging *row);
    void (*finish)(const cvy_finishing *row);
} cvy_row_ops;

CVY_ISA_DECLARE(cvy_row_ops, cvy_rows);

#endif
