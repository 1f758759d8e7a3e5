/* Derives shapes, and refuses operands that do not fit together. */
#include "graph/shapes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/arith.h"
#include "core/keys.h"

#define SHAPE_TEXT(view) cvy_join((view)->size, (view)->dims).text

static convoy_problem problem_on(const cvy_view *x, convoy_op op)
{
    convoy_problem p = {.op = op, .rank = x->dims - 2};
    memcpy(p.x, x->size, sizeof(int64_t) * (size_t)x->dims);
    return p;
}

/* A pooling that copies x. The rules for problems then check tensors and activations too. */
static convoy_problem copy_of(const cvy_view *x)
{
    convoy_problem p = problem_on(x, CONVOY_OP_MAXPOOL);
    p.kernel[0] = p.kernel[1] = p.kernel[2] = 1;
    return p;
}

static void take_window(const convoy_node *node, convoy_problem *p)
{
    memcpy(p->kernel, node->kernel, sizeof p->kernel);
    memcpy(p->stride, node->stride, sizeof p->stride);
    memcpy(p->dilation, node->dilation, sizeof p->dilation);
    memcpy(p->pad, node->pad, sizeof p->pad);
    memcpy(p->pad_end, node->pad_end, sizeof p->pad_end);
    memcpy(p->output_padding, node->output_padding, sizeof p->output_padding);
    p->groups = node->groups;
    p->padding = node->padding;
    p->pad_mode = node->pad_mode;
    p->ceil_mode = node->ceil_mode;
    p->count_pad = node->count_pad;
}

/* The node's window only sizes its padding. */
static bool make_pad(convoy_problem *p, cvy_reason *why)
{
    p->groups = p->w[0] = p->x[1];
    p->w[1] = 1;
    for (int a = 0; a < p->rank; a++)
        p->w[a + 2] = p->kernel[a] = cvy_or_one(p->kernel[a]);
    if (cvy_normalise(p, p, why) != CONVOY_OK)
        return false;
    for (int a = 0; a < p->rank; a++)
        p->w[a + 2] = p->kernel[a] = p->stride[a] = p->dilation[a] = 1;
    p->math = CONVOY_MATH_DIRECT;
    return true;
}

bool cvy_node_problem(const convoy_graph *graph, const cvy_node *node, const cvy_view *x,
                      convoy_problem *normal, cvy_reason *why)
{
    const convoy_node_kind kind = node->given.kind;
    if (kind == CONVOY_NODE_QUANTIZE || kind == CONVOY_NODE_DEQUANTIZE ||
        kind == CONVOY_NODE_INPUT) {
        const convoy_problem copy = copy_of(x);
        return cvy_normalise(&copy, normal, why) == CONVOY_OK;
    }
    const bool maximum = kind == CONVOY_NODE_MAXPOOL || kind == CONVOY_NODE_GLOBAL_MAXPOOL;
    const bool average = kind == CONVOY_NODE_AVGPOOL || kind == CONVOY_NODE_GLOBAL_AVGPOOL;
    convoy_problem p = problem_on(x, maximum                          ? CONVOY_OP_MAXPOOL
                                     : average                        ? CONVOY_OP_AVGPOOL
                                     : kind == CONVOY_NODE_TRANSPOSED ? CONVOY_OP_TRANSPOSED
                                                                      : CONVOY_OP_CONV);
    take_window(&node->given, &p);
    p.dtype = graph->dtype;
    p.math = graph->math;
    if (kind == CONVOY_NODE_GLOBAL_MAXPOOL || kind == CONVOY_NODE_GLOBAL_AVGPOOL)
        memcpy(p.kernel, p.x + 2, sizeof p.kernel);
    if (kind == CONVOY_NODE_PAD && !make_pad(&p, why))
        return false;
    if (kind == CONVOY_NODE_CONV || kind == CONVOY_NODE_TRANSPOSED) {
        const cvy_node *w = &graph->nodes[cvy_node_operand(node, 1)];
        if (w->shape.dims != x->dims)
            return cvy_decline(why, "w=%s needs as many axes as x=%s", SHAPE_TEXT(&w->shape),
                               SHAPE_TEXT(x));
        memcpy(p.w, w->shape.size, sizeof p.w);
        p.w_layout = w->given.w_layout;
        if (cvy_is_integer(w->given.dtype)) { /* the step has x's and y's own types */
            p.dtype = CONVOY_U8;
            p.w_dtype = (convoy_operand_dtype)(w->given.dtype + 1);
            p.w_zero = w->given.zero;
        }
    }
    return cvy_normalise(&p, normal, why) == CONVOY_OK;
}

static bool layer_shape(const convoy_graph *graph, const cvy_node *node, const cvy_view *x,
                        cvy_view *y, cvy_reason *why)
{
    convoy_problem normal;
    if (!cvy_node_problem(graph, node, x, &normal, why))
        return false;
    cvy_output_shape(&normal, y->size);
    return true;
}

static bool leaf_shape(const convoy_node *node, cvy_view *shape, cvy_reason *why)
{
    const int least = node->kind == CONVOY_NODE_INPUT ? 3 : 0;
    if (node->dims < least || node->dims > CONVOY_MAX_DIMS)
        return cvy_decline(why, "the shape has %d axes, needs %d to %d", node->dims, least,
                           CONVOY_MAX_DIMS);

    shape->dims = node->kind == CONVOY_NODE_NUMBER ? 0 : node->dims;
    memcpy(shape->size, node->shape, sizeof(int64_t) * (size_t)shape->dims);
    return true;
}

/* The number of values of a constant that is to stand beside channels, or 0 after an error. */
static int64_t vector_length(const cvy_view *constant, cvy_reason *why)
{
    const int64_t elements = cvy_view_elements(constant);
    bool fits = elements == 1;
    for (int d = 0; d < constant->dims; d++)
        fits |= constant->size[d] == elements;
    if (fits && elements <= CVY_MAX_CHANNELS)
        return elements;
    return cvy_decline(why, "a constant of shape %s is no vector of channels",
                       SHAPE_TEXT(constant));
}

/* Widens a shape by another operand's. */
static bool broadcast(cvy_view *shape, const cvy_view *other, cvy_reason *why)
{
    bool fits = shape->dims == other->dims;
    for (int d = 0; fits && d < shape->dims; d++)
        fits = shape->size[d] == other->size[d] || shape->size[d] == 1 || other->size[d] == 1;
    if (!fits)
        return cvy_decline(why, "shapes %s and %s do not broadcast", SHAPE_TEXT(shape),
                           SHAPE_TEXT(other));
    for (int d = 0; d < shape->dims; d++)
        shape->size[d] = shape->size[d] == 1 ? other->size[d] : shape->size[d];
    return true;
}

static bool check_activation(const cvy_node *node, const cvy_view *x, cvy_reason *why)
{
    convoy_problem p = copy_of(x);
    p.act = node->given.act;
    p.alpha = node->given.alpha;
    p.clip_min = node->given.clip_min;
    p.clip_max = node->given.clip_max;
    if ((p.act == CONVOY_ACT_PRELU) != (cvy_node_operand(node, 1) != 0))
        return cvy_decline(why, "act=prelu takes a slope as its second operand, and no other does");
    return cvy_normalise(&p, &p, why) == CONVOY_OK;
}

static bool spread_shape(const convoy_node *node, cvy_view *y, cvy_reason *why)
{
    for (int d = 2; d < y->dims; d++) {
        const int64_t factor = cvy_or_one(node->stride[d - 2]);
        if (y->size[d] > CVY_MAX_ELEMENTS / factor)
            return cvy_decline(why, "the result passes the limit of %" PRId64 " elements",
                               CVY_MAX_ELEMENTS);
        y->size[d] *= factor;
        if (node->kind == CONVOY_NODE_UPSAMPLE)
            continue;
        if (y->size[1] % factor != 0)
            return cvy_decline(why, "the product of stride=%s must divide x's channels",
                               cvy_join(node->stride, y->dims - 2).text);
        y->size[1] /= factor;
    }
    return true;
}

static bool concatenate(cvy_view *shape, const cvy_view *other, int axis, cvy_reason *why)
{
    cvy_view across = *other;
    across.size[axis] = shape->size[axis];
    if (!cvy_same_shape(shape, &across))
        return cvy_decline(why, "shapes %s and %s differ on another axis than %d",
                           SHAPE_TEXT(shape), SHAPE_TEXT(other), axis);
    shape->size[axis] += other->size[axis];
    return true;
}

static int64_t slice_bound(int64_t index, int64_t size)
{
    return cvy_clamp(index < 0 ? index + size : index, 0, size);
}

int64_t cvy_slice_start(const cvy_node *node, const cvy_view *x)
{
    return slice_bound(node->given.start, x->size[node->given.axis]);
}

static const cvy_view *shape_of(const convoy_graph *graph, const cvy_view *shapes, convoy_value v)
{
    return shapes ? &shapes[v] : &graph->nodes[v].shape;
}

/* Starts from the first tensor's shape, and joins the other tensors to it. */
static bool join_tensors(const convoy_graph *graph, const cvy_node *node, const cvy_view *shapes,
                         cvy_view *shape, cvy_reason *why)
{
    for (int i = 0; i < node->given.operand_count; i++) {
        const convoy_value v = cvy_node_operand(node, i);
        if (v == 0 || graph->nodes[v].constant)
            continue;
        const cvy_view *operand = shape_of(graph, shapes, v);
        if (node->given.axis >= operand->dims)
            return cvy_decline(why, "axis is %d, but x=%s has %d", node->given.axis,
                               SHAPE_TEXT(operand), operand->dims);
        if (node->given.kind == CONVOY_NODE_DEQUANTIZE && i > 0 && cvy_view_elements(operand) != 1)
            return cvy_decline(why, "the zero point is %s, needs one element", SHAPE_TEXT(operand));
        if (shape->dims == 0)
            *shape = *operand;
        else if (node->given.kind == CONVOY_NODE_CONCAT
                     ? !concatenate(shape, operand, node->given.axis, why)
                     : !broadcast(shape, operand, why))
            return false;
    }
    memset(shape->stride, 0, sizeof shape->stride);
    return true;
}

static bool own_rule(const convoy_graph *graph, const cvy_node *node, cvy_view *shape,
                     cvy_reason *why)
{
    const convoy_node *given = &node->given;
    const cvy_view x = *shape;
    if (!(given->epsilon >= 0) || isinf(given->epsilon))
        return cvy_decline(why, "epsilon=%g must be finite, and 0 or more", given->epsilon);
    switch (given->kind) {
    case CONVOY_NODE_CONV:
    case CONVOY_NODE_TRANSPOSED:
    case CONVOY_NODE_MAXPOOL:
    case CONVOY_NODE_AVGPOOL:
    case CONVOY_NODE_GLOBAL_MAXPOOL:
    case CONVOY_NODE_GLOBAL_AVGPOOL:
    case CONVOY_NODE_PAD:
        return layer_shape(graph, node, &x, shape, why);
    case CONVOY_NODE_ACTIVATION:
        return check_activation(node, &x, why);
    case CONVOY_NODE_GROUP_NORM:
        return x.size[1] % cvy_or_one(given->groups) == 0 ||
               cvy_decline(why, "groups=%" PRId64 " does not divide the channels of x=%s",
                           given->groups, SHAPE_TEXT(&x));
    case CONVOY_NODE_UPSAMPLE:
    case CONVOY_NODE_PIXEL_SHUFFLE:
        return spread_shape(given, shape, why);
    case CONVOY_NODE_SLICE:
        shape->size[given->axis] =
            cvy_max(0, slice_bound(given->end, x.size[given->axis]) - cvy_slice_start(node, &x));
        return true;
    default:
        return true;
    }
}

/* Constants must go with the result's channels. Among themselves they broadcast. */
static bool check_constants(const convoy_graph *graph, const cvy_node *node, cvy_view *shape,
                            cvy_reason *why)
{
    const bool has_filter =
        node->given.kind == CONVOY_NODE_CONV || node->given.kind == CONVOY_NODE_TRANSPOSED;
    int64_t *channels = &shape->size[!node->constant];
    for (int i = has_filter ? 2 : 0; i < node->given.operand_count; i++) {
        const cvy_node *operand = &graph->nodes[cvy_node_operand(node, i)];
        const int64_t length = operand->constant ? vector_length(&operand->shape, why) : 1;
        if (length == 0)
            return false;
        if (node->constant && *channels == 1)
            *channels = length;
        if (operand->given.dtype == CONVOY_S32 && length != *channels)
            return cvy_decline(why, "a bias of s32 has %" PRId64 " values, needs %" PRId64, length,
                               *channels);
        if (length != 1 && length != *channels)
            return cvy_decline(why, "operand %d has %" PRId64 " values, needs 1 or %" PRId64, i + 1,
                               length, *channels);
    }
    return true;
}

static bool check_size(const cvy_node *node, const cvy_view *shape, cvy_reason *why)
{
    double elements = 1;
    for (int d = 0; d < shape->dims; d++) {
        if (shape->size[d] < (d > 0 || node->constant))
            return cvy_decline(why, "the shape is %s, but only a batch may be empty",
                               SHAPE_TEXT(shape));
        elements *= (double)cvy_max(shape->size[d], 1);
    }
    return (elements <= (double)CVY_MAX_ELEMENTS &&
            (node->constant || shape->size[1] <= CVY_MAX_CHANNELS)) ||
           cvy_decline(why, "%s passes the limit of %" PRId64 " elements or %" PRId64 " channels",
                       SHAPE_TEXT(shape), CVY_MAX_ELEMENTS, CVY_MAX_CHANNELS);
}

bool cvy_node_shape(const convoy_graph *graph, const cvy_node *node, const cvy_view *shapes,
                    cvy_view *shape, cvy_reason *why)
{
    *shape = (cvy_view){0};
    if (node->given.kind <= CONVOY_NODE_NUMBER)
        return leaf_shape(&node->given, shape, why) && check_size(node, shape, why);
    if (node->constant)
        *shape = (cvy_view){.dims = 1, .size = {1}};
    else if (!join_tensors(graph, node, shapes, shape, why) || !own_rule(graph, node, shape, why))
        return false;
    return check_constants(graph, node, shape, why) && check_size(node, shape, why);
}

void cvy_lay_densely(cvy_view *view, convoy_layout layout)
{
    const bool channels_last = layout == CONVOY_LAYOUT_NHWC;
    int64_t stride = channels_last ? view->size[1] : 1;
    for (int d = view->dims - 1; d >= 2; d--) {
        view->stride[d] = stride;
        stride *= view->size[d];
    }
    view->stride[1] = channels_last ? 1 : stride;
    view->stride[0] = channels_last ? stride : stride * view->size[1];
}

bool cvy_take_strides(const convoy_view *given, cvy_role role, cvy_view *view, cvy_reason *why)
{
    convoy_problem p = copy_of(view);
    p.layout = given->layout;
    memcpy(role == CVY_X ? p.x_strides : p.y_strides, given->strides, sizeof given->strides);
    if (cvy_normalise(&p, &p, why) != CONVOY_OK)
        return false;
    *view = cvy_view_of(&p, role);
    return true;
}

static bool take_input(const cvy_node *node, const convoy_view *given, cvy_view *view,
                       cvy_reason *why)
{
    *view = node->shape;
    if (!given) {
        cvy_lay_densely(view, CONVOY_LAYOUT_NCHW);
        return true;
    }
    if (given->dims != view->dims)
        return cvy_decline(why, "the input has %d axes, needs %d", given->dims, view->dims);
    if (given->shape[1] != view->size[1])
        return cvy_decline(why, "the input has %" PRId64 " channels, needs %" PRId64,
                           given->shape[1], view->size[1]);
    memcpy(view->size, given->shape, sizeof(int64_t) * (size_t)view->dims);
    return cvy_take_strides(given, CVY_X, view, why);
}

convoy_status cvy_graph_shapes(const convoy_graph *graph, const convoy_view *inputs,
                               cvy_view **shapes, cvy_reason *why)
{
    if (graph->output_count == 0)
        return cvy_invalid(why, "the graph has no output");
    cvy_view *all = calloc((size_t)graph->count + 1, sizeof *all);
    if (!all)
        return cvy_no_memory(why, "a graph's shapes");
    for (convoy_value v = 1; v <= graph->count; v++) {
        const cvy_node *node = &graph->nodes[v];
        bool valid = true;
        if (node->constant)
            all[v] = node->shape;
        else if (node->given.kind == CONVOY_NODE_INPUT)
            valid = take_input(node, inputs ? &inputs[node->index] : NULL, &all[v], why);
        else
            valid = cvy_node_shape(graph, node, all, &all[v], why);
        if (!valid) {
            cvy_locate(why, "%s", cvy_label_of(node->name, v).text);
            free(all);
            return CONVOY_ERROR_INVALID;
        }
    }
    *shapes = all;
    return CONVOY_OK;
}
