/* cuda.plain: fp32 multiply-adds on any GPU. It takes every convolution, transposed or not. */
#include "gpu/gemm/plain.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/arith.h"
#include "gpu/gemm/solvers.h"
#include "gpu/launch.h"
#include "gpu/occupancy.h"
#include "gpu/prices.h"

enum { STAGE = 8, PACK_THREADS = 256, MOST_BLOCKS = 1 << 30 };

static const struct tile {
    int n, registers, shared_bytes;
} tiles[] = {{16, 112, 11264}, {64, 168, 14336}};

typedef struct state {
    cvy_plain_run run;
    cvy_call convolve, pack;
} state;

static int64_t row_of(const cvy_problem *p)
{
    return cvy_round_up(p->out_channels, CVY_PLAIN_ROW_UNIT);
}

static int64_t packed_floats(const cvy_problem *p)
{
    return p->groups * cvy_volume(p->kernel) * p->in_channels * row_of(p);
}

static void divide(const cvy_problem *p, int tile_n, cvy_plain_run *run)
{
    const bool transposed = p->op == CONVOY_OP_TRANSPOSED;
    for (int a = 0; a < CVY_AXES; a++) {
        const int64_t common = cvy_gcd(p->stride[a], p->dilation[a]);
        run->phases[a] = transposed ? cvy_min(p->stride[a], p->out[a]) : 1;
        run->grid[a] = transposed ? cvy_ceil_div(p->out[a], p->stride[a]) : p->out[a];
        run->tap_step[a] = transposed ? (int32_t)(p->stride[a] / common) : 1;
        run->input_step[a] = (int32_t)(transposed ? -p->dilation[a] / common : p->dilation[a]);
    }
    run->row = row_of(p);
    run->pixel_tiles = cvy_ceil_div(p->batch * cvy_volume(run->grid), CVY_PLAIN_PIXELS);
    run->n_tiles = cvy_ceil_div(p->out_channels, tile_n);
    run->tiles = p->groups * cvy_volume(run->phases) * run->pixel_tiles * run->n_tiles;
}

static double estimate(const cvy_problem *p, const cvy_gpu *gpu, const struct tile *tile)
{
    const cvy_plain_prices *price = &gpu->prices->plain;
    cvy_plain_run run;
    divide(p, tile->n, &run);
    double taps = (double)cvy_volume(p->kernel);
    for (int a = 0; a < CVY_AXES && p->op == CONVOY_OP_TRANSPOSED; a++)
        taps /= (double)p->stride[a];
    const double stages = taps * (double)cvy_ceil_div(p->in_channels, STAGE);
    const double n_count = (double)cvy_min(p->out_channels, tile->n);
    const double issued = taps * (price->tap + (double)p->in_channels * price->k[tile - tiles]) +
                          stages * price->stage + n_count * price->n + price->tile;

    const cvy_block block = {CVY_PLAIN_PIXELS, tile->registers, tile->shared_bytes};
    const double alone = issued + (stages + n_count / 2) * price->latency;
    const double warps_a_clock = gpu->fp32_flops / gpu->hertz / gpu->multiprocessors / 2 / CVY_WARP;
    const double busy = (double)cvy_ceil_div(run.tiles, gpu->multiprocessors) * issued *
                        CVY_PLAIN_PIXELS / CVY_WARP / warps_a_clock;
    const double clocks = fmax(busy, alone * ceil(cvy_waves(gpu, block, run.tiles)));
    return price->launch / gpu->hertz +
           hypot(clocks / gpu->hertz, cvy_traffic_bytes(p) / gpu->memory_bytes_per_second);
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    const cvy_problem *p = request->problem;
    for (int i = 0; i < CVY_COUNT(tiles); i++) {
        cvy_candidate c = {
            .seconds = estimate(p, &request->machine->gpu, &tiles[i]),
            .packed_bytes = (size_t)packed_floats(p) * sizeof(float),
            .weight_format = cvy_weight_format(p, "cuda.plain", NULL, 0),
            .choice = {i},
        };
        snprintf(c.variant, sizeof c.variant, "n%d", tiles[i].n);
        cvy_offer(offers, &c);
    }
    return true;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    const struct tile *tile = &tiles[plan->candidate.choice[0]];
    state s = {.run.problem = plan->problem};
    divide(&plan->problem, tile->n, &s.run);
    s.convolve.launch =
        (cvy_launch){.grid = {cvy_min(s.run.tiles, MOST_BLOCKS)}, .threads = CVY_PLAIN_PIXELS};
    s.pack.launch = (cvy_launch){
        .grid = {cvy_min(cvy_ceil_div(packed_floats(&plan->problem), PACK_THREADS), MOST_BLOCKS)},
        .threads = PACK_THREADS};

    convoy_status status =
        cvy_call_find(&s.convolve, plan->device, tile->registers, why, "plain.%d", tile->n);
    if (status == CONVOY_OK)
        status = cvy_call_find(&s.pack, plan->device, 0, why, "plain.pack");
    if (status != CONVOY_OK)
        return status;
    if (!plan->device)
        s.convolve.kernel.static_shared_bytes = tile->shared_bytes;
    if (!(plan->state = malloc(sizeof s)))
        return cvy_no_memory(why, "a plan");
    *(state *)plan->state = s;
    return CONVOY_OK;
}

static convoy_status pack(const cvy_plan *plan, const void *w, void *packed, void *stream,
                          cvy_reason *why)
{
    const state *s = plan->state;
    const cvy_plain_pack job = {plan->problem, s->run.row, packed_floats(&plan->problem), w,
                                packed};
    return cvy_call_launch(&s->pack, plan->device, &job, stream, why);
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    const state *s = plan->state;
    cvy_plain_run job = s->run;
    job.x = args->x;
    job.packed = args->packed;
    job.epilogue = cvy_gpu_epilogue_of(&plan->problem.epilogue, args);
    job.y = args->y;
    return cvy_call_launch(&s->convolve, plan->device, &job, args->stream, why);
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const state *s = plan->state;
    snprintf(description->tiles, sizeof description->tiles, "%d pixels x %d channels",
             CVY_PLAIN_PIXELS, tiles[plan->candidate.choice[0]].n);
    cvy_call_describe(&s->convolve, description);
}

const cvy_solver cvy_cuda_plain = {
    .name = "cuda.plain",
    .device = CONVOY_DEVICE_CUDA,
    .capabilities = {CVY_FORWARD, CVY_CONVOLUTIONS, CVY_FLOAT_TYPES, CVY_MAPPED_PADDINGS,
                     CVY_ALL_ACTS, 0},
    .list = list,
    .prepare = prepare,
    .pack = pack,
    .run = run,
    .describe = describe,
};
