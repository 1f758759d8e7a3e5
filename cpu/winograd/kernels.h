/* Winograd's microkernels. They work on lines: CVY_LINE channels of one pixel or tile, which fill
 * one cache line whatever the instruction set. All strides count floats. */
#ifndef CVY_CPU_WINOGRAD_KERNELS_H
#define CVY_CPU_WINOGRAD_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

#include "cpu/io/io.h"
#include "cpu/isa.h"
#include "cpu/winograd/transform.h"

enum { CVY_LINE = CVY_LINE_FLOATS };

typedef struct cvy_sweep_strides {
    int64_t point, item, row;
} cvy_sweep_strides;

/* One transform, applied to rows x items sets of lines. `to` may be `from`, with equal strides. */
typedef struct cvy_axis_sweep {
    const cvy_transform *transform;
    const float *from;
    float *to;
    cvy_sweep_strides from_strides, to_strides;
    int64_t rows, items;
    int64_t ahead; /* input side: prefetch what lies this far after each line, unless 0 */
} cvy_axis_sweep;

typedef void (*cvy_sweep_kernel)(const cvy_axis_sweep *sweep);

/* By number of points, and of outputs. */
typedef struct cvy_sweep_kernels {
    cvy_sweep_kernel input[CVY_MAX_POINTS + 1], output[CVY_MAX_POINTS + 1][CVY_MAX_POINTS];
} cvy_sweep_kernels;

CVY_ISA_DECLARE(cvy_sweep_kernels, cvy_winograd_sweeps);

/* A pixel's peak is the largest of its channels' |x| * CVY_PEAK_SCALE * norm, held as the bits of
 * that float. As integers, peaks keep their order, and a NaN is the largest. The scale keeps every
 * product from underflowing, and makes an |x| or a product of 2^40 overflow. */
#define CVY_PEAK_SCALE 0x1p88f

/* The largest peak in a grid, for each of `pixels` neighbouring places, in whole vectors. */
typedef struct cvy_peak_pool {
    const int32_t *from;
    int64_t count[2], stride[2];
    int32_t *to;
    int64_t pixels;
    bool lowers; /* keeps what `to` holds, where that is lower */
} cvy_peak_pool;

typedef struct cvy_peak_kernels {
    /* Writes the peaks of the row's pixels to row->to, and up to a line more. The step is 1. */
    void (*measure)(const cvy_load_job *row, const float *norms);
    void (*pool)(const cvy_peak_pool *pool);
} cvy_peak_kernels;

CVY_ISA_DECLARE(cvy_peak_kernels, cvy_winograd_peaks);

enum { CVY_DEPTH_STEP = 4 };
/* About the lines that arrive while a group of tiles multiplies one line of its depth. */
enum { CVY_FETCH_BURST = 8 };

/* sums[line][tile] = inputs[piece][line of depth][tile] x weights[piece][depth][line], summed from
 * zero. Each piece starts a new line of the inputs. */
typedef struct cvy_line_product {
    const float *inputs, *weights;
    float *sums;
    int64_t line_stride; /* of the inputs and the sums */
    int tiles, lines, pieces;
    int depth; /* a multiple of CVY_DEPTH_STEP */
    bool add;  /* to what sums holds */
    /* What to fetch into the cache meanwhile: the first inputs of the next product, and weights. */
    const float *next_inputs, *next_weights;
    int next_weight_lines;
    /* And these lines of the tensors, as far as time allows. The last burst reads past the end. */
    const char *const *wanted, *const *wanted_end;
} cvy_line_product;

typedef struct cvy_product_kernel {
    int widest; /* the most lines that a product may have */
    void (*multiply)(const cvy_line_product *product);
} cvy_product_kernel;

CVY_ISA_DECLARE(cvy_product_kernel, cvy_winograd_product);

#endif
