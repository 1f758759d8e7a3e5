/* Depthwise and narrow grouped tiles in vectors of channels, sliding along W. */
#include "cpu/depthwise/slide.h"
#include "cpu/window/transfer.h"

enum { BAND_ROWS = 8 }; /* that the kernel goes down before it moves along W */

typedef struct {
    const cvy_problem *p;
    const cvy_depthwise_plan *plan;
    const cvy_args *args;
    cvy_image_box in, out;
    cvy_patch x, y, residual;
    int64_t inputs, input_pitch; /* vectors of a pixel that feed one column, and floats between */
    cvy_slide_line *lines;
    cvy_slide slide;
} tile_state;

static int64_t count_input_pixels(const tile_state *t)
{
    return t->in.axis[CVY_D].count * t->in.axis[CVY_H].count * t->in.axis[CVY_W].count;
}

/* to[pixel][c][lane] = from[pixel][input c of the group of the lane's output channel] */
static void spread_inputs(const tile_state *t, const cvy_patch *from, int64_t first_input)
{
    const cvy_problem *p = t->p;
    const int64_t pixels = count_input_pixels(t);
    const int64_t from_pitch = from->axis[CVY_W], to_pitch = t->x.axis[CVY_W];
    for (int64_t lane = 0; lane < t->out.channels.count; lane += VEC_LANES) {
        int32_t source[VEC_LANES];
        for (int i = 0; i < VEC_LANES; i++) {
            const int64_t k = t->out.channels.first + cvy_min(lane + i, t->out.channels.count - 1);
            source[i] =
                (int32_t)((int32_t)k / (int32_t)p->out_channels * p->in_channels - first_input);
        }
        for (int64_t c = 0; c < p->in_channels; c++) {
            for (int base = source[0]; base <= source[VEC_LANES - 1]; base += VEC_LANES) {
                const ivec index = vec_load_index(source) - base;
                const vec_mask done = vec_below(index, 0);
                const float *input = from->data + base + c;
                float *to = t->x.data + c * t->input_pitch + lane;
                for (int64_t i = 0; i < pixels; i++, input += from_pitch, to += to_pitch) {
                    const vec v = vec_permute(vec_load(input), index & (VEC_LANES - 1));
                    vec_store(to, base == source[0] ? v : vec_select(done, vec_load(to), v));
                }
            }
        }
    }
}

/* Lanes beyond the last channel are multiplied too, and stale denormals there would be slow. */
static void clear_last_vectors(const tile_state *t, int64_t width)
{
    const int64_t pixels = count_input_pixels(t);
    for (int64_t i = 1; i <= pixels; i++)
        vec_store(t->x.data + i * width - VEC_LANES, vec_zero());
}

static void find_inputs(tile_state *t, float *scratch)
{
    const cvy_problem *p = t->p;
    const cvy_depthwise_layout *layout = &t->plan->layout;
    const int64_t width = cvy_round_up(t->out.channels.count, VEC_LANES);
    t->inputs = layout->spreads ? p->in_channels : cvy_steps(p->in_channels, VEC_LANES);
    t->input_pitch = layout->spreads ? width : VEC_LANES;
    if (!layout->stage_x) {
        t->x = cvy_patch_within(t->args->x, &p->x, &t->in);
        return;
    }
    t->x = cvy_packed_patch(scratch + layout->x_at, &t->in, CVY_LANES_CHANNELS,
                            layout->spreads ? width * p->in_channels : width);
    if (!layout->spreads) {
        if (t->out.channels.count < width)
            clear_last_vectors(t, width);
        cvy_stage_box(p, t->args, &t->in, &t->x);
        return;
    }
    const int64_t first = t->out.channels.first / p->out_channels;
    const int64_t end = cvy_ceil_div(cvy_span_end(t->out.channels), p->out_channels);
    t->in.channels = (cvy_span){first * p->in_channels, (end - first) * p->in_channels};
    const cvy_patch narrow = cvy_packed_patch(scratch + layout->extra_at, &t->in,
                                              CVY_LANES_CHANNELS, t->in.channels.count);
    cvy_stage_box(p, t->args, &t->in, &narrow);
    spread_inputs(t, &narrow, t->in.channels.first);
}

static void begin_slide(tile_state *t, float *scratch)
{
    const cvy_depthwise_layout *layout = &t->plan->layout;
    const cvy_depthwise_packing *packing = &layout->packing;
    const int64_t first = t->out.channels.first;
    cvy_slide *s = &t->slide;
    cvy_slide_begin(s, t->p, layout, scratch);
    s->lines = t->lines;
    s->x_position = t->x.axis[CVY_W];
    s->x_lane_mask = layout->spreads ? -1 : -t->p->in_channels;
    s->passes = packing->rotation;
    s->w_pass = packing->taps * VEC_LANES;
    s->w_column = packing->slots * s->w_pass;
    s->w = (const float *)t->args->packed + first / VEC_LANES * s->w_column;
    const int32_t turns = (int32_t)packing->rotation - 1;
    const ivec rotation = (vec_lane_numbers() & ~turns) | ((vec_lane_numbers() + 1) & turns);
    memcpy(s->rotation, &rotation, sizeof rotation);
    s->lanes = t->out.channels.count;
    if (!layout->stage_x) {
        s->x_lanes = s->lanes;
        s->backward_lane = VEC_LANES;
    }
    if (!layout->fuses_epilogue)
        return;
    s->scale = t->args->scale ? t->args->scale + first : NULL;
    s->bias = t->args->bias ? t->args->bias + first : NULL;
}

static void list_lines(tile_state *t, const cvy_slide_taps *d, const cvy_slide_taps *h)
{
    const int64_t *kernel = t->p->kernel;
    cvy_slide_line *line = t->lines;
    for (int64_t c = 0; c < t->inputs; c++) {
        for (int64_t i = 0; i < d->count; i++) {
            const int64_t x =
                c * t->input_pitch + (d->input + i * d->input_step) * t->x.axis[CVY_D];
            const int64_t tap = (d->tap + i * d->tap_step) * kernel[CVY_H] + h->tap;
            for (int64_t j = 0; j < h->count; j++)
                *line++ = (cvy_slide_line){x + (h->input + j * h->input_step) * t->x.axis[CVY_H],
                                           c * t->slide.passes * t->slide.w_pass +
                                               (tap + j * h->tap_step) * kernel[CVY_W] * VEC_LANES,
                                           0};
        }
    }
    t->slide.lines_end = line;
}

/* The tile's first output along W is in phase 0. */
static void sweep_rows(tile_state *t, float *y, const float *residual, int64_t rows)
{
    const cvy_depthwise_plan *plan = t->plan;
    const cvy_phases *axis = &plan->axis[CVY_W];
    const cvy_span outputs = t->out.axis[CVY_W], inputs = t->in.axis[CVY_W];
    const int64_t start = cvy_steps(outputs.first, axis->count) * axis->stride - inputs.first;
    cvy_slide_range range = {.stride = axis->stride,
                             .size = inputs.count,
                             .spacing = plan->layout.spacing,
                             .repeat = {.count = rows,
                                        .x = plan->axis[CVY_H].stride * t->x.axis[CVY_H],
                                        .y = t->y.axis[CVY_H],
                                        .residual = t->residual.axis[CVY_H]},
                             .x = t->x.data,
                             .y_pitch = axis->count * t->y.axis[CVY_W],
                             .residual_pitch = axis->count * t->residual.axis[CVY_W]};
    if (t->slide.lines_end > t->lines)
        t->slide.x_ahead = t->slide.lines_end[-1].x + t->x.axis[CVY_H];
    t->slide.y_ahead = t->y.axis[CVY_H];
    for (int64_t r = 0; r < cvy_min(axis->count, outputs.count); r++) {
        t->slide.runs = plan->runs + plan->first_run[r];
        t->slide.run_count = plan->first_run[r + 1] - plan->first_run[r];
        t->slide.w_step = plan->layout.run_step * axis->phase[r].tap_step * VEC_LANES;
        t->slide.kernel = cvy_slide_channels_kernel(&t->slide);
        range.outputs = cvy_steps(outputs.count - r, axis->count);
        range.start = start - axis->phase[r].pad;
        range.y = y + r * t->y.axis[CVY_W];
        range.residual = residual ? residual + r * t->residual.axis[CVY_W] : NULL;
        cvy_slide_over(&t->slide, &range);
    }
}

/* How many rows of outputs from this one on have all their taps, and so share their lines. */
static int64_t like_rows(const tile_state *t, const cvy_slide_taps *taps, int64_t left)
{
    const cvy_phases *axis = &t->plan->axis[CVY_H];
    if (axis->count > 1 || taps->count < axis->phase[0].taps)
        return 1;
    const int64_t last = taps->input + (taps->count - 1) * taps->input_step;
    return cvy_inside(last, axis->stride, cvy_min(left, BAND_ROWS), t->in.axis[CVY_H].count).count;
}

static void sweep_tile(tile_state *t)
{
    const cvy_span outputs = t->out.axis[CVY_H];
    for (int64_t d = 0; d < t->out.axis[CVY_D].count; d++) {
        const cvy_slide_taps planes = cvy_slide_taps_of(
            &t->plan->axis[CVY_D], t->out.axis[CVY_D].first + d, t->in.axis[CVY_D]);
        for (int64_t h = 0, rows; h < outputs.count; h += rows) {
            const cvy_slide_taps taps =
                cvy_slide_taps_of(&t->plan->axis[CVY_H], outputs.first + h, t->in.axis[CVY_H]);
            float *y = t->y.data + d * t->y.axis[CVY_D] + h * t->y.axis[CVY_H];
            const int64_t residual = d * t->residual.axis[CVY_D] + h * t->residual.axis[CVY_H];
            rows = like_rows(t, &taps, outputs.count - h);
            cvy_enter(t->args, CVY_MULTIPLYING);
            list_lines(t, &planes, &taps);
            sweep_rows(t, y, t->residual.data ? t->residual.data + residual : NULL, rows);
        }
    }
}

static void convolve_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                          float *scratch)
{
    const cvy_problem *p = &whole->problem;
    const cvy_depthwise_plan *plan = whole->state;
    const cvy_depthwise_layout *layout = &plan->layout;
    tile_state t;
    t.p = p;
    t.plan = plan;
    t.args = args;
    t.out = *tile;
    t.in = cvy_slide_inputs(p, tile);
    t.lines = (cvy_slide_line *)scratch;
    find_inputs(&t, scratch);
    t.y = layout->stage_y ? cvy_packed_patch(scratch + layout->y_at, tile, CVY_LANES_CHANNELS,
                                             cvy_round_up(tile->channels.count, VEC_LANES))
                          : cvy_patch_within(args->y, &p->y, tile);
    t.residual = cvy_patch_or_none(layout->stage_y ? NULL : args->residual, &p->residual, tile);
    begin_slide(&t, scratch);
    sweep_tile(&t);
    if (layout->stage_y)
        cvy_store_box(p, args, tile, &t.y, layout->fuses_epilogue);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_channels) = {VEC_LANES, CVY_SLIDE_OUTPUTS,
                                                                   convolve_tile, false};
