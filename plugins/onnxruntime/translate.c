/* The table of operators, and the two passes over a model that use it. */
#include "plugins/onnxruntime/translate.h"

#include <stdlib.h>
#include <string.h>

#include "plugins/onnxruntime/operators.h"
#include "plugins/onnxruntime/quantized.h"

/* Which axis of its tensors an operator would like to be C. */
typedef enum { ANY, SECOND, LAST, AS_OUTPUT, AS_TRANSPOSED } channels;

typedef struct {
    const char *op;
    int since; /* the first opset whose version of it is known here */
    channels wants;
    cvy_ort_translator *translate;
} operator_row;

/* In a later opset, an operator that has changed may mean something else. */
enum { LAST_OPSET = 28 };

/* An operator's rows are tried in turn: patterns that end in it, then the node alone. */
static const operator_row operators[] = {
    {"Conv", 1, SECOND, cvy_ort_convolution},
    {"ConvTranspose", 1, SECOND, cvy_ort_convolution},
    {"MaxPool", 1, SECOND, cvy_ort_pooling},
    {"AveragePool", 7, SECOND, cvy_ort_pooling},
    {"GlobalMaxPool", 1, SECOND, cvy_ort_global_pooling},
    {"GlobalAveragePool", 1, SECOND, cvy_ort_global_pooling},
    {"ReduceMean", 1, ANY, cvy_ort_reduction},
    {"ReduceMax", 1, ANY, cvy_ort_reduction},
    {"MatMul", 1, LAST, cvy_ort_linear},
    {"Gemm", 7, LAST, cvy_ort_linear},

    {"QuantizeLinear", 10, AS_OUTPUT, cvy_ort_quantize},
    {"DequantizeLinear", 10, AS_OUTPUT, cvy_ort_dequantize},
    {"QLinearConv", 10, SECOND, cvy_ort_convolution},
    {"Cast", 6, AS_OUTPUT, cvy_ort_cast_of_sums},
    {"com.microsoft.QLinearAdd", 1, AS_OUTPUT, cvy_ort_quantized_arithmetic},
    {"com.microsoft.QLinearMul", 1, AS_OUTPUT, cvy_ort_quantized_arithmetic},
    {"com.microsoft.QLinearGlobalAveragePool", 1, SECOND, cvy_ort_quantized_global_pooling},

    {"Add", 7, AS_OUTPUT, cvy_ort_spelt_activation},
    {"Add", 7, AS_OUTPUT, cvy_ort_arithmetic},
    {"Sub", 7, AS_OUTPUT, cvy_ort_arithmetic},
    {"Mul", 7, AS_OUTPUT, cvy_ort_spelt_activation},
    {"Mul", 7, AS_OUTPUT, cvy_ort_spelt_norm},
    {"Mul", 7, AS_OUTPUT, cvy_ort_arithmetic},
    {"Div", 7, AS_OUTPUT, cvy_ort_spelt_activation},
    {"Div", 7, AS_OUTPUT, cvy_ort_spelt_norm},
    {"Div", 7, AS_OUTPUT, cvy_ort_arithmetic},
    {"Sum", 6, AS_OUTPUT, cvy_ort_arithmetic},
    {"Neg", 6, AS_OUTPUT, cvy_ort_negation},
    {"Pow", 7, AS_OUTPUT, cvy_ort_square},

    {"Relu", 6, AS_OUTPUT, cvy_ort_activation},
    {"LeakyRelu", 6, AS_OUTPUT, cvy_ort_activation},
    {"Elu", 6, AS_OUTPUT, cvy_ort_activation},
    {"Sigmoid", 6, AS_OUTPUT, cvy_ort_activation},
    {"Tanh", 6, AS_OUTPUT, cvy_ort_activation},
    {"Gelu", 20, AS_OUTPUT, cvy_ort_activation},
    {"HardSwish", 14, AS_OUTPUT, cvy_ort_activation},
    {"Mish", 18, AS_OUTPUT, cvy_ort_activation},
    {"Swish", 24, AS_OUTPUT, cvy_ort_activation},
    {"HardSigmoid", 6, AS_OUTPUT, cvy_ort_hard_sigmoid},
    {"PRelu", 7, AS_OUTPUT, cvy_ort_prelu},
    {"Clip", 6, AS_OUTPUT, cvy_ort_clip},
    {"Max", 6, AS_OUTPUT, cvy_ort_bound},
    {"Min", 6, AS_OUTPUT, cvy_ort_bound},

    {"BatchNormalization", 9, SECOND, cvy_ort_batch_norm},
    {"InstanceNormalization", 6, SECOND, cvy_ort_group_norm},
    {"GroupNormalization", 21, SECOND, cvy_ort_group_norm},
    {"LayerNormalization", 1, LAST, cvy_ort_layer_norm},
    {"RMSNormalization", 23, LAST, cvy_ort_layer_norm},

    {"Transpose", 1, AS_TRANSPOSED, cvy_ort_transpose},
    {"Reshape", 5, ANY, cvy_ort_spelt_group_norm},
    {"Reshape", 5, ANY, cvy_ort_flattened_linear},
    {"Reshape", 5, ANY, cvy_ort_reshape},
    {"Flatten", 1, ANY, cvy_ort_reshape},
    {"Squeeze", 1, ANY, cvy_ort_reshape},
    {"Unsqueeze", 1, ANY, cvy_ort_reshape},
    {"Identity", 1, AS_OUTPUT, cvy_ort_reshape},
    {"Concat", 4, AS_OUTPUT, cvy_ort_concat},
    {"Slice", 1, AS_OUTPUT, cvy_ort_slice},
    {"Split", 2, AS_OUTPUT, cvy_ort_split},
    {"Pad", 2, AS_OUTPUT, cvy_ort_pad},
    {"Resize", 11, AS_OUTPUT, cvy_ort_resize},
    {"DepthToSpace", 11, SECOND, cvy_ort_depth_to_space},
};

static const operator_row *const operators_end = operators + sizeof operators / sizeof *operators;

static const operator_row *first_row(const cvy_ort_node *node)
{
    for (const operator_row *row = operators; row < operators_end; row++)
        if (cvy_ort_is(node, row->op))
            return row;
    return NULL;
}

static int wanted_channels(const cvy_ort_translation *t, const cvy_ort_node *node, channels wants,
                           int rank)
{
    const cvy_ort_value *y = node->output_count ? node->outputs[0] : NULL;
    const int later = y ? cvy_ort_tensor_of(t, y)->wanted_channels : CVY_ORT_NO_AXIS;
    cvy_ort_list order;
    if (wants == SECOND || wants == LAST)
        return wants == SECOND ? 1 : rank - 1;
    if (wants == ANY || later == CVY_ORT_NO_AXIS || y->shape.rank != rank)
        return CVY_ORT_NO_AXIS;
    if (wants == AS_OUTPUT)
        return later;
    if (!cvy_ort_ints(node, "perm", -1, &order) || order.count != rank || later >= rank)
        return CVY_ORT_NO_AXIS;
    return order.at[later] >= 0 && order.at[later] < rank ? (int)order.at[later] : CVY_ORT_NO_AXIS;
}

/* From the last node to the first, so that a tensor that enters a part takes the form which the
 * first layer after it needs. */
static void pass_wishes_back(cvy_ort_translation *t)
{
    for (int i = 0; i < t->model->value_count; i++)
        t->tensors[i].wanted_channels = CVY_ORT_NO_AXIS;
    for (int n = t->model->node_count - 1; n >= 0; n--) {
        const cvy_ort_node *node = &t->model->nodes[n];
        const operator_row *row = first_row(node);
        for (int i = 0; row && i < node->input_count; i++) {
            const cvy_ort_value *x = node->inputs[i];
            const int wanted = x && x->shape.rank > 0
                                   ? wanted_channels(t, node, row->wants, x->shape.rank)
                                   : CVY_ORT_NO_AXIS;
            if (wanted != CVY_ORT_NO_AXIS)
                cvy_ort_tensor_of(t, x)->wanted_channels = wanted;
        }
    }
}

static bool may_give_bytes(const cvy_ort_node *node)
{
    const convoy_dtype dtype = cvy_ort_dtype(node->outputs[0]);
    return (dtype == CONVOY_U8 || dtype == CONVOY_S8) &&
           (cvy_ort_is(node, "QuantizeLinear") || cvy_ort_is(node, "MaxPool") ||
            strstr(node->op, "QLinear"));
}

static bool translate_node(cvy_ort_unit *u)
{
    const cvy_ort_node *node = u->node;
    const operator_row *row = first_row(node);
    if (node->provider)
        return cvy_ort_decline(u, "%s has taken it", node->provider);
    if (!row)
        return cvy_ort_decline(u, "Convoy has no %s%s%s", node->domain, *node->domain ? "." : "",
                               node->op);
    if (node->version < row->since || node->version > LAST_OPSET)
        return cvy_ort_decline(u, "Convoy does not know %s as of opset %d", node->op,
                               node->version);
    if (!cvy_ort_input(node, 0) || !node->output_count || !node->outputs[0])
        return cvy_ort_decline(u, "it has no input or no output");
    if (node->outputs[0]->type != CVY_ORT_FLOAT && !may_give_bytes(node))
        return cvy_ort_decline(u, "it is not float32");
    for (; row < operators_end && cvy_ort_is(node, row->op); row++)
        if (cvy_ort_attempt(u, row->translate))
            return true;
    return false;
}

/* ONNX's shape inference and ONNX Runtime's kernels disagree on some of these. */
static bool implies_its_size(const cvy_ort_node *node)
{
    return !cvy_ort_string_is(node, "auto_pad", "NOTSET", "NOTSET") ||
           cvy_ort_int(node, "ceil_mode", 0);
}

static int unknown_sizes(const cvy_ort_shape *shape)
{
    int count = 0;
    for (int i = 0; i < shape->rank; i++)
        count += shape->dims[i] == CVY_ORT_UNKNOWN;
    return count;
}

/* Whether the model declares a size that cannot follow from the node's input. Only reductions, and
 * operators that are told a size, make a fixed one of one that changes. */
static bool has_stale_sizes(const cvy_ort_node *node)
{
    const cvy_ort_value *x = cvy_ort_input(node, 0);
    const cvy_ort_value *y = node->output_count ? node->outputs[0] : NULL;
    return node->input_count == 1 && x && y && x->shape.rank == y->shape.rank &&
           unknown_sizes(&y->shape) < unknown_sizes(&x->shape) && y->type == CVY_ORT_FLOAT &&
           !strstr(node->op, "Reduce") && !strstr(node->op, "Global");
}

/* Forgets the sizes that the model declares after a tensor whose own it may have got wrong. */
static void pass_doubt_on(cvy_ort_translation *t, const cvy_ort_node *node, bool doubted)
{
    for (int i = 0; i < node->input_count; i++)
        doubted |= node->inputs[i] && cvy_ort_tensor_of(t, node->inputs[i])->doubted;
    for (int i = 0; doubted && i < node->output_count; i++) {
        cvy_ort_value *y = node->outputs[i];
        cvy_ort_tensor *tensor = y ? cvy_ort_tensor_of(t, y) : NULL;
        if (!tensor || tensor->translated)
            continue;
        tensor->doubted = true;
        for (int axis = 0; axis < y->shape.rank; axis++)
            y->shape.dims[axis] = CVY_ORT_UNKNOWN;
    }
}

OrtStatus *cvy_ort_translate(cvy_ort_model *model, bool claim_all, cvy_ort_translation *t)
{
    *t = (cvy_ort_translation){.model = model,
                               .claim_all = claim_all,
                               .units = calloc(model->node_count + 1, sizeof *t->units),
                               .tensors = calloc(model->value_count + 1, sizeof *t->tensors)};
    if (!t->units || !t->tensors)
        return cvy_ort_no_memory();
    pass_wishes_back(t);
    for (int n = 0; n < model->node_count; n++) {
        cvy_ort_unit *u = &t->units[n];
        *u = (cvy_ort_unit){.translation = t, .node = &model->nodes[n], .owner = u};
        pass_doubt_on(t, u->node, false);
        if (!translate_node(u) && (implies_its_size(u->node) || has_stale_sizes(u->node)))
            pass_doubt_on(t, u->node, true);
    }
    return cvy_ort_release_conversions(t);
}

void cvy_ort_translation_free(cvy_ort_translation *t)
{
    for (int n = 0; t->units && n < t->model->node_count; n++)
        cvy_ort_unit_clear(&t->units[n]);
    free(t->units);
    free(t->tensors);
}
