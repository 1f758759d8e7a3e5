/* Arithmetic and activations, one node each. The graph fuses them. */
#include <math.h>

#include "plugins/onnxruntime/operators.h"

/* The graph folds a factor into the filter before it, where an infinity would give NaN. */
static bool is_infinite_factor(const cvy_ort_value *value, bool divides)
{
    const float *data = value->type == CVY_ORT_FLOAT ? cvy_ort_data(value) : NULL;
    for (int64_t i = 0; data && i < cvy_ort_count(&value->shape); i++)
        if (isinf(divides ? 1 / data[i] : data[i]))
            return true;
    return false;
}

bool cvy_ort_arithmetic(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const convoy_node_kind kind = cvy_ort_is(node, "Mul")   ? CONVOY_NODE_MULTIPLY
                                  : cvy_ort_is(node, "Div") ? CONVOY_NODE_DIVIDE
                                  : cvy_ort_is(node, "Sub") ? CONVOY_NODE_SUBTRACT
                                                            : CONVOY_NODE_ADD;
    cvy_ort_form form;
    if (kind == CONVOY_NODE_DIVIDE && !node->inputs[1]->constant)
        return cvy_ort_decline(u, "its divisor is no constant");
    for (int i = 0; i < node->input_count; i++)
        if ((kind == CONVOY_NODE_MULTIPLY || kind == CONVOY_NODE_DIVIDE) &&
            is_infinite_factor(node->inputs[i], kind == CONVOY_NODE_DIVIDE && i))
            return cvy_ort_decline(u, "it divides by 0, or multiplies by infinity");
    if (!cvy_ort_common_form(u, node, &form))
        return false;
    convoy_value y = cvy_ort_operand(u, node->inputs[0], &form);
    for (int i = 1; i < node->input_count; i++)
        y = cvy_ort_binary(u, kind, y, cvy_ort_operand(u, node->inputs[i], &form));
    return cvy_ort_give(u, 0, y, &form);
}

static convoy_value read_any(cvy_ort_unit *u, cvy_ort_value *x, cvy_ort_form *form)
{
    return cvy_ort_any_form(u, x, form) ? cvy_ort_read(u, x, form) : 0;
}

static convoy_value with_number(cvy_ort_unit *u, convoy_node_kind kind, convoy_value x, float b)
{
    return cvy_ort_binary(u, kind, x, cvy_ort_number(u, b));
}

bool cvy_ort_negation(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    const convoy_value x = read_any(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, with_number(u, CONVOY_NODE_MULTIPLY, x, -1), &form);
}

bool cvy_ort_square(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    float power;
    if (!cvy_ort_scalar(node->inputs[1], &power) || power != 2)
        return cvy_ort_decline(u, "its exponent is not 2");
    if (!cvy_ort_common_form(u, node, &form))
        return false;
    const convoy_value x = cvy_ort_operand(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, cvy_ort_binary(u, CONVOY_NODE_MULTIPLY, x, x), &form);
}

bool cvy_ort_activation(cvy_ort_unit *u, const cvy_ort_node *node)
{
    static const struct {
        const char *op;
        convoy_act act;
    } acts[] = {{"Relu", CONVOY_ACT_RELU},
                {"LeakyRelu", CONVOY_ACT_LEAKY_RELU},
                {"Elu", CONVOY_ACT_ELU},
                {"Sigmoid", CONVOY_ACT_SIGMOID},
                {"Tanh", CONVOY_ACT_TANH},
                {"Gelu", CONVOY_ACT_GELU},
                {"HardSwish", CONVOY_ACT_HARDSWISH},
                {"Mish", CONVOY_ACT_MISH},
                {"Swish", CONVOY_ACT_SILU}};
    convoy_node step = {0};
    for (size_t i = 0; i < sizeof acts / sizeof *acts; i++)
        if (cvy_ort_is(node, acts[i].op))
            step.act = acts[i].act;
    if (step.act == CONVOY_ACT_LEAKY_RELU || step.act == CONVOY_ACT_ELU) {
        step.alpha = cvy_ort_float(node, "alpha", step.act == CONVOY_ACT_ELU ? 1 : 0.01f);
        if (step.alpha == 0) /* which the graph would read as the default */
            step.act = CONVOY_ACT_RELU;
    }
    if (step.act == CONVOY_ACT_GELU && cvy_ort_string_is(node, "approximate", "none", "tanh"))
        step.act = CONVOY_ACT_GELU_TANH;
    if (step.act == CONVOY_ACT_SILU && cvy_ort_float(node, "alpha", 1) != 1)
        return cvy_ort_decline(u, "its alpha is not 1");
    cvy_ort_form form;
    const convoy_value x = read_any(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, cvy_ort_activate(u, step, x), &form);
}

static convoy_value clipped(cvy_ort_unit *u, convoy_value x, float low, float high)
{
    convoy_node step = {.act = CONVOY_ACT_CLIP, .clip_min = low, .clip_max = high};
    if (!(low < high))
        return cvy_ort_decline(u, "its limits are %g and %g", low, high);
    if (low == 0 && (high == 6 || high == INFINITY))
        step = (convoy_node){.act = high == 6 ? CONVOY_ACT_RELU6 : CONVOY_ACT_RELU};
    return cvy_ort_activate(u, step, x);
}

bool cvy_ort_hard_sigmoid(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const float slope = cvy_ort_float(node, "alpha", 0.2f);
    const float offset = cvy_ort_float(node, "beta", 0.5f);
    cvy_ort_form form;
    convoy_value x = read_any(u, node->inputs[0], &form);
    if (fabsf(6 * slope - 1) < 1e-6f && offset == 0.5f)
        return cvy_ort_give(
            u, 0, cvy_ort_activate(u, (convoy_node){.act = CONVOY_ACT_HARDSIGMOID}, x), &form);
    x = with_number(u, CONVOY_NODE_MULTIPLY, x, slope);
    x = with_number(u, CONVOY_NODE_ADD, x, offset);
    return cvy_ort_give(u, 0, clipped(u, x, 0, 1), &form);
}

bool cvy_ort_prelu(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const convoy_node step = {.kind = CONVOY_NODE_ACTIVATION, .act = CONVOY_ACT_PRELU};
    cvy_ort_form form;
    if (!node->inputs[1]->constant)
        return cvy_ort_decline(u, "its slope is no constant");
    const convoy_value x = read_any(u, node->inputs[0], &form);
    const convoy_value slope = x ? cvy_ort_operand(u, node->inputs[1], &form) : 0;
    return cvy_ort_give(u, 0, cvy_ort_add(u, step, 2, (convoy_value[]){x, slope}), &form);
}

bool cvy_ort_clip(cvy_ort_unit *u, const cvy_ort_node *node)
{
    float limits[] = {-INFINITY, INFINITY};
    for (int i = 0; i < 2; i++) {
        const cvy_ort_value *given = cvy_ort_input(node, 1 + i);
        if (node->version < 11)
            limits[i] = cvy_ort_float(node, i ? "max" : "min", limits[i]);
        else if (given && !cvy_ort_scalar(given, &limits[i]))
            return cvy_ort_decline(u, "its limits are no constants");
    }
    cvy_ort_form form;
    const convoy_value x = read_any(u, node->inputs[0], &form);
    return cvy_ort_give(u, 0, clipped(u, x, limits[0], limits[1]), &form);
}

/* Max or Min with a number. */
bool cvy_ort_bound(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const bool first = node->inputs[0]->constant, below = cvy_ort_is(node, "Max");
    cvy_ort_form form;
    float limit;
    if (node->input_count != 2 || !cvy_ort_scalar(node->inputs[!first], &limit))
        return cvy_ort_decline(u, "its operands are not a tensor and a number");
    if (!cvy_ort_common_form(u, node, &form))
        return false;
    const convoy_value x = cvy_ort_operand(u, node->inputs[first], &form);
    return cvy_ort_give(u, 0, clipped(u, x, below ? limit : -INFINITY, below ? INFINITY : limit),
                        &form);
}
