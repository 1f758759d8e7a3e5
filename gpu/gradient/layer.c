/* Restates a weight gradient as one sum over positions. */
#include "gpu/gradient/layer.h"

#include "core/arith.h"

enum { MOST_WORKSPACE = 64 << 20 };

typedef struct {
    int64_t size[CVY_DW_OPERANDS], step[CVY_DW_OPERANDS], w_step;
    int kernel, stride, dilation, pad;
} axis;

static bool is_pointwise(const axis *a)
{
    return a->kernel == 1 && a->pad == 0 && a->size[0] == a->size[1] &&
           (a->stride == 1 || a->size[0] == 1);
}

static bool continues(const axis *outer, const axis *inner)
{
    return is_pointwise(outer) && is_pointwise(inner) &&
           outer->step[0] == inner->step[0] * inner->size[0] &&
           outer->step[1] == inner->step[1] * inner->size[1];
}

/* x is operand `x`. The batch is axis -1. */
static axis axis_of(const cvy_problem *p, int x, int a)
{
    axis result = {.kernel = 1, .stride = 1, .dilation = 1};
    if (a >= 0)
        result = (axis){.w_step = p->w.axis[a],
                        .kernel = (int)p->kernel[a],
                        .stride = (int)p->stride[a],
                        .dilation = p->kernel[a] > 1 ? (int)p->dilation[a] : 1,
                        .pad = (int)p->pad[a]};
    result.size[x] = a < 0 ? p->batch : p->in[a];
    result.size[!x] = a < 0 ? p->batch : p->out[a];
    result.step[x] = a < 0 ? p->x.image : p->x.axis[a];
    result.step[!x] = a < 0 ? p->y.image : p->y.axis[a];
    return result;
}

cvy_dw_layer cvy_dw_layer_of(const cvy_problem *p)
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    const int x = transposed ? CVY_DW_A : CVY_DW_B;
    cvy_dw_layer layer = {
        .dtype = p->dtype,
        .pad_mode = p->pad_mode,
        .transposed = transposed,
        .bias = p->epilogue.bias,
        .groups = p->groups,
        .w = {.origin = p->w.origin,
              .group = p->w.group,
              .k = transposed ? p->w.in : p->w.out,
              .c = transposed ? p->w.out : p->w.in},
    };
    layer.tensor[x] = (cvy_dw_tensor){.channels = p->in_channels, .channel_stride = p->x.channel};
    layer.tensor[!x] = (cvy_dw_tensor){.channels = p->out_channels, .channel_stride = p->y.channel};

    axis kept[CVY_DW_AXES]; /* innermost first */
    int count = 0;
    for (int a = CVY_W; a >= -1; a--) {
        const axis next = axis_of(p, x, a);
        if (is_pointwise(&next) && next.size[0] == 1)
            continue;
        if (count > 0 && continues(&next, &kept[count - 1]))
            kept[count - 1].size[0] = kept[count - 1].size[1] *= next.size[0];
        else
            kept[count++] = next;
    }
    for (int i = 0; i < CVY_DW_AXES; i++) {
        const axis unit = {.size = {1, 1}, .kernel = 1, .stride = 1, .dilation = 1};
        const axis *from = i < count ? &kept[i] : &unit;
        const int a = CVY_DW_INNER - i;
        for (int o = 0; o < CVY_DW_OPERANDS; o++) {
            layer.tensor[o].size[a] = from->size[o];
            layer.tensor[o].stride[a] = from->size[o] > 1 ? from->step[o] : 0;
        }
        layer.kernel[a] = from->kernel;
        layer.stride[a] = from->stride;
        layer.dilation[a] = from->dilation;
        layer.pad[a] = from->pad;
        layer.w.tap[a] = from->w_step;
    }
    return layer;
}

cvy_dw_buffers cvy_dw_buffers_of(const cvy_dw_layer *layer, const cvy_args *args)
{
    return (cvy_dw_buffers){
        {layer->transposed ? args->x : args->dy, layer->transposed ? args->dy : args->x},
        args->dw,
        args->dbias};
}

int64_t cvy_dw_positions(const cvy_dw_tensor *tensor)
{
    return tensor->size[0] * cvy_volume(tensor->size + 1);
}

int64_t cvy_dw_taps(const cvy_dw_layer *layer)
{
    return (int64_t)layer->kernel[1] * layer->kernel[2] * layer->kernel[3];
}

int64_t cvy_dw_weights(const cvy_dw_layer *layer)
{
    return layer->groups * layer->tensor[CVY_DW_A].channels * layer->tensor[CVY_DW_B].channels *
           cvy_dw_taps(layer);
}

bool cvy_dw_comes_in_runs(const cvy_dw_tensor *tensor, int64_t groups, int along, int elements)
{
    for (int a = -1; a < CVY_DW_AXES; a++) {
        const int64_t size = a < 0 ? groups * tensor->channels : tensor->size[a];
        const int64_t stride = a < 0 ? tensor->channel_stride : tensor->stride[a];
        if (a == along ? stride != 1 || size % elements != 0 : size > 1 && stride % elements != 0)
            return false;
    }
    return true;
}

size_t cvy_gradient_room(const cvy_request *request)
{
    const size_t most = MOST_WORKSPACE - 2 * CVY_WORKSPACE_ALIGNMENT; /* the planner aligns it */
    return request->workspace_cap < most ? request->workspace_cap : most;
}
