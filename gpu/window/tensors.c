/* How the window methods look at tensors. */
#include "gpu/window/window.h"

cvy_window_tensor cvy_input_tensor(const cvy_problem *p)
{
    return (cvy_window_tensor){p->batch, p->groups * p->in_channels, p->in, &p->x};
}

cvy_window_tensor cvy_output_tensor(const cvy_problem *p, const cvy_strides *strides)
{
    return (cvy_window_tensor){p->batch, p->groups * p->out_channels, p->out, strides};
}

bool cvy_channels_inner(cvy_window_tensor e)
{
    for (int a = 0; a < CVY_AXES; a++) {
        if (e.size[a] > 1 && e.strides->axis[a] <= e.strides->channel)
            return false;
    }
    return e.channels > 1;
}

static int lowest_bit(uint64_t bits)
{
    return (int)(bits & -bits);
}

int cvy_longest_vector(cvy_window_tensor e, bool across, int most)
{
    const cvy_strides *s = e.strides;
    if ((across ? s->channel : s->axis[CVY_W]) != 1)
        return 1;
    int64_t multiples = most | (across ? e.channels : e.size[CVY_W]);
    if (e.batch > 1)
        multiples |= s->image;
    if (!across && e.channels > 1)
        multiples |= s->channel;
    for (int a = 0; a < (across ? CVY_AXES : CVY_W); a++) {
        if (e.size[a] > 1)
            multiples |= s->axis[a];
    }
    return lowest_bit(multiples);
}

int cvy_longest_output_vector(const cvy_problem *p, bool across, int most)
{
    if (p->epilogue.residual)
        most = cvy_longest_vector(cvy_output_tensor(p, &p->residual), across, most);
    return cvy_longest_vector(cvy_output_tensor(p, &p->y), across, most);
}

int cvy_aligned_vector(const void *first, const void *second, convoy_dtype dtype, int most)
{
    return lowest_bit(((uintptr_t)first | (uintptr_t)second) / cvy_element_bytes(dtype) | most);
}

static bool is_unused(const cvy_problem *p, int a)
{
    return p->in[a] == 1 && p->out[a] == 1 && p->kernel[a] == 1 && p->pad[a] == 0;
}

int cvy_batch_as_axis(cvy_problem *p)
{
    if (!is_unused(p, CVY_D))
        return -1;
    const int a = is_unused(p, CVY_H) ? CVY_H : CVY_D;
    p->in[a] = p->out[a] = p->batch;
    p->stride[a] = p->dilation[a] = p->batch = 1;
    p->pad_end[a] = 0;
    p->x.axis[a] = p->x.image;
    p->y.axis[a] = p->y.image;
    p->residual.axis[a] = p->residual.image;
    return a;
}

cvy_window_output cvy_window_output_of(const cvy_problem *p, const cvy_args *args)
{
    return (cvy_window_output){args->y, p->dtype, cvy_gpu_epilogue_of(&p->epilogue, args)};
}
