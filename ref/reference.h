/* The definition of every problem: one output at a time, in f64. */
#ifndef CVY_REF_REFERENCE_H
#define CVY_REF_REFERENCE_H

#include <math.h>

#include "core/shape.h"

/* Host memory. Those that the problem lacks are NULL. */
typedef struct cvy_inputs {
    const void *x, *w, *residual;
    const float *scale, *bias;
} cvy_inputs;

/* Image, channel and position. Axes beyond the rank are 0. */
typedef struct cvy_point {
    int64_t at[CONVOY_MAX_DIMS];
} cvy_point;

/* Axes beyond the rank have size 1, in the views and in the problem's kernel. A pooling has a
 * group for each channel. */
typedef struct cvy_reference {
    convoy_problem problem;
    cvy_view x, w, y, residual;
    cvy_inputs inputs;
} cvy_reference;

/* op(x, w) at one output. */
typedef struct cvy_sum {
    double value;
    double magnitude; /* S1: the sum of the terms' magnitudes; 0 for a maximum */
    double norm;      /* S2: the root of the sum of their squares */
    int64_t terms;
} cvy_sum;

/* While terms are being added, `norm` is the sum of their squares. */
static inline cvy_sum cvy_sum_start(convoy_op op)
{
    return (cvy_sum){.value = op == CONVOY_OP_MAXPOOL ? -INFINITY : 0};
}

static inline void cvy_sum_add(cvy_sum *sum, double term)
{
    sum->value += term;
    sum->magnitude += fabs(term);
    sum->norm += term * term;
    sum->terms++;
}

static inline void cvy_sum_raise(cvy_sum *maximum, double x)
{
    if (x > maximum->value || isnan(x))
        maximum->value = x;
}

/* One output, with what its error bound needs. */
typedef struct cvy_exact {
    cvy_sum sum;
    double scale, bias, residual;
    double argument; /* of the activation */
    double value;
} cvy_exact;

cvy_reference cvy_reference_of(const convoy_problem *normal, const cvy_inputs *inputs);

static inline int64_t cvy_point_offset(const cvy_view *view, const cvy_point *point)
{
    int64_t offset = 0;
    for (int d = 0; d < CONVOY_MAX_DIMS; d++)
        offset += point->at[d] * view->stride[d];
    return offset;
}

/* The index-th point of a view, counting with the last axis fastest. */
cvy_point cvy_point_at(const cvy_view *view, int64_t index);

/* The filter of one output channel: its input channels, and where its first weight lies. */
typedef struct cvy_filter {
    int64_t first_channel, channels;
    int64_t origin, channel_stride;
} cvy_filter;

cvy_filter cvy_reference_filter(const cvy_reference *r, int64_t k);

/* The input that stands at position i of a padded axis, or -1 for a zero. */
int64_t cvy_reference_source(const cvy_reference *r, int axis, int64_t i);

double cvy_reference_activation(const convoy_problem *problem, double v);

cvy_exact cvy_reference_at(const cvy_reference *r, const cvy_point *output);

/* The two halves of cvy_reference_at(). The first visits each tap that meets an input, with the
 * places of that input and its weight at channel 0. The second averages and applies the epilogue.
 */
typedef void (*cvy_tap_visitor)(void *argument, const cvy_point *input, const cvy_point *tap);
void cvy_reference_taps(const cvy_reference *r, const cvy_point *output, cvy_tap_visitor visit,
                        void *argument);
cvy_exact cvy_reference_finish(const cvy_reference *r, const cvy_point *output, cvy_sum sum);

#endif
