/* The naive reference. It works from the problem as given, and derives its own strides. */
#include "ref/reference.h"

#include <math.h>

#include "core/element.h"

enum { AXES = CONVOY_MAX_RANK, DIMS = CONVOY_MAX_DIMS };

/* Axes from the innermost in memory to the outermost. */
static const int channels_first[DIMS] = {4, 3, 2, 1, 0};
static const int channels_last[DIMS] = {1, 4, 3, 2, 0};
static const int kernel_first[DIMS] = {0, 1, 4, 3, 2};

static cvy_view lay_out(const cvy_view *shape, const int *order, const int64_t *strides)
{
    bool given = false;
    for (int d = 0; strides && d < shape->dims; d++)
        given |= strides[d] != 0;
    cvy_view view = {.dims = shape->dims};
    int64_t dense = 1;
    for (int i = 0; i < DIMS; i++) {
        const int d = order[i];
        view.size[d] = d < view.dims ? shape->size[d] : 1;
        view.stride[d] = d >= view.dims ? 0 : given ? strides[d] : dense;
        dense *= view.size[d];
    }
    return view;
}

cvy_reference cvy_reference_of(const convoy_problem *normal, const cvy_inputs *inputs)
{
    const cvy_view x = cvy_view_of(normal, CVY_X), w = cvy_view_of(normal, CVY_W_TENSOR);
    const cvy_view y = cvy_view_of(normal, CVY_Y);
    const int *x_order = normal->layout == CONVOY_LAYOUT_NHWC ? channels_last : channels_first;
    const int *y_order = normal->y_layout == CONVOY_LAYOUT_NHWC ? channels_last : channels_first;
    const int *w_order = normal->w_layout == CONVOY_W_OHWI   ? channels_last
                         : normal->w_layout == CONVOY_W_HWIO ? kernel_first
                                                             : channels_first;
    cvy_reference r = {
        .problem = *normal,
        .x = lay_out(&x, x_order, normal->x_strides),
        .w = lay_out(&w, w_order, NULL),
        .y = lay_out(&y, y_order, normal->y_strides),
        .inputs = *inputs,
    };
    if (cvy_is_pooling(normal->op))
        r.problem.groups = x.size[1];
    r.residual = r.y;
    for (int d = 0; d < y.dims; d++)
        if (normal->residual_strides[d] != 0)
            r.residual = lay_out(&y, y_order, normal->residual_strides);
    for (int axis = normal->rank; axis < AXES; axis++) {
        r.problem.kernel[axis] = r.problem.stride[axis] = r.problem.dilation[axis] = 1;
        r.problem.pad[axis] = r.problem.pad_end[axis] = 0;
    }
    return r;
}

cvy_point cvy_point_at(const cvy_view *view, int64_t index)
{
    cvy_point point = {{0}};
    for (int d = view->dims - 1; d >= 0; d--) {
        point.at[d] = index % view->size[d];
        index /= view->size[d];
    }
    return point;
}

cvy_filter cvy_reference_filter(const cvy_reference *r, int64_t k)
{
    const int64_t inputs = r->x.size[1] / r->problem.groups;
    const int64_t outputs = r->y.size[1] / r->problem.groups;
    const int64_t first = k / outputs * inputs;
    const int64_t *stride = r->w.stride;
    if (r->problem.op == CONVOY_OP_TRANSPOSED)
        return (cvy_filter){first, inputs, first * stride[0] + k % outputs * stride[1], stride[0]};
    return (cvy_filter){first, inputs, k * stride[0], stride[1]};
}

int64_t cvy_reference_source(const cvy_reference *r, int axis, int64_t i)
{
    const int64_t size = r->x.size[2 + axis];
    if (i >= 0 && i < size)
        return i;
    if (r->problem.pad_mode == CONVOY_PAD_REFLECT)
        i = i < 0 ? -i : 2 * size - 2 - i;
    else if (r->problem.pad_mode == CONVOY_PAD_SYMMETRIC)
        i = i < 0 ? -i - 1 : 2 * size - 1 - i;
    else if (r->problem.pad_mode == CONVOY_PAD_REPLICATE)
        i = i < 0 ? 0 : size - 1;
    else if (r->problem.pad_mode == CONVOY_PAD_CIRCULAR)
        i = i < 0 ? size - 1 - (-i - 1) % size : i % size;
    return i >= 0 && i < size ? i : -1;
}

/* The input that tap t joins to an output on one axis, or -1. */
static int64_t input_of(const cvy_reference *r, int axis, const cvy_point *output, int64_t t)
{
    const convoy_problem *p = &r->problem;
    const int64_t o = output->at[2 + axis], shift = t * p->dilation[axis] - p->pad[axis];
    if (p->op != CONVOY_OP_TRANSPOSED)
        return cvy_reference_source(r, axis, o * p->stride[axis] + shift);
    if ((o - shift) % p->stride[axis] != 0)
        return -1;
    return cvy_reference_source(r, axis, (o - shift) / p->stride[axis]);
}

void cvy_reference_taps(const cvy_reference *r, const cvy_point *output, cvy_tap_visitor visit,
                        void *argument)
{
    const convoy_problem *p = &r->problem;
    cvy_point input = {{output->at[0]}}, tap = {{0}};
    int64_t t[AXES];
    for (t[0] = 0; t[0] < p->kernel[0]; t[0]++) {
        if ((input.at[2] = input_of(r, 0, output, t[0])) < 0)
            continue;
        for (t[1] = 0; t[1] < p->kernel[1]; t[1]++) {
            if ((input.at[3] = input_of(r, 1, output, t[1])) < 0)
                continue;
            for (t[2] = 0; t[2] < p->kernel[2]; t[2]++) {
                if ((input.at[4] = input_of(r, 2, output, t[2])) < 0)
                    continue;
                for (int a = 0; a < AXES; a++)
                    tap.at[2 + a] = p->flip ? p->kernel[a] - 1 - t[a] : t[a];
                visit(argument, &input, &tap);
            }
        }
    }
}

typedef struct {
    const cvy_reference *r;
    cvy_filter filter;
    cvy_sum sum;
} summing;

static void add_tap(void *argument, const cvy_point *input, const cvy_point *tap)
{
    summing *s = argument;
    const cvy_reference *r = s->r;
    const cvy_filter *filter = &s->filter;
    const convoy_dtype dtype = r->problem.dtype;
    const int64_t x_at = cvy_point_offset(&r->x, input) + filter->first_channel * r->x.stride[1];
    const int64_t w_at = cvy_point_offset(&r->w, tap) + filter->origin;
    cvy_sum sum = s->sum;
    if (r->problem.op == CONVOY_OP_MAXPOOL)
        cvy_sum_raise(&sum, cvy_load(r->inputs.x, dtype, x_at));
    else if (r->problem.op == CONVOY_OP_AVGPOOL)
        cvy_sum_add(&sum, cvy_load(r->inputs.x, dtype, x_at));
    else
        for (int64_t c = 0; c < filter->channels; c++)
            cvy_sum_add(&sum, (double)cvy_load(r->inputs.x, dtype, x_at + c * r->x.stride[1]) *
                                  cvy_load(r->inputs.w, dtype, w_at + c * filter->channel_stride));
    s->sum = sum;
}

/* The taps of a window that lie in the input or its padding. */
static double padded_taps(const cvy_reference *r, const cvy_point *output)
{
    const convoy_problem *p = &r->problem;
    double taps = 1;
    for (int a = 0; a < AXES; a++) {
        const int64_t start = output->at[2 + a] * p->stride[a] - p->pad[a];
        int64_t inside = 0;
        for (int64_t t = 0; t < p->kernel[a]; t++)
            inside += start + t * p->dilation[a] < r->x.size[2 + a] + p->pad_end[a];
        taps *= (double)inside;
    }
    return taps;
}

double cvy_reference_activation(const convoy_problem *problem, double v)
{
    switch (problem->act) {
    case CONVOY_ACT_RELU:
        return v < 0 ? 0 : v;
    case CONVOY_ACT_RELU6:
        return v < 0 ? 0 : v > 6 ? 6 : v;
    case CONVOY_ACT_LEAKY_RELU:
        return v < 0 ? v * problem->alpha : v;
    case CONVOY_ACT_GELU:
        return v == -INFINITY ? 0 : v * erfc(-v * M_SQRT1_2) / 2;
    case CONVOY_ACT_SILU:
        return v == -INFINITY ? 0 : v / (1 + exp(-v));
    case CONVOY_ACT_SIGMOID:
        return 1 / (1 + exp(-v));
    case CONVOY_ACT_TANH:
        return tanh(v);
    case CONVOY_ACT_GELU_TANH: /* (1 + tanh(z)) / 2 is the sigmoid of 2 z, which does not cancel */
        return v == -INFINITY ? 0 : v / (1 + exp(-2 * sqrt(M_2_PI) * (v + 0.044715 * v * v * v)));
    case CONVOY_ACT_HARDSWISH:
        return v < -3 ? 0 : v > 3 ? v : v * (v + 3) / 6;
    case CONVOY_ACT_HARDSIGMOID:
        return v < -3 ? 0 : v > 3 ? 1 : (v + 3) / 6;
    case CONVOY_ACT_ELU:
        return v < 0 ? problem->alpha * expm1(v) : v;
    case CONVOY_ACT_MISH:
        return v == -INFINITY ? 0 : v * tanh(log1p(exp(v)));
    default:
        return v;
    }
}

cvy_exact cvy_reference_finish(const cvy_reference *r, const cvy_point *output, cvy_sum sum)
{
    const convoy_problem *p = &r->problem;
    cvy_exact e = {.sum = sum, .scale = 1};
    e.sum.norm = sqrt(sum.norm);
    if (p->op == CONVOY_OP_AVGPOOL && e.sum.terms > 0) {
        const double divisor = p->count_pad ? padded_taps(r, output) : (double)e.sum.terms;
        e.sum.value /= divisor;
        e.sum.magnitude /= divisor;
        e.sum.norm /= divisor;
    }
    if (p->scale)
        e.scale = r->inputs.scale[output->at[1]];
    if (p->bias)
        e.bias = r->inputs.bias[output->at[1]];
    if (p->residual)
        e.residual = cvy_load(r->inputs.residual, p->dtype, cvy_point_offset(&r->residual, output));
    e.argument = e.scale * e.sum.value + e.bias + e.residual;
    e.value = cvy_reference_activation(p, e.argument);
    return e;
}

cvy_exact cvy_reference_at(const cvy_reference *r, const cvy_point *output)
{
    summing s = {r, cvy_reference_filter(r, output->at[1]), cvy_sum_start(r->problem.op)};
    cvy_reference_taps(r, output, add_tap, &s);
    return cvy_reference_finish(r, output, s.sum);
}
