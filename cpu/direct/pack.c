/* Packs a filter for the direct solver, a block of weights at a time, or in one pass where it can.
 */
#include <stdlib.h>

#include "core/arith.h"
#include "core/element.h"
#include "cpu/direct/filter.h"
#include "cpu/direct/transpose.h"
#include "cpu/parallel.h"
#include "cpu/weights.h"

enum { BLOCK_COLUMNS = 64 };

typedef struct {
    const cvy_problem *problem;
    const cvy_packing *packing;
    const cvy_io_ops *io;
    const void *w;
    float *packed, *scratch;
    int64_t in_channels, out_channels, pitch; /* of a block */
    int64_t in_blocks, out_blocks, worker_floats;
} packer;

/* A staged block, and one part of the filter that takes some of its taps. */
typedef struct {
    const packer *packer;
    cvy_weight_block block;
    cvy_staged_weights weights;
    cvy_part part;
} source;

/* Neighbouring columns of one panel. */
typedef struct column_run {
    const float *from; /* the first column's weight at the part's first tap */
    float *to;         /* and its place at step 0 */
    int64_t columns, panel_columns;
} column_run;

/* Input channels [first, end) lie evenly spaced in the panel. */
static void pack_channels(const source *s, const column_run *run, int64_t first, int64_t end)
{
    const cvy_packing *packing = s->packer->packing;
    const cvy_phase *axis = s->part.axis;
    const int64_t taps = cvy_part_taps(&s->part), in_block = first % packing->channel_block;
    const int64_t channel_block =
        cvy_min(packing->channel_block, s->packer->problem->in_channels - (first - in_block));
    const int64_t lane = first % cvy_sum_floats(packing);
    const int64_t step = (first - in_block) * taps + in_block - lane;
    const int64_t spacing = (packing->channel_block == 1 ? taps : 1) * run->panel_columns;
    cvy_load_job row = {.x_pitch = {1, s->weights.in},
                        .size = end - first,
                        .step = 1,
                        .channels = run->columns,
                        .pixels = end - first,
                        .to = run->to + step * run->panel_columns + lane,
                        .to_pitch = packing->lanes ? (cvy_pitch){packing->lanes, 1}
                                                   : (cvy_pitch){1, spacing}};
    const float *from = run->from + (first - s->block.first_in) * s->weights.in;
    for (int64_t d = 0; d < axis[CVY_D].taps; d++)
        for (int64_t h = 0; h < axis[CVY_H].taps; h++)
            for (int64_t i = 0; i < axis[CVY_W].taps; i++) {
                row.x = from + d * axis[CVY_D].tap_step * s->weights.axis[CVY_D] +
                        h * axis[CVY_H].tap_step * s->weights.axis[CVY_H] +
                        i * axis[CVY_W].tap_step * s->weights.axis[CVY_W];
                s->packer->io->load(&row);
                row.to += channel_block * run->panel_columns;
            }
}

static void pack_columns(const source *s, const column_run *run)
{
    const cvy_packing *packing = s->packer->packing;
    const int64_t end = s->block.first_in + s->block.in_channels;
    const bool all_even = packing->channel_block == 1 || cvy_part_taps(&s->part) == 1;
    const int64_t even = packing->lanes ? packing->lanes : all_even ? end : packing->channel_block;
    for (int64_t first = s->block.first_in, next; first < end; first = next) {
        next = cvy_min(first - first % even + even, end);
        pack_channels(s, run, first, next);
    }
}

static void pack_part(const source *s)
{
    const cvy_problem *p = s->packer->problem;
    const cvy_packing *packing = s->packer->packing;
    const int64_t columns = s->part.phases * p->out_channels;
    const int64_t steps = p->in_channels * cvy_part_taps(&s->part);
    float *packed = s->packer->packed + s->block.group * cvy_group_weights(p) + s->part.weights;
    const float *from = s->weights.origin;
    for (int a = 0; a < CVY_AXES; a++)
        from += s->part.axis[a].first_tap * s->weights.axis[a];
    for (int64_t phase = 0; phase < s->part.phases; phase++)
        for (int64_t k = 0; k < s->block.out_channels;) {
            const int64_t column = phase * p->out_channels + s->block.first_out + k;
            const int64_t in_panel = column % packing->panel, first = column - in_panel;
            const column_run run = {
                .from = from + phase * s->weights.axis[CVY_W] + k,
                .to = packed + first * steps + in_panel * cvy_sum_floats(packing),
                .columns = cvy_min(packing->panel - in_panel, s->block.out_channels - k),
                .panel_columns = cvy_min(packing->panel, columns - first)};
            pack_columns(s, &run);
            k += run.columns;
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

static void pack_phases_of_w(source *s, int64_t phase[CVY_AXES])
{
    const cvy_problem *p = s->packer->problem;
    const cvy_packing *packing = s->packer->packing;
    const int64_t count = packing->stacked ? p->stride[CVY_W] : fed_phases(p, CVY_W);
    for (int64_t i = 0; i < count; i += s->part.phases) {
        phase[CVY_W] = packing->stacked ? i : phase_of_tap(p, CVY_W, i);
        s->part = cvy_part_at(p, packing, phase);
        if (cvy_part_taps(&s->part) > 0)
            pack_part(s);
    }
}

static void pack_block(void *argument, int64_t task, int worker)
{
    const packer *k = argument;
    const cvy_problem *p = k->problem;
    source s = {k, .block = {.group = task / k->in_blocks / k->out_blocks,
                             .first_in = task % k->in_blocks * k->in_channels,
                             .first_out = task / k->in_blocks % k->out_blocks * k->out_channels}};
    s.block.in_channels = cvy_min(k->in_channels, p->in_channels - s.block.first_in);
    s.block.out_channels = cvy_min(k->out_channels, p->out_channels - s.block.first_out);
    s.weights = cvy_stage_weights(p, k->io, k->w, &s.block, k->scratch + worker * k->worker_floats,
                                  k->pitch);
    for (int64_t d = 0; d < fed_phases(p, CVY_D); d++)
        for (int64_t h = 0; h < fed_phases(p, CVY_H); h++) {
            int64_t phase[CVY_AXES] = {phase_of_tap(p, CVY_D, d), phase_of_tap(p, CVY_H, h)};
            pack_phases_of_w(&s, phase);
        }
}

static convoy_status pack_by_blocks(const cvy_plan *plan, const cvy_packing *packing, const void *w,
                                    float *packed, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    packer k = {p, packing, CVY_ISA_PICK(cvy_io, plan->machine->cpu.isa), w, .packed = packed};
    k.out_channels =
        cvy_min(cvy_max(BLOCK_COLUMNS / packing->panel, 1) * packing->panel, p->out_channels);
    k.pitch = cvy_round_up(k.out_channels, k.out_channels > 4 ? CVY_LINE_FLOATS : 4);
    k.in_channels = cvy_weight_block_channels(p, k.pitch);
    k.in_blocks = cvy_ceil_div(p->in_channels, k.in_channels);
    k.out_blocks = cvy_ceil_div(p->out_channels, k.out_channels);
    k.worker_floats =
        cvy_round_up(k.in_channels * cvy_volume(p->kernel) * k.pitch, CVY_LINE_FLOATS);
    const int64_t tasks = p->groups * k.out_blocks * k.in_blocks;
    const int workers = (int)cvy_min(plan->workers, tasks);
    k.scratch = aligned_alloc(CVY_LINE_BYTES, (size_t)(workers * k.worker_floats) * sizeof(float));
    if (!k.scratch)
        return cvy_no_memory(why, "packing the weights");
    cvy_parallel_for(&plan->device->pool, workers, tasks, pack_block, &k);
    free(k.scratch);
    return CONVOY_OK;
}

/* ------------------------------------------------------------------------------ in one pass */

enum { MOST_STEPS = 1 << 20, TASK_STEPS = 4096 };

typedef struct {
    const cvy_problem *problem;
    const cvy_panel_kernel *kernel;
    const void *w;
    float *packed;
    int32_t *steps; /* of the sum, for each of an output channel's weights as they lie in w */
    int64_t count, panel, panels, slices;
} transposer;

/* An output channel's weights must lie together. Its stride alone does not show that, since a data
 * gradient exchanges the channel axes. */
static bool suits_one_pass(const cvy_problem *p, const cvy_packing *packing)
{
    const int64_t taps = cvy_volume(p->kernel), count = p->in_channels * taps;
    const int64_t last = (p->in_channels - 1) * p->w.in + (taps - 1) * llabs(p->w.axis[CVY_W]);
    return p->op == CONVOY_OP_CONV && !packing->lanes && p->w.out == count && last == count - 1 &&
           count <= MOST_STEPS;
}

static void list_steps(const cvy_problem *p, const cvy_packing *packing, int32_t *steps)
{
    const int64_t taps = cvy_volume(p->kernel), channels = p->in_channels;
    const int64_t channel_block =
        taps == 1 || packing->channel_block == 1 ? channels : packing->channel_block;
    const bool taps_inner = packing->channel_block == 1;
    for (int64_t first = 0; first < channels; first += channel_block) {
        const int64_t count = cvy_min(channel_block, channels - first);
        for (int64_t tap = 0; tap < taps; tap++) {
            int32_t *to = steps + p->w.origin + tap * p->w.axis[CVY_W] + first * p->w.in;
            const int64_t step = first * taps + tap * (taps_inner ? 1 : count);
            for (int64_t c = 0; c < count; c++)
                to[c * p->w.in] = (int32_t)(step + c * (taps_inner ? taps : 1));
        }
    }
    memset(steps + channels * taps, 0, CVY_STEPS_AHEAD * sizeof *steps);
}

static void transpose_slice(void *argument, int64_t task, int worker)
{
    (void)worker;
    const transposer *t = argument;
    const cvy_problem *p = t->problem;
    const int64_t group = task / t->slices / t->panels, first = task % t->slices * TASK_STEPS;
    const int64_t column = task / t->slices % t->panels * t->panel;
    const int64_t start = group * p->w.group + column * p->w.out + first;
    t->kernel->transpose(
        &(cvy_panel_job){.w = (const char *)t->w + start * cvy_element_bytes(p->dtype),
                         .dtype = p->dtype,
                         .pitch = p->w.out,
                         .count = cvy_min(TASK_STEPS, t->count - first),
                         .columns = cvy_min(t->panel, p->out_channels - column),
                         .steps = t->steps + first,
                         .to = t->packed + group * cvy_group_weights(p) + column * t->count});
}

static convoy_status pack_in_one_pass(const cvy_plan *plan, const cvy_packing *packing,
                                      const void *w, float *packed, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    const convoy_isa isa = plan->machine->cpu.isa;
    const bool half_a_line = cvy_min(packing->panel, p->out_channels) <= CVY_LINE_FLOATS / 2;
    transposer t = {p,
                    CVY_ISA_PICK(cvy_panel_transposer,
                                 isa == CONVOY_ISA_AVX512 && half_a_line ? CONVOY_ISA_AVX2 : isa),
                    w,
                    .packed = packed,
                    .count = p->w.out,
                    .panel = packing->panel,
                    .panels = cvy_ceil_div(p->out_channels, packing->panel),
                    .slices = cvy_ceil_div(p->w.out, TASK_STEPS)};
    if (!(t.steps = malloc((size_t)(t.count + CVY_STEPS_AHEAD) * sizeof *t.steps)))
        return cvy_no_memory(why, "packing the weights");
    list_steps(p, packing, t.steps);
    cvy_parallel_for(&plan->device->pool, plan->workers, p->groups * t.panels * t.slices,
                     transpose_slice, &t);
    free(t.steps);
    return CONVOY_OK;
}

convoy_status cvy_pack_filter(const cvy_plan *plan, const cvy_packing *packing, const void *w,
                              float *packed, cvy_reason *why)
{
    const cvy_problem *p = &plan->problem;
    memset(packed + p->groups * cvy_group_weights(p), 0, CVY_PACKED_SLACK * sizeof(float));
    return suits_one_pass(p, packing) ? pack_in_one_pass(plan, packing, w, packed, why)
                                      : pack_by_blocks(plan, packing, w, packed, why);
}
