/* Splits a filter into parts, and packs its weights. */
#include "cpu/direct/filter.h"

#include "core/arith.h"
#include "core/element.h"

/* A narrow panel is read in whole vectors. */
enum { SLACK_FLOATS = 16 };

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
    return (size_t)(p->groups * cvy_group_weights(p) + SLACK_FLOATS) * sizeof(float);
}

/* Writes one column's weights, in a panel of `pitch` columns. */
static void pack_column(const cvy_problem *p, const cvy_part *part, const cvy_packing *packing,
                        const void *w, int64_t origin, float *to, int64_t pitch)
{
    const int64_t weave = packing->weave, lanes = cvy_sum_floats(packing);
    int64_t step[CVY_AXES];
    for (int a = 0; a < CVY_AXES; a++) {
        origin += part->axis[a].first_tap * p->w.axis[a];
        step[a] = part->axis[a].tap_step * p->w.axis[a];
    }
    for (int64_t first = 0; first < p->in_channels; first += weave) {
        const int64_t end = cvy_min(first + weave, p->in_channels);
        for (int64_t d = 0; d < part->axis[CVY_D].taps; d++)
            for (int64_t h = 0; h < part->axis[CVY_H].taps; h++)
                for (int64_t i = 0; i < part->axis[CVY_W].taps; i++) {
                    const int64_t tap =
                        origin + d * step[CVY_D] + h * step[CVY_H] + i * step[CVY_W];
                    for (int64_t c = first; c < end; to += pitch * lanes)
                        for (int64_t lane = 0; lane < lanes; lane++, c++)
                            to[lane] = cvy_load(w, p->dtype, tap + c * p->w.in);
                }
    }
}

static void pack_part(const cvy_problem *p, const cvy_packing *packing, const cvy_part *part,
                      const void *w, float *packed)
{
    const int64_t columns = part->phases * p->out_channels;
    const int64_t steps = p->in_channels * cvy_part_taps(part);
    for (int64_t g = 0; g < p->groups; g++)
        for (int64_t column = 0; column < columns; column++) {
            const int64_t first = column - column % packing->panel;
            const int64_t origin = p->w.origin + g * p->w.group +
                                   column % p->out_channels * p->w.out +
                                   column / p->out_channels * p->w.axis[CVY_W];
            float *panel = packed + g * cvy_group_weights(p) + part->weights + first * steps;
            pack_column(p, part, packing, w, origin,
                        panel + (column - first) * cvy_sum_floats(packing),
                        cvy_min(packing->panel, columns - first));
        }
}

/* How many phases of an axis have taps. */
static int64_t fed_phases(const cvy_problem *p, int a)
{
    const int64_t step = cvy_y_step(p, a);
    return cvy_min(p->kernel[a], step / cvy_gcd(step, p->dilation[a]));
}

static int64_t phase_of_tap(const cvy_problem *p, int a, int64_t tap)
{
    const int64_t step = cvy_y_step(p, a);
    return ((tap * p->dilation[a] - p->pad[a]) % step + step) % step;
}

static void pack_phases_of_w(const cvy_problem *p, const cvy_packing *packing,
                             int64_t phase[CVY_AXES], const void *w, float *packed)
{
    const int64_t count = packing->stacked ? p->stride[CVY_W] : fed_phases(p, CVY_W);
    for (int64_t i = 0; i < count;) {
        phase[CVY_W] = packing->stacked ? i : phase_of_tap(p, CVY_W, i);
        const cvy_part part = cvy_part_at(p, packing, phase);
        if (cvy_part_taps(&part) > 0)
            pack_part(p, packing, &part, w, packed);
        i += part.phases;
    }
}

void cvy_pack_filter(const cvy_problem *p, const cvy_packing *packing, const void *w, float *packed)
{
    for (int64_t d = 0; d < fed_phases(p, CVY_D); d++)
        for (int64_t h = 0; h < fed_phases(p, CVY_H); h++) {
            int64_t phase[CVY_AXES] = {phase_of_tap(p, CVY_D, d), phase_of_tap(p, CVY_H, h)};
            pack_phases_of_w(p, packing, phase, w, packed);
        }
    memset(packed + p->groups * cvy_group_weights(p), 0, SLACK_FLOATS * sizeof(float));
}
