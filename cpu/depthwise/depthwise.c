/* cpu.depthwise and cpu.grouped: convolutions whose groups are too narrow for a matrix product. */
#include "cpu/depthwise/depthwise.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/element.h"

enum { MAX_GROUP_CHANNELS = 16 };

static const char *const variant_names[CVY_DEPTHWISE_VARIANTS] = {
    "short",         "channels", "staged-channels", "pixels",
    "staged-pixels", "doubling", "square",          "quad"};

/* Judges the filter alone, so that packed weights serve every size of input. */
static bool accepts_filter(const cvy_problem *p, cvy_reason *why)
{
    double window = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        if (cvy_phase_count(p, a) > CVY_DEPTHWISE_MAX_PHASES)
            return cvy_decline(why, "the transposed stride is %" PRId64 ", needs at most %d",
                               p->stride[a], CVY_DEPTHWISE_MAX_PHASES);
        window *=
            (double)cvy_reach(p, a, cvy_phase_count(p, a) + (a == CVY_W ? CVY_LINE_FLOATS : 0));
    }
    /* The smallest staged tile holds a line of channels for each input of a group, twice over. */
    const int64_t most = CVY_MAX_SCRATCH_BYTES / (4 * CVY_LINE_BYTES) / p->in_channels;
    if (window > (double)most)
        return cvy_decline(why, "the smallest tile spans %.0f inputs, needs at most %" PRId64,
                           window, most);
    return true;
}

static bool list_variants(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    const cvy_cpu *cpu = &request->machine->cpu;
    const int64_t scratch_limit = cvy_scratch_limit(request);
    bool offered = false;
    if (!accepts_filter(p, why))
        return false;
    for (cvy_depthwise_variant v = 0; v < CVY_DEPTHWISE_VARIANTS; v++) {
        cvy_depthwise_layout layout;
        if (!cvy_depthwise_lay_out(p, cpu, v, scratch_limit, &layout))
            continue;
        const cvy_depthwise_packing *packing = &layout.packing;
        const int64_t channels = cvy_round_up(p->groups * p->out_channels, packing->lanes);
        cvy_candidate candidate = {
            .seconds = cvy_depthwise_seconds(p, cpu, &layout),
            .worker_bytes = (size_t)layout.scratch_floats * sizeof(float),
            .packed_bytes = (size_t)(channels * packing->slots * packing->taps) * sizeof(float),
            .weight_format = cvy_weight_format(p, "cpu.depthwise", &packing->lanes, 1),
            .choice = {v, scratch_limit}};
        snprintf(candidate.variant, sizeof candidate.variant, "%s", variant_names[v]);
        cvy_offer(offers, &candidate);
        offered = true;
    }
    return offered ||
           cvy_decline(why, "no tile fits in %" PRId64 " bytes of workspace", scratch_limit);
}

static bool list_depthwise(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels != 1)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs 1", p->in_channels);
    return list_variants(request, offers, why);
}

static bool list_grouped(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels < 2 || p->in_channels > MAX_GROUP_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " input channels, needs 2 to %d",
                           p->in_channels, MAX_GROUP_CHANNELS);
    if (p->out_channels > MAX_GROUP_CHANNELS)
        return cvy_decline(why, "a group has %" PRId64 " output channels, needs at most %d",
                           p->out_channels, MAX_GROUP_CHANNELS);
    return list_variants(request, offers, why);
}

static void find_phases(const cvy_problem *p, int a, cvy_phases *axis)
{
    axis->count = cvy_phase_count(p, a);
    if (p->op != CONVOY_OP_TRANSPOSED) {
        axis->stride = p->stride[a];
        axis->phase[0] = (cvy_phase){p->out[a], p->kernel[a], 0, 1, p->dilation[a], p->pad[a]};
        return;
    }
    axis->stride = 1;
    for (int64_t r = 0; r < axis->count; r++)
        axis->phase[r] = cvy_axis_phase(p, a, r);
}

/* Cuts each chain of taps run_step apart into runs of nearly equal length. Returns the end. */
static cvy_slide_run *list_runs(const cvy_depthwise_layout *layout, const cvy_phase *phase,
                                cvy_slide_run *run)
{
    for (int64_t chain = 0; chain < cvy_min(layout->run_step, phase->taps); chain++) {
        int64_t tap = chain, left = cvy_ceil_div(phase->taps - chain, layout->run_step);
        while (left > 0) {
            const int64_t taps = cvy_even_part(left, CVY_SLIDE_TAPS, 1);
            *run++ = (cvy_slide_run){
                tap * phase->dilation,
                (phase->first_tap + tap * phase->tap_step) * layout->packing.lanes, (int)taps};
            tap += taps * layout->run_step;
            left -= taps;
        }
    }
    return run;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    cvy_depthwise_layout layout;
    cvy_depthwise_lay_out(p, &plan->machine->cpu, (cvy_depthwise_variant)plan->candidate.choice[0],
                          plan->candidate.choice[1], &layout);
    cvy_share_tiles(plan, &layout.unit, &layout.tiling);
    const int sliding = cvy_sliding_axis(&layout);
    cvy_depthwise_plan *state = malloc(sizeof *state + p->kernel[sliding] * sizeof *state->runs);
    if (!state)
        return cvy_no_memory(why, "a depthwise plan");
    state->layout = layout;
    for (int a = 0; a < CVY_AXES; a++)
        find_phases(p, a, &state->axis[a]);
    state->first_run[0] = 0;
    for (int64_t r = 0; r < state->axis[sliding].count; r++)
        state->first_run[r + 1] =
            list_runs(&layout, &state->axis[sliding].phase[r], state->runs + state->first_run[r]) -
            state->runs;
    plan->state = state;
    return CONVOY_OK;
}

/* The taps along the sliding axis become neighbours: those of W, or of H where lanes are pixels. */
static void pack_filter(const cvy_problem *p, const void *w, int64_t from, float *to, int64_t lanes)
{
    const int inner = lanes > 1 ? CVY_W : CVY_H, outer = CVY_H + CVY_W - inner;
    for (int64_t d = 0; d < p->kernel[CVY_D]; d++)
        for (int64_t i = 0; i < p->kernel[outer]; i++)
            for (int64_t j = 0; j < p->kernel[inner]; j++, to += lanes)
                *to = cvy_load(w, p->dtype,
                               from + d * p->w.axis[CVY_D] + i * p->w.axis[outer] +
                                   j * p->w.axis[inner]);
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    (void)stream;
    (void)why;
    const cvy_problem *p = &plan->problem;
    const cvy_depthwise_plan *state = plan->state;
    const cvy_depthwise_packing packing = state->layout.packing;
    memset(packed, 0, plan->candidate.packed_bytes);
    for (int64_t g = 0; g < p->groups; g++)
        for (int64_t k = 0; k < p->out_channels; k++)
            for (int64_t c = 0; c < p->in_channels; c++)
                pack_filter(p, w, p->w.origin + g * p->w.group + k * p->w.out + c * p->w.in,
                            (float *)packed +
                                cvy_packed_offset(&packing, g * p->out_channels + k, c),
                            packing.lanes);
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_depthwise_plan *state = plan->state;
    cvy_walk_tiles(plan, args, &state->layout.tiling);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_depthwise_plan *state = plan->state;
    cvy_describe_tiling(&state->layout.tiling, state->layout.lanes, description);
}

const cvy_solver cvy_cpu_depthwise = {.name = "cpu.depthwise",
                                      .device = CONVOY_DEVICE_CPU,
                                      .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS,
                                                       CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                                                       CVY_ALL_ACTS, 0},
                                      .list = list_depthwise,
                                      .prepare = prepare,
                                      .pack = pack,
                                      .run = run,
                                      .describe = describe};

const cvy_solver cvy_cpu_grouped = {.name = "cpu.grouped",
                                    .device = CONVOY_DEVICE_CPU,
                                    .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS, CVY_FLOAT_TYPES,
                                                     CVY_MAPPED_PADDINGS, CVY_ALL_ACTS, 0},
                                    .list = list_grouped,
                                    .prepare = prepare,
                                    .pack = pack,
                                    .run = run,
                                    .describe = describe};
