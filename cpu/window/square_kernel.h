/* The microkernel for small square windows in vectors of pixels.
 *
 * It goes down a band of a few rows and loads each of them once. Pixels meet their neighbours in a
 * row by moving across the lanes, so the last lanes of a vector give no output. */
#ifndef CVY_CPU_WINDOW_SQUARE_KERNEL_H
#define CVY_CPU_WINDOW_SQUARE_KERNEL_H

#include "cpu/isa.h"
#include "cpu/simd/typed.h"
#include "cpu/window/square.h"

enum { CVY_SQUARE_COLUMNS = 40 };

typedef struct cvy_square_column {
    vec factors;       /* of an average, for its taps along W */
    vec_mask masks[2]; /* of the inputs, which with a stride of 2 are two vectors */
    int lanes;         /* to store: the next column overwrites those that are no outputs */
} cvy_square_column;

/* A band of some columns, in some channels. Offsets and steps count elements. */
typedef struct cvy_square {
    const void *x; /* at the first tap of the first output */
    void *y;
    int64_t x_step, y_step;
    uint32_t present; /* a bit for each row of inputs */
    int rows;         /* of outputs */
    int64_t channels, x_channel, y_channel;
    int64_t x_ahead, y_ahead; /* to the stretches to prefetch, or 0 */

    /* A pooling's taps along D, and an average's factor for those and each row's. */
    int64_t planes, x_plane;
    float factors[CVY_SQUARE_ROWS];
    /* A convolution's. scale and bias may be NULL. */
    const float *w, *scale, *bias;
    float low, high;

    int64_t column_count;
    cvy_square_column columns[CVY_SQUARE_COLUMNS];
} cvy_square;

typedef void (*cvy_square_run)(const cvy_square *s);

#define cvy_square_kernel CVY_ISA_NAME(cvy_square_kernel)

/* A 16-bit type needs VEC_MASKS_ANY_TYPE, and one tap along D. */
cvy_square_run cvy_square_kernel(const cvy_problem *p, convoy_dtype dtype);

/* A tile of a pooling or of a depthwise convolution. The sweep sets the last two fields. */
typedef struct cvy_square_tile {
    const cvy_problem *p;
    cvy_image_box in, out;
    cvy_patch x, y;
    convoy_dtype dtype; /* of both */
    bool prefetch;
    const float *w, *scale, *bias; /* of a convolution, from the tile's first channel */
    cvy_square_run run;
    int band; /* rows of outputs */
} cvy_square_tile;

#define cvy_sweep_squares CVY_ISA_NAME(cvy_sweep_squares)

/* For a convolution, s holds the limits of the activation. */
void cvy_sweep_squares(cvy_square_tile *t, cvy_square *s);

#endif
