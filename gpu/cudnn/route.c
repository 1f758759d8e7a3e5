/* The ways of putting a problem to cuDNN. */
#include "gpu/cudnn/route.h"

#include "core/arith.h"
#include "core/element.h"
#include "gpu/gradient/join.h"

static cvy_cudnn_tensor dense(int64_t outer, int64_t channels, const int64_t size[CVY_AXES],
                              convoy_dtype dtype, bool channels_last)
{
    cvy_cudnn_tensor t = {.outer = outer, .channels = channels};
    int64_t step = channels_last ? channels : 1;
    for (int a = CVY_AXES - 1; a >= 0; a--) {
        t.size[a] = size[a];
        t.strides.axis[a] = step;
        step *= size[a];
    }
    t.strides.channel = channels_last ? 1 : step;
    t.strides.image = channels * cvy_volume(size);
    t.bytes = (size_t)(outer * t.strides.image * cvy_element_bytes(dtype));
    return t;
}

static bool lies_as(const cvy_strides *given, const cvy_cudnn_tensor *t)
{
    bool same = (t->outer == 1 || given->image == t->strides.image) &&
                (t->channels == 1 || given->channel == t->strides.channel);
    for (int a = 0; a < CVY_AXES; a++)
        same &= t->size[a] == 1 || given->axis[a] == t->strides.axis[a];
    return same;
}

static cvy_strides weight_strides(const convoy_problem *given)
{
    const cvy_view view = cvy_view_of(given, CVY_W_TENSOR);
    cvy_strides strides = {.image = view.stride[0], .channel = view.stride[1]};
    for (int i = 2; i < view.dims; i++)
        strides.axis[CVY_AXES - view.dims + i] = view.stride[i];
    return strides;
}

/* cuDNN's view of one axis. It has `out` outputs, and y starts at the one numbered `first`. */
typedef struct axis {
    int64_t pad, pad_end, out, first;
} axis;

/* cuDNN has no ceil_mode and no output padding: both follow from the padding at the end, which
 * may exceed what the last window needs by less than a stride. */
static bool lay_out_axis(const cvy_problem *p, int a, bool cropped, axis *v)
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    const int64_t s = p->stride[a], pad = p->pad[a];
    const int64_t extent = (p->kernel[a] - 1) * p->dilation[a] + 1;
    const int64_t windows = transposed ? p->in[a] : p->out[a];
    const int64_t covered = (windows - 1) * s + extent;
    const int64_t needed = covered - pad - (transposed ? p->out[a] : p->in[a]);
    *v = (axis){.pad = pad, .pad_end = pad, .out = p->out[a]};
    if (pad >= needed && pad < needed + s)
        return true;
    if (!cropped) {
        v->pad_end = cvy_max(needed, 0);
        return v->pad_end < needed + s;
    }
    if (transposed) {
        v->pad = v->pad_end = cvy_clamp(needed, 0, pad);
        v->first = pad - v->pad;
        v->out = cvy_max(v->first + p->out[a], covered - 2 * v->pad);
        return v->out + 2 * v->pad < covered + s;
    }
    v->first = cvy_max(cvy_ceil_div(needed - pad, s), 0);
    v->pad = v->pad_end = pad + v->first * s;
    v->out = (p->in[a] + 2 * v->pad - extent) / s + 1;
    return true;
}

bool cvy_cudnn_lay_out(const cvy_problem *p, const convoy_problem *given, cvy_cudnn_route route,
                       cvy_cudnn_layer *l)
{
    *l = (cvy_cudnn_layer){
        .route = route, .first_axis = given->rank == 3 ? CVY_D : CVY_H, .flip = given->flip};
    int64_t out[CVY_AXES], first[CVY_AXES];
    bool uneven = false;
    for (int a = 0; a < CVY_AXES; a++) {
        axis v;
        if (!lay_out_axis(p, a, route.cropped, &v))
            return false;
        l->pad[a] = v.pad;
        l->pad_end[a] = v.pad_end;
        out[a] = v.out;
        first[a] = v.first;
        uneven |= v.pad != v.pad_end;
    }
    const bool last = route.channels_last, pooling = cvy_is_pooling(p->op);
    l->x = dense(p->batch, p->groups * p->in_channels, p->in, p->dtype, last);
    l->y = dense(p->batch, p->groups * p->out_channels, out, p->dtype, last);
    if (!pooling) {
        l->w = dense(given->w[0], given->w[1], p->kernel, p->dtype, last);
        l->given_w = weight_strides(given);
        l->w_suits = lies_as(&l->given_w, &l->w);
    }
    for (int a = 0; a < CVY_AXES; a++)
        l->crop += first[a] * l->y.strides.axis[a];
    l->x_suits = lies_as(&p->x, &l->x);
    l->y_suits = !route.cropped && lies_as(&p->y, &l->y);
    l->residual_suits = lies_as(&p->residual, &l->y);

    if (route.cropped && cvy_volume(out) == cvy_volume(p->out))
        return false;
    if (route.legacy && (!pooling || uneven))
        return false;
    if (p->pass != CONVOY_PASS_Y)
        return !route.fused && route.legacy == pooling;
    /* Where y is converted, that pass does the epilogue for nothing. */
    return !route.fused || (cvy_has_epilogue(&p->epilogue) && l->y_suits && !pooling);
}

cvy_cudnn_workspace cvy_cudnn_divide_workspace(const cvy_problem *p, const cvy_cudnn_layer *layer,
                                               size_t engine_bytes)
{
    const bool fused = layer->route.fused;
    const size_t image = cvy_workspace_round(layer->y.bytes);
    const size_t channels = cvy_workspace_round((size_t)layer->y.channels * sizeof(float));
    cvy_cudnn_workspace w = {.x = cvy_workspace_round(engine_bytes)};
    w.y = w.x + cvy_workspace_round(layer->x.bytes);
    w.residual = w.y + image;
    w.scale = w.residual + (fused && p->epilogue.residual ? image : 0);
    w.bias = w.scale + (fused ? channels : 0);
    w.w = w.bias + (fused ? channels : 0);
    w.pooled_x = w.w + (p->pass == CONVOY_PASS_DW ? cvy_workspace_round(layer->w.bytes) : 0);
    w.pooled_y = w.pooled_x + (cvy_cudnn_pools_again(p) ? w.y - w.x : 0);
    w.bias_sums = w.pooled_y + (cvy_cudnn_pools_again(p) ? image : 0);
    w.bytes = w.bias_sums + (p->pass == CONVOY_PASS_DW && p->epilogue.bias ? CVY_DW_BIAS_ROOM : 0);
    return w;
}
