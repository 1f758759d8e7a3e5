/* Pooling one axis at a time: along D into a ring of rows, along H into padded lines, then along W.
 * A window of k x k x k costs 3 k loads, and all three passes are one kernel. */
#include "cpu/pool/patches.h"
#include "cpu/pool/reduce.h"
#include "cpu/simd/lanes.h"

/* One tile on its way through the passes. */
typedef struct {
    const cvy_pool_plan *plan;
    const cvy_problem *p;
    bool maximum, by_channel;
    cvy_image_box in, out;
    cvy_patch x, y;
    int64_t planes;  /* of pixels, that pass together */
    int64_t width;   /* floats of a pixel in the ring and the lines */
    cvy_span padded; /* the lines' pixels */
    int64_t lead;    /* how many of them come before the inputs */
    int64_t divisor; /* over D and H, that the factors were made for */
    float *ring, *lines, *phases, *factors;
    cvy_pool_reduction pass;
    cvy_stream streams[2];
    int64_t w_offsets[CVY_POOL_MAX_TAPS];
} tile_state;

static cvy_pool_reduction *begin_pass(tile_state *t, const int64_t *offsets, int64_t taps)
{
    cvy_pool_reduction *s = &t->pass;
    s->offsets = offsets;
    s->taps = taps;
    s->stride = 1;
    s->planes.count = t->planes;
    s->factors = NULL;
    s->factor_by_lane = false;
    s->factor_step = 0;
    s->bypasses = false;
    return s;
}

/* Makes a pass cover some rows of inputs, which is one row where lanes are channels. */
static void cover_rows(const tile_state *t, cvy_pool_reduction *s, cvy_reduce_loop rows,
                       int64_t from_pixel)
{
    const int64_t pixels = t->in.axis[CVY_W].count;
    s->rows = t->by_channel ? (cvy_reduce_loop){pixels, from_pixel, t->width} : rows;
    s->length = t->by_channel ? t->width : pixels;
}

static int64_t plane_of_lines(const tile_state *t)
{
    return t->out.axis[CVY_H].count * t->plan->line_pitch;
}

static int64_t ring_pitch(const tile_state *t)
{
    const int64_t floats = t->in.axis[CVY_W].count * t->width;
    return t->by_channel ? cvy_round_up(floats, VEC_LANES) : floats;
}

/* Rows count from the first of the tile's inputs. */
static int64_t ring_offset(const tile_state *t, int64_t row)
{
    return (t->by_channel ? (uint32_t)row % (uint32_t)t->plan->ring_rows : row) * ring_pitch(t);
}

static void reduce_depth(tile_state *t, const float *plane, int64_t taps, cvy_span rows)
{
    int64_t offsets[CVY_POOL_MAX_TAPS];
    for (int64_t i = 0; i < taps; i++)
        offsets[i] = i * t->p->dilation[CVY_D] * t->x.axis[CVY_D];
    const int64_t step = t->by_channel ? 1 : rows.count;
    for (int64_t row = rows.first; row < cvy_span_end(rows); row += step) {
        cvy_pool_reduction *s = begin_pass(t, offsets, taps);
        s->to = t->ring + ring_offset(t, row);
        s->from = plane + row * t->x.axis[CVY_H];
        cover_rows(t, s, (cvy_reduce_loop){step, t->x.axis[CVY_H], ring_pitch(t)},
                   t->x.axis[CVY_W]);
        cvy_reduce(s);
    }
}

/* From a plane of x, or from the ring where plane is NULL. */
static void reduce_height(tile_state *t, const float *plane, cvy_span taps, cvy_span rows)
{
    int64_t offsets[CVY_POOL_MAX_TAPS];
    for (int64_t i = 0; i < taps.count; i++) {
        const int64_t row = taps.first + i * t->p->dilation[CVY_H];
        offsets[i] = plane ? row * t->x.axis[CVY_H] : ring_offset(t, row);
    }
    cvy_pool_reduction *s = begin_pass(t, offsets, taps.count);
    s->to = t->lines + t->lead * t->width + (t->by_channel ? 0 : rows.first * t->plan->line_pitch);
    s->from = plane ? plane : t->ring;
    s->planes = (cvy_reduce_loop){t->planes, t->x.channel, plane_of_lines(t)};
    const int64_t pitch = t->p->stride[CVY_H] * (plane ? t->x.axis[CVY_H] : ring_pitch(t));
    cover_rows(t, s, (cvy_reduce_loop){rows.count, pitch, t->plan->line_pitch},
               plane ? t->x.axis[CVY_W] : t->width);
    cvy_reduce(s);
}

/* Floats of one stride phase of a line. */
static int64_t phase_pitch(const tile_state *t)
{
    return cvy_steps(t->plan->line_pitch, t->p->stride[CVY_W]);
}

/* Reads and writes whole vectors, where that is the faster. */
static void pick_phase(const float *line, int64_t stride, int64_t phase, int64_t pixels, float *to)
{
    if (stride > VEC_LANES / 2) {
        for (int64_t i = 0; i < pixels; i++)
            to[i] = line[i * stride + phase];
        return;
    }
    const ivec source = vec_lane_numbers() * (int)stride + (int)phase;
    const ivec index = source & (VEC_LANES - 1);
    vec_mask earlier[VEC_LANES / 2];
    for (int v = 0; v < stride; v++)
        earlier[v] = vec_below(source, v * VEC_LANES);
    for (int64_t i = 0; i < pixels; i += VEC_LANES) {
        vec picked = vec_zero();
        for (int v = 0; v < stride; v++, line += VEC_LANES)
            picked = vec_select(earlier[v], picked, vec_permute(vec_load(line), index));
        vec_store(to + i, picked);
    }
}

/* Sorts the pixels of each line by their position modulo the stride. */
static void split_phases(const tile_state *t, cvy_span rows)
{
    const int64_t stride = t->p->stride[CVY_W], pitch = phase_pitch(t);
    const int64_t pixels = cvy_steps(t->padded.count, stride);
    for (int64_t row = rows.first; row < cvy_span_end(rows); row++) {
        const float *line = t->lines + row * t->plan->line_pitch;
        float *phases = t->phases + row * t->plan->line_pitch;
        for (int64_t phase = 0; phase < stride; phase++)
            pick_phase(line, stride, phase, pixels, phases + phase * pitch);
    }
}

/* Rows count from the first of the tile, whose plane of y starts at `to`. */
static void reduce_width(tile_state *t, float *to, cvy_span rows, int64_t divisor)
{
    const int64_t stride = t->p->stride[CVY_W], pixels = t->out.axis[CVY_W].count;
    if (!t->maximum && divisor != t->divisor)
        cvy_make_factors(t->p, t->out.axis[CVY_W], divisor, t->factors);
    t->divisor = divisor;
    cvy_pool_reduction *s = begin_pass(t, t->w_offsets, t->p->kernel[CVY_W]);
    s->to = to + rows.first * t->y.axis[CVY_H];
    s->factors = t->maximum ? NULL : t->factors;
    if (t->by_channel) {
        s->from = t->lines;
        s->length = t->width;
        s->rows = (cvy_reduce_loop){pixels, stride * t->width, t->y.axis[CVY_W]};
        s->factor_step = 1;
        s->bypasses = t->plan->bypasses;
    } else {
        if (t->plan->splits)
            split_phases(t, rows);
        s->from = (t->plan->splits ? t->phases : t->lines) + rows.first * t->plan->line_pitch;
        s->length = pixels;
        s->stride = t->plan->splits ? 1 : stride;
        s->rows = (cvy_reduce_loop){rows.count, t->plan->line_pitch, t->y.axis[CVY_H]};
        s->planes = (cvy_reduce_loop){t->planes, plane_of_lines(t), t->y.channel};
        s->factor_by_lane = true;
    }
    cvy_reduce(s);
}

static cvy_stream stream_of(const float *first, int64_t floats)
{
    return (cvy_stream){(const char *)first, (const char *)(first + floats)};
}

/* Aims at the inputs that the step after this one adds, and at its outputs. That step is the next
 * row of channels or the next plane of pixels. */
static void aim_streams(tile_state *t, const float *newest, const float *to)
{
    const cvy_problem *p = t->p;
    const int a = t->by_channel ? CVY_H : CVY_D, inner = a + 1;
    t->streams[0] =
        stream_of(newest + p->stride[a] * t->x.axis[a], t->in.axis[inner].count * t->x.axis[inner]);
    if (!t->plan->bypasses)
        t->streams[1] = stream_of(to + t->y.axis[a], t->out.axis[inner].count * t->y.axis[inner]);
}

static void pool_plane(tile_state *t, int64_t channel, int64_t depth)
{
    const cvy_problem *p = t->p;
    const cvy_pool_taps planes = cvy_pool_taps_of(p, CVY_D, t->out.axis[CVY_D].first + depth);
    const float *plane = t->x.data;
    if (planes.count > 0)
        plane += channel * t->x.channel +
                 (planes.first_input - t->in.axis[CVY_D].first) * t->x.axis[CVY_D];
    float *to = t->y.data + channel * t->y.channel + depth * t->y.axis[CVY_D];
    const cvy_span outputs = t->out.axis[CVY_H];
    int64_t ready = 0;              /* rows before this one have been in the ring */
    int64_t lined = 0, divisor = 0; /* rows from this one on share a divisor, and wait as lines */
    for (cvy_span rows = {0, 0}; rows.first < outputs.count; rows.first += rows.count) {
        const cvy_pool_taps h = cvy_pool_taps_of(p, CVY_H, outputs.first + rows.first);
        const cvy_span taps = {h.first_input - t->in.axis[CVY_H].first, planes.count ? h.count : 0};
        rows.count =
            t->by_channel ? 1 : cvy_pool_like_outputs(p, CVY_H, h, outputs.count - rows.first);
        const int64_t end = taps.first + (rows.count - 1) * p->stride[CVY_H] +
                            (taps.count - 1) * p->dilation[CVY_H] + 1;
        float *row = to + rows.first * t->y.axis[CVY_H];
        if (t->plan->prefetch && taps.count > 0 && (t->by_channel || rows.first == 0))
            aim_streams(t,
                        plane + (planes.count - 1) * p->dilation[CVY_D] * t->x.axis[CVY_D] +
                            (t->by_channel ? (end - 1) * t->x.axis[CVY_H] : 0),
                        row);
        if (planes.count > 1 && taps.count > 0) {
            ready = cvy_max(ready, end - t->plan->ring_rows);
            reduce_depth(t, plane, planes.count, (cvy_span){ready, end - ready});
            ready = cvy_max(ready, end);
        }
        reduce_height(t, planes.count > 1 ? NULL : plane, taps, rows);
        if (rows.first > lined && !t->maximum && h.divisor != divisor) {
            reduce_width(t, to, (cvy_span){lined, rows.first - lined}, planes.divisor * divisor);
            lined = rows.first;
        }
        divisor = h.divisor;
        if (t->by_channel || cvy_span_end(rows) == outputs.count) {
            reduce_width(t, to, (cvy_span){lined, cvy_span_end(rows) - lined},
                         planes.divisor * divisor);
            lined = cvy_span_end(rows);
        }
    }
}

/* The passes along H never write a line's padding. */
static void prepare_lines(tile_state *t)
{
    const cvy_problem *p = t->p;
    const cvy_span inputs = t->in.axis[CVY_W];
    t->lead = cvy_clamp(inputs.first - t->padded.first, 0, t->padded.count);
    t->lines += -t->lead * t->width & (VEC_LANES - 1); /* aligns the inputs */
    const int64_t after = t->lead + inputs.count;
    for (int64_t row = 0; row < (t->by_channel ? 1 : t->plan->planes * t->out.axis[CVY_H].count);
         row++) {
        float *line = t->lines + row * t->plan->line_pitch;
        cvy_fill_neutral(line, t->lead * t->width, t->maximum);
        cvy_fill_neutral(line + after * t->width, (t->padded.count - after) * t->width, t->maximum);
    }
    const int64_t stride = t->plan->splits ? p->stride[CVY_W] : 1;
    for (int64_t i = 0; i < p->kernel[CVY_W]; i++) {
        const int64_t pixel = i * p->dilation[CVY_W];
        const int64_t whole = cvy_steps(pixel + 1, stride) - 1;
        t->w_offsets[i] = whole * t->width + (pixel - whole * stride) * phase_pitch(t);
    }
}

static void pool_tile(const cvy_plan *whole, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    const cvy_pool_plan *plan = whole->state;
    const cvy_problem *p = &plan->problem;
    const cvy_pool_patches patches = cvy_pool_begin(plan, args, tile, scratch);
    tile_state t;
    t.plan = plan;
    t.p = p;
    t.maximum = p->op == CONVOY_OP_MAXPOOL;
    t.by_channel = plan->lanes == CVY_LANES_CHANNELS;
    t.in = patches.in;
    t.out = *tile;
    t.x = patches.x;
    t.y = patches.y;
    t.width = t.by_channel ? tile->channels.count : 1;
    t.padded = cvy_window_span(p, CVY_W, tile->axis[CVY_W]);
    t.divisor = -1;
    t.ring = scratch + plan->ring_at;
    t.lines = scratch + plan->lines_at;
    t.phases = scratch + plan->phases_at;
    t.factors = scratch + plan->factors_at;
    t.streams[0] = t.streams[1] = (cvy_stream){(const char *)scratch, (const char *)scratch};
    t.pass =
        (cvy_pool_reduction){.maximum = t.maximum, .streams = plan->prefetch ? t.streams : NULL};
    prepare_lines(&t);
    const int64_t channels = t.by_channel ? 1 : tile->channels.count;
    for (int64_t channel = 0; channel < channels; channel += t.planes) {
        t.planes = cvy_min(plan->planes, channels - channel);
        for (int64_t depth = 0; depth < tile->axis[CVY_D].count; depth++)
            pool_plane(&t, channel, depth);
    }
    if (plan->bypasses)
        vec_fence();
    if (plan->stage_y)
        cvy_box_epilogue(p, args, tile, &t.y);
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_separable) = {VEC_LANES, pool_tile, false};
