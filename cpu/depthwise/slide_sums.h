/* The sums of one column of the sliding microkernel. Part of the template in slide_kernel.h. */
#ifndef CVY_CPU_DEPTHWISE_SLIDE_SUMS_H
#define CVY_CPU_DEPTHWISE_SLIDE_SUMS_H

#include "cpu/depthwise/slide.h"

enum { OUTPUTS = CVY_SLIDE_OUTPUTS, ANY_RUNS = 0 };

#define PIXELS (SLIDE_LANES == CVY_LANES_PIXELS)
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

/* The constants of one instance. Where it has a single run, that run's weights are neighbours. */
typedef struct {
    int taps, stride; /* taps may be ANY_RUNS */
    bool single;
} slide_form;

/* How much of a line may be missing: the usual padding at its ends, any inputs, or lanes too. */
typedef enum { LACKS_HALO, LACKS_INPUTS, LACKS_LANES } slide_lack;

/* One, two and three times a step, in bytes: they reach three vectors for each addition. */
typedef struct {
    int64_t one, two, three;
} steps;

CVY_INLINE steps steps_of(int64_t floats)
{
    const int64_t bytes = floats * (int64_t)sizeof(float);
    steps s = {bytes, 2 * bytes, 3 * bytes};
    CVY_OPAQUE(s.one);
    CVY_OPAQUE(s.two);
    CVY_OPAQUE(s.three);
    return s;
}

/* For i = 0, 1, 2 and so on, in turn. */
CVY_INLINE const float *step_to(const float **base, steps s, int i)
{
    if (i > 0 && i % 3 == 0) {
        *base = (const float *)((const char *)*base + s.three);
        CVY_OPAQUE(*base);
    }
    return (const float *)((const char *)*base + (i % 3 == 0 ? 0 : i % 3 == 1 ? s.one : s.two));
}

CVY_INLINE int inputs_of(slide_form f)
{
    return (OUTPUTS - 1) * f.stride + f.taps;
}

/* The inputs that the usual padding leaves. */
CVY_INLINE uint64_t core_of(slide_form f)
{
    return ((UINT64_C(1) << (inputs_of(f) - f.taps / 2 * 2)) - 1) << f.taps / 2;
}

/* Floats of x from one lane to the next. */
CVY_INLINE int lane_pitch(slide_form f)
{
    return PIXELS ? f.stride : 1;
}

/* What a run or a line works on. */
typedef struct {
    const float *x, *w;
    steps x_step;
    int64_t w_step;
    uint64_t present;
    int64_t lane;      /* of x */
    vec_mask lanes[2]; /* for LACKS_LANES */
} operands;

CVY_INLINE vec load_input(slide_form f, slide_lack lack, const operands *line, const float *x)
{
    const vec low = lack == LACKS_LANES ? vec_load_masked(x, line->lanes[0]) : vec_load(x);
    if (lane_pitch(f) == 1)
        return vec_in_register(low);
    x += VEC_LANES;
    return vec_even_mixed(low,
                          lack == LACKS_LANES ? vec_load_masked(x, line->lanes[1]) : vec_load(x));
}

CVY_INLINE void add_input(slide_form f, int i, vec input, const vec weights[CVY_SLIDE_TAPS],
                          vec sums[OUTPUTS])
{
    CVY_UNROLL
    for (int t = 0; t < f.taps; t++) {
        const int o = (i - t) / f.stride;
        if (i >= t && (i - t) % f.stride == 0 && o < OUTPUTS)
            sums[o] = vec_accumulate(sums[o], input, weights[t]);
    }
}

CVY_INLINE void slide_line(slide_form f, slide_lack lack, operands at, const cvy_slide_line *line,
                           vec sums[OUTPUTS])
{
    const float *x = at.x + line->x, *w = at.w + line->w;
    vec weights[CVY_SLIDE_TAPS];
    CVY_OPAQUE(x);
    CVY_UNROLL
    for (int t = 0; t < f.taps; t++) {
        weights[t] = PIXELS ? vec_splat(*w) : vec_load(w);
        w += !f.single ? at.w_step : PIXELS ? 1 : VEC_LANES;
        if (!f.single)
            CVY_OPAQUE(w);
    }
    __asm__ volatile("" : "+r"(at.present)); /* or each of its bits gets a register */
    CVY_UNROLL
    for (int first = 0; first < inputs_of(f); first += 3) {
        CVY_UNROLL
        for (int i = first; i < first + 3; i++) {
            const bool certain = lack == LACKS_HALO && (core_of(f) >> i & 1);
            const float *input = step_to(&x, at.x_step, i);
            if (i < inputs_of(f) && (certain || LIKELY(at.present >> i & 1)))
                add_input(f, i, load_input(f, lack, &at, input), weights, sums);
        }
    }
}

CVY_INLINE bool lacks_lanes(slide_form f, const cvy_slide *s, int64_t lane)
{
    return (PIXELS && lane < 0) || lane + lane_pitch(f) * VEC_LANES > s->x_lanes;
}

/* `plain` promises that no line lacks more than its halo. */
CVY_INLINE void slide_run(slide_form f, const cvy_slide *s, bool plain, operands at,
                          vec sums[OUTPUTS])
{
    const bool backward = !PIXELS && VEC_LANES < CVY_LINE_FLOATS && at.lane & s->backward_lane;
    const int64_t step = backward ? -1 : 1;
    const cvy_slide_line *line = backward ? s->lines_end - 1 : s->lines;
    const cvy_slide_line *end = backward ? s->lines - 1 : s->lines_end;
    const bool has_core = (at.present & core_of(f)) == core_of(f);
    if (plain || (!PIXELS && has_core && !lacks_lanes(f, s, at.lane))) {
        for (; line != end; line += step)
            slide_line(f, LACKS_HALO, at, line, sums);
        return;
    }
    for (; line != end; line += step) {
        const int64_t lane = at.lane + (PIXELS ? line->lane : 0);
        if (lacks_lanes(f, s, lane)) {
            at.lanes[0] = vec_lanes_inside(lane, s->x_lanes);
            at.lanes[1] = vec_lanes_inside(lane + VEC_LANES, s->x_lanes);
            slide_line(f, LACKS_LANES, at, line, sums);
        } else if (PIXELS && has_core) {
            slide_line(f, LACKS_HALO, at, line, sums);
        } else {
            slide_line(f, LACKS_INPUTS, at, line, sums);
        }
    }
}

CVY_INLINE void slide_runs(const cvy_slide *s, operands column, vec sums[OUTPUTS])
{
    _Static_assert(CVY_SLIDE_TAPS == 7, "a case for each length of run");
    for (int64_t r = 0; r < s->run_count; r++) {
        const cvy_slide_run *run = &s->runs[r];
        operands at = column;
        at.x += run->position * s->x_position;
        at.w += run->w;
        at.present = s->present[r];
        if (at.present == 0)
            continue;
        if (run->taps == 7)
            slide_run((slide_form){7, 1, false}, s, false, at, sums);
        else if (run->taps == 6)
            slide_run((slide_form){6, 1, false}, s, false, at, sums);
        else if (run->taps == 5)
            slide_run((slide_form){5, 1, false}, s, false, at, sums);
        else if (run->taps == 4)
            slide_run((slide_form){4, 1, false}, s, false, at, sums);
        else if (run->taps == 3)
            slide_run((slide_form){3, 1, false}, s, false, at, sums);
        else if (run->taps == 2)
            slide_run((slide_form){2, 1, false}, s, false, at, sums);
        else
            slide_run((slide_form){1, 1, false}, s, false, at, sums);
    }
}

CVY_INLINE void sum_column(slide_form f, const cvy_slide *s, bool plain, operands at,
                           vec sums[OUTPUTS])
{
    CVY_UNROLL
    for (int o = 0; o < OUTPUTS; o++)
        sums[o] = vec_zero();
    for (int64_t passes = PIXELS ? 1 : s->passes;; at.w += s->w_pass) {
        if (f.single)
            slide_run(f, s, plain, at, sums);
        else
            slide_runs(s, at, sums);
        if (LIKELY(--passes == 0))
            break;
        const ivec rotation = vec_load_index(s->rotation);
        CVY_UNROLL
        for (int o = 0; o < OUTPUTS; o++)
            sums[o] = vec_permute(sums[o], rotation);
    }
    CVY_UNROLL
    for (int o = 0; o < OUTPUTS; o++)
        sums[o] = lane_pitch(f) == 2 ? vec_unmix(sums[o]) : sums[o];
}

#endif
