/* The naive reference. It works from the problem as given, and derives its own strides. */
#include "ref/reference.h"

#include <math.h>

#include "core/element.h"
#include "ref/gradient.h"
#include "ref/quantized.h"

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

static void swap_views(cvy_view *a, cvy_view *b)
{
    const cvy_view held = *a;
    *a = *b;
    *b = held;
}

/* Puts a gradient's operands in the places of x, w and y. */
static void recast(cvy_reference *r)
{
    convoy_problem *p = &r->problem;
    if (p->pass == CONVOY_PASS_DW) {
        r->form = CVY_WEIGHT_SUMS;
        r->w_operand = CVY_OPERAND_DY;
        swap_views(&r->w, &r->y);
        p->bias = 0;
    } else if (p->op == CONVOY_OP_MAXPOOL) {
        r->form = CVY_ROUTED_SUMS;
        r->w_operand = CVY_OPERAND_DY;
        r->w = r->y;
        r->y = r->x;
    } else {
        r->x_operand = CVY_OPERAND_DY;
        swap_views(&r->x, &r->y);
        if (p->op == CONVOY_OP_AVGPOOL)
            r->form = CVY_ROUTED_SUMS;
        else
            p->op = p->op == CONVOY_OP_CONV ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
    }
    r->inputs.x = cvy_operand_in(&r->given, r->x_operand);
    r->inputs.w = cvy_operand_in(&r->given, r->w_operand);
}

cvy_reference cvy_reference_of(const convoy_problem *normal, const convoy_tensors *inputs)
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
        .x_operand = CVY_OPERAND_X,
        .w_operand = CVY_OPERAND_W,
        .inputs = *inputs,
        .given = *inputs,
    };
    for (cvy_role role = CVY_X; role <= CVY_RESIDUAL; role++)
        r.dtypes[role] = cvy_dtype_of(normal, role);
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
    if (normal->pass != CONVOY_PASS_Y)
        recast(&r);
    return r;
}

cvy_input cvy_reference_input(const cvy_reference *r, int64_t image, int64_t channel, float x)
{
    const convoy_problem *p = &r->problem;
    if (!cvy_asks_for_prologue(p))
        return (cvy_input){x, 0};
    const int64_t i = (p->pre_per_image ? image * r->x.size[1] : 0) + channel;
    return cvy_reference_prologue(p, p->pre_scale ? r->inputs.pre_scale[i] : 1, x,
                                  p->pre_bias ? r->inputs.pre_bias[i] : 0);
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

int64_t cvy_padded_source(convoy_pad_mode mode, int64_t size, int64_t i)
{
    if (i >= 0 && i < size)
        return i;
    if (mode == CONVOY_PAD_REFLECT)
        i = i < 0 ? -i : 2 * size - 2 - i;
    else if (mode == CONVOY_PAD_SYMMETRIC)
        i = i < 0 ? -i - 1 : 2 * size - 1 - i;
    else if (mode == CONVOY_PAD_REPLICATE)
        i = i < 0 ? 0 : size - 1;
    else if (mode == CONVOY_PAD_CIRCULAR)
        i = i < 0 ? size - 1 - (-i - 1) % size : i % size;
    return i >= 0 && i < size ? i : -1;
}

int64_t cvy_reference_source(const cvy_reference *r, int axis, int64_t i)
{
    return cvy_padded_source(r->problem.pad_mode, r->x.size[2 + axis], i);
}

/* The input that tap t joins to output position o on one axis, or -1. */
static int64_t input_of(const cvy_reference *r, int axis, int64_t o, int64_t t)
{
    const convoy_problem *p = &r->problem;
    const int64_t shift = t * p->dilation[axis] - p->pad[axis];
    if (p->op != CONVOY_OP_TRANSPOSED)
        return cvy_reference_source(r, axis, o * p->stride[axis] + shift);
    if ((o - shift) % p->stride[axis] != 0)
        return -1;
    return cvy_padded_source(CONVOY_PAD_ZEROS, r->x.size[2 + axis], (o - shift) / p->stride[axis]);
}

typedef struct {
    const cvy_reference *r;
    const cvy_point *output;
    cvy_tap_visitor visit;
    void *argument;
    cvy_point input, tap;
} walk;

static void walk_axis(walk *w, int axis);

static void walk_taps(walk *w, int axis, int64_t o)
{
    const convoy_problem *p = &w->r->problem;
    for (int64_t t = 0; t < p->kernel[axis]; t++) {
        if ((w->input.at[2 + axis] = input_of(w->r, axis, o, t)) < 0)
            continue;
        w->tap.at[2 + axis] = p->flip ? p->kernel[axis] - 1 - t : t;
        if (axis + 1 < p->rank)
            walk_axis(w, axis + 1);
        else
            w->visit(w->argument, &w->input, &w->tap);
    }
}

/* An element of dx also collects what reaches its copies in the padding. */
static void walk_axis(walk *w, int axis)
{
    const convoy_problem *p = &w->r->problem;
    const int64_t o = w->output->at[2 + axis], size = w->r->y.size[2 + axis];
    walk_taps(w, axis, o);
    if (p->op != CONVOY_OP_TRANSPOSED || p->pad_mode == CONVOY_PAD_ZEROS)
        return;
    for (int64_t copy = -p->pad[axis]; copy < 0; copy++)
        if (cvy_padded_source(p->pad_mode, size, copy) == o)
            walk_taps(w, axis, copy);
    for (int64_t copy = size; copy < size + p->pad_end[axis]; copy++)
        if (cvy_padded_source(p->pad_mode, size, copy) == o)
            walk_taps(w, axis, copy);
}

void cvy_reference_taps(const cvy_reference *r, const cvy_point *output, cvy_tap_visitor visit,
                        void *argument)
{
    walk_axis(&(walk){r, output, visit, argument, {{output->at[0]}}, {{0}}}, 0);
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
    const convoy_dtype x_type = r->dtypes[CVY_X], w_type = r->dtypes[CVY_W_TENSOR];
    const int64_t x_at = cvy_point_offset(&r->x, input) + filter->first_channel * r->x.stride[1];
    const int64_t w_at = cvy_point_offset(&r->w, tap) + filter->origin;
    const bool pools = cvy_is_pooling(r->problem.op), plain = !cvy_asks_for_prologue(&r->problem);
    cvy_sum sum = s->sum;
    for (int64_t c = 0; c < filter->channels; c++) {
        double x = cvy_load(r->inputs.x, x_type, x_at + c * r->x.stride[1]);
        const double w =
            pools ? 1 : cvy_load(r->inputs.w, w_type, w_at + c * filter->channel_stride);
        if (!plain) {
            const cvy_input in =
                cvy_reference_input(r, input->at[0], filter->first_channel + c, (float)x);
            x = in.value;
            cvy_sum_add_doubt(&sum, in.doubt * fabs(w));
        }
        if (r->problem.op == CONVOY_OP_MAXPOOL)
            cvy_sum_raise(&sum, x);
        else
            cvy_sum_add(&sum, x * w);
    }
    s->sum = sum;
}

double cvy_padded_taps(const cvy_reference *r, const cvy_point *output)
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

/* Where padding copies x, the gradient of each copy may be stored in 16 bits before it is added,
 * as PyTorch's is. */
static void allow_for_copies(const cvy_reference *r, const cvy_point *output, cvy_sum *sum)
{
    const convoy_problem *p = &r->problem;
    double copies = 1;
    for (int a = 0; a < p->rank; a++) {
        const int64_t size = r->y.size[2 + a];
        int64_t along = 1;
        for (int64_t i = 0; i < p->pad[a] + p->pad_end[a]; i++)
            along += cvy_padded_source(p->pad_mode, size,
                                       i < p->pad[a] ? -1 - i : size + i - p->pad[a]) ==
                     output->at[2 + a];
        copies *= (double)along;
    }
    if (copies == 1 || sum->magnitude == 0 || !isfinite(sum->magnitude))
        return;
    const double unit = cvy_type_unit(p->dtype), least = p->dtype == CONVOY_F16 ? 0x1p-25 : 0;
    sum->doubt = copies * (unit * sum->magnitude + least);
    sum->doubt_norm = sqrt(copies) * (unit * (fabs(sum->value) + 2 * sum->norm) + least);
}

cvy_exact cvy_reference_finish(const cvy_reference *r, const cvy_point *output, cvy_sum sum)
{
    const convoy_problem *p = &r->problem;
    cvy_exact e = {.sum = sum, .scale = 1, .alpha = p->alpha};
    e.sum.norm = sqrt(sum.norm);
    e.sum.doubt_norm = sqrt(sum.doubt_norm);
    if (p->pass == CONVOY_PASS_DX && p->pad_mode != CONVOY_PAD_ZEROS && p->dtype != CONVOY_F32)
        allow_for_copies(r, output, &e.sum);
    if (p->op == CONVOY_OP_AVGPOOL && r->form == CVY_LAYER_SUMS && e.sum.terms > 0) {
        const double divisor = p->count_pad ? cvy_padded_taps(r, output) : (double)e.sum.terms;
        e.sum.value /= divisor;
        e.sum.magnitude /= divisor;
        e.sum.norm /= divisor;
        e.sum.doubt /= divisor;
        e.sum.doubt_norm /= divisor;
    }
    if (p->scale)
        e.scale = r->inputs.scale[output->at[1]];
    if (p->bias)
        e.bias = r->inputs.bias[output->at[1]];
    if (p->residual)
        e.residual = cvy_load(r->inputs.residual, r->dtypes[CVY_RESIDUAL],
                              cvy_point_offset(&r->residual, output));
    if (p->act == CONVOY_ACT_PRELU && r->inputs.slope)
        e.alpha = r->inputs.slope[output->at[1]];
    e.argument = e.scale * e.sum.value + e.bias + e.residual;
    e.value = cvy_reference_activate(p, e.alpha, e.argument);
    return e;
}

cvy_exact cvy_reference_at(const cvy_reference *r, const cvy_point *output)
{
    if (cvy_is_quantized(&r->problem))
        return cvy_quantized_finish(r, output, cvy_quantized_sum_at(r, output), CVY_ROUND_TO_EVEN);
    if (r->form != CVY_LAYER_SUMS)
        return cvy_reference_finish(r, output, cvy_gradient_sum(r, output, NULL, NULL));
    summing s = {r, cvy_reference_filter(r, output->at[1]), cvy_sum_start(r->problem.op)};
    cvy_reference_taps(r, output, add_tap, &s);
    return cvy_reference_finish(r, output, s.sum);
}
