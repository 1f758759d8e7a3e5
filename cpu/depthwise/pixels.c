/* Depthwise and narrow grouped tiles in vectors of pixels, sliding along H.
 *
 * Where x cannot be read as it lies, a group's planes are staged in a ring, as
 * [plane][channel][row][stride phase][pixel]. Each row of a phase starts on a vector and ends in
 * zeros, which also pad the start of the next. */
#include "cpu/depthwise/slide.h"
#include "cpu/io/io.h"
#include "cpu/window/transfer.h"

typedef struct {
    const cvy_problem *p;
    const cvy_depthwise_plan *plan;
    const cvy_args *args;
    cvy_image_box in, out;
    cvy_patch y, residual;
    float *ring;
    int64_t guard; /* zeros before the first row of a channel */
    int64_t phase_pitch, row_pitch, channel_pitch;
    int64_t *tap_offsets; /* along W */
    cvy_slide_run *runs;
    cvy_slide_line *lines;
    cvy_slide slide;
} tile_state;

static void lay_out_ring(tile_state *t)
{
    const cvy_problem *p = t->p;
    const int64_t stride = p->stride[CVY_W];
    const cvy_span padded = cvy_window_span(p, CVY_W, t->out.axis[CVY_W]), in = t->in.axis[CVY_W];
    const int64_t lead = cvy_clamp(in.first - padded.first, 0, padded.count);
    const int64_t before = cvy_steps(lead, stride);
    t->guard = cvy_round_up(before, VEC_LANES);
    t->phase_pitch = cvy_round_up(
        cvy_max(cvy_steps(in.count, stride) + before, cvy_steps(padded.count - lead, stride)),
        VEC_LANES);
    t->row_pitch = stride * t->phase_pitch;
    t->channel_pitch = t->guard + t->in.axis[CVY_H].count * t->row_pitch;
    for (int64_t i = 0; i < p->kernel[CVY_W]; i++) {
        const int64_t pixel = i * p->dilation[CVY_W] + before * stride - lead;
        const int64_t whole = cvy_steps(pixel + 1, stride) - 1;
        t->tap_offsets[i] = t->guard + (pixel - whole * stride) * t->phase_pitch + whole - before;
    }
}

static float *ring_plane(const tile_state *t, int64_t plane, int64_t c)
{
    const uint32_t slot = plane ? (uint32_t)plane % (uint32_t)t->plan->layout.ring_planes : 0;
    return t->ring + (slot * t->p->in_channels + c) * t->channel_pitch;
}

CVY_INLINE void copy_rows(const tile_state *t, convoy_dtype dtype, int stride, int64_t at,
                          float *to)
{
    const void *x = t->args->x;
    const int64_t pixels = t->in.axis[CVY_W].count, pitch = t->phase_pitch;
    const int64_t x_pitch = t->p->x.axis[CVY_H], whole = pixels / (stride * VEC_LANES) * VEC_LANES;
    const int low = vec_count(pixels - whole * stride);
    const int high = vec_count(pixels - whole * stride - VEC_LANES);
    for (int64_t rows = t->in.axis[CVY_H].count; rows > 0; rows--) {
        int64_t i = 0;
        for (; i < whole; i += VEC_LANES) {
            const vec a = vec_load_as(x, dtype, at + i * stride, VEC_LANES);
            const vec b =
                stride == 2 ? vec_load_as(x, dtype, at + 2 * i + VEC_LANES, VEC_LANES) : a;
            vec_store(to + i, stride == 2 ? vec_even(a, b) : a);
            if (stride == 2)
                vec_store(to + pitch + i, vec_odd(a, b));
        }
        if (low) {
            const vec a = vec_load_as(x, dtype, at + i * stride, low);
            const vec b = stride == 2 && high ? vec_load_as(x, dtype, at + 2 * i + VEC_LANES, high)
                                              : vec_zero();
            vec_store(to + i, stride == 2 ? vec_even(a, b) : a);
            if (stride == 2)
                vec_store(to + pitch + i, vec_odd(a, b));
        }
        at += x_pitch;
        to += stride * pitch;
    }
}

/* Any stride, view and padding. */
static void gather_rows(const tile_state *t, int64_t start, int64_t plane, float *to)
{
    const cvy_problem *p = t->p;
    const cvy_span rows = t->in.axis[CVY_H], pixels = t->in.axis[CVY_W];
    cvy_load_job row = cvy_layer_loader(p);
    row.step = p->stride[CVY_W];
    row.channels = 1;
    row.to_pitch = (cvy_pitch){t->channel_pitch, 1};
    const int64_t d = cvy_pad_source(plane, p->in[CVY_D], p->pad_mode);
    for (int64_t i = 0; i < rows.count; i++) {
        const int64_t h = cvy_pad_source(rows.first + i, p->in[CVY_H], p->pad_mode);
        const int64_t offset = start + d * p->x.axis[CVY_D] + h * p->x.axis[CVY_H];
        row.x =
            d < 0 || h < 0 ? NULL : (const char *)t->args->x + offset * cvy_element_bytes(p->dtype);
        for (int64_t phase = 0; phase < cvy_min(row.step, pixels.count); phase++) {
            row.first = pixels.first + phase;
            row.pixels = cvy_steps(pixels.count - phase, row.step);
            row.to = to + i * t->row_pitch + phase * t->phase_pitch;
            cvy_load_row(&row);
        }
    }
}

static void stage_plane(const tile_state *t, int64_t channel, int64_t plane, float *to)
{
    const cvy_problem *p = t->p;
    const int64_t start = t->in.image * p->x.image + channel * p->x.channel;
    const int64_t at = start + plane * p->x.axis[CVY_D] +
                       t->in.axis[CVY_H].first * p->x.axis[CVY_H] +
                       t->in.axis[CVY_W].first * p->x.axis[CVY_W];
    const int64_t stride = p->stride[CVY_W];
    if (p->x.axis[CVY_W] != 1 || p->pad_mode != CONVOY_PAD_ZEROS || stride > 2)
        gather_rows(t, start, plane, to);
    else if (p->dtype == CONVOY_F32 && stride == 1)
        copy_rows(t, CONVOY_F32, 1, at, to);
    else if (p->dtype == CONVOY_F32)
        copy_rows(t, CONVOY_F32, 2, at, to);
    else if (stride == 1)
        copy_rows(t, p->dtype, 1, at, to);
    else
        copy_rows(t, p->dtype, 2, at, to);
}

/* Staging never writes the zeros, so they are written once for a tile. */
static void clear_ring(const tile_state *t)
{
    const int64_t planes = cvy_min(t->plan->layout.ring_planes, t->in.axis[CVY_D].count);
    const int64_t stride = t->p->stride[CVY_W], rows = t->in.axis[CVY_H].count * stride;
    const int64_t filled = (cvy_steps(t->in.axis[CVY_W].count + 1, stride) - 1) & -VEC_LANES;
    float *to = t->ring;
    for (int64_t plane = 0; plane < planes * t->p->in_channels; plane++) {
        vec_store(to, vec_zero()); /* idle lanes of the plane before reach here, staged or not */
        for (int64_t i = VEC_LANES; i < t->guard; i += VEC_LANES)
            vec_store(to + i, vec_in_register(vec_zero()));
        to += t->guard;
        for (int64_t row = 0; row < rows; row++, to += t->phase_pitch)
            for (int64_t i = filled; i < t->phase_pitch; i += VEC_LANES)
                vec_store(to + i, vec_in_register(vec_zero()));
    }
    vec_store(to, vec_zero());
}

/* Plane `depth` of the tile's inputs and channel c of a group, from the start of either. */
static int64_t plane_offset(const tile_state *t, int64_t depth, int64_t c)
{
    if (t->plan->layout.stage_x)
        return ring_plane(t, depth, c) - t->ring;
    return c * t->p->x.channel + depth * t->p->x.axis[CVY_D];
}

static cvy_slide_line *list_taps(const tile_state *t, int64_t x, int64_t w, cvy_slide_line *line)
{
    const cvy_problem *p = t->p;
    if (t->plan->layout.along_row) {
        const cvy_slide_taps h = cvy_slide_taps_of(&t->plan->axis[CVY_H], 0, t->in.axis[CVY_H]);
        for (int64_t i = 0; i < h.count; i++)
            *line++ =
                (cvy_slide_line){x + (h.input + i * h.input_step) * t->row_pitch, w + h.tap + i, 0};
        return line;
    }
    for (int64_t i = 0; i < p->kernel[CVY_W]; i++)
        *line++ = (cvy_slide_line){x + t->tap_offsets[i], w + i * p->kernel[CVY_H],
                                   t->plan->layout.stage_x ? 0 : t->tap_offsets[i]};
    return line;
}

static void list_lines(tile_state *t, const cvy_slide_taps *d)
{
    const int64_t *kernel = t->p->kernel;
    cvy_slide_line *line = t->lines;
    for (int64_t c = 0; c < t->p->in_channels; c++)
        for (int64_t i = 0; i < d->count; i++)
            line =
                list_taps(t, plane_offset(t, d->input + i * d->input_step, c),
                          (c * kernel[CVY_D] + d->tap + i) * kernel[CVY_H] * kernel[CVY_W], line);
    t->slide.lines_end = line;
}

static void sweep_row(tile_state *t, const cvy_slide_range *range)
{
    const int64_t pixels = t->out.axis[CVY_W].count;
    cvy_slide *s = &t->slide;
    s->x_step = s->y_step = s->residual_step = s->lane_step = VEC_LANES;
    s->repeat = range->repeat;
    for (int64_t i = 0; i < pixels; i += CVY_SLIDE_OUTPUTS * VEC_LANES) {
        s->lanes = pixels - i;
        s->outputs = (int)cvy_min(CVY_SLIDE_OUTPUTS, cvy_steps(s->lanes, VEC_LANES));
        for (int64_t r = 0; r < s->run_count && (i == 0 || s->outputs < CVY_SLIDE_OUTPUTS); r++)
            s->present[r] = (UINT64_C(1) << (s->outputs + s->runs[r].taps - 1)) - 1;
        s->x = range->x + i;
        s->y = range->y + i;
        s->residual = range->residual ? range->residual + i : NULL;
        s->kernel(s);
    }
}

/* One plane of some output channels, which are all in one group or each in its own. Those and the
 * depth count from the tile's first. */
static void sweep_planes(tile_state *t, const float *x, cvy_span channels, int64_t depth)
{
    const cvy_problem *p = t->p;
    const cvy_depthwise_layout *layout = &t->plan->layout;
    const int64_t k = t->out.channels.first + channels.first;
    const int64_t filter = layout->packing.slots * layout->packing.taps;
    const int64_t residual = channels.first * t->residual.channel + depth * t->residual.axis[CVY_D];
    t->slide.w = (const float *)t->args->packed + k * filter;
    if (layout->fuses_epilogue) {
        t->slide.scale = t->args->scale ? t->args->scale + k : NULL;
        t->slide.bias = t->args->bias ? t->args->bias + k : NULL;
    }
    const cvy_slide_range range = {
        .outputs = t->out.axis[CVY_H].count,
        .start = cvy_window_span(p, CVY_H, t->out.axis[CVY_H]).first - t->in.axis[CVY_H].first,
        .stride = p->stride[CVY_H],
        .size = t->in.axis[CVY_H].count,
        .spacing = layout->spacing,
        .x = x,
        .y = t->y.data + channels.first * t->y.channel + depth * t->y.axis[CVY_D],
        .residual = t->residual.data ? t->residual.data + residual : NULL,
        .y_pitch = t->y.axis[CVY_H],
        .residual_pitch = t->residual.axis[CVY_H],
        .repeat = {.count = channels.count,
                   .x = p->out_channels > 1 ? 0 : p->in_channels * p->x.channel,
                   .w = filter,
                   .y = t->y.channel,
                   .residual = t->residual.channel,
                   .channel = 1}};
    const int64_t rows = 2 * CVY_SLIDE_OUTPUTS;
    if (t->slide.lines_end > t->lines)
        t->slide.x_ahead = t->slide.lines_end[-1].x + rows * p->stride[CVY_H] * p->x.axis[CVY_H];
    t->slide.y_ahead = rows * t->y.axis[CVY_H];
    if (layout->along_row)
        sweep_row(t, &range);
    else
        cvy_slide_over(&t->slide, &range);
}

/* Stages the planes that these taps reach. Those before *ready have been in the ring. */
static void fill_ring(const tile_state *t, int64_t group, const cvy_slide_taps *d, int64_t *ready)
{
    const int64_t inputs = t->p->in_channels;
    const int64_t end = d->count ? d->input + (d->count - 1) * d->input_step + 1 : 0;
    cvy_enter(t->args, CVY_STAGING);
    int64_t plane = cvy_max(*ready, end - t->plan->layout.ring_planes);
    for (; plane < end; plane++)
        for (int64_t c = 0; c < inputs; c++)
            stage_plane(t, group * inputs + c, t->in.axis[CVY_D].first + plane,
                        ring_plane(t, plane, c) + t->guard);
    *ready = plane;
}

static void convolve_channels(tile_state *t, cvy_span channels)
{
    const cvy_problem *p = t->p;
    const bool staged = t->plan->layout.stage_x;
    const int64_t group = cvy_steps(t->out.channels.first + channels.first, p->out_channels);
    const int64_t depths = t->out.axis[CVY_D].count;
    t->in.channels.first = group * p->in_channels;
    const float *x = staged ? t->ring : cvy_patch_within(t->args->x, &p->x, &t->in).data;
    int64_t ready = 0;
    for (int64_t depth = 0; depth < depths; depth++) {
        const cvy_slide_taps d = cvy_slide_taps_of(
            &t->plan->axis[CVY_D], t->out.axis[CVY_D].first + depth, t->in.axis[CVY_D]);
        if (staged)
            fill_ring(t, group, &d, &ready);
        cvy_enter(t->args, CVY_MULTIPLYING);
        if (depths > 1 || channels.first == 0)
            list_lines(t, &d);
        sweep_planes(t, x, channels, depth);
    }
}

/* Along a row, a run starts where its first tap lies in the ring, and its taps lie a column of the
 * filter apart. */
static void place_runs(tile_state *t)
{
    const cvy_depthwise_layout *layout = &t->plan->layout;
    cvy_slide *s = &t->slide;
    s->runs = t->plan->runs;
    s->run_count = t->plan->first_run[1];
    s->w_step = layout->run_step;
    if (layout->along_row) {
        const int64_t column = t->p->kernel[CVY_H];
        for (int64_t r = 0; r < s->run_count; r++)
            t->runs[r] = (cvy_slide_run){t->tap_offsets[s->runs[r].w], s->runs[r].w * column,
                                         s->runs[r].taps};
        s->runs = t->runs;
        s->w_step *= column;
    }
    s->kernel = cvy_slide_pixels_kernel(s);
}

static void find_inputs(tile_state *t)
{
    const cvy_problem *p = t->p;
    if (t->plan->layout.stage_x) {
        lay_out_ring(t);
        clear_ring(t);
        t->slide.x_position = t->plan->layout.along_row ? 1 : t->row_pitch;
        return;
    }
    const cvy_span padded = cvy_window_span(p, CVY_W, t->out.axis[CVY_W]);
    for (int64_t i = 0; i < p->kernel[CVY_W]; i++)
        t->tap_offsets[i] = padded.first - t->in.axis[CVY_W].first + i * p->dilation[CVY_W];
    t->slide.x_position = p->x.axis[CVY_H];
    t->slide.x_lanes = t->in.axis[CVY_W].count;
}

/* Small planes share a call of the kernel, as do the outputs of one group. */
static int64_t channels_together(const tile_state *t)
{
    const int64_t floats = 2048;
    if (t->plan->layout.stage_x || t->p->out_channels > 1)
        return t->p->out_channels;
    const int64_t plane = t->in.axis[CVY_H].count * t->in.axis[CVY_W].count * t->p->in_channels;
    return floats / (plane + 1) + 1;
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
    t.ring = scratch + layout->x_at;
    t.y = layout->stage_y ? cvy_packed_patch(scratch + layout->y_at, tile, CVY_LANES_PIXELS, 1)
                          : cvy_patch_within(args->y, &p->y, tile);
    t.residual = cvy_patch_or_none(layout->stage_y ? NULL : args->residual, &p->residual, tile);
    t.tap_offsets = (int64_t *)(scratch + layout->offsets_at);
    t.runs = (cvy_slide_run *)(scratch + layout->runs_at);
    cvy_slide_begin(&t.slide, p, layout, scratch);
    t.slide.lines = t.lines;
    t.slide.lanes = tile->axis[CVY_W].count;
    find_inputs(&t);
    place_runs(&t);
    const int64_t together = channels_together(&t);
    for (int64_t k = 0; k < tile->channels.count; k += together)
        convolve_channels(&t, (cvy_span){k, cvy_min(together, tile->channels.count - k)});
    if (layout->stage_y)
        cvy_store_box(p, args, tile, &t.y, layout->fuses_epilogue);
}

const cvy_depthwise_kernel CVY_ISA_NAME(cvy_depthwise_pixels) = {VEC_LANES, CVY_SLIDE_OUTPUTS,
                                                                 convolve_tile, false};
