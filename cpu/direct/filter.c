/* Splits a filter into parts. */
#include "cpu/direct/filter.h"

#include "core/arith.h"

static cvy_phase plain_axis(const cvy_problem *p, int a)
{
    return (cvy_phase){p->out[a], p->kernel[a], 0, 1, p->dilation[a], p->pad[a]};
}

/* Phases lie in the order of their lowest taps. */
static int64_t taps_before(const cvy_phase *phase, int64_t kernel)
{
    if (phase->taps == 0)
        return 0;
    const int64_t period = -phase->tap_step, lowest = phase->first_tap % period;
    return lowest * (kernel / period) + cvy_min(lowest, kernel % period);
}

/* Without dilation, the inputs of a phase change only where its lowest tap wraps round, or where
 * its highest passes the end of the kernel. */
static int64_t phases_alike(const cvy_problem *p, int64_t phase)
{
    const int64_t stride = p->stride[CVY_W], lowest = (phase + p->pad[CVY_W]) % stride;
    const int64_t longer = p->kernel[CVY_W] % stride;
    return cvy_min(stride - phase, (lowest < longer ? longer : stride) - lowest);
}

cvy_part cvy_part_at(const cvy_problem *p, const cvy_packing *packing,
                     const int64_t phase[CVY_AXES])
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    cvy_part part = {.phases = packing->stacked ? phases_alike(p, phase[CVY_W]) : 1};
    int64_t before = 0, outer_taps = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        part.axis[a] = transposed ? cvy_axis_phase(p, a, phase[a]) : plain_axis(p, a);
        part.phase[a] = phase[a];
        part.stride[a] = transposed ? 1 : p->stride[a];
        if (transposed)
            before = before * p->kernel[a] + outer_taps * taps_before(&part.axis[a], p->kernel[a]);
        outer_taps *= part.axis[a].taps;
    }
    part.weights = before * p->in_channels * p->out_channels;
    return part;
}

cvy_part cvy_largest_part(const cvy_problem *p)
{
    cvy_part part = {.phases = 1};
    for (int a = 0; a < CVY_AXES; a++) {
        part.axis[a] = plain_axis(p, a);
        part.stride[a] = p->stride[a];
        if (p->op != CONVOY_OP_TRANSPOSED)
            continue;
        const int64_t common = cvy_gcd(p->stride[a], p->dilation[a]);
        part.axis[a].outputs = cvy_ceil_div(p->out[a], p->stride[a]);
        part.axis[a].taps = cvy_ceil_div(p->kernel[a], p->stride[a] / common);
        part.axis[a].dilation /= common;
        part.stride[a] = 1;
    }
    return part;
}

size_t cvy_packed_bytes(const cvy_problem *p)
{
    return (size_t)(p->groups * cvy_group_weights(p) + CVY_PACKED_SLACK) * sizeof(float);
}
