/* A layer as a graph of cuDNN's operations. */
#include "gpu/cudnn/graph.h"

#include <string.h>

typedef struct builder {
    cvy_cudnn_objects *o;
    const cvy_problem *p;
    const cvy_cudnn_layer *layer;
    int64_t rank;
    int count, total; /* operations */
    cvy_cudnn_object *operations;
    cvy_cudnn_object result; /* of the latest */
} builder;

static const cudnnDataType_t sum_type = CUDNN_DATA_FLOAT;
static const cudnnNanPropagation_t keep_nan = CUDNN_PROPAGATE_NAN;

cudnnDataType_t cvy_cudnn_type(convoy_dtype dtype)
{
    return dtype == CONVOY_F32   ? CUDNN_DATA_FLOAT
           : dtype == CONVOY_F16 ? CUDNN_DATA_HALF
                                 : CUDNN_DATA_BFLOAT16;
}

/* An id beyond the roles makes a value that passes between operations. */
static cvy_cudnn_object tensor(builder *b, const cvy_cudnn_tensor *t, int64_t id)
{
    const int axis = b->layer->first_axis;
    int64_t size[CONVOY_MAX_DIMS] = {t->outer, t->channels};
    int64_t strides[CONVOY_MAX_DIMS] = {t->strides.image, t->strides.channel};
    memcpy(size + 2, t->size + axis, (size_t)b->rank * sizeof *size);
    memcpy(strides + 2, t->strides.axis + axis, (size_t)b->rank * sizeof *size);
    const cudnnDataType_t type = id >= CVY_CUDNN_SCALE ? sum_type : cvy_cudnn_type(b->p->dtype);
    const int64_t alignment = CVY_CUDNN_ALIGNMENT;
    const bool passing = id >= CVY_CUDNN_ROLES;

    cvy_cudnn_object d = cvy_cudnn_create(b->o, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, b->rank + 2, size);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, b->rank + 2, strides);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    cvy_cudnn_set(b->o, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &passing);
    return cvy_cudnn_finalize(b->o, d);
}

static cvy_cudnn_object per_channel(builder *b, cvy_cudnn_role role)
{
    const int64_t k = b->layer->y.channels, step = b->layer->route.channels_last ? k : 1;
    const cvy_cudnn_tensor t = {1, k, {1, 1, 1}, {k, 1, {step, step, step}}, 0};
    return tensor(b, &t, role);
}

/* Gives the operation its output, which for the last one is y; or a gradient its dy. */
static void append(builder *b, cvy_cudnn_object op, cudnnBackendAttributeName_t output)
{
    const bool last = b->count + 1 == b->total;
    b->result = tensor(b, &b->layer->y, last ? CVY_CUDNN_Y : CVY_CUDNN_ROLES + b->count);
    cvy_cudnn_link(b->o, op, output, b->result);
    b->operations[b->count++] = cvy_cudnn_finalize(b->o, op);
}

static void set_axes(builder *b, cvy_cudnn_object d, cudnnBackendAttributeName_t name,
                     const int64_t values[CVY_AXES])
{
    cvy_cudnn_set(b->o, d, name, CUDNN_TYPE_INT64, b->rank, values + b->layer->first_axis);
}

/* `wide` is the input of cuDNN's convolution, and `narrow` its output. */
static const struct names {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t convolution, wide, w, narrow, alpha, beta;
} convolution_names[] = {
    [CVY_CUDNN_FORWARD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    [CVY_CUDNN_BACKWARD_DATA] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    [CVY_CUDNN_BACKWARD_FILTER] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

static void append_convolution(builder *b)
{
    const struct names *names = &convolution_names[cvy_cudnn_operation_of(b->p)];
    const bool transposed = b->p->op == CONVOY_OP_TRANSPOSED;
    const cudnnConvolutionMode_t mode =
        b->layer->flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION;
    const float one = 1, zero = 0;
    cvy_cudnn_objects *o = b->o;

    cvy_cudnn_object d = cvy_cudnn_create(o, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    cvy_cudnn_set(o, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sum_type);
    cvy_cudnn_set(o, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    cvy_cudnn_set(o, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &b->rank);
    set_axes(b, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, b->layer->pad);
    set_axes(b, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, b->layer->pad_end);
    set_axes(b, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, b->p->dilation);
    set_axes(b, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, b->p->stride);
    cvy_cudnn_finalize(o, d);

    cvy_cudnn_object op = cvy_cudnn_create(o, names->type);
    cvy_cudnn_link(o, op, names->convolution, d);
    cvy_cudnn_link(o, op, transposed ? names->narrow : names->wide,
                   tensor(b, &b->layer->x, CVY_CUDNN_X));
    cvy_cudnn_link(o, op, names->w, tensor(b, &b->layer->w, CVY_CUDNN_W));
    cvy_cudnn_set(o, op, names->alpha, CUDNN_TYPE_FLOAT, 1, &one);
    cvy_cudnn_set(o, op, names->beta, CUDNN_TYPE_FLOAT, 1, &zero);
    append(b, op, transposed ? names->wide : names->narrow);
}

static void append_pooling(builder *b)
{
    const bool max = b->p->op == CONVOY_OP_MAXPOOL;
    const cudnnResampleMode_t mode = max               ? CUDNN_RESAMPLE_MAXPOOL
                                     : b->p->count_pad ? CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING
                                                       : CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING;
    const cudnnPaddingMode_t padding = max ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD;
    cvy_cudnn_objects *o = b->o;

    cvy_cudnn_object d = cvy_cudnn_create(o, CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
    cvy_cudnn_set(o, d, CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, 1, &mode);
    cvy_cudnn_set(o, d, CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sum_type);
    cvy_cudnn_set(o, d, CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1,
                  &keep_nan);
    cvy_cudnn_set(o, d, CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE, 1, &padding);
    cvy_cudnn_set(o, d, CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &b->rank);
    set_axes(b, d, CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, b->p->kernel);
    set_axes(b, d, CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, b->layer->pad);
    set_axes(b, d, CUDNN_ATTR_RESAMPLE_POST_PADDINGS, b->layer->pad_end);
    set_axes(b, d, CUDNN_ATTR_RESAMPLE_STRIDES, b->p->stride);
    cvy_cudnn_finalize(o, d);

    cvy_cudnn_object op = cvy_cudnn_create(o, CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR);
    cvy_cudnn_link(o, op, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, d);
    cvy_cudnn_link(o, op, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC,
                   tensor(b, &b->layer->x, CVY_CUDNN_X));
    append(b, op, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC);
}

static void shape_relu(builder *b, cvy_cudnn_object d)
{
    const double six = 6, slope = b->p->epilogue.alpha;
    if (b->p->epilogue.act == CONVOY_ACT_RELU6)
        cvy_cudnn_set(b->o, d, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, 1, &six);
    if (b->p->epilogue.act == CONVOY_ACT_LEAKY_RELU)
        cvy_cudnn_set(b->o, d, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_TYPE_DOUBLE, 1,
                      &slope);
}

static void append_pointwise(builder *b, cudnnPointwiseMode_t mode, cvy_cudnn_object operand)
{
    cvy_cudnn_objects *o = b->o;
    cvy_cudnn_object d = cvy_cudnn_create(o, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    cvy_cudnn_set(o, d, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    cvy_cudnn_set(o, d, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &sum_type);
    if (mode == CUDNN_POINTWISE_RELU_FWD)
        shape_relu(b, d);
    cvy_cudnn_finalize(o, d);

    cvy_cudnn_object op = cvy_cudnn_create(o, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    cvy_cudnn_link(o, op, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, d);
    cvy_cudnn_link(o, op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, b->result);
    if (operand)
        cvy_cudnn_link(o, op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operand);
    append(b, op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
}

/* The residual comes before the bias, as in the pattern that precompiled engines know. */
static void append_epilogue(builder *b, const cvy_epilogue *e)
{
    static const cudnnPointwiseMode_t activations[] = {
        [CONVOY_ACT_RELU] = CUDNN_POINTWISE_RELU_FWD,
        [CONVOY_ACT_RELU6] = CUDNN_POINTWISE_RELU_FWD,
        [CONVOY_ACT_LEAKY_RELU] = CUDNN_POINTWISE_RELU_FWD,
        [CONVOY_ACT_GELU] = CUDNN_POINTWISE_GELU_FWD,
        [CONVOY_ACT_SILU] = CUDNN_POINTWISE_SWISH_FWD,
        [CONVOY_ACT_SIGMOID] = CUDNN_POINTWISE_SIGMOID_FWD,
        [CONVOY_ACT_TANH] = CUDNN_POINTWISE_TANH_FWD};
    if (e->scale)
        append_pointwise(b, CUDNN_POINTWISE_MUL, per_channel(b, CVY_CUDNN_SCALE));
    if (e->residual)
        append_pointwise(b, CUDNN_POINTWISE_ADD, tensor(b, &b->layer->y, CVY_CUDNN_RESIDUAL));
    if (e->bias)
        append_pointwise(b, CUDNN_POINTWISE_ADD, per_channel(b, CVY_CUDNN_BIAS));
    if (e->act != CONVOY_ACT_NONE)
        append_pointwise(b, activations[e->act], NULL);
}

int cvy_cudnn_operations(cvy_cudnn_objects *o, const cvy_problem *p, const cvy_cudnn_layer *layer,
                         cvy_cudnn_object operations[CVY_CUDNN_MAX_OPERATIONS])
{
    const cvy_epilogue e = layer->route.fused ? p->epilogue : (cvy_epilogue){0};
    builder b = {.o = o,
                 .p = p,
                 .layer = layer,
                 .rank = CVY_AXES - layer->first_axis,
                 .total = 1 + e.scale + e.residual + e.bias + (e.act != CONVOY_ACT_NONE),
                 .operations = operations};
    if (cvy_is_pooling(p->op))
        append_pooling(&b);
    else
        append_convolution(&b);
    append_epilogue(&b, &e);
    return b.count;
}

cvy_cudnn_object cvy_cudnn_graph(cvy_cudnn_objects *o, const cvy_problem *p,
                                 const cvy_cudnn_layer *layer, cudnnHandle_t handle)
{
    cvy_cudnn_object operations[CVY_CUDNN_MAX_OPERATIONS];
    const int count = cvy_cudnn_operations(o, p, layer, operations);
    cvy_cudnn_object graph = cvy_cudnn_create(o, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    cvy_cudnn_set(o, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                  (const void *)&handle);
    cvy_cudnn_set(o, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                  (const void *)operations);
    return cvy_cudnn_finalize(o, graph);
}
