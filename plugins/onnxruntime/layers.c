/* Convolutions, poolings, and matrix products with a constant, which are 1x1 convolutions. */
#include <string.h>

#include "plugins/onnxruntime/operators.h"
#include "plugins/onnxruntime/quantized.h"
#include "plugins/onnxruntime/sizes.h"

/* The library's limit on a stride, a dilation or a padding. Within it no product overflows. */
#define LARGEST (INT64_C(1) << 24)

/* Reads an attribute that has `count` values, each `least` where it is absent. */
static bool per_axis(cvy_ort_unit *u, const cvy_ort_node *node, const char *name, int count,
                     int64_t least, int64_t *values)
{
    cvy_ort_list list;
    if (!cvy_ort_ints(node, name, -1, &list) || (list.count && list.count != count))
        return cvy_ort_decline(u, "%s needs %d values", name, count);
    for (int i = 0; i < count; i++) {
        values[i] = list.count ? list.at[i] : least;
        if (values[i] < least || values[i] > LARGEST)
            return cvy_ort_decline(u, "%s is out of range", name);
    }
    return true;
}

static bool auto_pad_is(const cvy_ort_node *node, const char *mode)
{
    return cvy_ort_string_is(node, "auto_pad", "NOTSET", mode);
}

static bool is_same(const cvy_ort_node *node)
{
    return auto_pad_is(node, "SAME_UPPER") || auto_pad_is(node, "SAME_LOWER");
}

/* Strides, dilations and explicit padding. */
static bool read_window(cvy_ort_unit *u, const cvy_ort_node *node, int rank, convoy_node *layer)
{
    int64_t pads[2 * CONVOY_MAX_RANK] = {0};
    if (!per_axis(u, node, "strides", rank, 1, layer->stride) ||
        !per_axis(u, node, "dilations", rank, 1, layer->dilation) ||
        !per_axis(u, node, "pads", 2 * rank, 0, pads))
        return false;
    const bool given = auto_pad_is(node, "NOTSET");
    if (!given && !auto_pad_is(node, "VALID") && !is_same(node))
        return cvy_ort_decline(u, "its auto_pad is none of ONNX's");
    for (int i = 0; i < rank; i++) {
        if (!given && (pads[i] || pads[rank + i]))
            return cvy_ort_decline(u, "it has both pads and auto_pad");
        layer->pad[i] = pads[i];
        layer->pad_end[i] = pads[rank + i];
    }
    layer->padding = CONVOY_PADDING_UNEVEN;
    return true;
}

static void split_padding(const cvy_ort_node *node, int64_t total, int axis, convoy_node *layer)
{
    layer->pad[axis] = auto_pad_is(node, "SAME_UPPER") ? total / 2 : total - total / 2;
    layer->pad_end[axis] = total - layer->pad[axis];
}

/* Of a convolution or a pooling. */
static bool pad_as_same(cvy_ort_unit *u, const cvy_ort_node *node, const cvy_ort_shape *x,
                        const int64_t *kernel, convoy_node *layer)
{
    const bool upper = auto_pad_is(node, "SAME_UPPER");
    if (upper)
        layer->padding = CONVOY_PADDING_SAME;
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t size = x->dims[2 + i], stride = layer->stride[i];
        /* There it ignores the dilation, or starts its windows inside the tensor. */
        if (layer->dilation[i] != 1 || stride > kernel[i] + 1)
            return cvy_ort_decline(u, "ONNX and ONNX Runtime disagree on SAME padding with a "
                                      "dilation, or a kernel shorter than the stride");
        if (upper)
            continue;
        if (stride != 1 && size == CVY_ORT_UNKNOWN)
            return cvy_ort_decline(u, "SAME_LOWER with a stride needs sizes that never change");
        u->fixed |= stride != 1;
        const int64_t total = kernel[i] - 1 - (stride == 1 ? 0 : (size - 1) % stride);
        split_padding(node, total > 0 ? total : 0, i, layer);
    }
    return true;
}

/* auto_pad and output_shape both state y's size, and the padding crops to it. */
static bool crop_transposed(cvy_ort_unit *u, const cvy_ort_node *node, const cvy_ort_shape *x,
                            const int64_t *kernel, convoy_node *layer)
{
    const int rank = x->rank - 2;
    cvy_ort_list y;
    if (!per_axis(u, node, "output_padding", rank, 0, layer->output_padding))
        return false;
    if (!cvy_ort_ints(node, "output_shape", -1, &y) || (y.count && y.count != rank))
        return cvy_ort_decline(u, "output_shape needs %d values", rank);
    for (int i = 0; i < rank && (y.count || is_same(node)); i++) {
        const int64_t size = x->dims[2 + i];
        int64_t total =
            layer->dilation[i] * (kernel[i] - 1) + 1 + layer->output_padding[i] - layer->stride[i];
        if (y.count && (size == CVY_ORT_UNKNOWN || size > LARGEST || y.at[i] < 1))
            return cvy_ort_decline(u, "output_shape needs sizes that never change");
        if (y.count)
            total += size * layer->stride[i] - y.at[i];
        if (total < 0)
            return cvy_ort_decline(u, "ONNX and ONNX Runtime disagree on an output that is larger "
                                      "than its kernels reach");
        u->fixed |= y.count != 0;
        split_padding(node, total, i, layer);
    }
    return true;
}

/* A run in which x had another rank would fail with or without the plug-in. */
static void assume_rank(cvy_ort_value *x, int rank)
{
    if (x->shape.rank != CVY_ORT_UNKNOWN)
        return;
    x->shape.rank = rank;
    for (int i = 0; i < rank; i++)
        x->shape.dims[i] = CVY_ORT_UNKNOWN;
}

/* Guessed sizes shrink from layer to layer, and must not rule out a window. */
static void make_room(const cvy_ort_shape *x, const int64_t *kernel, const convoy_node *layer,
                      cvy_ort_form *form)
{
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t extent = layer->dilation[i] * (kernel[i] - 1) + 1;
        const int64_t padding =
            layer->padding == CONVOY_PADDING_SAME ? extent : layer->pad[i] + layer->pad_end[i];
        if (x->dims[2 + i] == CVY_ORT_UNKNOWN &&
            (layer->kind == CONVOY_NODE_TRANSPOSED ? form->shape[2 + i] + extent <= padding + 1
                                                   : form->shape[2 + i] + padding < extent))
            form->shape[2 + i] = 16 * (extent + padding);
    }
}

/* ONNX Runtime multiplies a filter as it lies. Packing a large one costs more than our kernels
 * gain on a few pixels. With groups, its own kernels are the slower by far. */
static bool repays_packing(const cvy_ort_value *w, const convoy_node *layer,
                           const cvy_ort_form *form)
{
    enum { LARGE_FILTER = 1 << 16, FEW_PIXELS = 128 };
    double pixels = (double)form->shape[CVY_ORT_BATCH];
    for (int i = 0; i < form->dims - 2; i++)
        pixels *= (double)form->shape[2 + i] /
                  (double)(layer->kind == CONVOY_NODE_CONV ? layer->stride[i] : 1);
    return layer->groups > 1 || cvy_ort_count(&w->shape) < LARGE_FILTER || pixels > FEW_PIXELS;
}

/* Many long filters on one channel, as in an STFT, are a plain matrix product for ONNX Runtime. */
static bool is_filter_bank(const cvy_ort_value *w, const convoy_node *layer)
{
    enum { MANY_FILTERS = 128, MANY_TAPS = 256 };
    const int64_t *sizes = w->shape.dims;
    return layer->kind == CONVOY_NODE_CONV && w->type == CVY_ORT_FLOAT && layer->groups == 1 &&
           w->shape.rank == 3 && sizes[0] >= MANY_FILTERS && sizes[1] == 1 && sizes[2] >= MANY_TAPS;
}

bool cvy_ort_convolution(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const bool transposed = cvy_ort_is(node, "ConvTranspose");
    cvy_ort_convolved tensors;
    if (!cvy_ort_find_convolved(u, node, &tensors))
        return false;
    cvy_ort_value *x = tensors.x, *w = tensors.w;
    convoy_node layer = {.kind = transposed ? CONVOY_NODE_TRANSPOSED : CONVOY_NODE_CONV,
                         .groups = cvy_ort_int(node, "group", 1)};
    convoy_node filter = {.dims = w->shape.rank};
    if (cvy_ort_count(&w->shape) <= 0)
        return cvy_ort_decline(u, "the shape of %s is not known before a run", w->name);
    if (filter.dims < 3 || filter.dims > CONVOY_MAX_DIMS)
        return cvy_ort_decline(u, "%s has %d axes, and needs 3 to 5", w->name, filter.dims);
    memcpy(filter.shape, w->shape.dims, filter.dims * sizeof *filter.shape);
    for (int i = 0; i < filter.dims; i++)
        if (filter.shape[i] > LARGEST || layer.groups < 1 || layer.groups > LARGEST)
            return cvy_ort_decline(u, "its filter or its groups are out of range");
    const int rank = filter.dims - 2;
    const int64_t *kernel = filter.shape + 2, grouped = filter.shape[1] * layer.groups;

    cvy_ort_list stated;
    if (!cvy_ort_ints(node, "kernel_shape", -1, &stated) ||
        (stated.count &&
         (stated.count != rank || memcmp(stated.at, kernel, rank * sizeof *kernel) != 0)))
        return cvy_ort_decline(u, "kernel_shape is not that of %s", w->name);
    assume_rank(x, filter.dims);
    if (x->shape.rank != filter.dims)
        return cvy_ort_decline(u, "%s and %s have different ranks", x->name, w->name);
    if (x->shape.dims[1] == CVY_ORT_UNKNOWN)
        x->shape.dims[1] = transposed ? filter.shape[0] : grouped;

    cvy_ort_form form;
    if (!cvy_ort_image_form(u, x, &form) || !read_window(u, node, rank, &layer) ||
        (transposed ? !crop_transposed(u, node, &x->shape, kernel, &layer)
                    : is_same(node) && !pad_as_same(u, node, &x->shape, kernel, &layer)))
        return false;
    make_room(&x->shape, kernel, &layer, &form);
    if (!w->constant && !u->translation->claim_all && !repays_packing(w, &layer, &form))
        return cvy_ort_decline(
            u, "its filter is no constant, and meets too few pixels to repay packing");
    if (!u->translation->claim_all && is_filter_bank(w, &layer))
        return cvy_ort_decline(u, "it is a bank of long filters, on which Convoy can be slower");
    const int64_t channels = transposed ? grouped : filter.shape[0];
    u->convolves = u->constant_filter = true;
    if (tensors.quantized)
        return cvy_ort_give(
            u, 0, cvy_ort_convolve_integers(u, &tensors, &form, layer, filter, channels), &form);
    convoy_value operands[3];
    operands[0] = cvy_ort_read(u, x, &form);
    operands[1] = cvy_ort_parameter(u, w, filter);
    operands[2] = cvy_ort_vector(u, tensors.bias, channels);
    u->constant_filter = !u->varying;
    return cvy_ort_give(u, 0, cvy_ort_add(u, layer, 3, operands), &form);
}

bool cvy_ort_pooling(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_value *x = node->inputs[0];
    convoy_node layer = {.kind = cvy_ort_is(node, "MaxPool") ? CONVOY_NODE_MAXPOOL
                                                             : CONVOY_NODE_AVGPOOL,
                         .ceil_mode = cvy_ort_int(node, "ceil_mode", 0) != 0,
                         .count_pad = cvy_ort_int(node, "count_include_pad", 0) != 0};
    cvy_ort_form form;
    if (!cvy_ort_image_form(u, x, &form))
        return false;
    const int rank = form.dims - 2;
    if (!per_axis(u, node, "kernel_shape", rank, 1, layer.kernel) ||
        !read_window(u, node, rank, &layer) ||
        (is_same(node) && !pad_as_same(u, node, &x->shape, layer.kernel, &layer)))
        return false;
    if (layer.ceil_mode && (layer.count_pad || !auto_pad_is(node, "NOTSET")))
        return cvy_ort_decline(u, "runtimes disagree on ceil_mode with count_include_pad or "
                                  "auto_pad");
    for (int i = 0; i < rank; i++) {
        const int64_t size = x->shape.dims[2 + i];
        if (layer.pad[i] >= layer.kernel[i] || layer.pad_end[i] >= layer.kernel[i] ||
            (layer.pad[i] && layer.dilation[i] > 1 && size < layer.dilation[i]))
            return cvy_ort_decline(u, "a window may hold nothing but padding");
    }
    make_room(&x->shape, layer.kernel, &layer, &form);
    const convoy_value input = cvy_ort_read_numbers(u, x, &form);
    return cvy_ort_give(u, 0, cvy_ort_as_output(u, cvy_ort_add(u, layer, 1, &input)), &form);
}

static convoy_value pool_all(cvy_ort_unit *u, bool largest, const cvy_ort_form *form)
{
    const convoy_node pooling = {.kind = largest ? CONVOY_NODE_GLOBAL_MAXPOOL
                                                 : CONVOY_NODE_GLOBAL_AVGPOOL};
    const convoy_value x = cvy_ort_read(u, u->node->inputs[0], form);
    return cvy_ort_add(u, pooling, 1, &x);
}

bool cvy_ort_global_pooling(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    return cvy_ort_image_form(u, node->inputs[0], &form) &&
           cvy_ort_give(u, 0, pool_all(u, cvy_ort_is(node, "GlobalMaxPool"), &form), &form);
}

bool cvy_ort_reduction(cvy_ort_unit *u, const cvy_ort_node *node)
{
    cvy_ort_form form;
    bool reduced[CVY_ORT_MAX_RANK];
    if (!cvy_ort_any_form(u, node->inputs[0], &form) ||
        !cvy_ort_reduced_axes(u, node, form.rank, reduced))
        return false;
    int channels = form.rank - 1;
    while (channels && reduced[channels])
        channels--;
    if (!cvy_ort_spans_pixels(&form, &node->inputs[0]->shape, reduced) &&
        (!cvy_ort_form_with_channels(u, node->inputs[0], channels, &form) ||
         !cvy_ort_spans_pixels(&form, &node->inputs[0]->shape, reduced)))
        return cvy_ort_decline(u, "its axes are not the spatial ones");
    cvy_ort_form kept = form;
    if (!cvy_ort_int(node, "keepdims", 1)) {
        kept.rank = 0;
        for (int i = 0; i < form.rank; i++)
            if (!reduced[i])
                kept.axis[kept.rank++] = form.axis[i];
    }
    if (!kept.rank)
        return cvy_ort_decline(u, "its result has no axes");
    return cvy_ort_give(u, 0, pool_all(u, cvy_ort_is(node, "ReduceMax"), &form), &kept);
}

static convoy_value scaled(cvy_ort_unit *u, convoy_value x, float factor)
{
    return factor == 1 ? x : cvy_ort_binary(u, CONVOY_NODE_MULTIPLY, x, cvy_ort_number(u, factor));
}

/* The node's product, with x as its first operand. */
static bool multiply(cvy_ort_unit *u, const cvy_ort_node *node, cvy_ort_value *x)
{
    cvy_ort_convolved tensors;
    if (!cvy_ort_find_convolved(u, node, &tensors))
        return false;
    cvy_ort_value *w = tensors.w, *addend = tensors.bias;
    if (tensors.quantized &&
        (x != node->inputs[0] || cvy_ort_float(node, "alpha", 1) != 1 ||
         cvy_ort_float(node, "beta", 1) != 1 || (addend && addend->shape.rank != 1)))
        return cvy_ort_decline(u, "it is quantized, and more than a product and a bias");
    x = tensors.quantized ? tensors.x : x;
    const bool gemm = cvy_ort_is(node, "Gemm");
    const bool by_rows = gemm && cvy_ort_int(node, "transB", 0);
    if (!w->constant || w->shape.rank != 2)
        return cvy_ort_decline(u, "its second operand is no constant matrix");
    if (gemm && cvy_ort_int(node, "transA", 0))
        return cvy_ort_decline(u, "its first operand is transposed");
    if (x->shape.rank > 0 && x->shape.dims[x->shape.rank - 1] == CVY_ORT_UNKNOWN)
        x->shape.dims[x->shape.rank - 1] = w->shape.dims[by_rows];
    cvy_ort_form form;
    if (!cvy_ort_form_with_channels(u, x, -1, &form))
        return false;

    convoy_node filter = {.dims = form.dims,
                          .shape = {w->shape.dims[!by_rows], w->shape.dims[by_rows]},
                          .w_layout = by_rows ? CONVOY_W_OIHW : CONVOY_W_HWIO};
    for (int i = CVY_ORT_SPATIAL; i < form.dims; i++)
        filter.shape[i] = 1;
    u->constant_filter = true;
    if (tensors.quantized) {
        const convoy_node layer = {.kind = CONVOY_NODE_CONV};
        return cvy_ort_give(
            u, 0, cvy_ort_convolve_integers(u, &tensors, &form, layer, filter, filter.shape[0]),
            &form);
    }
    const convoy_value input = cvy_ort_read(u, x, &form);
    convoy_value y = cvy_ort_binary(u, CONVOY_NODE_CONV, input, cvy_ort_parameter(u, w, filter));
    if (gemm)
        y = scaled(u, y, cvy_ort_float(node, "alpha", 1));
    const float beta = gemm ? cvy_ort_float(node, "beta", 1) : 0;
    if (addend && beta != 0)
        y = cvy_ort_binary(u, CONVOY_NODE_ADD, y,
                           scaled(u, cvy_ort_operand(u, addend, &form), beta));
    return cvy_ort_give(u, 0, y, &form);
}

bool cvy_ort_linear(cvy_ort_unit *u, const cvy_ort_node *node)
{
    return multiply(u, node, node->inputs[0]);
}

/* Reshape to a matrix, Gemm, and Reshape back, as ONNX Runtime rewrites MatMul and Add. */
bool cvy_ort_flattened_linear(cvy_ort_unit *u, const cvy_ort_node *node)
{
    const cvy_ort_node *gemm = cvy_ort_take(u, node->inputs[0], "Gemm");
    const cvy_ort_node *flatten = gemm ? cvy_ort_take(u, gemm->inputs[0], "Reshape") : NULL;
    if (!flatten || gemm->inputs[1]->shape.rank != 2)
        return false;
    cvy_ort_value *x = flatten->inputs[0];
    const cvy_ort_value *addend = cvy_ort_input(gemm, 2);
    const int64_t columns = gemm->inputs[1]->shape.dims[!cvy_ort_int(gemm, "transB", 0)];
    const int last = x->shape.rank - 1;
    if (last < 1 || (addend && addend->shape.rank > 1))
        return false;
    for (int trial = 0; trial < cvy_ort_trials(&x->shape); trial++) {
        const cvy_ort_shape whole = cvy_ort_trial_shape(&x->shape, trial);
        cvy_ort_shape matrix, back, wanted = whole;
        if (!cvy_ort_reshaped(flatten, x, &whole, &whole, &matrix) || matrix.rank != 2 ||
            matrix.dims[1] != whole.dims[last])
            return false;
        wanted.dims[last] = matrix.dims[1] = columns;
        if (!cvy_ort_reshaped(node, x, &whole, &matrix, &back) ||
            !cvy_ort_same_shape(&back, &wanted))
            return false;
    }
    cvy_ort_cover_sizes(u, flatten->inputs[1]);
    cvy_ort_cover_sizes(u, node->inputs[1]);
    return multiply(u, gemm, x);
}
