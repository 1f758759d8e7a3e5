/* The parameter of the point kernels, in which one thread or a few compute one output, or
 * one vector of channels, straight from global memory. */
#ifndef CVY_GPU_WINDOW_POINT_H
#define CVY_GPU_WINDOW_POINT_H

#include "core/problem.h"
#include "gpu/divider.h"
#include "gpu/fusion.h"

enum { CVY_POINT_THREADS = 256, CVY_POINT_VECTOR_BYTES = 16 };

/* What follows a sum on its way to y. */
typedef struct cvy_window_output {
    void *y;
    convoy_dtype dtype;
    cvy_gpu_epilogue epilogue;
} cvy_window_output;

typedef struct cvy_point_axis {
    int64_t in, out;
    int64_t counted; /* an average counts taps at -margin <= i < counted - margin */
    int margin, kernel, pad;
    cvy_divider outs, stride;
    cvy_divider step; /* inputs between the taps of one output */
    /* Transposed: with g = gcd(stride, dilation), an output meets every stride / g th tap, and
     * inverse * dilation = g modulo the stride. */
    cvy_divider gcd, tap_step;
    int dilation, inverse;
} cvy_point_axis;

typedef struct cvy_point_parameter {
    const void *x;
    const float *weights; /* [input channel][tap][output channel] */
    cvy_window_output output;
    cvy_strides x_strides, y_strides, residual_strides;
    cvy_point_axis axis[CVY_AXES];
    int64_t items;
    cvy_divider channel_items, out_channels;
    int in_channels, weight_pitch;
    /* One item's taps are split among 2^split_bits threads, in rows of 2^split_row_bits along W. */
    int split_bits, split_row_bits;
    bool channels_inner; /* neighbouring items differ in channel, and vectors are of channels */
    bool unaligned;      /* vectors of taps are read by the element */
    bool transposed, average;
} cvy_point_parameter;

#endif
