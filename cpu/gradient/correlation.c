/* Turns a problem into a correlation. */
#include "cpu/gradient/correlation.h"

#include <stdlib.h>
#include <string.h>

static void exchange_tensors(cvy_correlation *c)
{
    const cvy_correlation old = *c;
    c->field = old.walked;
    c->walked = old.field;
    c->field_channels = old.walked_channels;
    c->walked_channels = old.field_channels;
    c->dw_field = old.dw_walked;
    c->dw_walked = old.dw_field;
    c->walks_dy = !old.walks_dy;
}

static void rotate(int64_t *values)
{
    const int64_t last = values[CVY_W];
    memmove(values + 1, values, (CVY_AXES - 1) * sizeof *values);
    values[0] = last;
}

/* Rows are staged whole, so an image that is one column wide becomes a row. */
static void drop_last_axes(cvy_correlation *c)
{
    int64_t *const by_axis[] = {
        c->field.size, c->field.strides.axis, c->walked.size, c->walked.strides.axis, c->kernel,
        c->stride,     c->dilation,           c->pad};
    for (int turns = 1; turns < CVY_AXES; turns++) {
        if (c->kernel[CVY_W] > 1 || c->field.size[CVY_W] > 1 || c->walked.size[CVY_W] > 1)
            return;
        for (int i = 0; i < CVY_COUNT(by_axis); i++)
            rotate(by_axis[i]);
    }
}

cvy_correlation cvy_correlation_of(const cvy_problem *given)
{
    cvy_problem p = *given;
    p.residual = p.y;
    cvy_fold_axes(&p);
    cvy_correlation c = {.field = {NULL, p.dtype, p.pad_mode, .strides = p.x},
                         .walked = {NULL, p.y_dtype, CONVOY_PAD_ZEROS, .strides = p.y},
                         .walks_dy = true,
                         .bias = p.epilogue.bias,
                         .batch = p.batch,
                         .groups = p.groups,
                         .field_channels = p.in_channels,
                         .walked_channels = p.out_channels,
                         .dw_group = p.w.group,
                         .dw_field = p.w.in,
                         .dw_walked = p.w.out,
                         .dw_tap = llabs(p.w.axis[CVY_W]),
                         .reversed = p.w.axis[CVY_W] < 0};
    for (int a = 0; a < CVY_AXES; a++) {
        c.field.size[a] = p.in[a];
        c.walked.size[a] = p.out[a];
        c.kernel[a] = p.kernel[a];
        c.stride[a] = p.stride[a];
        c.dilation[a] = p.kernel[a] > 1 ? p.dilation[a] : 1;
        c.pad[a] = p.pad[a];
    }
    if (p.op == CONVOY_OP_TRANSPOSED)
        exchange_tensors(&c);
    drop_last_axes(&c);
    return c;
}

bool cvy_exchange_roles(cvy_correlation *c)
{
    if (c->stride[CVY_D] > 1 || c->stride[CVY_H] > 1 || c->stride[CVY_W] > 1 ||
        c->field.pad_mode != CONVOY_PAD_ZEROS)
        return false;
    exchange_tensors(c);
    c->reversed = !c->reversed;
    for (int a = 0; a < CVY_AXES; a++)
        c->pad[a] = (c->kernel[a] - 1) * c->dilation[a] - c->pad[a];
    return true;
}
