/* Pooling one window at a time, with no scratch: for global pooling, and for any window at all. */
#include <math.h>

#include "cpu/pool/pool.h"
#include "cpu/simd/typed.h"
#include "cpu/window/transfer.h"

/* Sums are nested, so that their error stays small in a window of millions. */
enum { GROUP_TAPS = 8, BLOCK_TERMS = 1024, SHORT_ROW_TAPS = 256 };

/* The inputs of one output: `count` on each axis, `step` elements apart, from `start`. */
typedef struct {
    const void *x;
    convoy_dtype dtype;
    int64_t start, count[CVY_AXES], step[CVY_AXES];
    int64_t channels, channel_step;
} window;

CVY_INLINE vec join(bool maximum, vec a, vec b)
{
    return maximum ? vec_max(a, b) : a + b;
}

CVY_INLINE vec nothing(bool maximum)
{
    return vec_splat(maximum ? -INFINITY : 0);
}

/* Joins `from` into `to`, and empties it. */
CVY_INLINE void carry(bool maximum, float *to, float *from, int64_t channels)
{
    for (int64_t c = 0; c < channels; c += VEC_LANES) {
        vec_store(to + c, join(maximum, vec_load(to + c), vec_load(from + c)));
        vec_store(from + c, nothing(maximum));
    }
}

/* Joins a few pixels into sums, reading each from its first channel to its last. */
CVY_INLINE void join_pixels(const window *w, bool maximum, convoy_dtype dtype, int64_t start,
                            int taps, float *sums)
{
    const int64_t step = w->step[CVY_W];
    int64_t c = 0;
    for (; taps == GROUP_TAPS && c + VEC_LANES <= w->channels; c += VEC_LANES) {
        vec v[GROUP_TAPS];
        CVY_UNROLL
        for (int t = 0; t < GROUP_TAPS; t++)
            v[t] = vec_load_as(w->x, dtype, start + c + t * step, VEC_LANES);
        const vec before = vec_load(sums + c);
        vec_store(sums + c,
                  maximum
                      ? vec_max_of_3(vec_max_of_3(v[0], v[1], v[2]), vec_max_of_3(v[3], v[4], v[5]),
                                     vec_max_of_3(v[6], v[7], before))
                      : (v[0] + v[1] + v[2] + v[3]) + (v[4] + v[5] + v[6] + v[7]) + before);
    }
    for (; c < w->channels; c += VEC_LANES) {
        const int lanes = vec_count(w->channels - c);
        vec all = vec_load_as(w->x, dtype, start + c, lanes);
        for (int t = 1; t < taps; t++)
            all = join(maximum, all, vec_load_as(w->x, dtype, start + c + t * step, lanes));
        vec_store(sums + c, join(maximum, vec_load(sums + c), all));
    }
}

CVY_INLINE void pool_channels(const window *w, bool maximum, convoy_dtype dtype, float *results)
{
    _Alignas(CVY_LINE_BYTES) float sums[CVY_POOL_MAX_CHANNELS];
    for (int64_t c = 0; c < w->channels; c += VEC_LANES) {
        vec_store(results + c, nothing(maximum));
        vec_store(sums + c, nothing(maximum));
    }
    int64_t terms = 0;
    for (int64_t d = 0; d < w->count[CVY_D]; d++) {
        for (int64_t h = 0; h < w->count[CVY_H]; h++) {
            const int64_t row = w->start + d * w->step[CVY_D] + h * w->step[CVY_H];
            for (int64_t i = 0; i < w->count[CVY_W]; i += GROUP_TAPS) {
                join_pixels(w, maximum, dtype, row + i * w->step[CVY_W],
                            (int)cvy_min(GROUP_TAPS, w->count[CVY_W] - i), sums);
                if (++terms % BLOCK_TERMS == 0)
                    carry(maximum, results, sums, w->channels);
            }
        }
    }
    carry(maximum, results, sums, w->channels);
}

/* Up to a vector of a row's taps, and the reduction's neutral value after them. */
CVY_INLINE vec load_taps(const window *w, bool maximum, convoy_dtype dtype, int64_t at, int lanes)
{
    vec v = nothing(maximum);
    if (w->step[CVY_W] != 1) {
        for (int lane = 0; lane < lanes; lane++)
            v[lane] = cvy_load(w->x, dtype, at + lane * w->step[CVY_W]);
        return v;
    }
    const vec taps = vec_load_as(w->x, dtype, at, lanes);
    return maximum ? vec_select(vec_below(vec_lane_numbers(), lanes), taps, v) : taps;
}

/* Taps of one row, folded into a vector. */
CVY_INLINE vec join_row(const window *w, bool maximum, convoy_dtype dtype, int64_t at, int64_t taps)
{
    vec a = nothing(maximum), b = a;
    int64_t i = 0;
    for (; w->step[CVY_W] == 1 && i + 2 * VEC_LANES <= taps; i += 2 * VEC_LANES) {
        a = join(maximum, a, vec_load_as(w->x, dtype, at + i, VEC_LANES));
        b = join(maximum, b, vec_load_as(w->x, dtype, at + i + VEC_LANES, VEC_LANES));
    }
    for (; i < taps; i += VEC_LANES)
        a = join(maximum, a,
                 load_taps(w, maximum, dtype, at + i * w->step[CVY_W], vec_count(taps - i)));
    return join(maximum, a, b);
}

CVY_INLINE vec join_window(const window *w, bool maximum, convoy_dtype dtype, int64_t start)
{
    const int64_t block = BLOCK_TERMS * VEC_LANES;
    if (w->count[CVY_D] * w->count[CVY_H] == 1 && w->count[CVY_W] <= block)
        return join_row(w, maximum, dtype, start, w->count[CVY_W]);
    vec all = nothing(maximum), sum = all;
    int64_t terms = 0;
    for (int64_t d = 0; d < w->count[CVY_D]; d++) {
        for (int64_t h = 0; h < w->count[CVY_H]; h++) {
            const int64_t row = start + d * w->step[CVY_D] + h * w->step[CVY_H];
            for (int64_t i = 0; i < w->count[CVY_W]; i += block) {
                sum = join(maximum, sum,
                           join_row(w, maximum, dtype, row + i * w->step[CVY_W],
                                    cvy_min(block, w->count[CVY_W] - i)));
                if (++terms % BLOCK_TERMS == 0) {
                    all = join(maximum, all, sum);
                    sum = nothing(maximum);
                }
            }
        }
    }
    return join(maximum, all, sum);
}

/* Each channel gives a vector, and halving pairs of those leaves a lane for each channel. */
CVY_INLINE vec join_lanes(bool maximum, vec v[VEC_LANES])
{
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES - 1; i++) {
        const vec a = v[2 * i % VEC_LANES], b = v[(2 * i + 1) % VEC_LANES];
        v[i] = join(maximum, vec_even(a, b), vec_odd(a, b));
    }
    return v[VEC_LANES - 2];
}

/* One contiguous row in each channel, too short to pay for a loop of its own. */
CVY_INLINE void pool_short_rows(convoy_dtype dtype, const window *given, bool maximum,
                                float *results)
{
    window w = *given;
    w.step[CVY_W] = 1;
    const int64_t whole = w.count[CVY_W] & -VEC_LANES;
    const int rest = (int)(w.count[CVY_W] & (VEC_LANES - 1));
    for (int64_t c = 0; c < w.channels; c += VEC_LANES) {
        vec v[VEC_LANES];
        int64_t start[VEC_LANES];
        CVY_UNROLL
        for (int i = 0; i < VEC_LANES; i++) {
            start[i] = w.start + cvy_min(c + i, w.channels - 1) * w.channel_step;
            v[i] = load_taps(&w, maximum, dtype, start[i] + whole, rest);
        }
        for (int64_t tap = 0; tap < whole; tap += VEC_LANES) {
            CVY_UNROLL
            for (int i = 0; i < VEC_LANES; i++)
                v[i] = join(maximum, v[i], vec_load_as(w.x, dtype, start[i] + tap, VEC_LANES));
        }
        vec_store(results + c, join_lanes(maximum, v));
    }
}

CVY_INLINE void pool_rows(const window *given, bool maximum, convoy_dtype dtype, float *results)
{
    const window w = *given;
    for (int64_t c = 0; c < w.channels; c += VEC_LANES) {
        vec v[VEC_LANES];
        for (int i = 0; i < VEC_LANES; i++)
            v[i] = c + i < w.channels
                       ? join_window(&w, maximum, dtype, w.start + (c + i) * w.channel_step)
                       : nothing(maximum);
        vec_store(results + c, join_lanes(maximum, v));
    }
}

CVY_INLINE void pool_as(const window *w, cvy_lanes lanes, bool maximum, float *results)
{
    if (lanes == CVY_LANES_CHANNELS && w->dtype == CONVOY_F32)
        pool_channels(w, maximum, CONVOY_F32, results);
    else if (lanes == CVY_LANES_CHANNELS)
        pool_channels(w, maximum, w->dtype, results);
    else if (w->count[CVY_D] * w->count[CVY_H] == 1 && w->step[CVY_W] == 1 &&
             w->count[CVY_W] <= SHORT_ROW_TAPS)
        CVY_WITH_TYPE(w->dtype, pool_short_rows, w, maximum, results);
    else if (w->dtype == CONVOY_F32)
        pool_rows(w, maximum, CONVOY_F32, results);
    else
        pool_rows(w, maximum, w->dtype, results);
}

/* The channels of one output. */
static void pool_output(const cvy_pool_plan *plan, const cvy_args *args,
                        const cvy_image_box *output)
{
    const cvy_problem *p = &plan->problem;
    window w = {.x = args->x,
                .dtype = p->dtype,
                .start = output->image * p->x.image + output->channels.first * p->x.channel,
                .channels = output->channels.count,
                .channel_step = p->x.channel};
    int64_t divisor = 1;
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_pool_taps taps = cvy_pool_taps_of(p, a, output->axis[a].first);
        w.count[a] = taps.count;
        w.start += taps.count > 0 ? taps.first_input * p->x.axis[a] : 0;
        w.step[a] = (taps.count > 1 ? p->dilation[a] : 1) * p->x.axis[a];
        divisor *= taps.divisor;
    }
    _Alignas(CVY_LINE_BYTES) float results[CVY_POOL_MAX_CHANNELS];
    if (p->op == CONVOY_OP_MAXPOOL) {
        pool_as(&w, plan->lanes, true, results);
    } else {
        pool_as(&w, plan->lanes, false, results);
        const float factor = cvy_pool_factor(divisor);
        for (int64_t c = 0; c < w.channels; c += VEC_LANES)
            vec_store(results + c, vec_load(results + c) * factor);
    }
    const cvy_patch patch = cvy_packed_patch(results, output, CVY_LANES_CHANNELS, w.channels);
    cvy_box_epilogue(p, args, output, &patch);
}

static void pool_tile(const cvy_plan *plan, const cvy_args *args, const cvy_image_box *tile,
                      float *scratch)
{
    (void)scratch;
    cvy_image_box output = *tile;
    for (int64_t d = 0; d < tile->axis[CVY_D].count; d++) {
        output.axis[CVY_D] = (cvy_span){tile->axis[CVY_D].first + d, 1};
        for (int64_t h = 0; h < tile->axis[CVY_H].count; h++) {
            output.axis[CVY_H] = (cvy_span){tile->axis[CVY_H].first + h, 1};
            for (int64_t w = 0; w < tile->axis[CVY_W].count; w++) {
                output.axis[CVY_W] = (cvy_span){tile->axis[CVY_W].first + w, 1};
                pool_output(plan->state, args, &output);
            }
        }
    }
}

const cvy_pool_kernel CVY_ISA_NAME(cvy_pool_direct) = {VEC_LANES, pool_tile, false};
