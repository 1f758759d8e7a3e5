/* Quantized models in all three of their forms: QDQ, QLinear operators and ConvInteger. Each
 * becomes float nodes between dequantize and quantize nodes, which the graph joins again. */
#include "plugins/onnxruntime/quantized.h"

#include <math.h>
#include <stdlib.h>

#include "plugins/onnxruntime/operators.h"

static bool holds_bytes(const cvy_ort_value *value)
{
    return value->type == CVY_ORT_UINT8 || value->type == CVY_ORT_INT8;
}

/* A constant whose elements are all the same integer. 0 for one that is absent. */
static bool uniform_zero(const cvy_ort_value *value, int64_t *zero)
{
    *zero = 0;
    const void *data = value ? cvy_ort_data(value) : NULL;
    if (!data || (!holds_bytes(value) && value->type != CVY_ORT_INT32))
        return !value;
    for (int64_t i = 0; i < cvy_ort_count(&value->shape); i++) {
        const int64_t next = value->type == CVY_ORT_UINT8  ? ((const uint8_t *)data)[i]
                             : value->type == CVY_ORT_INT8 ? ((const int8_t *)data)[i]
                                                           : ((const int32_t *)data)[i];
        if (i > 0 && next != *zero)
            return false;
        *zero = next;
    }
    return true;
}

static convoy_value convert(cvy_ort_unit *u, convoy_node node, convoy_value x,
                            const cvy_ort_value *scale, const cvy_ort_value *zero)
{
    if (scale && (!cvy_ort_scalar(scale, &node.scale) || node.scale == 0))
        return cvy_ort_decline(u, "the scale %s is not one constant above 0", scale->name);
    if (zero && !uniform_zero(zero, &node.zero))
        return cvy_ort_decline(u, "the zero point %s is not one constant", zero->name);
    return cvy_ort_add(u, node, 1, &x);
}

static convoy_value dequantize(cvy_ort_unit *u, cvy_ort_value *x, const cvy_ort_form *form,
                               const cvy_ort_value *scale, const cvy_ort_value *zero)
{
    if (!holds_bytes(x))
        return cvy_ort_decline(u, "%s is neither uint8 nor int8", x->name);
    return convert(u, (convoy_node){.kind = CONVOY_NODE_DEQUANTIZE},
                   cvy_ort_read_any_type(u, x, form), scale, zero);
}

/* To the type of the unit's output. */
static convoy_value quantize(cvy_ort_unit *u, convoy_value y, const cvy_ort_value *scale,
                             const cvy_ort_value *zero)
{
    const cvy_ort_value *output = u->node->outputs[0];
    if (!holds_bytes(output))
        return cvy_ort_decline(u, "%s is neither uint8 nor int8", output->name);
    return convert(u, (convoy_node){.kind = CONVOY_NODE_QUANTIZE, .dtype = cvy_ort_dtype(output)},
                   y, scale, zero);
}

convoy_value cvy_ort_read_numbers(cvy_ort_unit *u, cvy_ort_value *x, const cvy_ort_form *form)
{
    return holds_bytes(x) ? dequantize(u, x, form, NULL, NULL) : cvy_ort_read(u, x, form);
}

convoy_value cvy_ort_as_output(cvy_ort_unit *u, convoy_value y)
{
    return holds_bytes(u->node->outputs[0]) ? quantize(u, y, NULL, NULL) : y;
}

bool cvy_ort_quantize(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *x = node->inputs[0];
    cvy_ort_form form;
    if (x->producer && !cvy_ort_tensor_of(u->translation, x)->translated)
        return cvy_ort_decline(u, "the runtime may join it to the node before it");
    if (!cvy_ort_any_form(u, x, &form))
        return false;
    const convoy_value y =
        quantize(u, cvy_ort_read(u, x, &form), cvy_ort_input(node, 1), cvy_ort_input(node, 2));
    return cvy_ort_give(u, 0, y, &form);
}

bool cvy_ort_dequantize(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    if (node->inputs[0]->constant)
        return cvy_ort_decline(u, "it is not the filter or the bias of a layer that Convoy takes");
    if (!cvy_ort_any_form(u, node->inputs[0], &form))
        return false;
    const convoy_value y =
        dequantize(u, node->inputs[0], &form, cvy_ort_input(node, 1), cvy_ort_input(node, 2));
    return cvy_ort_give(u, 0, y, &form);
}

/* Its inputs are a, b and y, each followed by a scale and a zero point; but for y itself. */
bool cvy_ort_quantized_arithmetic(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *sides[] = {node->inputs[0], cvy_ort_input(node, 3)};
    const cvy_ort_node pair = {.inputs = sides, .input_count = 2, .outputs = node->outputs};
    cvy_ort_form form;
    convoy_value reals[2];
    if (node->input_count < 7 || !sides[1] || !cvy_ort_common_form(u, &pair, &form))
        return cvy_ort_decline(u, "it lacks an input");
    for (int i = 0; i < 2; i++) {
        const cvy_ort_form own = cvy_ort_broadcast_form(&form, &sides[i]->shape);
        reals[i] = dequantize(u, sides[i], &own, node->inputs[3 * i + 1], node->inputs[3 * i + 2]);
    }
    const convoy_node_kind kind =
        cvy_ort_is(node, "com.microsoft.QLinearAdd") ? CONVOY_NODE_ADD : CONVOY_NODE_MULTIPLY;
    const convoy_value y = cvy_ort_binary(u, kind, reals[0], reals[1]);
    return cvy_ort_give(u, 0, quantize(u, y, node->inputs[6], cvy_ort_input(node, 7)), &form);
}

bool cvy_ort_quantized_global_pooling(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    if (node->input_count < 5 || cvy_ort_int(node, "channels_last", 0))
        return cvy_ort_decline(u, "it lacks an input, or has its channels last");
    if (!cvy_ort_image_form(u, node->inputs[0], &form))
        return false;
    const convoy_value x = dequantize(u, node->inputs[0], &form, node->inputs[1], node->inputs[2]);
    const convoy_value y = cvy_ort_add(u, (convoy_node){.kind = CONVOY_NODE_GLOBAL_AVGPOOL}, 1, &x);
    return cvy_ort_give(u, 0, quantize(u, y, node->inputs[3], node->inputs[4]), &form);
}

/* The graph has no tensors of s32, so it takes the two nodes as one. */
bool cvy_ort_cast_of_sums(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const cvy_ort_node *layer = cvy_ort_take(u, node->inputs[0], "ConvInteger");
    if (!layer)
        return cvy_ort_decline(u, "Convoy has no Cast but that of a ConvInteger's sums");
    return cvy_ort_convolution(u, layer);
}

static const float *floats_of(const cvy_ort_value *value)
{
    return value && value->type == CVY_ORT_FLOAT ? cvy_ort_data(value) : NULL;
}

/* Whether an s32 bias is in the units of the sums, as the quantization tools write it. */
static bool joins_sums(const cvy_ort_node *bias, const cvy_ort_convolved *c)
{
    const float *own = floats_of(cvy_ort_input(bias, 1)), *weights = floats_of(c->w_scale);
    float x_scale;
    int64_t zero;
    if (!own || !weights || !cvy_ort_scalar(c->x_scale, &x_scale) ||
        !uniform_zero(cvy_ort_input(bias, 2), &zero) || zero != 0)
        return false;
    const int64_t owns = cvy_ort_count(&bias->inputs[1]->shape);
    const int64_t scales = cvy_ort_count(&c->w_scale->shape);
    bool same = owns == 1 || scales == 1 || owns == scales;
    for (int64_t k = 0; same && (k < owns || k < scales); k++)
        same = fabsf(own[k % owns] / (x_scale * weights[k % scales]) - 1) < 1e-6f;
    return same;
}

static bool find_conversions(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_convolved *c)
{
    const cvy_ort_node *x = cvy_ort_take(u, c->x, "DequantizeLinear");
    const cvy_ort_node *w = cvy_ort_take(u, c->w, "DequantizeLinear");
    const cvy_ort_node *bias = cvy_ort_take(u, c->bias, "DequantizeLinear");
    if (!x || !w)
        return cvy_ort_decline(u, "its filter is quantized, but x is not");
    *c = (cvy_ort_convolved){.x = x->inputs[0],
                             .w = w->inputs[0],
                             .bias = bias ? bias->inputs[0] : c->bias,
                             .x_scale = cvy_ort_input(x, 1),
                             .x_zero = cvy_ort_input(x, 2),
                             .w_scale = cvy_ort_input(w, 1),
                             .w_zero = cvy_ort_input(w, 2),
                             .quantized = true};
    const int64_t axis = cvy_ort_int(w, "axis", 1),
                  outputs = !cvy_ort_is(node, "Conv") && !cvy_ort_int(node, "transB", 0);
    if (!c->w_scale || cvy_ort_int(w, "block_size", 0) ||
        (cvy_ort_count(&c->w_scale->shape) != 1 && axis != outputs &&
         axis != outputs - c->w->shape.rank))
        return cvy_ort_decline(u, "the scales of %s are not one for each output channel",
                               c->w->name);
    return !bias || joins_sums(bias, c) ||
           cvy_ort_decline(u, "the scale of %s is not that of the sums", c->bias->name);
}

bool cvy_ort_find_convolved(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_convolved *c)
{
    cvy_ort_value *in[9];
    for (int i = 0; i < 9; i++)
        in[i] = cvy_ort_input(node, i);
    if (cvy_ort_is(node, "QLinearConv"))
        *c = (cvy_ort_convolved){in[0], in[3], in[8], in[1], in[2],
                                 in[4], in[5], in[6], in[7], true};
    else if (cvy_ort_is(node, "ConvInteger"))
        *c = (cvy_ort_convolved){in[0], in[1], .x_zero = in[2], .w_zero = in[3], .quantized = true};
    else
        *c = (cvy_ort_convolved){in[0], in[1], .bias = in[2]};
    if (!c->x || !c->w)
        return cvy_ort_decline(u, "it lacks an input");
    return c->quantized || !cvy_ort_made_by(c->w, "DequantizeLinear") ||
           find_conversions(u, node, c);
}

/* DynamicQuantizeLinear gives x a zero point with each run. */
static convoy_value read_x(cvy_ort_unit *u, const cvy_ort_convolved *c, const cvy_ort_form *form)
{
    if (c->x_scale || !cvy_ort_made_by(c->x_zero, "DynamicQuantizeLinear"))
        return dequantize(u, c->x, form, c->x_scale, c->x_zero);
    const cvy_ort_form scalar = {.dims = form->dims, .shape = {1, 1, 1, 1, 1}};
    c->x_zero->shape.rank = 0;
    const convoy_value x = cvy_ort_read_any_type(u, c->x, form);
    const convoy_value zero = cvy_ort_read_any_type(u, c->x_zero, &scalar);
    return cvy_ort_binary(u, CONVOY_NODE_DEQUANTIZE, x, zero);
}

/* The tools stretch a nearly dead channel's bias over all of s32. QLinearConv lets its addition
 * wrap, but behind a DequantizeLinear it is a real number. */
static bool needs_real_bias(const cvy_ort_convolved *c, int64_t channels)
{
    const int32_t *bias = c->y_scale ? NULL : cvy_ort_data(c->bias);
    const double terms = (double)cvy_ort_count(&c->w->shape) / (double)channels;
    for (int64_t k = 0; bias && k < channels; k++)
        if (fabs((double)bias[k]) + 255 * 255 * terms > INT32_MAX)
            return true;
    return false;
}

convoy_value cvy_ort_convolve_integers(cvy_ort_unit *u, const cvy_ort_convolved *c,
                                       const cvy_ort_form *form, convoy_node layer,
                                       convoy_node filter, int64_t channels)
{
    if (!c->w->constant || !holds_bytes(c->w) || (c->bias && !c->bias->constant) ||
        (c->w_scale && !c->w_scale->constant))
        return cvy_ort_decline(u,
                               "its filter is no constant of uint8 or int8, with constant terms");
    if (!uniform_zero(c->w_zero, &filter.zero))
        return cvy_ort_decline(u, "the zero points of %s are not all the same", c->w->name);
    const bool summed = c->bias && c->bias->type == CVY_ORT_INT32;
    if (summed && cvy_ort_count(&c->bias->shape) != channels)
        return cvy_ort_decline(u, "%s does not have a value for each channel", c->bias->name);
    convoy_value operands[3] = {read_x(u, c, form)};
    filter.dtype = cvy_ort_dtype(c->w);
    operands[1] = cvy_ort_parameter(u, c->w, filter);
    float x_scale;
    const bool real =
        summed && needs_real_bias(c, channels) && cvy_ort_scalar(c->x_scale, &x_scale);
    if (summed && !real)
        operands[2] = cvy_ort_parameter(
            u, c->bias, (convoy_node){.dims = 1, .shape = {channels}, .dtype = CONVOY_S32});
    convoy_value y = cvy_ort_add(u, layer, 3, operands);
    if (real) {
        const convoy_value bias = cvy_ort_vector(u, c->bias, channels);
        const convoy_value unit = cvy_ort_number(u, x_scale);
        y = cvy_ort_binary(u, CONVOY_NODE_ADD, y,
                           cvy_ort_binary(u, CONVOY_NODE_MULTIPLY, bias, unit));
    }
    if (c->w_scale)
        y = cvy_ort_binary(
            u, CONVOY_NODE_MULTIPLY, y,
            cvy_ort_vector(u, c->w_scale, cvy_ort_count(&c->w_scale->shape) == 1 ? 1 : channels));
    if (c->bias && !summed)
        y = cvy_ort_binary(u, CONVOY_NODE_ADD, y, cvy_ort_vector(u, c->bias, channels));
    return c->y_scale ? quantize(u, y, c->y_scale, c->y_zero) : y;
}

OrtStatus *cvy_ort_release_conversions(cvy_ort_translation *t)
{
    enum { BY_THE_RUNTIME = 1, BY_CONVOY = 2 };
    const cvy_ort_model *model = t->model;
    unsigned char *read = calloc(model->node_count + 1, 1);
    if (!read)
        return cvy_ort_no_memory();
    for (int n = 0; n < model->node_count; n++)
        for (int i = 0; i < model->nodes[n].input_count; i++) {
            const cvy_ort_node *source =
                cvy_ort_made_by(model->nodes[n].inputs[i], "DequantizeLinear");
            if (source)
                read[source - model->nodes] |=
                    t->units[n].owner->claimed ? BY_CONVOY : BY_THE_RUNTIME;
        }
    for (int n = 0; n < model->node_count; n++)
        if (read[n] == BY_THE_RUNTIME && t->units[n].claimed) {
            cvy_ort_unit_clear(&t->units[n]);
            cvy_ort_decline(&t->units[n], "the runtime may join it to the node after it");
        }
    free(read);
    return NULL;
}
