/* Weight gradients in plain fp32: cuda.dw.plain takes every layer, with any workspace or none, and
 * cuda.dw.thin those whose groups have few channels. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "gpu/gradient/join.h"
#include "gpu/gradient/solvers.h"
#include "gpu/prices.h"

enum { MOST_BLOCKS = 1 << 30, MOST_SLICES = 1024, MOST_THIN_PAIRS = 256 };

typedef struct {
    const char *name;
    int blocks_per_sm, registers;
    int least_steps; /* of a block, to be worth a slice */
} kernel_kind;

static const kernel_kind dense = {"plain", 2, 128, 8}, thin = {"thin", 2, 100, 8};

typedef struct {
    cvy_dw_plain_run run;
    cvy_call call;
    cvy_dw_bias bias;
    cvy_dw_join join;
    size_t sum_bytes; /* of the workspace; the bias's follow */
    double seconds;
} state;

static void lay_out(const kernel_kind *kind, const cvy_problem *p, const cvy_gpu *gpu, size_t room,
                    state *s)
{
    *s = (state){.run.layer = cvy_dw_layer_of(p)};
    cvy_dw_plain_run *run = &s->run;
    const cvy_dw_layer *layer = &run->layer;
    const cvy_dw_tensor *a = &layer->tensor[CVY_DW_A], *b = &layer->tensor[CVY_DW_B];
    const int64_t taps = cvy_dw_taps(layer), weights = cvy_dw_weights(layer);
    if (layer->bias) {
        cvy_dw_plan_bias(layer, gpu, room / 2, &s->bias);
        room -= cvy_dw_bias_bytes(&s->bias);
        s->seconds = cvy_dw_bias_seconds(layer, gpu);
    }
    for (int o = 0; o < CVY_DW_OPERANDS; o++)
        run->channels_last[o] =
            layer->tensor[o].channel_stride < layer->tensor[o].stride[CVY_DW_INNER];

    int64_t step = CVY_DW_PLAIN_STAGE;
    run->tiles = layer->groups * cvy_ceil_div(a->channels, CVY_DW_PLAIN_TILE) *
                 cvy_ceil_div(b->channels * taps, CVY_DW_PLAIN_TILE);
    if (kind == &thin) {
        const int inner = layer->kernel[CVY_DW_INNER];
        const bool last = run->channels_last[CVY_DW_A] || run->channels_last[CVY_DW_B];
        for (run->across = 1; last && run->across < 32 && run->across < weights / taps;)
            run->across *= 2;
        step = CVY_DW_THREADS / run->across;
        run->tiles = cvy_ceil_div(weights / taps, run->across) * (taps / inner) *
                     cvy_ceil_div(inner, CVY_DW_THIN_TAPS);
    }
    run->positions = cvy_dw_positions(a);
    const int64_t steps = cvy_ceil_div(run->positions, step);
    const int64_t resident = (int64_t)gpu->multiprocessors * kind->blocks_per_sm;
    const int64_t wanted = cvy_min(4 * resident / run->tiles, steps / kind->least_steps);
    const int64_t fit = (int64_t)(room / sizeof(float)) / weights;
    const int64_t each = cvy_ceil_div(steps, cvy_clamp(cvy_min(wanted, fit), 1, MOST_SLICES));
    run->slice_positions = each * step;
    run->slices = (int)cvy_ceil_div(steps, each);
    s->call.launch =
        (cvy_launch){.grid = {(uint32_t)cvy_min(run->tiles, MOST_BLOCKS), (uint32_t)run->slices},
                     .threads = CVY_DW_THREADS};
    s->sum_bytes = run->slices > 1 ? sizeof(float) * (size_t)(weights * run->slices) : 0;
    const double waves = (double)cvy_ceil_div(run->tiles * run->slices, resident);
    s->seconds += waves * (double)(each + 4) * kind->blocks_per_sm *
                      gpu->prices->gradient.plain_step[kind == &thin] / gpu->hertz +
                  cvy_dw_join_seconds(gpu, (double)weights, run->slices);
}

static const kernel_kind *kind_of(const cvy_plan *plan)
{
    return plan->candidate.solver == &cvy_cuda_dw_thin ? &thin : &dense;
}

static bool offer(const kernel_kind *kind, const cvy_request *request, cvy_offers *offers)
{
    state s;
    const size_t room = cvy_gradient_room(request);
    lay_out(kind, request->problem, &request->machine->gpu, room, &s);
    const cvy_candidate c = {
        .seconds = s.seconds,
        .workspace_bytes = s.sum_bytes + cvy_dw_bias_bytes(&s.bias),
        .accuracy.chunk = CVY_DW_PLAIN_CHUNK,
        .choice = {(int64_t)room},
    };
    cvy_offer(offers, &c);
    return true;
}

static bool list_dense(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    return offer(&dense, request, offers);
}

static bool list_thin(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    const cvy_problem *p = request->problem;
    if (p->in_channels * p->out_channels > MOST_THIN_PAIRS)
        return cvy_decline(why, "a group has %" PRId64 " x %" PRId64 " channels, needs at most %d",
                           p->in_channels, p->out_channels, MOST_THIN_PAIRS);
    return offer(&thin, request, offers);
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const kernel_kind *kind = kind_of(plan);
    state s;
    lay_out(kind, &plan->problem, &plan->machine->gpu, (size_t)plan->candidate.choice[0], &s);
    convoy_status status = cvy_call_find(&s.call, plan->device, kind->registers, why, "dw.%s%s%s",
                                         kind->name, kind == &thin ? "." : "",
                                         kind == &thin ? cvy_kernel_type(plan->problem.dtype) : "");
    if (status == CONVOY_OK)
        status =
            cvy_dw_find_finish(&s.run.layer, s.run.slices, &s.bias, &s.join, plan->device, why);
    if (status != CONVOY_OK)
        return status;
    if (!(plan->state = malloc(sizeof s)))
        return cvy_no_memory(why, "a plan");
    *(state *)plan->state = s;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    float *const bias_sums =
        cvy_dw_joins(&s->join) ? (float *)((char *)args->workspace + s->sum_bytes) : NULL;
    cvy_dw_plain_run job = s->run;
    job.buffers = cvy_dw_buffers_of(&job.layer, args);
    job.sums = job.slices > 1 ? args->workspace : NULL;
    const convoy_status status = cvy_call_launch(&s->call, plan->device, &job, args->stream, why);
    return status != CONVOY_OK
               ? status
               : cvy_dw_finish(&s->bias, &s->join, plan->device, args, bias_sums, why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const state *s = plan->state;
    snprintf(description->tiles, sizeof description->tiles,
             "%" PRId64 " tiles of weights, split-K %d", s->run.tiles, s->run.slices);
    cvy_call_describe(&s->call, description);
    if (s->run.layer.bias)
        cvy_call_describe(&s->bias.call, description);
    if (cvy_dw_joins(&s->join))
        cvy_call_describe(&s->join.call, description);
}

const cvy_solver cvy_cuda_dw_plain = {
    .name = "cuda.dw.plain",
    .device = CONVOY_DEVICE_CUDA,
    .capabilities = CVY_DW_CAPABILITIES,
    .list = list_dense,
    .prepare = prepare,
    .run = run,
    .describe = describe,
};

const cvy_solver cvy_cuda_dw_thin = {
    .name = "cuda.dw.thin",
    .device = CONVOY_DEVICE_CUDA,
    .capabilities = CVY_DW_CAPABILITIES,
    .list = list_thin,
    .prepare = prepare,
    .run = run,
    .describe = describe,
};
