/* Stores a tile's sums: in scratch, or through the epilogue in y. */
#ifndef CVY_CPU_DIRECT_EPILOGUE_H
#define CVY_CPU_DIRECT_EPILOGUE_H

#include "cpu/direct/shapes.h"
#include "cpu/io/activate.h"
#include "cpu/simd/lanes.h"

/* Unlike +0, this leaves every sum as it is, except when rounding down. So that zeros get the same
 * sign then too, every tile adds it, and the compiler is not told its value. */
CVY_INLINE float no_bias(void)
{
    static const volatile float minus_zero = -0.0f;
    return minus_zero;
}

/* Constants in every inlined copy. */
typedef struct {
    bool along_pixels;
    int mr, nr;
} tile_shape;

/* A tile's place. */
typedef struct {
    const cvy_m_row *m_rows;
    int64_t column;
} tile_place;

/* The first column of a unit. */
CVY_INLINE int64_t column_of(tile_shape t, tile_place at, int j)
{
    return at.column + j * (t.along_pixels ? 1 : VEC_LANES);
}

/* Along channels, columns are contiguous. */
CVY_INLINE int64_t column_offset(tile_shape t, tile_place at, int j, int64_t n_stride)
{
    return column_of(t, at, j) * (t.along_pixels ? n_stride : 1);
}

CVY_INLINE vec channel_values(tile_shape t, const float *values, int64_t column, int count,
                              float absent)
{
    if (!values)
        return vec_splat(absent);
    return t.along_pixels ? vec_splat(values[column])
                          : vec_load_as(values, CONVOY_F32, column, count);
}

/* For 16-bit tensors, and partial vectors where masks are slow. sums is [NR][MR]. An activation
 * that is more than a clamp takes a pass of its own between two of these. */
CVY_INLINE void pass_spilled(tile_shape t, const cvy_tile_job *job, tile_place at, vec *sums,
                             convoy_dtype dtype, bool scales, bool stores)
{
    void *const y = job->y;
    const void *const residual = job->residual;
    const float low = job->activation.low, high = job->activation.high;
    for (int u = 0; u < t.nr; u++) {
        const int columns = vec_count(job->columns - u * VEC_LANES);
        const vec scale = channel_values(t, job->scale, column_of(t, at, u), columns, 1);
        const vec bias = channel_values(t, job->bias, column_of(t, at, u), columns, no_bias());
        const int64_t y_offset = column_offset(t, at, u, job->y_n_stride);
        const int64_t residual_offset = column_offset(t, at, u, job->residual_n_stride);
        for (const cvy_m_row *m_row = at.m_rows; m_row < at.m_rows + t.mr; m_row++, sums++) {
            const int count = t.along_pixels ? m_row->pixels : columns;
            vec value = scales ? vec_fma(*sums, scale, bias) : *sums;
            if (scales && residual)
                value += vec_load_as(residual, dtype, m_row->residual + residual_offset, count);
            if (stores)
                vec_store_as(y, dtype, m_row->y + y_offset, vec_clamp(value, low, high), count);
            else
                *sums = value;
        }
    }
}

CVY_INLINE void spilled_epilogue(tile_shape t, const cvy_tile_job *job, tile_place at, vec *sums,
                                 convoy_dtype dtype)
{
    if (cvy_act_clamps(job->activation.act)) {
        pass_spilled(t, job, at, sums, dtype, true, true);
        return;
    }
    pass_spilled(t, job, at, sums, dtype, true, false);
    cvy_activate((float *)sums, t.mr * t.nr * VEC_LANES, &job->activation);
    pass_spilled(t, job, at, sums, dtype, false, true);
}

static __attribute__((noinline)) void store_slowly(tile_shape t, const cvy_tile_job *job,
                                                   tile_place at, vec *sums)
{
    if (!job->y) {
        for (int u = 0; u < t.nr; u++)
            for (int s = 0; s < t.mr; s++)
                vec_store_part(job->sums + at.m_rows[s].sums + column_of(t, at, u), *sums++,
                               vec_count(job->columns - u * VEC_LANES));
    } else if (job->dtype == CONVOY_F32) {
        spilled_epilogue(t, job, at, sums, CONVOY_F32);
    } else if (job->dtype == CONVOY_F16) {
        spilled_epilogue(t, job, at, sums, CONVOY_F16);
    } else {
        spilled_epilogue(t, job, at, sums, CONVOY_BF16);
    }
}

CVY_INLINE void activate_tile(tile_shape t, tile sums, const cvy_activation *a)
{
    if (a->act == CONVOY_ACT_NONE)
        return;
    if (cvy_act_clamps(a->act)) {
        EACH (s, t.mr)
            EACH (u, t.nr)
                sums[s][u] = vec_clamp(sums[s][u], a->low, a->high);
    } else if (a->act == CONVOY_ACT_LEAKY_RELU) {
        EACH (s, t.mr)
            EACH (u, t.nr)
                sums[s][u] = vec_leak(sums[s][u], vec_splat(a->alpha));
    } else {
        vec spilled[SUM_REGISTERS];
        EACH (s, t.mr)
            EACH (u, t.nr)
                spilled[s * t.nr + u] = sums[s][u];
        cvy_activate((float *)spilled, t.mr * t.nr * VEC_LANES, a);
        EACH (s, t.mr)
            EACH (u, t.nr)
                sums[s][u] = spilled[s * t.nr + u];
    }
}

/* Along channels, only a panel's last vector can be partial. */
CVY_INLINE bool is_masked(tile_shape t, int j)
{
    return VEC_MASKS_ARE_FAST && (t.along_pixels || j == t.nr - 1);
}

/* The lanes that count in a row's masked vectors. */
CVY_INLINE int lanes_of(tile_shape t, const cvy_tile_job *job, const cvy_m_row *m_row)
{
    return t.along_pixels ? m_row->pixels : (int)job->columns - (t.nr - 1) * VEC_LANES;
}

CVY_INLINE vec load_vector(tile_shape t, int j, const float *from, int lanes)
{
    return is_masked(t, j) ? vec_load_part(from, lanes) : vec_load(from);
}

CVY_INLINE void store_vector(tile_shape t, int j, float *to, vec v, int lanes)
{
    if (is_masked(t, j))
        vec_store_part(to, v, lanes);
    else
        vec_store(to, v);
}

CVY_INLINE vec column_values(tile_shape t, const cvy_tile_job *job, tile_place at,
                             const float *values, int j)
{
    values += column_of(t, at, j);
    return t.along_pixels ? vec_splat(*values)
                          : load_vector(t, j, values, lanes_of(t, job, at.m_rows));
}

CVY_INLINE void scale_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    if (job->scale) {
        EACH (u, t.nr) {
            const vec scale = column_values(t, job, at, job->scale, u);
            const vec bias =
                job->bias ? column_values(t, job, at, job->bias, u) : vec_splat(no_bias());
            EACH (s, t.mr)
                sums[s][u] = vec_fma(sums[s][u], scale, bias);
        }
    } else {
        EACH (u, t.nr) {
            const vec bias =
                job->bias ? column_values(t, job, at, job->bias, u) : vec_splat(no_bias());
            EACH (s, t.mr)
                sums[s][u] += bias;
        }
    }
}

CVY_INLINE void add_residual(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    const int64_t stride = t.along_pixels ? job->residual_n_stride : VEC_LANES;
    const float *const first = (const float *)job->residual + column_offset(t, at, 0, stride);
    EACH (s, t.mr)
        EACH (u, t.nr)
            sums[s][u] += load_vector(t, u, first + at.m_rows[s].residual + u * stride,
                                      lanes_of(t, job, at.m_rows + s));
}

CVY_INLINE void store_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums,
                           bool streams)
{
    const int64_t stride = t.along_pixels ? job->y_n_stride : VEC_LANES;
    float *const first = (float *)job->y + column_offset(t, at, 0, stride);
    const int last_lanes = lanes_of(t, job, at.m_rows);
    EACH (s, t.mr) {
        float *const y = first + at.m_rows[s].y;
        const int lanes = t.along_pixels ? at.m_rows[s].pixels : last_lanes;
        EACH (u, t.nr)
            if (streams)
                vec_store_past_caches(y + u * stride, sums[s][u]);
            else
                store_vector(t, u, y + u * stride, sums[s][u], lanes);
    }
}

CVY_INLINE void epilogue_in_registers(tile_shape t, const cvy_tile_job *job, tile_place at,
                                      tile sums)
{
    scale_tile(t, job, at, sums);
    if (job->residual)
        add_residual(t, job, at, sums);
    activate_tile(t, sums, &job->activation);
    if (!t.along_pixels && job->streams)
        store_tile(t, job, at, sums, true);
    else
        store_tile(t, job, at, sums, false);
}

/* Along pixels, the sums have room for whole vectors. */
CVY_INLINE void keep_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    const int64_t stride = t.along_pixels ? job->sums_n_stride : VEC_LANES;
    float *const first = job->sums + column_offset(t, at, 0, stride);
    const int lanes = t.along_pixels ? VEC_LANES : lanes_of(t, job, at.m_rows);
    EACH (s, t.mr) {
        float *const kept = first + at.m_rows[s].sums;
        EACH (u, t.nr)
            store_vector(t, u, kept + u * stride, sums[s][u], lanes);
    }
}

CVY_INLINE bool fills_its_vectors(tile_shape t, const cvy_tile_job *job, tile_place at)
{
    if (!t.along_pixels)
        return job->columns == t.nr * VEC_LANES;
    int common = VEC_LANES;
    EACH (s, t.mr)
        common &= at.m_rows[s].pixels;
    return common != 0;
}

CVY_INLINE void end_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    const bool whole = VEC_MASKS_ARE_FAST || fills_its_vectors(t, job, at);
    if (!job->y && (whole || t.along_pixels)) {
        keep_tile(t, job, at, sums);
    } else if (whole && job->dtype == CONVOY_F32) {
        epilogue_in_registers(t, job, at, sums);
    } else {
        vec spilled[SUM_REGISTERS];
        EACH (u, t.nr)
            EACH (s, t.mr)
                spilled[u * t.mr + s] = sums[s][u];
        store_slowly(t, job, at, spilled);
    }
}

#endif
