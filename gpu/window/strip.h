/* The parameter of the strip kernels: channels-last depthwise layers, straight from registers. */
#ifndef CVY_GPU_WINDOW_STRIP_H
#define CVY_GPU_WINDOW_STRIP_H

#include "gpu/window/point.h"

enum { CVY_STRIP_THREADS = 64, CVY_STRIP_COLUMNS = 7, CVY_STRIP_CHANNELS = 2 };

/* The kernels, as X(filter size, stride, registers). */
#define CVY_STRIP_KERNELS(X) X(3, 1, 128) X(3, 2, 128) X(5, 1, 168) X(5, 2, 168) X(7, 1, 255)

/* In elements. Offsets within an image fit 32 bits. */
typedef struct cvy_strip_strides {
    int64_t image;
    int32_t row, column;
} cvy_strip_strides;

/* Threads run through channels, strips and images; blockIdx.y numbers the runs of `rows` rows. */
typedef struct cvy_strip_parameter {
    const void *x;
    const float *weights; /* [tap][channel] */
    cvy_window_output output;
    cvy_strip_strides x_strides, y_strides, residual_strides;
    cvy_divider lanes, strips;
    int32_t threads, channels, rows;
    int32_t in_rows, in_columns, out_rows, out_columns, pad_rows, pad_columns;
} cvy_strip_parameter;

#endif
