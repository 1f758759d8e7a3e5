/* The definition of every problem: one output at a time, in f64. */
#ifndef CVY_REF_REFERENCE_H
#define CVY_REF_REFERENCE_H

#include <math.h>

#include "ref/activation.h"
#include "ref/operands.h"

/* Image, channel and position. Axes beyond the rank are 0. */
typedef struct cvy_point {
    int64_t at[CONVOY_MAX_DIMS];
} cvy_point;

/* How a result is summed, and what stands for x and w in that. y stands for the result. */
typedef enum cvy_form {
    CVY_LAYER_SUMS,  /* y; or a convolution's dx, as the layer of the other op with dy for x */
    CVY_WEIGHT_SUMS, /* dw, with dy for w */
    CVY_ROUTED_SUMS  /* a pooling's dx, with dy for a maximum's w or for an average's x */
} cvy_form;

/* Axes beyond the rank have size 1, in the views and in the problem's kernel. A pooling has a
 * group for each channel. Tensors are in host memory. */
typedef struct cvy_reference {
    convoy_problem problem;
    cvy_form form;
    cvy_view x, w, y, residual;
    convoy_dtype dtypes[CVY_RESIDUAL + 1]; /* by role */
    cvy_operand_id x_operand, w_operand;   /* that stand for x and w */
    convoy_tensors inputs;                 /* with those in the places of x and w */
    convoy_tensors given;
} cvy_reference;

/* op(x, w) at one output. */
typedef struct cvy_sum {
    double value;
    double magnitude; /* S1: the sum of the terms' magnitudes; 0 for a maximum */
    double norm;      /* S2: the root of the sum of their squares */
    int64_t terms;
    double doubt, doubt_norm; /* S1 and S2 of what roundings to x's type leave open */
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

static inline void cvy_sum_add_doubt(cvy_sum *sum, double doubt)
{
    sum->doubt += doubt;
    sum->doubt_norm += doubt * doubt;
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
    double alpha; /* of the activation, in this channel */
} cvy_exact;

cvy_reference cvy_reference_of(const convoy_problem *normal, const convoy_tensors *inputs);

static inline int64_t cvy_point_offset(const cvy_view *view, const cvy_point *point)
{
    int64_t offset = 0;
    for (int d = 0; d < CONVOY_MAX_DIMS; d++)
        offset += point->at[d] * view->stride[d];
    return offset;
}

/* Whether something stands for w. */
static inline bool cvy_reference_has_w(const cvy_reference *r)
{
    return r->w_operand != CVY_OPERAND_W || !cvy_is_pooling(r->problem.op);
}

/* The prologue of an element of x. */
cvy_input cvy_reference_input(const cvy_reference *r, int64_t image, int64_t channel, float x);

/* The index-th point of a view, counting with the last axis fastest. */
cvy_point cvy_point_at(const cvy_view *view, int64_t index);

/* The filter of one output channel: its input channels, and where its first weight lies. */
typedef struct cvy_filter {
    int64_t first_channel, channels;
    int64_t origin, channel_stride;
} cvy_filter;

cvy_filter cvy_reference_filter(const cvy_reference *r, int64_t k);

/* The input that stands at position i of a padded axis, or -1 for a zero. */
int64_t cvy_padded_source(convoy_pad_mode mode, int64_t size, int64_t i);
int64_t cvy_reference_source(const cvy_reference *r, int axis, int64_t i);

/* The taps of a window that lie in the input or its padding. */
double cvy_padded_taps(const cvy_reference *r, const cvy_point *output);

cvy_exact cvy_reference_at(const cvy_reference *r, const cvy_point *output);

/* The two halves of cvy_reference_at() for a layer. The first visits each tap that meets an input,
 * with the places of that input and its weight at channel 0. The second averages and applies the
 * epilogue.
 */
typedef void (*cvy_tap_visitor)(void *argument, const cvy_point *input, const cvy_point *tap);
void cvy_reference_taps(const cvy_reference *r, const cvy_point *output, cvy_tap_visitor visit,
                        void *argument);
cvy_exact cvy_reference_finish(const cvy_reference *r, const cvy_point *output, cvy_sum sum);

#endif
