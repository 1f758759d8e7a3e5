/* How a filter is cut up for a dot-product kernel, and packed. Nothing here depends on the size or
 * the layout of x.
 *
 * Groups with few outputs are merged into *blocks*, whose weights are block-diagonal. A *set* is
 * the blocks whose inputs are staged together. A set's outputs are cut into *panels* for the
 * epilogue, and those into *slices* for the kernel. In a depthwise layer or a pooling, a block, a
 * set and a panel are the same 64 channels. */
#ifndef CVY_CPU_DOT_FILTER_H
#define CVY_CPU_DOT_FILTER_H

#include "core/device.h"
#include "core/problem.h"
#include "cpu/dot/kernel.h"

/* A transposed layer has as many phases as the product of its strides. */
enum { CVY_DOT_MOST_PHASES = 4096 };

/* The first three name a kernel's calls. */
typedef enum cvy_dot_form {
    CVY_DOT_DENSE,
    CVY_DOT_DEPTHWISE,
    CVY_DOT_SLIDING,
    CVY_DOT_POOLING
} cvy_dot_form;

typedef struct cvy_dot_filter {
    const cvy_dot_kernel *kernel; /* NULL for a pooling */
    cvy_dot_form form;
    int terms;                   /* in a word */
    int word_taps;               /* of a depthwise layer: how many of those terms are used */
    int span;                    /* words that the kernel reads at once */
    int64_t block_in, block_out; /* channels */
    int64_t set_in, set_out, sets;
    int64_t columns; /* set_out, in whole vectors */
    bool joined;     /* a row of taps is one run of terms, so that few channels still fill words */
    int64_t phases, steps; /* the steps of all phases */
} cvy_dot_filter;

/* One phase: the plain convolution that gives outputs r, r + stride, ... */
typedef struct cvy_dot_phase {
    int64_t r[CVY_AXES];
    cvy_phase axis[CVY_AXES];
    int64_t run_steps; /* of one tap, or of a row of them where they share words */
    int64_t row_steps, steps;
} cvy_dot_phase;

typedef struct cvy_dot_slice {
    int64_t first_in; /* channel of its set */
    int width, vectors;
} cvy_dot_slice;

cvy_dot_filter cvy_dot_filter_of(const cvy_problem *p, const cvy_dot_kernel *kernel,
                                 cvy_dot_form form);

static inline int64_t cvy_dot_axis_phases(const cvy_problem *p, int axis)
{
    return p->op == CONVOY_OP_TRANSPOSED ? p->stride[axis] : 1;
}

/* Any other layer is its own phase 0, apart from its stride. */
cvy_phase cvy_dot_axis_phase(const cvy_problem *p, int axis, int64_t r);
cvy_dot_phase cvy_dot_phase_at(const cvy_problem *p, const cvy_dot_filter *f, int64_t index);

/* The slice that starts at a column of a set with `outputs` channels. */
cvy_dot_slice cvy_dot_slice_at(const cvy_dot_filter *f, int64_t column, int64_t outputs);

/* Packed weights are words in the order set, slice, phase, step, column. After them come the sums
 * of each phase's weights, as s32 in the order phase, set, column. Both give offsets in bytes. */
static inline int64_t cvy_dot_slice_offset(const cvy_dot_filter *f, int64_t set, int64_t column)
{
    return (set * f->columns + column) * f->steps * CVY_DOT_WORD;
}

static inline int64_t cvy_dot_sums_offset(const cvy_dot_filter *f, int64_t phase, int64_t set)
{
    return cvy_dot_slice_offset(f, f->sets, 0) +
           (phase * f->sets + set) * f->columns * CVY_DOT_WORD;
}

static inline size_t cvy_dot_packed_bytes(const cvy_dot_filter *f)
{
    return f->kernel ? (size_t)cvy_dot_sums_offset(f, f->phases, 0) : 0;
}

uint64_t cvy_dot_weight_format(const cvy_problem *p, const cvy_dot_filter *f);
void cvy_dot_pack(const cvy_problem *p, const cvy_dot_filter *f, const cvy_pool *pool, int workers,
                  const void *w, void *packed);

#endif
