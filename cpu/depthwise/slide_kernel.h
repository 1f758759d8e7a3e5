/* The template of the sliding microkernel, which slide.h explains. A file defines SLIDE_LANES and
 * includes this to get the instances for those lanes. */
#ifndef CVY_CPU_DEPTHWISE_SLIDE_KERNEL_H
#define CVY_CPU_DEPTHWISE_SLIDE_KERNEL_H

#include "cpu/depthwise/slide_sums.h"

/* The usual epilogues go straight from the registers. The first three are for whole blocks. */
typedef enum {
    ADDS_BIAS,
    ADDS_AND_CLAMPS,
    SCALES_AND_CLAMPS,
    STORES_PART,
    ANY_EPILOGUE
} epilogue_kind;

/* Where the columns of one repeat go. */
typedef struct {
    epilogue_kind kind;
    float low, high;
    int64_t repeat;
    float *y;
    const float *scale, *bias;
    steps y_step;
} results;

CVY_INLINE epilogue_kind epilogue_of(const cvy_slide *s)
{
    if (s->residual || !cvy_act_clamps(s->activation.act) ||
        (s->lane_step && s->lanes < s->outputs * s->lane_step))
        return ANY_EPILOGUE;
    if (s->outputs < OUTPUTS)
        return STORES_PART;
    return s->scale                               ? SCALES_AND_CLAMPS
           : s->activation.act != CONVOY_ACT_NONE ? ADDS_AND_CLAMPS
                                                  : ADDS_BIAS;
}

CVY_INLINE vec channel_values(const float *values, int64_t lane, int lanes, float absent)
{
    if (!LIKELY(values))
        return vec_splat(absent);
    return PIXELS ? vec_splat(*values) : vec_load_as(values, CONVOY_F32, lane, lanes);
}

CVY_INLINE void store_sums(epilogue_kind kind, const cvy_slide *s, const results *to, int64_t lane,
                           const vec sums[OUTPUTS])
{
    const int outputs = kind == STORES_PART ? s->outputs : OUTPUTS;
    const int lanes = kind == STORES_PART ? vec_count(s->lanes - lane) : VEC_LANES;
    const vec scale = channel_values(to->scale, lane, lanes, 1);
    const vec bias = channel_values(to->bias, lane, lanes, 0);
    const vec low = vec_splat(to->low), high = vec_splat(to->high);
    const float *y = to->y + lane;
    CVY_OPAQUE(y);
    CVY_UNROLL
    for (int o = 0; o < OUTPUTS; o++) {
        if (o >= outputs)
            continue;
        const vec v = kind >= SCALES_AND_CLAMPS ? vec_fma(sums[o], scale, bias) : sums[o] + bias;
        vec_store_part((float *)step_to(&y, to->y_step, o),
                       kind == ADDS_BIAS ? v : vec_at_most(vec_at_least(v, low), high), lanes);
    }
}

CVY_INLINE void column_epilogue(const cvy_slide *s, bool whole, const results *to, int64_t lane,
                                const vec sums[OUTPUTS])
{
    if (whole && to->kind == ADDS_AND_CLAMPS) {
        store_sums(ADDS_AND_CLAMPS, s, to, lane, sums);
    } else if (whole && to->kind == ADDS_BIAS) {
        store_sums(ADDS_BIAS, s, to, lane, sums);
    } else if (whole && to->kind == SCALES_AND_CLAMPS) {
        store_sums(SCALES_AND_CLAMPS, s, to, lane, sums);
    } else if (to->kind != ANY_EPILOGUE) {
        store_sums(STORES_PART, s, to, lane, sums);
    } else {
        const int lanes = vec_count(s->lanes - lane);
        const float *residual = cvy_terms_from(s->residual, to->repeat * s->repeat.residual + lane);
        const cvy_vector_targets targets = {to->y + lane,     residual,   s->y_step,
                                            s->residual_step, s->outputs, s->lanes - lane,
                                            s->lane_step};
        vec spilled[OUTPUTS];
        CVY_UNROLL
        for (int o = 0; o < OUTPUTS; o++)
            spilled[o] = sums[o];
        cvy_vector_epilogue(spilled, channel_values(to->scale, lane, lanes, 1),
                            channel_values(to->bias, lane, lanes, 0), &targets, &s->activation);
    }
}

CVY_INLINE void prefetch_floats(const float *at, int floats)
{
    CVY_UNROLL
    for (int i = 0; i < floats; i += CVY_LINE_FLOATS)
        vec_prefetch_l2(at + i);
}

/* In a dense tensor the columns of a block take equal shares of one stretch of memory. */
CVY_INLINE void prefetch_column(slide_form f, const cvy_slide *s, const float *x, const float *y,
                                int64_t lane)
{
    const int share = OUTPUTS * f.stride * lane_pitch(f);
    x += s->x_ahead + lane * share;
    prefetch_floats(x, share * VEC_LANES);
    if (!PIXELS && f.stride == 2)
        prefetch_floats(x + s->repeat.x / 2, share * VEC_LANES);
    prefetch_floats(y + s->y_ahead + lane * OUTPUTS, OUTPUTS * VEC_LANES);
}

CVY_INLINE void slide_column(slide_form f, const cvy_slide *s, bool plain, operands at,
                             const results *to, int64_t lane)
{
    vec sums[OUTPUTS];
    at.lane = PIXELS ? lane * f.stride : lane & s->x_lane_mask;
    if (s->prefetches)
        prefetch_column(f, s, at.x, to->y, lane);
    at.x += at.lane;
    sum_column(f, s, plain, at, sums);
    column_epilogue(s, plain || lane + VEC_LANES <= s->lanes, to, lane, sums);
}

/* The columns that start in this span are whole, and their lines lack no more than a halo. */
CVY_INLINE cvy_span plain_columns(slide_form f, const cvy_slide *s)
{
    if (!f.single || s->lines == s->lines_end || (s->present[0] & core_of(f)) != core_of(f))
        return (cvy_span){0, 0};
    const int64_t first = cvy_steps(-s->lines->lane, lane_pitch(f));
    const int64_t end = cvy_steps(s->x_lanes - s->lines_end[-1].lane + 1, lane_pitch(f));
    return (cvy_span){first,
                      cvy_max(cvy_min(end - VEC_LANES, s->lanes - VEC_LANES + 1) - first, 0)};
}

CVY_INLINE void slide(slide_form f, const cvy_slide *s)
{
    /* Where outputs follow one another along the lanes, the first column is the only one. */
    const int64_t end = s->lane_step ? 1 : s->lanes;
    /* A partial column of pixels moves back over the one before it, unless y is read as well. */
    const int64_t last = PIXELS && !s->residual && end >= VEC_LANES ? end - VEC_LANES : end;
    const cvy_span plain = plain_columns(f, s);
    const int64_t plain_end = cvy_min(cvy_span_end(plain), end);
    operands at = {.x = s->x + (f.single ? s->runs->position * s->x_position : 0),
                   .x_step = steps_of(s->x_step),
                   .w_step = s->w_step,
                   .present = s->present[0]};
    const float *w = s->w + (f.single ? s->runs->w : 0);
    results to = {.kind = epilogue_of(s),
                  .low = s->activation.low,
                  .high = s->activation.high,
                  .y = s->y,
                  .scale = s->scale,
                  .bias = s->bias,
                  .y_step = steps_of(s->y_step)};
    for (; to.repeat < s->repeat.count; to.repeat++) {
        at.w = w;
        for (int64_t lane = 0; lane < end;) {
            const bool is_plain = f.single && lane >= plain.first && lane < plain_end;
            if (is_plain) {
                for (; lane < plain_end; lane += VEC_LANES, at.w += PIXELS ? 0 : s->w_column)
                    slide_column(f, s, true, at, &to, lane);
                continue;
            }
            slide_column(f, s, false, at, &to, cvy_min(lane, last));
            lane += VEC_LANES;
            at.w += PIXELS ? 0 : s->w_column;
        }
        at.x += s->repeat.x;
        to.y += s->repeat.y;
        w += s->repeat.w;
        to.scale = PIXELS && to.scale ? to.scale + s->repeat.channel : to.scale;
        to.bias = PIXELS && to.bias ? to.bias + s->repeat.channel : to.bias;
    }
}

static void slide_any(const cvy_slide *s)
{
    slide((slide_form){ANY_RUNS, 1, false}, s);
}

static void slide_3(const cvy_slide *s)
{
    slide((slide_form){3, 1, true}, s);
}

static void slide_4(const cvy_slide *s)
{
    slide((slide_form){4, 1, true}, s);
}

static void slide_5(const cvy_slide *s)
{
    slide((slide_form){5, 1, true}, s);
}

static void slide_7(const cvy_slide *s)
{
    slide((slide_form){7, 1, true}, s);
}

static void slide_3_by_2(const cvy_slide *s)
{
    slide((slide_form){3, 2, true}, s);
}

static void slide_5_by_2(const cvy_slide *s)
{
    slide((slide_form){5, 2, true}, s);
}

static void slide_7_by_2(const cvy_slide *s)
{
    slide((slide_form){7, 2, true}, s);
}

static cvy_slide_kernel choose_kernel(const cvy_slide *s)
{
    static const cvy_slide_kernel single_runs[2][CVY_SLIDE_TAPS + 1] = {
        {slide_any, slide_any, slide_any, slide_3, slide_4, slide_5, slide_any, slide_7},
        {[3] = slide_3_by_2, [5] = slide_5_by_2, [7] = slide_7_by_2}};
    const bool single = s->run_count == 1 && s->w_step == (PIXELS ? 1 : VEC_LANES);
    return single ? single_runs[s->run_stride - 1][s->runs[0].taps] : slide_any;
}

#endif
