#include "plugins/onnxruntime/axes.h"

enum { MAX_VISITS = 1000, MAX_DEPTH = 64 };

/* One size beside another. Broadcasting gives the last of its operands' in this order. */
typedef enum { NO_LARGER, SAME, UNKNOWN } relation;

typedef struct {
    const cvy_ort_value *value;
    int axis; /* negative where broadcasting adds it */
} extent;

static bool is_one_of(const cvy_ort_node *node, const char *const *ops)
{
    for (; *ops; ops++)
        if (cvy_ort_is(node, *ops))
            return true;
    return false;
}

static relation through_conv(const cvy_ort_node *node, int rank, int axis)
{
    const cvy_ort_value *w = cvy_ort_input(node, 1);
    const int a = axis - 2, axes = rank - 2;
    cvy_ort_list pads, dilations, strides;
    if (a < 0 || !w || !w->constant || w->shape.rank != rank ||
        !cvy_ort_ints(node, "pads", -1, &pads) || !cvy_ort_ints(node, "strides", -1, &strides) ||
        !cvy_ort_ints(node, "dilations", -1, &dilations))
        return UNKNOWN;
    const double dilation = dilations.count == axes ? (double)dilations.at[a] : 1;
    const double pad = pads.count == 2 * axes ? (double)pads.at[a] + (double)pads.at[axes + a] : 0;
    const double growth = pad - dilation * (double)(w->shape.dims[axis] - 1);
    const bool strided = strides.count == axes && strides.at[a] != 1;
    return growth > 0 ? UNKNOWN : growth < 0 || strided ? NO_LARGER : SAME;
}

/* Relates a size to that of its producer's first input, which it writes to *before. */
static relation step_back(extent e, extent *before)
{
    static const char *const reducing[] = {"GlobalAveragePool", "ReduceMean", NULL};
    static const char *const keeping[] = {"Relu",
                                          "LeakyRelu",
                                          "PRelu",
                                          "Clip",
                                          "Gelu",
                                          "Sigmoid",
                                          "HardSwish",
                                          "HardSigmoid",
                                          "Tanh",
                                          "Mish",
                                          "Elu",
                                          "Erf",
                                          "Sqrt",
                                          "BatchNormalization",
                                          "InstanceNormalization",
                                          "GroupNormalization",
                                          "LayerNormalization",
                                          NULL};
    const cvy_ort_node *node = e.value->producer;
    const int rank = e.value->shape.rank;
    if (!node || node->outputs[0] != e.value)
        return UNKNOWN;
    const cvy_ort_value *x = cvy_ort_input(node, 0), *other = cvy_ort_input(node, 1);
    if (!x || x->shape.rank != rank)
        return UNKNOWN;
    *before = (extent){x, e.axis};
    if (cvy_ort_is(node, "Conv"))
        return through_conv(node, rank, e.axis);
    if (cvy_ort_is(node, "MatMul"))
        return other && other->shape.rank == 2 && e.axis < rank - 1 ? SAME : UNKNOWN;
    cvy_ort_list order;
    if (cvy_ort_is(node, "Transpose") && cvy_ort_ints(node, "perm", -1, &order) &&
        order.count == rank && order.at[e.axis] >= 0 && order.at[e.axis] < rank) {
        before->axis = (int)order.at[e.axis];
        return SAME;
    }
    return is_one_of(node, keeping) ? SAME : is_one_of(node, reducing) ? NO_LARGER : UNKNOWN;
}

static relation relate(extent e, extent origin, int depth, int *visits)
{
    static const char *const broadcasting[] = {"Add", "Sub", "Mul", "Div", "Pow", NULL};
    if (e.value->shape.rank < 0 || depth == MAX_DEPTH || ++*visits > MAX_VISITS)
        return UNKNOWN;
    if (e.value == origin.value)
        return e.axis == origin.axis ? SAME : UNKNOWN;
    if (e.axis < 0 || e.value->constant)
        return e.axis < 0 || e.value->shape.dims[e.axis] == 1 ? NO_LARGER : UNKNOWN;
    const cvy_ort_node *node = e.value->producer;
    if (node && is_one_of(node, broadcasting)) {
        relation found = NO_LARGER;
        for (int i = 0; i < node->input_count; i++) {
            const cvy_ort_value *input = node->inputs[i];
            if (!input || input->shape.rank > e.value->shape.rank)
                return UNKNOWN;
            const extent operand = {input, e.axis - e.value->shape.rank + input->shape.rank};
            const relation r = relate(operand, origin, depth + 1, visits);
            found = r > found ? r : found;
        }
        return found;
    }
    extent before;
    const relation step = step_back(e, &before);
    const relation rest = step == UNKNOWN ? UNKNOWN : relate(before, origin, depth + 1, visits);
    return rest == SAME ? step : rest;
}

bool cvy_ort_keeps_size(const cvy_ort_value *value, const cvy_ort_value *earlier, int axis)
{
    /* A residual may branch off before the earlier value. */
    extent origin = {earlier, axis}, before;
    for (int depth = 0; depth < MAX_DEPTH && step_back(origin, &before) == SAME; depth++)
        origin = before;
    return relate((extent){value, axis}, origin, 0, &(int){0}) == SAME;
}
