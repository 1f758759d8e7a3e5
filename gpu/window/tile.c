/* The tile method: turns a chosen shape into the kernel's parameter, and runs it. */
#include <math.h>
#include <stdio.h>

#include "gpu/occupancy.h"
#include "gpu/window/tiling.h"

typedef struct tile_state {
    cvy_tile_problem t;
    cvy_fit fit;
    cvy_tiling tiling;
    int64_t table_at; /* in the packed weights */
    cvy_call call;
    cvy_point_call gathering; /* where the sum is split */
    cvy_tile_parameter parameter;
} tile_state;

static cvy_walk walk_of(const cvy_box_shape *box, bool across, int vector, int threads)
{
    const cvy_walk_shape w = cvy_walk_of(box, across, vector, threads);
    return (cvy_walk){.vector = vector,
                      .across = across,
                      .element_pitch = across ? box->channel_pitch : box->column_pitch,
                      .items = w.items,
                      .lanes = cvy_divider_of(w.lanes),
                      .columns = cvy_divider_of(w.columns),
                      .row_groups = cvy_divider_of(w.row_groups)};
}

static cvy_box box_of(const cvy_box_shape *box, int at, int table_at, bool across, int threads)
{
    return (cvy_box){.at = at,
                     .table_at = table_at,
                     .rows = box->rows,
                     .channel_pitch = box->channel_pitch,
                     .column_pitch = box->column_pitch,
                     .row_pitch = box->row_pitch,
                     .walk = walk_of(box, across, box->vector, threads)};
}

static cvy_tile_axis axis_of(const cvy_tile_problem *t, const cvy_tiling *g, int a)
{
    const cvy_problem *p = &t->p;
    return (cvy_tile_axis){.in = p->in[a],
                           .out = p->out[a],
                           .kernel = p->kernel[a],
                           .stride = p->stride[a],
                           .dilation = p->dilation[a],
                           .pad = p->pad[a],
                           .count_from = p->count_pad ? -p->pad[a] : 0,
                           .count_to = p->in[a] + (p->count_pad ? p->pad_end[a] : 0),
                           .outputs = cvy_divider_of(g->outputs[a]),
                           .inputs = cvy_divider_of(g->inputs[a]),
                           .phases = cvy_divider_of(t->phases[a]),
                           .tiles = cvy_divider_of(g->tiles[a])};
}

/* Planar fp32 weights are shifted by the lead, which lines them up with the inputs' units. */
static cvy_weight_box weight_box_of(const cvy_fit *fit, const cvy_tiling *g)
{
    const int shift = fit->kind == CVY_TILE_WEIGH ? fit->lead * (int)sizeof(float) : 0;
    const int piece_bits = shift ? 2 : 4;
    const int run_bytes = g->shape.step_planes * fit->table.filter_words * (int)sizeof(uint32_t);
    return (cvy_weight_box){.at = g->weights_at,
                            .shift = shift,
                            .piece_bits = piece_bits,
                            .runs_per_lane = fit->channels / fit->table.run_channels,
                            .table_planes = fit->table.planes,
                            .pieces = cvy_divider_of(cvy_max(run_bytes >> piece_bits, 1))};
}

static int tap_step(const cvy_fit *fit)
{
    const bool of_units = fit->kind == CVY_TILE_BAND && !fit->across;
    return fit->hop * (of_units ? fit->unit : fit->table.tap_words) * (int)sizeof(uint32_t);
}

static cvy_tasks tasks_of(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tiling *g,
                          int odd_mask)
{
    const int x_plane = fit->table.plane_channels * g->in.channel_pitch;
    return (cvy_tasks){
        .core = fit->core,
        .across = fit->across,
        .rows = cvy_divider_of(g->out.rows),
        .slices = cvy_divider_of(fit->slices),
        .per_lane = cvy_divider_of(fit->kind == CVY_TILE_BAND ? cvy_task_warps(fit, 1, g->places)
                                                              : g->places),
        .places = g->places,
        .x_step = {t->hop[CVY_D] * g->in.z_pitch, (t->hop[CVY_H] >> odd_mask) * g->in.row_pitch,
                   t->hop[CVY_W] * fit->columns * g->in.column_pitch},
        .x_group = g->shape.step_planes * x_plane,
        .x_plane = x_plane,
        .x_unit = fit->hop * (fit->across ? g->in.column_pitch : CVY_UNIT_BYTES),
        .out_strip = fit->columns * g->out.column_pitch,
        .out_lane = fit->channels * g->out.channel_pitch,
        .filter_bytes = fit->table.filter_words * (int)sizeof(uint32_t),
        .w_channel = g->run_pitch,
        .w_lane = fit->channels / fit->table.run_channels * g->run_pitch,
        .tap_step = tap_step(fit),
        .hop = t->hop[CVY_W],
        .band_taps = fit->taps,
        .band_row_bytes = fit->table.row_words * (int)sizeof(uint32_t),
        .diagonal = fit->table.tap_words == CVY_BAND_RUN};
}

static cvy_tile_strides narrowed(cvy_strides s)
{
    return (cvy_tile_strides){s.image, s.channel, {s.axis[CVY_D], s.axis[CVY_H], s.axis[CVY_W]}};
}

static void fill_epilogue(const cvy_problem *p, const cvy_epilogue *e, cvy_tile_parameter *k)
{
    const bool average = p->op == CONVOY_OP_AVGPOOL;
    for (int a = 0; a < CVY_AXES && average; a++) {
        const int64_t last =
            (p->out[a] - 1) * p->stride[a] + (p->kernel[a] - 1) * p->dilation[a] - p->pad[a];
        k->uneven |= -p->pad[a] < k->axis[a].count_from || last >= k->axis[a].count_to;
    }
    k->factor = average && !k->uneven ? 1.0f / (float)cvy_volume(p->kernel) : 1.0f;
    k->clamped = !k->uneven && !e->residual && cvy_act_clamps(e->act);
    k->least = cvy_clamp_low(e);
    k->most = cvy_clamp_high(e);
}

static void fill_parameter(const cvy_tile_problem *t, const cvy_fit *fit, const cvy_tiling *g,
                           cvy_tile_parameter *k)
{
    const cvy_problem *p = &t->p;
    const cvy_tile_shape *s = &g->shape;
    const int odd_mask = t->hop[CVY_H] % 2 == 0;
    const bool lanes_inner = t->x_across || t->y_across || s->lanes < fit->slices;
    *k = (cvy_tile_parameter){
        .x_strides = narrowed(p->x),
        .y_strides = narrowed(p->y),
        .residual_strides = narrowed(p->residual),
        .dtype = p->dtype,
        .element = cvy_element_bytes(p->dtype),
        .pad_mode = p->pad_mode,
        .axis = {axis_of(t, g, CVY_D), axis_of(t, g, CVY_H), axis_of(t, g, CVY_W)},
        .splits = cvy_divider_of(s->splits),
        .phased = t->phases[CVY_D] > 1 || t->phases[CVY_H] > 1 || t->phases[CVY_W] > 1,
        .inner_blocks = cvy_divider_of(lanes_inner ? g->lane_blocks : g->tile_step),
        .outer_blocks = cvy_divider_of(lanes_inner ? g->tile_step : g->lane_blocks),
        .lanes_inner = lanes_inner,
        .tiles = g->image_tiles,
        .tile_step = g->tile_step,
        .block_lanes = s->lanes,
        .lanes = fit->lanes,
        .lane_channels = fit->channels,
        .out_channels = p->groups * p->out_channels,
        .block_plane_channels = g->groups * fit->table.plane_channels,
        .group_planes = fit->table.group_planes,
        .step_planes = s->step_planes,
        .plane_channels = fit->table.plane_channels,
        .in_channels = p->groups * p->in_channels,
        .in = box_of(&g->in, 0, g->in_table_at, t->x_across, s->threads),
        .out =
            box_of(&g->out, g->out_at, g->out_table_at, t->y_across && s->splits == 1, s->threads),
        .lead = fit->lead,
        .z_pitch = g->in.z_pitch,
        .odd_mask = odd_mask,
        .odd_rows_at = cvy_parts(g->inputs[CVY_H], 2) * g->in.row_pitch,
        .affine_at = g->affine_at,
        .factors_at = g->factors_at,
        .weights = weight_box_of(fit, g),
        .tasks = tasks_of(t, fit, g, odd_mask)};
    cvy_fill_lines(t, fit, k);
    fill_epilogue(p, s->splits > 1 ? &(cvy_epilogue){0} : &p->epilogue, k);
}

/* Partial sums lie as cvy_prepare_gathering() has them. */
static convoy_status prepare_split(const cvy_plan *plan, tile_state *state, cvy_reason *why)
{
    const cvy_problem *given = &plan->problem;
    const int splits = state->tiling.shape.splits;
    cvy_tile_strides *y = &state->parameter.y_strides;
    y->axis[CVY_W] = 1;
    y->axis[CVY_H] = given->out[CVY_W];
    y->axis[CVY_D] = given->out[CVY_W] * given->out[CVY_H];
    y->channel = cvy_volume(given->out) * splits;
    y->image = y->channel * given->groups * given->out_channels;
    if (state->t.batch_axis >= 0)
        y->axis[state->t.batch_axis] = y->image;
    state->parameter.split_stride = cvy_volume(given->out);
    return cvy_prepare_gathering(given, splits, plan->device, &state->gathering, why);
}

static convoy_status prepare(const cvy_plan *plan, void *memory, cvy_reason *why)
{
    tile_state *state = memory;
    const cvy_tile_shape shape = cvy_chosen_shape(&plan->candidate);
    const cvy_tile_problem *t = &state->t;
    const cvy_fit *fit = &state->fit;
    const cvy_tiling *g = &state->tiling;
    if (!cvy_tile_problem_of(&plan->problem, &state->t, why))
        return CONVOY_ERROR_DECLINED;
    if (!cvy_fit_core(t, shape.core, shape.x_vector, &state->fit) ||
        !cvy_tiling_of(t, fit, &shape, &plan->machine->gpu, &state->tiling))
        return cvy_fail(why, CONVOY_ERROR_DECLINED, "%s does not fit", plan->candidate.variant);
    fill_parameter(t, fit, g, &state->parameter);
    state->table_at = cvy_table_of(&t->p, fit->table_kind).at;
    state->call.launch = (cvy_launch){.grid = {g->blocks},
                                      .threads = shape.threads,
                                      .shared_bytes = g->shared_bytes,
                                      .start_early = true};
    const convoy_status status = cvy_call_find(&state->call, plan->device, cvy_tile_registers(fit),
                                               why, "tile.%s", fit->kernel);
    cvy_call_spread(&state->call, &plan->machine->gpu);
    return status == CONVOY_OK && shape.splits > 1 ? prepare_split(plan, state, why) : status;
}

/* Tensors at odd addresses are walked in shorter vectors. */
static void align_walks(const tile_state *state, cvy_tile_parameter *k)
{
    const cvy_tiling *g = &state->tiling;
    const int x = cvy_aligned_vector(k->x, NULL, k->dtype, g->in.vector);
    const int y = cvy_aligned_vector(k->output.y, k->output.epilogue.residual, k->output.dtype,
                                     g->out.vector);
    if (x < g->in.vector)
        k->in.walk = walk_of(&g->in, k->in.walk.across,
                             cvy_staging_vector(&state->t, &state->fit, x), g->shape.threads);
    const int bytes = k->in.walk.vector * (int)k->element;
    const bool as_stored =
        k->in.walk.element_pitch == (int)k->element && state->fit.element == (int)k->element;
    k->copy_bytes = k->dtype == CONVOY_F32 || (as_stored && bytes > 2) ? bytes : 0;
    if (y < g->out.vector)
        k->out.walk = walk_of(&g->out, k->out.walk.across, y, g->shape.threads);
}

static convoy_status run(const cvy_plan *plan, const void *memory, const cvy_args *args,
                         cvy_reason *why)
{
    const tile_state *state = memory;
    const bool split = state->tiling.shape.splits > 1;
    cvy_tile_parameter k = state->parameter;
    k.x = args->x;
    k.weights.table = args->packed ? (const char *)args->packed + state->table_at : NULL;
    k.output = split ? (cvy_window_output){.y = args->workspace, .dtype = CONVOY_F32}
                     : cvy_window_output_of(&plan->problem, args);
    align_walks(state, &k);
    const convoy_status status = cvy_call_launch(&state->call, plan->device, &k, args->stream, why);
    if (status || !split)
        return status;
    return cvy_point_launch(plan, &state->gathering, args->workspace, args, why);
}

static void describe(const void *memory, cvy_description *description)
{
    const tile_state *state = memory;
    const cvy_tiling *g = &state->tiling;
    snprintf(description->tiles, sizeof description->tiles,
             "%d channels of %dx%dx%d outputs, from %dx%dx%d inputs of %d channels at a time; "
             "units of %s%s",
             g->out.channels, g->outputs[CVY_D], g->outputs[CVY_H], g->outputs[CVY_W],
             g->inputs[CVY_D], g->inputs[CVY_H], g->inputs[CVY_W], g->in.channels,
             state->fit.across ? "channels" : "columns",
             g->shape.splits > 1 ? "; blocks share each sum" : "");
    cvy_call_describe(&state->call, description);
    if (g->shape.splits > 1)
        cvy_call_describe(&state->gathering.call, description);
}

const cvy_window_method cvy_tile_method = {cvy_list_tiles, prepare, run, describe,
                                           sizeof(tile_state)};
