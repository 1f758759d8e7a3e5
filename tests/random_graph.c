/* Draws nodes at random, and keeps those that the graph accepts. */
#include "tests/random_graph.h"

#include <string.h>

#include "check/random.h"
#include "graph/shapes.h"

enum { MOST_ELEMENTS = 20000 };

typedef struct {
    convoy_graph *graph;
    cvy_random random;
    int rank;
    convoy_value last; /* the latest tensor */
} drawing;

static int64_t draw(drawing *d, int64_t low, int64_t high)
{
    return cvy_random_in(&d->random, low, high);
}

static bool one_in(drawing *d, int64_t n)
{
    return cvy_one_in(&d->random, n);
}

static cvy_view shape_of(const drawing *d, convoy_value value)
{
    return d->graph->nodes[value].shape;
}

/* Gives 0 for a node that is refused, as every node that needs it then is. */
static convoy_value add_all(drawing *d, convoy_node node, const convoy_value *operands, int count)
{
    convoy_value value = 0;
    cvy_reason why;
    node.operands = operands;
    node.operand_count = count;
    if (cvy_graph_add(d->graph, &node, &value, &why) != CONVOY_OK)
        return 0;
    if (!d->graph->nodes[value].constant &&
        cvy_view_elements(&d->graph->nodes[value].shape) <= MOST_ELEMENTS)
        d->last = value;
    return value;
}

static convoy_value add(drawing *d, convoy_node node, convoy_value a, convoy_value b)
{
    return add_all(d, node, (convoy_value[]){a, b}, b ? 2 : a != 0);
}

static convoy_value binary(drawing *d, convoy_node_kind kind, convoy_value a, convoy_value b)
{
    const bool swaps = kind != CONVOY_NODE_DIVIDE && one_in(d, 2);
    return add(d, (convoy_node){.kind = kind}, swaps ? b : a, swaps ? a : b);
}

static convoy_value number(drawing *d, float value)
{
    return add(d, (convoy_node){.kind = CONVOY_NODE_NUMBER, .number = value}, 0, 0);
}

static convoy_value parameter(drawing *d, int64_t length)
{
    const convoy_dtype dtype = one_in(d, 2) ? CONVOY_F32 : d->graph->dtype;
    return add(
        d,
        (convoy_node){.kind = CONVOY_NODE_PARAMETER, .dims = 1, .shape = {length}, .dtype = dtype},
        0, 0);
}

/* Now and then too long for one formula. Its values stay near 1. */
static convoy_value constant(drawing *d, convoy_value beside)
{
    const int64_t channels = shape_of(d, beside).size[1];
    convoy_value value =
        one_in(d, 5) ? number(d, 0.75f) : parameter(d, one_in(d, 6) ? 1 : channels);
    for (int64_t more = one_in(d, 4) ? draw(d, 1, 14) : 0; more > 0; more--) {
        const convoy_value root =
            add(d, (convoy_node){.kind = CONVOY_NODE_SQRT}, parameter(d, channels), 0);
        value = binary(d, one_in(d, 2) ? CONVOY_NODE_MULTIPLY : CONVOY_NODE_DIVIDE, value, root);
    }
    return value;
}

static convoy_value maybe_constant(drawing *d, convoy_value beside)
{
    return one_in(d, 3) ? 0 : constant(d, beside);
}

static convoy_value input(drawing *d, const cvy_view *shape)
{
    convoy_node node = {.kind = CONVOY_NODE_INPUT, .dims = shape->dims};
    memcpy(node.shape, shape->size, sizeof node.shape);
    return add(d, node, 0, 0);
}

/* Any tensor that is not too large. */
static convoy_value earlier(drawing *d)
{
    for (;;) {
        const convoy_value value = (convoy_value)draw(d, 1, d->graph->count);
        const cvy_node *node = &d->graph->nodes[value];
        if (!node->constant && cvy_view_elements(&node->shape) <= MOST_ELEMENTS)
            return value;
    }
}

static void draw_window(drawing *d, convoy_node *node, int64_t *kernel)
{
    const bool plain = !one_in(d, 3), pointwise = one_in(d, 4);
    node->padding = plain ? CONVOY_PADDING_EVEN : (convoy_padding)draw(d, 0, 3);
    for (int a = 0; a < d->rank; a++) {
        kernel[a] = pointwise ? 1 : plain ? 3 : draw(d, 1, 4);
        node->stride[a] = !plain && one_in(d, 3) ? 2 : 0;
        node->dilation[a] = !plain && one_in(d, 5) ? 2 : 0;
        if (node->padding <= CONVOY_PADDING_UNEVEN)
            node->pad[a] = plain ? kernel[a] / 2 : draw(d, 0, kernel[a] / 2);
        if (node->padding == CONVOY_PADDING_UNEVEN)
            node->pad_end[a] = draw(d, 0, kernel[a] / 2);
    }
}

static convoy_value convolve(drawing *d, convoy_node node, convoy_node w, convoy_value x,
                             int64_t outputs)
{
    const int64_t inputs = shape_of(d, x).size[1], groups = cvy_or_one(node.groups);
    const bool transposed = node.kind == CONVOY_NODE_TRANSPOSED;
    w.kind = CONVOY_NODE_PARAMETER;
    w.dims = d->rank + 2;
    const bool of_bytes = d->graph->nodes[x].given.kind == CONVOY_NODE_DEQUANTIZE && !one_in(d, 6);
    w.dtype = of_bytes ? CONVOY_S8 : d->graph->dtype;
    w.w_layout = one_in(d, 2) ? CONVOY_W_OIHW : (convoy_w_layout)draw(d, 0, 2);
    w.shape[0] = transposed ? inputs : outputs;
    w.shape[1] = (transposed ? outputs : inputs) / groups;
    const convoy_value filter = add(d, w, 0, 0), bias = one_in(d, 2) ? parameter(d, outputs) : 0;
    return add_all(d, node, (convoy_value[]){x, filter, bias}, 3);
}

static convoy_value convolution(drawing *d, convoy_value x)
{
    static const int64_t widths[] = {1, 4, 8, 12, 16, 24, 32};
    convoy_node node = {.kind = one_in(d, 8) ? CONVOY_NODE_TRANSPOSED : CONVOY_NODE_CONV}, w = {0};
    const int64_t inputs = shape_of(d, x).size[1];
    draw_window(d, &node, w.shape + 2);
    if (node.kind == CONVOY_NODE_CONV && one_in(d, 8))
        node.pad_mode = (convoy_pad_mode)draw(d, 0, CONVOY_PAD_SYMMETRIC);
    node.groups = one_in(d, 6) ? inputs : 0;
    return convolve(d, node, w, x,
                    node.groups || one_in(d, 2) ? inputs : CVY_RANDOM_OF(&d->random, widths));
}

static convoy_value pooling(drawing *d, convoy_value x)
{
    convoy_node node = {.kind = one_in(d, 2) ? CONVOY_NODE_MAXPOOL : CONVOY_NODE_AVGPOOL};
    draw_window(d, &node, node.kernel);
    memset(node.dilation, 0, sizeof node.dilation); /* so that no window misses x */
    node.ceil_mode = one_in(d, 4);
    node.count_pad = node.kind == CONVOY_NODE_AVGPOOL && one_in(d, 2);
    return add(d, node, x, 0);
}

static convoy_value activate(drawing *d, convoy_value x, convoy_act act)
{
    convoy_node node = {.kind = CONVOY_NODE_ACTIVATION, .act = act};
    node.alpha = cvy_act_has_alpha(act) && one_in(d, 2) ? 0.25f : 0;
    node.clip_min = act == CONVOY_ACT_CLIP ? -0.5f : 0;
    node.clip_max = act == CONVOY_ACT_CLIP ? 0.75f : 0;
    return add(d, node, x, act == CONVOY_ACT_PRELU ? constant(d, x) : 0);
}

static convoy_value activation(drawing *d, convoy_value x)
{
    return activate(d, x, (convoy_act)draw(d, 0, CONVOY_ACT_CLIP));
}

static convoy_value spelled_activation(drawing *d, convoy_value x)
{
    const convoy_value other = one_in(d, 6) ? activation(d, x) : x;
    if (one_in(d, 2))
        return binary(d, CONVOY_NODE_MULTIPLY, other,
                      activate(d, x, one_in(d, 2) ? CONVOY_ACT_SIGMOID : CONVOY_ACT_HARDSIGMOID));
    const convoy_value shifted = binary(d, CONVOY_NODE_ADD, x, number(d, one_in(d, 6) ? 2 : 3));
    convoy_value v = activate(d, shifted, CONVOY_ACT_RELU6);
    const int64_t product_at = draw(d, 0, 2);
    v = product_at == 0 ? binary(d, CONVOY_NODE_MULTIPLY, other, v) : v;
    const bool divides = one_in(d, 2);
    v = binary(d, divides ? CONVOY_NODE_DIVIDE : CONVOY_NODE_MULTIPLY, v,
               number(d, divides ? 6 : 1.0f / 6));
    return product_at == 1 ? binary(d, CONVOY_NODE_MULTIPLY, other, v) : v;
}

static convoy_value with_constant(drawing *d, convoy_value x)
{
    const convoy_node_kind kind = (convoy_node_kind)draw(d, CONVOY_NODE_ADD, CONVOY_NODE_DIVIDE);
    return binary(d, kind, x, constant(d, x));
}

/* With an earlier tensor that fits, or else with a new input, which may broadcast. */
static convoy_value with_tensor(drawing *d, convoy_value x)
{
    const convoy_node_kind kind =
        one_in(d, 2) ? CONVOY_NODE_ADD
                     : (convoy_node_kind)draw(d, CONVOY_NODE_ADD, CONVOY_NODE_MULTIPLY);
    convoy_value value = 0;
    for (int tries = one_in(d, 4) ? 0 : 4; tries > 0 && !value; tries--)
        value = binary(d, kind, x, earlier(d));
    cvy_view shape = shape_of(d, x);
    for (int axis = 0; axis < shape.dims; axis++)
        shape.size[axis] = one_in(d, 4) ? 1 : shape.size[axis];
    return value ? value : binary(d, kind, x, input(d, &shape));
}

static convoy_value norm(drawing *d, convoy_value x)
{
    const int64_t channels = shape_of(d, x).size[1];
    convoy_node node = {.kind =
                            (convoy_node_kind)draw(d, CONVOY_NODE_BATCH_NORM, CONVOY_NODE_RMS_NORM),
                        .epsilon = 0.01f};
    convoy_value operands[5] = {x};
    int count = 1;
    if (node.kind == CONVOY_NODE_GROUP_NORM)
        node.groups = one_in(d, 3) ? channels : cvy_gcd(channels, 4);
    while (node.kind == CONVOY_NODE_BATCH_NORM && count < 3)
        operands[count++] = constant(d, x);
    for (int affine = node.kind == CONVOY_NODE_RMS_NORM; affine < 2; affine++)
        operands[count++] = maybe_constant(d, x);
    return add_all(d, node, operands, count);
}

static convoy_value gate(drawing *d, convoy_value x)
{
    const convoy_node pool = {.kind = one_in(d, 4) ? CONVOY_NODE_GLOBAL_MAXPOOL
                                                   : CONVOY_NODE_GLOBAL_AVGPOOL};
    convoy_node w = {0};
    for (int a = 0; a < d->rank; a++)
        w.shape[a + 2] = 1;
    const convoy_value pooled = add(d, pool, x, 0);
    const convoy_value mixed = convolve(d, (convoy_node){.kind = CONVOY_NODE_CONV}, w, pooled,
                                        one_in(d, 6) ? 1 : shape_of(d, x).size[1]);
    return binary(d, CONVOY_NODE_MULTIPLY, x, activate(d, mixed, CONVOY_ACT_SIGMOID));
}

static convoy_value pad(drawing *d, convoy_value x)
{
    convoy_node node = {.kind = CONVOY_NODE_PAD};
    draw_window(d, &node, node.kernel);
    node.pad_mode =
        one_in(d, 2) ? CONVOY_PAD_ZEROS : (convoy_pad_mode)draw(d, 0, CONVOY_PAD_SYMMETRIC);
    const convoy_value value = add(d, node, x, 0);
    return !value || one_in(d, 4) ? value
           : one_in(d, 3)         ? pooling(d, value)
                                  : convolution(d, value);
}

static convoy_value spread(drawing *d, convoy_value x)
{
    convoy_node node = {.kind = one_in(d, 3) ? CONVOY_NODE_PIXEL_SHUFFLE : CONVOY_NODE_UPSAMPLE};
    for (int a = 0; a < d->rank; a++)
        node.stride[a] = one_in(d, 3) ? draw(d, 1, 3) : 2;
    const convoy_value value = add(d, node, x, 0);
    return value != d->last || one_in(d, 4) ? value
           : one_in(d, 4)                   ? pad(d, value)
                                            : convolution(d, value);
}

/* Splits, works on the parts, and joins some of them again. */
static convoy_value split(drawing *d, convoy_value x)
{
    const int32_t axis = one_in(d, 3) ? (int32_t)draw(d, 0, d->rank + 1) : 1;
    const int64_t size = shape_of(d, x).size[axis], cut = draw(d, 1, cvy_max(size - 1, 1));
    const convoy_node head = {.kind = CONVOY_NODE_SLICE, .axis = axis, .end = cut};
    const convoy_node tail = {
        .kind = CONVOY_NODE_SLICE, .axis = axis, .start = cut - size, .end = INT64_MAX};
    convoy_value parts[4] = {add(d, head, x, 0)};
    parts[1] = add(d, tail, x, 0);
    parts[2] = one_in(d, 2) ? activation(d, parts[1]) : convolution(d, parts[1]);
    parts[3] = one_in(d, 2) ? parts[0] : earlier(d);
    const int first = (int)draw(d, 0, 1);
    return add_all(d, (convoy_node){.kind = CONVOY_NODE_CONCAT, .axis = axis}, parts + first,
                   (int)draw(d, 1, 4 - first));
}

static convoy_value dense_block(drawing *d, convoy_value x)
{
    const convoy_value value = convolution(d, x);
    return add(d, (convoy_node){.kind = CONVOY_NODE_CONCAT, .axis = 1}, x, value);
}

/* Its scales are in no simple ratio, so that exact ties are rare. */
static convoy_value rounded(drawing *d, convoy_value x)
{
    const bool is_signed = one_in(d, 2);
    convoy_node node = {.kind = CONVOY_NODE_QUANTIZE, .dtype = is_signed ? CONVOY_S8 : CONVOY_U8};
    node.scale = (float)draw(d, 200000, 400000) * 1e-7f;
    node.zero = draw(d, -9, 9) + (is_signed ? 0 : 128);
    const convoy_value bytes = add(d, node, x, 0);
    node.kind = CONVOY_NODE_DEQUANTIZE;
    node.dtype = CONVOY_F32;
    return add(d, node, bytes, 0);
}

convoy_status draw_graph(uint64_t seed, uint64_t index, bool integers, convoy_graph **graph,
                         cvy_reason *why)
{
    static convoy_value (*const blocks[])(drawing *, convoy_value) = {convolution,
                                                                      convolution,
                                                                      convolution,
                                                                      pooling,
                                                                      activation,
                                                                      activation,
                                                                      spelled_activation,
                                                                      with_constant,
                                                                      with_constant,
                                                                      with_tensor,
                                                                      with_tensor,
                                                                      norm,
                                                                      norm,
                                                                      gate,
                                                                      pad,
                                                                      spread,
                                                                      split,
                                                                      dense_block};
    drawing d = {.random = cvy_random_stream(seed, index)};
    convoy_graph_options options = {0};
    options.dtype = one_in(&d, 3) ? (convoy_dtype)draw(&d, CONVOY_F16, CONVOY_BF16) : CONVOY_F32;
    options.math = one_in(&d, 4) ? (convoy_math)draw(&d, 0, CONVOY_MATH_TF32) : CONVOY_MATH_FP32;
    options.dtype = integers ? CONVOY_F32 : options.dtype;
    convoy_status status = cvy_graph_create(&options, &d.graph, why);
    if (status != CONVOY_OK)
        return status;
    d.rank = one_in(&d, 2) ? 2 : (int)draw(&d, 1, 3);
    cvy_view shape = {.dims = d.rank + 2, .size = {draw(&d, 1, 3)}};
    shape.size[1] = one_in(&d, 2) ? 16 : draw(&d, 1, 12);
    for (int a = 0; a < d.rank; a++)
        shape.size[a + 2] = draw(&d, 2, d.rank == 1 ? 40 : d.rank == 2 ? 12 : 5);
    status = input(&d, &shape) ? CONVOY_OK : cvy_no_memory(why, "a graph");
    for (int64_t more = draw(&d, 1, 9); status == CONVOY_OK && more > 0; more--) {
        if (integers && !one_in(&d, 4))
            rounded(&d, d.last);
        const convoy_value x = one_in(&d, 8) ? earlier(&d) : d.last;
        CVY_RANDOM_OF(&d.random, blocks)(&d, x);
    }
    for (convoy_value output = d.last; status == CONVOY_OK && output;
         output = one_in(&d, 3) ? earlier(&d) : 0)
        status = cvy_graph_output(d.graph, output, why);
    if (status == CONVOY_OK)
        *graph = d.graph;
    else
        convoy_graph_destroy(d.graph);
    return status;
}
