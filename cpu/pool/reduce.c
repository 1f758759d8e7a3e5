/* Reduces rows four vectors at a time: neighbours in a long row, or one from each of four rows. */
#include "cpu/pool/reduce.h"

#include <math.h>

#include "cpu/simd/typed.h"

enum { BLOCK = 4, ANY_TAPS = 0 };

/* The constants of one instance: it stores `items` vectors at a time, `along` a row or not. */
typedef struct {
    convoy_dtype dtype;
    bool maximum, along;
    int stride, items, taps;
} form;

/* What stays the same throughout a reduction, in values that no store can change. */
typedef struct {
    const int64_t *offsets;
    int64_t taps, second, third; /* those two taps, from the first */
    int64_t from_row, to_row, factor_step;
    bool factor_by_lane, bypasses;
} constants;

CVY_INLINE vec load_lanes(form f, const void *p, int64_t index, int lanes)
{
    return vec_load_as(p, f.dtype, index, f.stride > 1 ? VEC_LANES : lanes);
}

CVY_INLINE vec join(form f, vec a, vec b, vec c)
{
    return f.maximum ? vec_max_of_3(a, b, c) : b + (a + c);
}

CVY_INLINE vec join_two(form f, vec a, vec b)
{
    return f.maximum ? vec_max_of_2(a, b) : a + b;
}

/* `from` is at the first tap. */
CVY_INLINE void reduce_taps(form f, const constants *s, const void *from, int lanes, vec all[BLOCK])
{
    const int count = f.items * f.stride;
    const void *at[BLOCK];
    CVY_UNROLL
    for (int v = 0; v < count; v++) {
        at[v] = cvy_element_at(from, f.dtype,
                               f.along ? v * VEC_LANES
                                       : v / f.stride * s->from_row + v % f.stride * VEC_LANES);
        all[v] = load_lanes(f, at[v], 0, lanes);
        if (f.taps == 2)
            all[v] = join_two(f, all[v], load_lanes(f, at[v], s->second, lanes));
        if (f.taps == 3)
            all[v] = join(f, load_lanes(f, at[v], s->second, lanes), all[v],
                          load_lanes(f, at[v], s->third, lanes));
    }
    if (f.taps != ANY_TAPS)
        return;
    int64_t t = 1;
    for (; t + 1 < s->taps; t += 2) {
        const int64_t a = s->offsets[t] - s->offsets[0], b = s->offsets[t + 1] - s->offsets[0];
        CVY_UNROLL
        for (int v = 0; v < count; v++)
            all[v] =
                join(f, load_lanes(f, at[v], a, lanes), all[v], load_lanes(f, at[v], b, lanes));
    }
    if (t < s->taps) {
        CVY_UNROLL
        for (int v = 0; v < count; v++)
            all[v] =
                join_two(f, all[v], load_lanes(f, at[v], s->offsets[t] - s->offsets[0], lanes));
    }
}

CVY_INLINE void store_block(form f, const constants *s, const vec all[BLOCK], const float *factors,
                            void *to, int lanes)
{
    const bool bypasses = s->bypasses && (uintptr_t)to % CVY_LINE_BYTES == 0;
    CVY_UNROLL
    for (int item = 0; item < f.items; item++) {
        const vec *part = all + item * f.stride;
        vec v = f.stride == 1   ? part[0]
                : f.stride == 2 ? vec_even(part[0], part[1])
                                : vec_even(vec_even(part[0], part[1]), vec_even(part[2], part[3]));
        if (!f.maximum && factors)
            v *= s->factor_by_lane ? vec_load(factors + (f.along ? item * VEC_LANES : 0))
                                   : vec_splat(factors[f.along ? 0 : item * s->factor_step]);
        if (f.dtype == CONVOY_F32 && f.along && f.items == BLOCK && bypasses)
            vec_store_past_caches((float *)to + item * VEC_LANES, v);
        else
            vec_store_part_as(cvy_element_at(to, f.dtype, item * (f.along ? VEC_LANES : s->to_row)),
                              f.dtype, v, lanes);
    }
}

CVY_INLINE void prefetch(cvy_stream *stream)
{
    CVY_UNROLL
    for (int line = 0; line < VEC_LANES / 8; line++) {
        if (stream->at < stream->end) {
            vec_prefetch_l2(stream->at);
            stream->at += CVY_LINE_BYTES;
        }
    }
}

/* The last block of a row, and the last of the rows, overlap the one before. */
CVY_INLINE void reduce_planes(form f, const cvy_pool_reduction *r, int lanes)
{
    const constants s = {r->offsets,
                         r->taps,
                         f.taps >= 2 ? r->offsets[1] - r->offsets[0] : 0,
                         f.taps == 3 ? r->offsets[2] - r->offsets[0] : 0,
                         r->rows.from,
                         r->rows.to,
                         r->factor_step,
                         r->factor_by_lane,
                         r->bypasses};
    const int64_t rows = f.along ? 1 : f.items, floats = (f.along ? f.items : 1) * lanes;
    const int64_t last = r->length - floats;
    cvy_stream *const streams = f.along ? r->streams : NULL;
    for (int64_t plane = 0; plane < r->planes.count; plane++) {
        for (int64_t next = 0; next < r->rows.count; next += rows) {
            const int64_t row = cvy_min(next, r->rows.count - rows);
            const void *from = cvy_element_at(
                r->from, f.dtype, plane * r->planes.from + row * s.from_row + s.offsets[0]);
            const float *factors = r->factors ? r->factors + row * s.factor_step : NULL;
            void *to = cvy_element_at(r->to, f.dtype, plane * r->planes.to + row * s.to_row);
            for (int64_t i = 0;; i = cvy_min(i + floats, last)) {
                if (streams) {
                    prefetch(&streams[0]);
                    prefetch(&streams[1]);
                }
                vec all[BLOCK];
                reduce_taps(f, &s, cvy_element_at(from, f.dtype, i * f.stride), lanes, all);
                store_block(f, &s, all, factors && s.factor_by_lane ? factors + i : factors,
                            cvy_element_at(to, f.dtype, i), lanes);
                if (i == last)
                    break;
            }
        }
    }
}

CVY_INLINE void reduce_blocks(form f, const cvy_pool_reduction *s)
{
    if (f.dtype == CONVOY_F32 && s->taps == 2)
        reduce_planes((form){f.dtype, f.maximum, f.along, f.stride, f.items, 2}, s, VEC_LANES);
    else if (f.dtype == CONVOY_F32 && s->taps == 3)
        reduce_planes((form){f.dtype, f.maximum, f.along, f.stride, f.items, 3}, s, VEC_LANES);
    else
        reduce_planes(f, s, VEC_LANES);
}

CVY_INLINE void reduce_as(convoy_dtype dtype, const cvy_pool_reduction *s, bool maximum, int stride)
{
    const int items = BLOCK / stride;
    const int64_t block = items * VEC_LANES;
    const bool few_rows = s->rows.count < items;
    if (s->length >= (few_rows ? block : 4 * block) ||
        (s->length >= block && (s->length - 1) % block >= block - VEC_LANES))
        reduce_blocks((form){dtype, maximum, true, stride, items, ANY_TAPS}, s);
    else if (few_rows)
        reduce_planes((form){dtype, maximum, true, stride, 1, ANY_TAPS}, s, vec_count(s->length));
    else if (s->length >= VEC_LANES)
        reduce_blocks((form){dtype, maximum, false, stride, items, ANY_TAPS}, s);
    else
        reduce_planes((form){dtype, maximum, false, stride, items, ANY_TAPS}, s, (int)s->length);
}

static void reduce_maximum(const cvy_pool_reduction *s)
{
    if (s->stride == 1)
        CVY_WITH_TYPE(s->dtype, reduce_as, s, true, 1);
    else if (s->stride == 2)
        reduce_as(CONVOY_F32, s, true, 2);
    else
        reduce_as(CONVOY_F32, s, true, 4);
}

static void reduce_sum(const cvy_pool_reduction *s)
{
    if (s->stride == 1)
        CVY_WITH_TYPE(s->dtype, reduce_as, s, false, 1);
    else if (s->stride == 2)
        reduce_as(CONVOY_F32, s, false, 2);
    else
        reduce_as(CONVOY_F32, s, false, 4);
}

void cvy_make_factors(const cvy_problem *p, cvy_span outputs, int64_t divisor, float *factors)
{
    const int64_t whole = p->kernel[CVY_W];
    const float usual = cvy_pool_factor(divisor * whole);
    for (int64_t i = 0; i < outputs.count; i += VEC_LANES)
        vec_store(factors + i, vec_splat(usual));
    /* Clipped windows lie at the two ends. */
    for (int end = 0; end < 2; end++) {
        for (int64_t n = 0; n < outputs.count; n++) {
            const int64_t i = end ? outputs.count - 1 - n : n;
            const int64_t part = cvy_pool_taps_of(p, CVY_W, outputs.first + i).divisor;
            if (part == whole)
                break;
            factors[i] = cvy_pool_factor(divisor * part);
        }
    }
}

CVY_INLINE void fill_neutral(convoy_dtype dtype, void *to, int64_t length, bool maximum)
{
    const vec nothing = vec_splat(maximum ? -INFINITY : 0);
    for (int64_t i = 0; i < length; i += VEC_LANES)
        vec_store_part_as(cvy_element_at(to, dtype, i), dtype, nothing, vec_count(length - i));
}

void cvy_fill_neutral(float *to, int64_t length, bool maximum)
{
    fill_neutral(CONVOY_F32, to, length, maximum);
}

void cvy_reduce(cvy_pool_reduction *s)
{
    const bool same_factor = !s->factors || (!s->factor_by_lane && s->factor_step == 0);
    if (same_factor && s->rows.to == s->length && s->rows.from == s->length * s->stride) {
        s->length *= s->rows.count;
        s->rows.count = 1;
    }
    if (s->length == 0 || s->rows.count == 0)
        return;
    if (s->taps == 0)
        for (int64_t plane = 0; plane < s->planes.count; plane++)
            for (int64_t row = 0; row < s->rows.count; row++)
                fill_neutral(
                    s->dtype,
                    cvy_element_at(s->to, s->dtype, plane * s->planes.to + row * s->rows.to),
                    s->length, s->maximum);
    else if (s->maximum)
        reduce_maximum(s);
    else
        reduce_sum(s);
}
