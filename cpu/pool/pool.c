/* cpu.pool: max and average pooling. The direct variant takes every problem and needs no scratch.
 */
#include "cpu/pool/pool.h"
#include "cpu/window/square.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PASS_FLOATS = 2048 }; /* of the lines of small planes that pass together */

static const char *const variant_names[CVY_POOL_VARIANTS] = {
    "direct", "window", "channels", "pixels", "square", "cube", "long"};

/* A plan in the making. */
typedef struct {
    cvy_pool_plan plan;
    const cvy_cpu *cpu;
    cvy_tile_size unit;
    int64_t scratch_floats, scratch_limit;
} draft;

static bool is_separable(cvy_pool_variant v)
{
    return v == CVY_POOL_CHANNELS || v == CVY_POOL_PIXELS;
}

static cvy_lanes lanes_of(const cvy_problem *p, cvy_pool_variant v)
{
    if (v == CVY_POOL_LONG)
        return p->x.channel == 1 && p->groups > 1 ? CVY_LANES_CHANNELS : CVY_LANES_PIXELS;
    return v == CVY_POOL_PIXELS || v == CVY_POOL_SQUARE ? CVY_LANES_PIXELS : CVY_LANES_CHANNELS;
}

static bool covers_axis(const cvy_problem *p, int a)
{
    return p->kernel[a] == p->in[a] && p->dilation[a] == 1 && p->pad[a] == 0 && p->out[a] == 1;
}

/* A global pooling becomes one long window. */
static void merge_covered_axes(cvy_problem *p)
{
    for (int a = CVY_H; a >= CVY_D; a--) {
        if (!covers_axis(p, CVY_W) || !covers_axis(p, a) ||
            p->x.axis[a] != p->x.axis[CVY_W] * p->in[CVY_W])
            return;
        p->kernel[CVY_W] = p->in[CVY_W] *= p->in[a];
        p->kernel[a] = p->in[a] = 1;
    }
}

/* Lays out the ring, the lines and the factors of a separable pooling. */
static void lay_out_passes(const draft *d, const cvy_tile_size *tile, cvy_pool_plan *plan,
                           double *floats)
{
    const cvy_problem *p = &d->plan.problem;
    const bool by_channel = d->plan.lanes == CVY_LANES_CHANNELS, deep = p->kernel[CVY_D] > 1;
    const int64_t width = by_channel ? tile->channels : 1;
    const int64_t phases = d->plan.splits ? p->stride[CVY_W] : 1;
    const int64_t rows = cvy_inputs_along(p, tile, CVY_H),
                  pixels = cvy_inputs_along(p, tile, CVY_W);
    plan->ring_rows = by_channel ? cvy_min(cvy_reach(p, CVY_H, 1), rows) : rows;
    plan->line_pitch =
        cvy_round_up(cvy_reach(p, CVY_W, tile->axis[CVY_W]) * width, phases * d->plan.vector);
    const double plane = (double)plan->line_pitch * (double)(by_channel ? 1 : tile->axis[CVY_H]);
    const bool alone = by_channel || deep || d->plan.splits;
    plan->planes = alone ? 1 : cvy_clamp((int64_t)(PASS_FLOATS / plane), 1, tile->channels);
    const double lines = plane * (double)plan->planes + 5 * CVY_LINE_FLOATS;
    const double ring = (double)plan->ring_rows * (double)(pixels * width + CVY_LINE_FLOATS);
    plan->ring_at = cvy_reserve_floats(floats, deep ? ring : 0);
    plan->lines_at = cvy_reserve_floats(floats, lines);
    plan->phases_at = cvy_reserve_floats(floats, d->plan.splits ? lines : 0);
    plan->factors_at = cvy_reserve_floats(floats, (double)tile->axis[CVY_W]);
}

static void lay_out_cube(const cvy_tile_size *tile, cvy_pool_plan *plan, double *floats)
{
    const double width = (double)cvy_round_up(tile->channels, CVY_LINE_FLOATS);
    const double lines = 2 * width * (double)tile->axis[CVY_W];
    plan->ring_at = cvy_reserve_floats(floats, lines * (double)tile->axis[CVY_H]);
    plan->lines_at = cvy_reserve_floats(floats, lines);
    plan->phases_at = cvy_reserve_floats(floats, width);
    plan->factors_at = cvy_reserve_floats(floats, (double)tile->axis[CVY_W]);
}

/* Returns the floats of scratch, which may be beyond all limits. */
static double lay_out_scratch(const draft *d, const cvy_tile_size *tile, cvy_pool_plan *plan)
{
    const double channels = (double)tile->channels;
    double floats = 0;
    if (d->plan.variant == CVY_POOL_LONG) {
        const double padded = cvy_padded_floats(&d->plan.problem, tile);
        cvy_reserve_floats(&floats, padded);
        plan->ring_at = cvy_reserve_floats(&floats, padded);
        plan->lines_at = cvy_reserve_floats(&floats, padded);
        plan->factors_at = cvy_reserve_floats(&floats, (double)tile->axis[CVY_W]);
    } else if (d->plan.stage_x)
        cvy_reserve_floats(&floats, cvy_input_pixels(&d->plan.problem, tile) * channels);
    if (d->plan.stage_y)
        plan->y_at = cvy_reserve_floats(&floats, (double)cvy_volume(tile->axis) * channels);
    if (is_separable(d->plan.variant))
        lay_out_passes(d, tile, plan, &floats);
    else if (d->plan.variant == CVY_POOL_CUBE)
        lay_out_cube(tile, plan, &floats);
    return floats;
}

/* Rows pass through L1, and the planes that D reuses stay in the others. */
static double pressure(const void *context, const cvy_tile_size *tile)
{
    const draft *d = context;
    const cvy_problem *p = &d->plan.problem;
    cvy_pool_plan parts;
    const double bytes = sizeof(float) * lay_out_scratch(d, tile, &parts);
    const double l1 = (double)d->cpu->l1_bytes, l2 = (double)d->cpu->l2_bytes;
    if (d->plan.variant == CVY_POOL_CUBE)
        return bytes / (l2 / 2);
    if (d->plan.stage_x || d->plan.stage_y)
        return bytes / (p->kernel[CVY_D] > 1 ? l2 / 2 : l2 / 8);
    if (d->plan.lanes == CVY_LANES_PIXELS)
        return bytes / (p->kernel[CVY_D] > 1 ? l2 / 4 : l1 / 2);
    const double reused = cvy_reused_pixels(p, tile) * (double)tile->channels * sizeof(float);
    return fmax(reused / fmax(l2 / 2, (double)d->cpu->l3_bytes / 16),
                bytes / (p->kernel[CVY_D] > 1 ? l2 / 2 : l1 / 2));
}

static double limit_pressure(const void *context, const cvy_tile_size *tile)
{
    const draft *d = context;
    cvy_pool_plan parts;
    return sizeof(float) * lay_out_scratch(d, tile, &parts) / (double)(d->scratch_limit + 1);
}

static bool fits_passes(const cvy_problem *p, cvy_pool_variant v, int vector)
{
    if (v == CVY_POOL_SQUARE)
        return cvy_square_fits(p, vector);
    for (int a = 0; a < CVY_AXES && v == CVY_POOL_CUBE; a++)
        if (p->kernel[a] != CVY_POOL_CUBE_TAPS || p->stride[a] != 1 || p->dilation[a] != 1)
            return false;
    int64_t longest = 0;
    for (int a = 0; a < CVY_AXES; a++) {
        if (cvy_reach(p, a, p->out[a]) > INT64_C(1) << 41)
            return false;
        longest = cvy_max(longest, p->kernel[a]);
    }
    if (v == CVY_POOL_LONG)
        return cvy_pool_part(longest) > 0;
    if (longest > CVY_POOL_MAX_TAPS)
        return false;
    return v != CVY_POOL_WINDOW || cvy_volume(p->kernel) <= CVY_POOL_MAX_TAPS;
}

/* The hardware alone follows a band of rows badly. Separable passes fetch the next row or plane. */
static bool gains_by_prefetching(const draft *d)
{
    const cvy_problem *p = &d->plan.problem;
    if (d->plan.variant == CVY_POOL_SQUARE)
        return cvy_traffic_bytes(p) > (double)d->cpu->l3_bytes / 8;
    return cvy_outgrows_l3(p, d->cpu) &&
           p->out[d->plan.lanes == CVY_LANES_CHANNELS ? CVY_H : CVY_D] > 1;
}

static bool draft_passes(draft *d, const cvy_pool_kernel *kernel)
{
    cvy_pool_plan *plan = &d->plan;
    const cvy_problem *p = &plan->problem;
    const cvy_epilogue *e = &p->epilogue;
    if (!fits_passes(p, plan->variant, plan->vector))
        return false;
    const cvy_lanes lanes = lanes_of(p, plan->variant);
    const int64_t stride = p->stride[CVY_W];
    plan->lanes = lanes;
    plan->splits = lanes == CVY_LANES_PIXELS && stride != 1 && stride != 2 && stride != 4;
    plan->stage_x = plan->variant == CVY_POOL_LONG || !cvy_lies_along(&p->x, lanes);
    plan->stage_y = !cvy_lies_along(&p->y, lanes) || e->scale || e->bias || e->residual ||
                    e->act != CONVOY_ACT_NONE;
    const bool converts = kernel->converts && !plan->stage_x && !plan->stage_y &&
                          (plan->variant != CVY_POOL_SQUARE || p->kernel[CVY_D] == 1);
    plan->dtype = converts ? p->dtype : CONVOY_F32;
    if (plan->dtype != p->dtype)
        plan->stage_x = plan->stage_y = true;
    plan->prefetch = !plan->stage_x && !plan->stage_y && gains_by_prefetching(d);
    plan->bypasses = plan->prefetch && lanes == CVY_LANES_CHANNELS;
    cvy_tile_size *tile = &plan->tiling.tile;
    *tile = (cvy_tile_size){p->groups, {p->out[CVY_D], p->out[CVY_H], p->out[CVY_W]}};
    d->unit = (cvy_tile_size){1, {1, 1, 1}};
    if (lanes == CVY_LANES_CHANNELS) {
        const int64_t most = 256;
        if (plan->variant != CVY_POOL_WINDOW || plan->stage_x)
            tile->channels = cvy_even_part(p->groups, most, CVY_LINE_FLOATS);
        d->unit.channels = p->x.channel == 1 ? most : 4 * d->plan.vector;
        plan->tiling.channels_inside = p->x.channel == 1;
    } else {
        d->unit.axis[CVY_W] = 256;
        if (plan->stage_x || plan->stage_y)
            tile->channels = cvy_min(p->groups, CVY_LINE_FLOATS);
        else
            d->unit.channels = p->groups;
    }
    if (plan->variant == CVY_POOL_LONG && lanes == CVY_LANES_CHANNELS)
        d->unit.channels = CVY_LINE_FLOATS;
    cvy_fit_tile(p, &d->unit, 2, pressure, d, tile);
    d->unit.channels = lanes == CVY_LANES_CHANNELS ? CVY_LINE_FLOATS : 1;
    cvy_fit_tile(p, &d->unit, 0, limit_pressure, d, tile);
    const double floats = lay_out_scratch(d, tile, plan);
    if (floats * sizeof(float) > (double)d->scratch_limit)
        return false;
    d->scratch_floats = (int64_t)floats;
    if (is_separable(plan->variant) && lanes == CVY_LANES_PIXELS)
        plan->tiling.cleared = (cvy_span){plan->lines_at, d->scratch_floats - plan->lines_at};
    return true;
}

static void draft_direct(draft *d)
{
    cvy_pool_plan *plan = &d->plan;
    const cvy_problem *p = &plan->problem;
    const bool by_channel = p->x.channel == 1 && (p->groups > 1 || p->x.axis[CVY_W] != 1);
    /* Rows of a few planes at a time stay in cache from one window to the next. */
    const int64_t channels =
        by_channel || cvy_volume(p->out) == 1 ? CVY_POOL_MAX_CHANNELS : d->plan.vector;
    plan->lanes = by_channel ? CVY_LANES_CHANNELS : CVY_LANES_PIXELS;
    plan->tiling.tile = (cvy_tile_size){cvy_even_part(p->groups, channels, d->plan.vector),
                                        {p->out[CVY_D], p->out[CVY_H], p->out[CVY_W]}};
    d->unit = (cvy_tile_size){by_channel ? CVY_LINE_FLOATS : 1, {1, 1, 1}};
}

static const cvy_pool_kernel *pick_kernel(const cvy_problem *p, const cvy_cpu *cpu,
                                          cvy_pool_variant v)
{
    const convoy_isa isa =
        lanes_of(p, v) == CVY_LANES_PIXELS ? cvy_isa_for_pixels(p, cpu) : cpu->isa;
    if (is_separable(v))
        return CVY_ISA_PICK(cvy_pool_separable, isa);
    if (v == CVY_POOL_LONG)
        return CVY_ISA_PICK(cvy_pool_long, isa);
    if (v == CVY_POOL_CUBE)
        return CVY_ISA_PICK(cvy_pool_cube, isa);
    if (v == CVY_POOL_SQUARE)
        return CVY_ISA_PICK(cvy_pool_square, isa);
    return v == CVY_POOL_WINDOW ? CVY_ISA_PICK(cvy_pool_window, isa)
                                : CVY_ISA_PICK(cvy_pool_direct, isa);
}

static bool make_draft(const cvy_problem *p, const cvy_cpu *cpu, cvy_pool_variant v,
                       int64_t scratch_limit, draft *d)
{
    const cvy_pool_kernel *kernel = pick_kernel(p, cpu, v);
    *d = (draft){
        .plan = {.problem = *p, .variant = v, .vector = kernel->lanes, .tiling.work = kernel->work},
        .cpu = cpu,
        .scratch_limit = scratch_limit};
    if (v != CVY_POOL_DIRECT)
        return draft_passes(d, kernel);
    merge_covered_axes(&d->plan.problem);
    draft_direct(d);
    return true;
}

static bool list(const cvy_request *request, cvy_offers *offers, cvy_reason *why)
{
    (void)why;
    const cvy_problem *p = request->problem;
    for (cvy_pool_variant v = 0; v < CVY_POOL_VARIANTS; v++) {
        draft d;
        if (!make_draft(p, &request->machine->cpu, v, cvy_scratch_limit(request), &d))
            continue;
        cvy_candidate candidate = {.seconds = cvy_pool_seconds(&d.plan, d.cpu),
                                   .worker_bytes = (size_t)d.scratch_floats * sizeof(float),
                                   .choice = {v, d.scratch_limit}};
        snprintf(candidate.variant, sizeof candidate.variant, "%s", variant_names[v]);
        cvy_offer(offers, &candidate);
    }
    return true;
}

static convoy_status prepare(cvy_plan *plan, cvy_reason *why)
{
    draft d;
    make_draft(&plan->problem, &plan->machine->cpu, (cvy_pool_variant)plan->candidate.choice[0],
               plan->candidate.choice[1], &d);
    cvy_share_tiles(plan, &d.unit, &d.plan.tiling);
    cvy_pool_plan *state = malloc(sizeof *state);
    if (!state)
        return cvy_no_memory(why, "a pooling's plan");
    *state = d.plan;
    plan->state = state;
    return CONVOY_OK;
}

static convoy_status run(const cvy_plan *plan, const cvy_args *args, cvy_reason *why)
{
    (void)why;
    const cvy_pool_plan *state = plan->state;
    cvy_walk_tiles(plan, args, &state->tiling);
    return CONVOY_OK;
}

static void describe(const cvy_plan *plan, cvy_description *description)
{
    const cvy_pool_plan *state = plan->state;
    cvy_describe_tiling(&state->tiling, state->lanes, description);
}

const cvy_solver cvy_cpu_pool = {
    .name = "cpu.pool",
    .device = CONVOY_DEVICE_CPU,
    .capabilities = {CVY_FORWARD, CVY_POOLINGS, CVY_FLOAT_TYPES, CVY_ZERO_PADDING, CVY_ALL_ACTS, 0},
    .list = list,
    .prepare = prepare,
    .run = run,
    .describe = describe};
