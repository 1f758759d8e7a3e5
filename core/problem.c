/* Lowers a problem for the solvers, and answers their questions about it. */
#include "core/problem.h"

#include "core/arith.h"
#include "core/element.h"

/* Spatial axes keep to the inside; an added axis gets the stride that it would have if dense. */
static cvy_strides lower_strides(const convoy_problem *normal, cvy_role role)
{
    const cvy_view view = cvy_view_of(normal, role);
    cvy_strides strides = {.image = view.stride[0], .channel = view.stride[1]};
    for (int a = 0; a < CVY_AXES; a++) {
        const int axis = a - (CVY_AXES - normal->rank);
        strides.axis[a] = axis >= 0 ? view.stride[axis + 2] : view.stride[2] * view.size[2];
    }
    return strides;
}

static void lower_weights(const convoy_problem *normal, cvy_problem *p)
{
    const cvy_strides w = lower_strides(normal, CVY_W_TENSOR);
    const bool transposed = normal->op == CONVOY_OP_TRANSPOSED;
    p->groups = normal->groups;
    p->in_channels = normal->x[1] / p->groups;
    p->out_channels = transposed ? normal->w[1] : normal->w[0] / p->groups;
    p->w.group = normal->w[0] / p->groups * w.image;
    p->w.out = transposed ? w.channel : w.image;
    p->w.in = transposed ? w.image : w.channel;
    for (int a = 0; a < CVY_AXES; a++) {
        p->w.axis[a] = normal->flip ? -w.axis[a] : w.axis[a];
        p->w.origin += normal->flip ? (p->kernel[a] - 1) * w.axis[a] : 0;
    }
}

void cvy_lower(const convoy_problem *normal, cvy_problem *p)
{
    *p = (cvy_problem){
        .op = normal->op,
        .pass = normal->pass,
        .dtype = cvy_dtype_of(normal, CVY_X),
        .w_dtype = cvy_dtype_of(normal, CVY_W_TENSOR),
        .y_dtype = cvy_dtype_of(normal, CVY_Y),
        .residual_dtype = cvy_dtype_of(normal, CVY_RESIDUAL),
        .math = normal->math,
        .pad_mode = normal->pad_mode,
        .count_pad = normal->count_pad,
        .batch = normal->x[0],
        .groups = normal->x[1],
        .in_channels = 1,
        .out_channels = 1,
        .x = lower_strides(normal, CVY_X),
        .y = lower_strides(normal, CVY_Y),
        .residual = lower_strides(normal, CVY_RESIDUAL),
        .prologue = {normal->pre_scale, normal->pre_bias, normal->pre_per_image ? normal->x[1] : 0,
                     normal->pre_act, normal->pre_alpha},
        .epilogue = {normal->scale, normal->bias, normal->residual, normal->act, normal->alpha,
                     normal->clip_min, normal->clip_max},
        .statistics = normal->statistics,
        .quantization = {(int32_t)normal->x_zero, (int32_t)normal->w_zero, (int32_t)normal->y_zero,
                         (int32_t)normal->residual_zero, normal->x_scale, normal->y_scale,
                         normal->residual_scale, normal->sum_bias},
    };
    for (int a = 0; a < CVY_AXES; a++) {
        const int axis = a - (CVY_AXES - normal->rank);
        if (axis < 0) {
            p->in[a] = p->out[a] = p->kernel[a] = p->stride[a] = p->dilation[a] = 1;
            continue;
        }
        p->in[a] = normal->x[axis + 2];
        p->out[a] = cvy_output_size(normal, axis);
        p->kernel[a] = normal->kernel[axis];
        p->stride[a] = normal->stride[axis];
        p->dilation[a] = normal->dilation[axis];
        p->pad[a] = normal->pad[axis];
        p->pad_end[a] = normal->pad_end[axis];
    }
    if (!cvy_is_pooling(p->op))
        lower_weights(normal, p);
}

static double weight_elements(const cvy_problem *p)
{
    return (double)(p->groups * p->in_channels * p->out_channels) * (double)cvy_volume(p->kernel);
}

double cvy_operations(const cvy_problem *p)
{
    const int64_t positions = cvy_volume(p->op == CONVOY_OP_TRANSPOSED ? p->in : p->out);
    return (cvy_is_pooling(p->op) ? 1 : 2) * (double)(p->batch * positions) * weight_elements(p);
}

double cvy_traffic_bytes(const cvy_problem *p)
{
    /* A stride beyond the kernel skips inputs. */
    double inputs = (double)(p->batch * p->groups * p->in_channels);
    for (int a = 0; a < CVY_AXES; a++) {
        const double reached = (double)p->out[a] * (double)p->kernel[a];
        inputs *= p->op != CONVOY_OP_TRANSPOSED && reached < (double)p->in[a] ? reached
                                                                              : (double)p->in[a];
    }
    const double outputs = (double)(p->batch * p->groups * p->out_channels * cvy_volume(p->out));
    const double weights = cvy_is_pooling(p->op) ? 0 : weight_elements(p);
    return inputs * (double)cvy_element_bytes(p->dtype) +
           weights * (double)cvy_element_bytes(p->w_dtype) +
           outputs * (double)(cvy_element_bytes(p->y_dtype) +
                              p->epilogue.residual * cvy_element_bytes(p->residual_dtype));
}

static bool is_pointwise(const cvy_problem *p, int a)
{
    return p->kernel[a] == 1 && p->stride[a] == 1 && p->pad[a] == 0 && p->out[a] == p->in[a];
}

static bool joins(const cvy_problem *p, const cvy_strides *s, int outer, int inner)
{
    return s->axis[outer] == s->axis[inner] * p->in[inner];
}

void cvy_fold_axes(cvy_problem *p)
{
    int inner = CVY_W;
    for (int outer = CVY_H; outer >= CVY_D; outer--) {
        if (!is_pointwise(p, outer) || !is_pointwise(p, inner) || !joins(p, &p->x, outer, inner) ||
            !joins(p, &p->y, outer, inner) || !joins(p, &p->residual, outer, inner)) {
            inner = outer;
            continue;
        }
        p->in[inner] = p->out[inner] = p->in[inner] * p->in[outer];
        p->in[outer] = p->out[outer] = 1;
    }
}

cvy_phase cvy_axis_phase(const cvy_problem *transposed, int axis, int64_t r)
{
    const int64_t stride = transposed->stride[axis], dilation = transposed->dilation[axis];
    const int64_t kernel = transposed->kernel[axis], shifted = r + transposed->pad[axis];
    const int64_t common = cvy_gcd(stride, dilation), period = stride / common;
    cvy_phase phase = {
        .outputs = cvy_max(0, cvy_ceil_div(transposed->out[axis] - r, stride)),
        .tap_step = -period,
        .dilation = dilation / common,
    };
    /* Tap t feeds this phase where stride divides shifted - t * dilation. */
    int64_t tap = dilation == 1 ? shifted % stride : 0;
    while (tap < cvy_min(kernel, period) && (shifted - tap * dilation) % stride != 0)
        tap++;
    if (tap >= cvy_min(kernel, period))
        return phase;
    phase.taps = cvy_ceil_div(kernel - tap, period);
    phase.first_tap = tap + (phase.taps - 1) * period;
    phase.pad = (phase.first_tap * dilation - shifted) / stride;
    return phase;
}

void cvy_phase_problem(const cvy_problem *transposed, const int64_t r[CVY_AXES], cvy_problem *plain)
{
    *plain = *transposed;
    plain->op = CONVOY_OP_CONV;
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_phase phase = cvy_axis_phase(transposed, a, r[a]);
        plain->out[a] = phase.outputs;
        plain->kernel[a] = phase.taps;
        plain->stride[a] = 1;
        plain->dilation[a] = phase.dilation;
        plain->pad[a] = phase.pad;
        plain->pad_end[a] =
            phase.outputs + (phase.taps - 1) * phase.dilation - phase.pad - plain->in[a];
        plain->y.axis[a] *= transposed->stride[a];
        plain->residual.axis[a] *= transposed->stride[a];
        plain->w.origin += phase.first_tap * transposed->w.axis[a];
        plain->w.axis[a] *= phase.tap_step;
    }
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

uint64_t cvy_weight_format(const cvy_problem *p, const char *algorithm, const int64_t *words,
                           int count)
{
    uint64_t hash = mix(mix(1, p->op | p->pass << 8), p->w_dtype);
    hash = mix(mix(mix(hash, p->groups), p->in_channels), p->out_channels);
    for (int a = 0; a < CVY_AXES; a++) {
        hash = mix(mix(mix(hash, p->kernel[a]), p->stride[a]), p->dilation[a]);
        hash = mix(hash, p->op == CONVOY_OP_TRANSPOSED ? p->pad[a] : 0);
        hash = mix(hash, p->kernel[a] > 1 && p->w.axis[a] < 0);
    }
    for (const char *letter = algorithm; *letter; letter++)
        hash = mix(hash, (unsigned char)*letter);
    for (int i = 0; i < count; i++)
        hash = mix(hash, words[i]);
    return hash ? hash : 1;
}
