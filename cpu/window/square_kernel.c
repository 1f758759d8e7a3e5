/* The instances of the microkernel that square_kernel.h explains. */
#include "cpu/window/square_kernel.h"

#include <math.h>

enum { ROWS = CVY_SQUARE_ROWS, TAPS = CVY_SQUARE_TAPS, ANY_PLANES = 0 };

/* The constants of one instance. */
typedef struct {
    convoy_dtype dtype;
    convoy_op op;
    int taps, stride, planes;
    bool whole; /* the band has all its rows */
} form;

/* Where a band of one column has got to. Steps count bytes. */
typedef struct {
    const char *x, *x_ahead, *y_ahead;
    char *y;
    int64_t x_step, y_step, x_plane;
    vec_mask masks[2];
    int lanes, rows;
    uint32_t present;
    ivec shifts[TAPS];
} cursor;

typedef struct {
    vec taps[3 * 3], scale, bias, low, high;
} filter;

CVY_INLINE int64_t bytes_of(form f, int64_t elements)
{
    return elements * cvy_element_bytes(f.dtype);
}

CVY_INLINE vec neutral(form f)
{
    return vec_splat(f.op == CONVOY_OP_MAXPOOL ? -INFINITY : 0);
}

CVY_INLINE vec join(form f, const vec *v, int count)
{
    const bool maximum = f.op == CONVOY_OP_MAXPOOL;
    if (count == 2)
        return maximum ? vec_max_of_2(v[0], v[1]) : v[0] + v[1];
    vec all = v[0];
    CVY_UNROLL
    for (int i = 1; i < count; i += 2)
        all = maximum ? vec_max_of_3(v[i], all, v[i + 1]) : all + (v[i] + v[i + 1]);
    return all;
}

/* Moves lanes down. Sums of a strided convolution are in vec_even_mixed()'s order. */
CVY_INLINE ivec shift_index(form f, int lanes)
{
    const ivec index = (vec_lane_numbers() + lanes) & (VEC_LANES - 1);
    const vec mixed = vec_unmix(vec_permute(vec_unmix((vec)vec_lane_numbers()), index));
    return (ivec)vec_in_register(f.op == CONVOY_OP_CONV && f.stride == 2 ? mixed : (vec)index);
}

/* Vector v of the next row, over all planes. */
CVY_INLINE vec load_planes(form f, const cvy_square *s, const cursor *at, int v)
{
    const char *x = at->x + bytes_of(f, v * VEC_LANES);
    const int count = f.planes == ANY_PLANES ? 1 : f.planes;
    vec planes[3];
    CVY_UNROLL
    for (int i = 0; i < count; i++)
        planes[i] = vec_in_register(vec_load_masked_as(x + i * at->x_plane, f.dtype, at->masks[v]));
    if (f.planes == 3 && f.op != CONVOY_OP_MAXPOOL) /* in the order of the loop below */
        return planes[0] + planes[1] + planes[2];
    if (f.planes != ANY_PLANES)
        return join(f, planes, f.planes);
    for (int64_t i = 1; i < s->planes; i++) {
        planes[1] = vec_load_masked_as(x += at->x_plane, f.dtype, at->masks[v]);
        planes[0] = join(f, planes, 2);
    }
    return planes[0];
}

/* Leaves `row` as it is where there is none. */
CVY_INLINE void load_row(form f, const cvy_square *s, cursor *at, int i, vec row[2])
{
    CVY_OPAQUE(at->x);
    if (f.whole || __builtin_expect(at->present >> i & 1, 1)) {
        CVY_UNROLL
        for (int v = 0; v < f.stride; v++)
            row[v] = load_planes(f, s, at, v);
    }
    at->x += at->x_step;
}

CVY_INLINE bool has_output(form f, const cursor *at, int row)
{
    return f.whole || __builtin_expect(row < at->rows, 1);
}

/* In a dense tensor the outputs of a call take equal shares of one stretch of memory. */
CVY_INLINE void prefetch(const char **at, int64_t bytes)
{
    CVY_UNROLL
    for (int i = 0; i < bytes; i += CVY_LINE_BYTES)
        vec_prefetch_l2(*at + i);
    *at += bytes;
    CVY_OPAQUE(*at);
}

CVY_INLINE void store_row(form f, cursor *at, vec v)
{
    const int64_t bytes = bytes_of(f, cvy_square_lanes(f.taps, f.stride, VEC_LANES));
    if (__builtin_expect(at->x_ahead != NULL, f.whole)) {
        const char *earlier = at->x_ahead - at->x_plane;
        if (f.planes > 1 && f.stride == 2) /* such a window usually moves on by two planes */
            prefetch(&earlier, bytes * f.stride * f.stride);
        prefetch(&at->x_ahead, bytes * f.stride * f.stride);
        prefetch(&at->y_ahead, bytes);
    }
    CVY_OPAQUE(at->y);
    vec_store_part_as(at->y, f.dtype, v, at->lanes);
    at->y += at->y_step;
}

CVY_INLINE vec pool_along_row(form f, const cursor *at, vec v[2])
{
    vec taps[TAPS];
    CVY_UNROLL
    for (int i = 0; i < f.stride; i++)
        v[i] = f.op == CONVOY_OP_MAXPOOL ? vec_select(at->masks[i], v[i], neutral(f)) : v[i];
    taps[0] = f.stride == 2 ? vec_even(v[0], v[1]) : v[0];
    CVY_UNROLL
    for (int t = 1; t < f.taps; t++)
        taps[t] = t < f.stride ? vec_odd(v[0], v[1])
                               : vec_permute(taps[t % f.stride], at->shifts[t / f.stride]);
    return join(f, taps, f.taps);
}

CVY_INLINE void pool_column(form f, const cvy_square *s, const cvy_square_column *c, cursor *at)
{
    const int rows = cvy_square_rows(f.stride);
    vec inputs[2][ROWS + TAPS];
    CVY_UNROLL
    for (int i = 0; i < (rows - 1) * f.stride + f.taps; i++) {
        const int first = i + 1 - f.taps, o = first / f.stride;
        vec row[2] = {neutral(f), neutral(f)};
        load_row(f, s, at, i, row);
        CVY_UNROLL
        for (int v = 0; v < f.stride; v++)
            inputs[v][i] = row[v];
        if (first < 0 || first % f.stride || !has_output(f, at, o))
            continue;
        CVY_UNROLL
        for (int v = 0; v < f.stride; v++)
            row[v] = join(f, inputs[v] + first, f.taps);
        const vec all = pool_along_row(f, at, row);
        store_row(f, at, f.op == CONVOY_OP_AVGPOOL ? all * (c->factors * s->factors[o]) : all);
    }
}

CVY_INLINE void store_sum(form f, const filter *w, cursor *at, vec sum)
{
    store_row(f, at, vec_at_most(vec_at_least(vec_fma(sum, w->scale, w->bias), w->low), w->high));
}

/* 3x3 with a stride of 1. Each row moves down the lanes twice, and feeds three rows of outputs. */
CVY_INLINE void convolve_column(form f, const cvy_square *s, const filter *w, cursor *at)
{
    vec sums[ROWS];
    CVY_UNROLL
    for (int i = 0; i < ROWS + 2; i++) {
        vec row[2] = {vec_zero()};
        load_row(f, s, at, i, row);
        CVY_UNROLL
        for (int column = 0; column < 3; column++) {
            const vec v = column ? vec_permute(row[0], at->shifts[column]) : row[0];
            CVY_UNROLL
            for (int t = 2; t >= 0; t--)
                if (i >= t && i - t < ROWS)
                    sums[i - t] = t + column ? vec_fma(v, w->taps[3 * column + t], sums[i - t])
                                             : v * w->taps[0];
        }
        if (i >= 2 && has_output(f, at, i - 2))
            store_sum(f, w, at, sums[i - 2]);
    }
}

/* 3x3 with a stride of 2. The last tap along W is summed apart, and then moves down a lane. */
CVY_INLINE void convolve_strided_column(form f, const cvy_square *s, const filter *w, cursor *at)
{
    const int rows = cvy_square_rows(2);
    vec sums[ROWS][2];
    CVY_UNROLL
    for (int i = 0; i <= 2 * rows; i++) {
        vec row[2] = {vec_zero(), vec_zero()};
        load_row(f, s, at, i, row);
        const vec even = vec_even_mixed(row[0], row[1]), odd = vec_odd_mixed(row[0], row[1]);
        CVY_UNROLL
        for (int t = 2; t >= 0; t--) {
            const int o = (i - t) / 2;
            if (i < t || (i - t) % 2 || o >= rows)
                continue;
            vec *sum = sums[o];
            sum[1] = t ? vec_fma(even, w->taps[6 + t], sum[1]) : even * w->taps[6];
            sum[0] = t ? vec_fma(even, w->taps[t], sum[0]) : even * w->taps[0];
            sum[0] = vec_fma(odd, w->taps[3 + t], sum[0]);
            if (t == 2 && has_output(f, at, o))
                store_sum(f, w, at, vec_unmix(sum[0] + vec_permute(sum[1], at->shifts[1])));
        }
    }
}

CVY_INLINE filter filter_of(const cvy_square *s, int64_t k)
{
    filter w = {.scale = vec_splat(s->scale ? s->scale[k] : 1),
                .bias = vec_splat(s->bias ? s->bias[k] : 0),
                .low = vec_splat(s->low),
                .high = vec_splat(s->high)};
    const float *taps = s->w + k * CVY_COUNT(w.taps);
    CVY_OPAQUE(taps);
    CVY_UNROLL
    for (int t = 0; t < CVY_COUNT(w.taps); t++)
        w.taps[t] = vec_splat(taps[t]);
    return w;
}

CVY_INLINE void run_as(form f, const cvy_square *s)
{
    const int lanes = cvy_square_lanes(f.taps, f.stride, VEC_LANES);
    cursor at = {.x_ahead = s->x_ahead ? cvy_element_at(s->x, f.dtype, s->x_ahead) : NULL,
                 .y_ahead = cvy_element_at(s->y, f.dtype, s->y_ahead),
                 .x_step = bytes_of(f, s->x_step),
                 .y_step = bytes_of(f, s->y_step),
                 .x_plane = bytes_of(f, s->x_plane),
                 .rows = s->rows,
                 .present = s->present};
    CVY_UNROLL
    for (int t = 1; t < f.taps; t++)
        at.shifts[t] = shift_index(f, t);
    for (int64_t k = 0; k < s->channels; k++) {
        const filter w = f.op == CONVOY_OP_CONV ? filter_of(s, k) : (filter){0};
        const char *x = cvy_element_at(s->x, f.dtype, k * s->x_channel);
        char *y = cvy_element_at(s->y, f.dtype, k * s->y_channel);
        const cvy_square_column *c = s->columns, *end = c + s->column_count;
        for (; c < end; c++, x += bytes_of(f, lanes * f.stride), y += bytes_of(f, lanes)) {
            at.x = x;
            at.y = y;
            at.masks[0] = c->masks[0];
            at.masks[1] = c->masks[1];
            at.lanes = c->lanes;
            if (f.op == CONVOY_OP_CONV && f.stride == 2)
                convolve_strided_column(f, s, &w, &at);
            else if (f.op == CONVOY_OP_CONV)
                convolve_column(f, s, &w, &at);
            else
                pool_column(f, s, c, &at);
        }
    }
}

CVY_INLINE void run_band(const cvy_square *s, convoy_dtype dtype, convoy_op op, int taps,
                         int stride)
{
    const int rows = cvy_square_rows(stride), inputs = (rows - 1) * stride + taps;
    const bool whole = s->rows == rows && s->present == (UINT32_C(1) << inputs) - 1;
    const bool flat = op == CONVOY_OP_CONV || dtype != CONVOY_F32 || s->planes == 1;
    if (flat && whole)
        run_as((form){dtype, op, taps, stride, 1, true}, s);
    else if (flat)
        run_as((form){dtype, op, taps, stride, 1, false}, s);
    else if (whole && taps <= 3 && s->planes == taps)
        run_as((form){dtype, op, taps, stride, taps, true}, s);
    else
        run_as((form){dtype, op, taps, stride, ANY_PLANES, false}, s);
}

#define INSTANCE(name, dtype, op, taps, stride)                                                    \
    static void name(const cvy_square *s)                                                          \
    {                                                                                              \
        if ((dtype) == CONVOY_F32 || VEC_MASKS_ANY_TYPE)                                           \
            run_band(s, dtype, op, taps, stride);                                                  \
    }
#define INSTANCES(name, op, taps, stride)                                                          \
    INSTANCE(name##_f32, CONVOY_F32, op, taps, stride)                                             \
    INSTANCE(name##_f16, CONVOY_F16, op, taps, stride)                                             \
    INSTANCE(name##_bf16, CONVOY_BF16, op, taps, stride)                                           \
    static const cvy_square_run name[] = {name##_f32, name##_f16, name##_bf16};

INSTANCES(maximum_2_by_2, CONVOY_OP_MAXPOOL, 2, 2)
INSTANCES(maximum_3, CONVOY_OP_MAXPOOL, 3, 1)
INSTANCES(maximum_3_by_2, CONVOY_OP_MAXPOOL, 3, 2)
INSTANCES(maximum_5, CONVOY_OP_MAXPOOL, 5, 1)
INSTANCES(average_2_by_2, CONVOY_OP_AVGPOOL, 2, 2)
INSTANCES(average_3, CONVOY_OP_AVGPOOL, 3, 1)
INSTANCES(average_3_by_2, CONVOY_OP_AVGPOOL, 3, 2)
INSTANCES(average_5, CONVOY_OP_AVGPOOL, 5, 1)
INSTANCES(convolve_3, CONVOY_OP_CONV, 3, 1)
INSTANCES(convolve_3_by_2, CONVOY_OP_CONV, 3, 2)

cvy_square_run cvy_square_kernel(const cvy_problem *p, convoy_dtype dtype)
{
    static const cvy_square_run *const poolings[2][2][TAPS + 1] = {
        {{[3] = maximum_3, [5] = maximum_5}, {[2] = maximum_2_by_2, [3] = maximum_3_by_2}},
        {{[3] = average_3, [5] = average_5}, {[2] = average_2_by_2, [3] = average_3_by_2}}};
    if (p->op == CONVOY_OP_CONV)
        return (p->stride[CVY_W] == 1 ? convolve_3 : convolve_3_by_2)[dtype];
    return poolings[p->op == CONVOY_OP_AVGPOOL][p->stride[CVY_W] - 1][p->kernel[CVY_W]][dtype];
}
