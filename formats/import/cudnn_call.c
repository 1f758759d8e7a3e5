/* Turns a logged call into a problem. */
#include "formats/import/cudnn_call.h"

#include <math.h>
#include <string.h>

#include "core/arith.h"
#include "core/shape.h"
#include "formats/import/layer.h"

static bool is(const cvy_log_word *word, const char *text)
{
    return strcmp(word->text, text) == 0;
}

static bool has(const cvy_log_word *word, const char *part)
{
    return strstr(word->text, part) != NULL;
}

static bool is_layer(const cvy_logged_operation *op)
{
    return has(&op->kind, "cudnn") || has(&op->kind, "CONVOLUTION") || has(&op->kind, "RESAMPLE");
}

/* The log gives a graph's pooling mode as its number in cudnnResampleMode_t. */
static bool read_pooling(const cvy_log_word *mode, convoy_problem *p, cvy_reason *why)
{
    p->count_pad = is(mode, "2") || has(mode, "INCLUDE_PADDING");
    if (is(mode, "3") || has(mode, "MAX"))
        p->op = CONVOY_OP_MAXPOOL;
    else if (p->count_pad || is(mode, "4") || has(mode, "EXCLUDE_PADDING"))
        p->op = CONVOY_OP_AVGPOOL;
    else
        return cvy_decline(why, "resampling in mode %s, which is no pooling", mode->text);
    return true;
}

convoy_pass cvy_logged_pass(const cvy_logged_operation *op)
{
    const cvy_log_word *kind = &op->kind;
    return has(kind, "BackwardFilter") || has(kind, "BACKWARD_FILTER") ? CONVOY_PASS_DW
           : has(kind, "PoolingBackward") || has(kind, "RESAMPLE_BWD") ? CONVOY_PASS_DX
                                                                       : CONVOY_PASS_Y;
}

static bool read_op(const cvy_logged_operation *op, convoy_problem *p, cvy_reason *why)
{
    const cvy_log_word *kind = &op->kind;
    p->pass = cvy_logged_pass(op);
    if (has(kind, "Pooling") || has(kind, "RESAMPLE"))
        return read_pooling(&op->mode, p, why);
    const bool gradient = has(kind, "BackwardData") || has(kind, "BACKWARD_DATA");
    p->op = gradient ? CONVOY_OP_TRANSPOSED : CONVOY_OP_CONV;
    p->flip = is(&op->mode, "CUDNN_CONVOLUTION");
    return true;
}

static bool read_type(const cvy_log_word *type, convoy_problem *p, cvy_reason *why)
{
    p->dtype = is(type, "CUDNN_DATA_HALF")       ? CONVOY_F16
               : is(type, "CUDNN_DATA_BFLOAT16") ? CONVOY_BF16
                                                 : CONVOY_F32;
    return p->dtype != CONVOY_F32 || is(type, "CUDNN_DATA_FLOAT") ||
           cvy_decline(why, "the type %s is none of f32, f16 and bf16", type->text);
}

static bool copy_numbers(int64_t *to, const cvy_log_numbers *from, int count)
{
    memcpy(to, from->at, (size_t)count * sizeof *to);
    return from->count == count;
}

static bool read_shape(const cvy_logged_operation *op, convoy_problem *p, cvy_reason *why)
{
    const int dims = op->x.size.count, rank = p->rank = dims - 2;
    bool whole = rank > 0 && op->y.size.count == dims && copy_numbers(p->x, &op->x.size, dims) &&
                 copy_numbers(p->stride, &op->stride, rank) &&
                 copy_numbers(p->pad, &op->pad, rank) &&
                 copy_numbers(p->pad_end, op->pad_end.count ? &op->pad_end : &op->pad, rank);
    if (whole && cvy_is_pooling(p->op)) {
        whole = copy_numbers(p->kernel, &op->window, rank);
        p->dilation[0] = p->dilation[1] = p->dilation[2] = 1;
    } else if (whole) {
        whole = copy_numbers(p->w, &op->w.size, dims) && p->w[1] > 0 &&
                copy_numbers(p->dilation, &op->dilation, rank);
        const int64_t channels = p->op == CONVOY_OP_CONV ? p->x[1] : op->y.size.at[1];
        p->groups = whole ? cvy_max(channels / p->w[1], 1) : 1;
    }
    return whole || cvy_decline(why, "a call of cuDNN's whose sizes are missing or incomplete");
}

/* Whether the channels lie inside the innermost spatial axis, where the sizes let that show. */
static convoy_layout layout_of(const cvy_logged_tensor *t)
{
    int axis = t->size.count - 1;
    while (axis > 1 && t->size.at[axis] == 1)
        axis--;
    if (axis <= 1 || t->size.at[1] == 1)
        return CONVOY_LAYOUT_DEFAULT;
    const bool last = t->strides.count ? t->strides.at[1] < t->strides.at[axis]
                                       : is(&t->format, "CUDNN_TENSOR_NHWC");
    return last ? CONVOY_LAYOUT_NHWC : CONVOY_LAYOUT_NCHW;
}

static void read_layouts(const cvy_logged_operation *layer, const cvy_logged_tensor *y,
                         convoy_problem *p)
{
    cvy_set_layouts(p, layout_of(&layer->x), layout_of(y));
    memcpy(p->x_strides, layer->x.strides.at, sizeof p->x_strides);
    memcpy(p->y_strides, y->strides.at, sizeof p->y_strides);
    if (layout_of(&layer->w) == CONVOY_LAYOUT_NHWC)
        p->w_layout = CONVOY_W_OHWI;
}

/* What adding or multiplying by a tensor amounts to, given the output's sizes. */
static cvy_fused read_arithmetic(const cvy_logged_operation *op, bool adds)
{
    const cvy_log_numbers *y = &op->y.size;
    const cvy_log_numbers *size =
        is(&op->operand.is_virtual, "true") ? &op->x.size : &op->operand.size;
    bool per_channel = size->count == y->count, whole = per_channel;
    for (int i = 0; i < size->count; i++) {
        per_channel &= size->at[i] == (i == 1 ? y->at[1] : 1);
        whole &= size->at[i] == y->at[i];
    }
    if (per_channel)
        return (cvy_fused){.term = adds ? CVY_BIAS : CVY_SCALE};
    return (cvy_fused){.term = whole && adds ? CVY_ADD : CVY_NO_TERM};
}

/* The names after CUDNN_POINTWISE_ and CUDNN_ACTIVATION_ start alike. */
static cvy_fused read_activation(const cvy_log_word *mode)
{
    const convoy_act act = has(mode, "_BWD") || has(mode, "APPROX") ? CONVOY_ACT_NONE
                           : has(mode, "_GELU")                     ? CONVOY_ACT_GELU
                           : has(mode, "_SWISH")                    ? CONVOY_ACT_SILU
                           : has(mode, "_SIGMOID")                  ? CONVOY_ACT_SIGMOID
                           : has(mode, "_TANH")                     ? CONVOY_ACT_TANH
                                                                    : CONVOY_ACT_NONE;
    return (cvy_fused){.term = act == CONVOY_ACT_NONE ? CVY_NO_TERM : CVY_ACTIVATION, .act = act};
}

/* Frameworks keep the pattern of the legacy call by adding a tensor times zero. */
static bool fuse_pointwise(const cvy_logged_operation *op, convoy_problem *p)
{
    if (is(&op->mode, "CUDNN_POINTWISE_ADD"))
        return op->alpha2 == 0 || cvy_fuse(p, read_arithmetic(op, true));
    if (is(&op->mode, "CUDNN_POINTWISE_MUL"))
        return cvy_fuse(p, read_arithmetic(op, false));
    if (is(&op->mode, "CUDNN_POINTWISE_RELU_FWD"))
        return cvy_fuse(p, cvy_clipped_relu(op->slope, op->lower, op->upper));
    return is(&op->mode, "CUDNN_POINTWISE_IDENTITY") || cvy_fuse(p, read_activation(&op->mode));
}

static void fuse_legacy_activation(const cvy_logged_operation *op, convoy_problem *p,
                                   cvy_tally *tally)
{
    const cvy_log_word *mode = &op->activation;
    const cvy_fused fused =
        has(mode, "RELU") ? cvy_clipped_relu(0, 0, has(mode, "CLIPPED") ? op->upper : INFINITY)
                          : read_activation(mode);
    if (*mode->text && !has(mode, "IDENTITY") && !cvy_fuse(p, fused))
        cvy_tally_warn(tally, "left out %s", mode->text);
}

/* Returns the last operation that the epilogue takes. */
static int read_epilogue(const cvy_logged_call *call, int layer, convoy_problem *p,
                         cvy_tally *tally)
{
    const cvy_logged_operation *op = &call->operations[layer];
    if (p->pass != CONVOY_PASS_Y) {
        if (op->alpha != 1 || op->beta != 0 || call->count > 1)
            cvy_tally_warn(tally, "left out what is fused with a gradient");
        return layer;
    }
    p->scale = op->alpha != 1;
    p->bias = has(&op->kind, "BiasActivation");
    p->residual = op->beta != 0 || op->alpha2 != 0;
    fuse_legacy_activation(op, p, tally);
    int last = layer;
    while (last + 1 < call->count && fuse_pointwise(&call->operations[last + 1], p))
        last++;
    if (layer > 0 || last + 1 < call->count) {
        op = &call->operations[layer > 0 ? 0 : last + 1];
        cvy_tally_warn(tally, "left out part of a graph, from %s",
                       *op->mode.text ? op->mode.text : op->kind.text);
    }
    return last;
}

/* The legacy calls may use TF32 unless told not to. A graph's engine says whether it does. */
static bool admits_tf32(const cvy_logged_call *call, const cvy_logged_operation *op)
{
    return call->is_graph ? call->tensor_cores : *op->math.text && !is(&op->math, "CUDNN_FMA_MATH");
}

void cvy_add_cudnn_call(cvy_tally *tally, const cvy_logged_call *call)
{
    int layer = 0;
    while (layer < call->count && !is_layer(&call->operations[layer]))
        layer++;
    if (layer == call->count) {
        cvy_tally_skip(tally, "a graph with no convolution or pooling");
        return;
    }
    const cvy_logged_operation *op = &call->operations[layer];
    convoy_problem p = {0};
    cvy_reason why;
    if (!read_op(op, &p, &why) || !read_shape(op, &p, &why) || !read_type(&op->x.type, &p, &why)) {
        cvy_tally_skip(tally, "%s", why.text);
        return;
    }
    if (p.flip)
        cvy_tally_warn(tally, "mode 0 (CUDNN_CONVOLUTION) flips the kernel, hence flip=1; deep "
                              "learning means mode 1 (CUDNN_CROSS_CORRELATION)");
    if (p.dtype == CONVOY_F32 && admits_tf32(call, op))
        p.math = CONVOY_MATH_TF32;
    read_layouts(op, &call->operations[read_epilogue(call, layer, &p, tally)].y, &p);
    cvy_tally_add(tally, &p, op->y.size.at + 2);
}
