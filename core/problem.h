/* A problem as solvers see it: three axes and element strides, with no ranks or layout names. */
#ifndef CVY_CORE_PROBLEM_H
#define CVY_CORE_PROBLEM_H

#include <math.h>

#include "core/shape.h"

/* A 2D problem has a D axis of size 1, and a 1D problem an H axis of size 1 too. */
enum { CVY_D, CVY_H, CVY_W, CVY_AXES };

/* Element (n, c, d, h, w) lies at n * image + c * channel + d * axis[CVY_D] + ...
 * No stride is negative; those of x and the residual may be 0. */
typedef struct cvy_strides {
    int64_t image, channel, axis[CVY_AXES];
} cvy_strides;

/* The weight from input channel c to output channel k of group g, at tap (d, h, w), lies at
 * origin + g * group + k * out + c * in + d * axis[CVY_D] + ...  A flipped kernel has negative
 * axis strides. */
typedef struct cvy_weight_strides {
    int64_t origin, group, out, in, axis[CVY_AXES];
} cvy_weight_strides;

typedef struct cvy_epilogue {
    bool scale, bias, residual;
    convoy_act act;
    float alpha;
    float clip_min, clip_max;
} cvy_epilogue;

/* pre(x) = act(scale[i] * x + bias[i]), where i = n * image_stride + c. It acts before padding,
 * and its result is rounded to x's type. */
typedef struct cvy_prologue {
    bool scale, bias;
    int64_t image_stride; /* 0 where all images share the values */
    convoy_act act;
    float alpha;
} cvy_prologue;

/* An element q of x stands for x_scale * (q - x_zero), and so on. */
typedef struct cvy_quantization {
    int32_t x_zero, w_zero, y_zero, residual_zero;
    float x_scale, y_scale, residual_scale;
    bool sum_bias;
} cvy_quantization;

static inline bool cvy_has_prologue(const cvy_prologue *pre)
{
    return pre->scale || pre->bias || pre->act != CONVOY_ACT_NONE;
}

/* Whether an activation only keeps a value between an epilogue's two bounds. */
static inline bool cvy_act_clamps(convoy_act act)
{
    return act == CONVOY_ACT_NONE || act == CONVOY_ACT_RELU || act == CONVOY_ACT_RELU6 ||
           act == CONVOY_ACT_CLIP;
}

/* The bounds of any activation but clip. */
static inline float cvy_act_low(convoy_act act)
{
    return act == CONVOY_ACT_RELU || act == CONVOY_ACT_RELU6 ? 0 : -INFINITY;
}

static inline float cvy_act_high(convoy_act act)
{
    return act == CONVOY_ACT_RELU6 ? 6 : INFINITY;
}

static inline float cvy_clamp_low(const cvy_epilogue *e)
{
    return e->act == CONVOY_ACT_CLIP ? e->clip_min : cvy_act_low(e->act);
}

static inline float cvy_clamp_high(const cvy_epilogue *e)
{
    return e->act == CONVOY_ACT_CLIP ? e->clip_max : cvy_act_high(e->act);
}

/* Whether an activation is only a few instructions, and so worth inlining into an unrolled tile. */
static inline bool cvy_act_is_piecewise(convoy_act act)
{
    return cvy_act_clamps(act) || act == CONVOY_ACT_LEAKY_RELU;
}

/* On each axis, tap t joins output o and input i where
 *     conv, pooling:  i = o * stride + t * dilation - pad
 *     transposed:     o = i * stride + t * dilation - pad
 * A pooling has a group for each channel, and may have an epilogue. With count_pad an average
 * divides by the taps within [-pad, in + pad_end); without, by those within [0, in).
 * A gradient is stated by its forward layer, with dx, dw and dy in the places of x, w and y. */
typedef struct cvy_problem {
    convoy_op op;
    convoy_pass pass;
    /* x's type comes first. The others differ from it only in a quantized problem. */
    convoy_dtype dtype, w_dtype, y_dtype, residual_dtype;
    convoy_math math;
    convoy_pad_mode pad_mode;
    bool count_pad;
    int64_t batch, groups;
    int64_t in_channels, out_channels; /* of one group */
    int64_t in[CVY_AXES], out[CVY_AXES];
    int64_t kernel[CVY_AXES], stride[CVY_AXES], dilation[CVY_AXES];
    int64_t pad[CVY_AXES], pad_end[CVY_AXES];
    cvy_strides x, y, residual;
    cvy_weight_strides w;
    cvy_prologue prologue;
    cvy_epilogue epilogue;
    bool statistics;
    cvy_quantization quantization;
} cvy_problem;

void cvy_lower(const convoy_problem *normal, cvy_problem *p);

static inline int64_t cvy_volume(const int64_t size[CVY_AXES])
{
    return size[CVY_D] * size[CVY_H] * size[CVY_W];
}

/* Operations of the direct algorithm, counting a multiply-add as two and a pooled tap as one. */
double cvy_operations(const cvy_problem *p);

/* The bytes of x, w, the residual and y: the least that a run moves. */
double cvy_traffic_bytes(const cvy_problem *p);

/* Merges neighbouring axes that have one tap, no stride, no padding and no gaps into the inner of
 * them, so that a dense 1x1 layer becomes one long row. The weights lie as before. */
void cvy_fold_axes(cvy_problem *p);

/* The input that stands at position i of a padded axis, or -1 for a zero. */
static inline int64_t cvy_pad_source(int64_t i, int64_t size, convoy_pad_mode mode)
{
    if (i >= 0 && i < size)
        return i;
    switch (mode) {
    case CONVOY_PAD_REFLECT: /* a tile's overhang may pass the padding: that reads as zero */
        i = i < 0 ? -i : 2 * (size - 1) - i;
        return i >= 0 && i < size ? i : -1;
    case CONVOY_PAD_SYMMETRIC:
        i = i < 0 ? -1 - i : 2 * size - 1 - i;
        return i >= 0 && i < size ? i : -1;
    case CONVOY_PAD_REPLICATE:
        return i < 0 ? 0 : size - 1;
    case CONVOY_PAD_CIRCULAR:
        return (i % size + size) % size;
    default:
        return -1;
    }
}

/* One axis of a transposed convolution, seen from the outputs r, r + stride, r + 2 stride, ...
 * They form a plain convolution of stride 1:
 *     y[r + stride * q] = sum over j < taps of
 *                         w[first_tap + j * tap_step] * x[q + j * dilation - pad]
 * tap_step is negative, pad may be, and taps or outputs may be 0. Only `outputs` depends on the
 * size of the input. */
typedef struct cvy_phase {
    int64_t outputs, taps, first_tap, tap_step, dilation, pad;
} cvy_phase;

cvy_phase cvy_axis_phase(const cvy_problem *transposed, int axis, int64_t r);

/* Phase r of all three axes as a plain convolution that writes a view of y. That view starts at
 * the output whose coordinates are r, and likewise for the residual. */
void cvy_phase_problem(const cvy_problem *transposed, const int64_t r[CVY_AXES],
                       cvy_problem *plain);

/* An id for a way of packing this problem's weights. It covers the op, the filter, the strides,
 * dilations and type (and a transposed layer's padding), but never the size or layout of x or y.
 * `algorithm` and `words` must cover whatever else the packed bytes depend on. Never 0. */
uint64_t cvy_weight_format(const cvy_problem *p, const char *algorithm, const int64_t *words,
                           int count);

#endif
