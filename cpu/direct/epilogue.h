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
    int sites, units;
} tile_shape;

/* A tile's place. */
typedef struct {
    const cvy_site *sites;
    int64_t column;
} tile_place;

/* The first column of a unit. */
CVY_INLINE int64_t unit_column(tile_shape t, tile_place at, int unit)
{
    return at.column + unit * (t.along_pixels ? 1 : VEC_LANES);
}

/* Along channels, columns are contiguous. */
CVY_INLINE int64_t unit_offset(tile_shape t, tile_place at, int unit, int64_t column_stride)
{
    return unit_column(t, at, unit) * (t.along_pixels ? column_stride : 1);
}

CVY_INLINE vec channel_term(tile_shape t, const float *terms, int64_t column, int count,
                            float absent)
{
    if (!terms)
        return vec_splat(absent);
    return t.along_pixels ? vec_splat(terms[column])
                          : vec_load_as(terms, CONVOY_F32, column, count);
}

/* For 16-bit tensors, and partial vectors where masks are slow. sums is [unit][site]. An activation
 * that is more than a clamp takes a pass of its own between two of these. */
CVY_INLINE void pass_spilled(tile_shape t, const cvy_tile_job *job, tile_place at, vec *sums,
                             convoy_dtype dtype, bool scales, bool stores)
{
    void *const y = job->y;
    const void *const residual = job->residual;
    const float low = job->activation.low, high = job->activation.high;
    for (int u = 0; u < t.units; u++) {
        const int columns = vec_count(job->columns - u * VEC_LANES);
        const vec scale = channel_term(t, job->scale, unit_column(t, at, u), columns, 1);
        const vec bias = channel_term(t, job->bias, unit_column(t, at, u), columns, no_bias());
        const int64_t y_unit = unit_offset(t, at, u, job->y_column);
        const int64_t residual_unit = unit_offset(t, at, u, job->residual_column);
        for (const cvy_site *site = at.sites; site < at.sites + t.sites; site++, sums++) {
            const int count = t.along_pixels ? site->pixels : columns;
            vec value = scales ? vec_fma(*sums, scale, bias) : *sums;
            if (scales && residual)
                value += vec_load_as(residual, dtype, site->residual + residual_unit, count);
            if (stores)
                vec_store_as(y, dtype, site->y + y_unit, vec_clamp(value, low, high), count);
            else
                *sums = value;
        }
    }
}

CVY_INLINE void finish_spilled_as(tile_shape t, const cvy_tile_job *job, tile_place at, vec *sums,
                                  convoy_dtype dtype)
{
    if (cvy_act_clamps(job->activation.act)) {
        pass_spilled(t, job, at, sums, dtype, true, true);
        return;
    }
    pass_spilled(t, job, at, sums, dtype, true, false);
    cvy_activate((float *)sums, t.sites * t.units * VEC_LANES, &job->activation);
    pass_spilled(t, job, at, sums, dtype, false, true);
}

static __attribute__((noinline)) void store_slowly(tile_shape t, const cvy_tile_job *job,
                                                   tile_place at, vec *sums)
{
    if (!job->y) {
        for (int u = 0; u < t.units; u++)
            for (int s = 0; s < t.sites; s++)
                vec_store_part(job->sums + at.sites[s].sums + unit_column(t, at, u), *sums++,
                               vec_count(job->columns - u * VEC_LANES));
    } else if (job->dtype == CONVOY_F32) {
        finish_spilled_as(t, job, at, sums, CONVOY_F32);
    } else if (job->dtype == CONVOY_F16) {
        finish_spilled_as(t, job, at, sums, CONVOY_F16);
    } else {
        finish_spilled_as(t, job, at, sums, CONVOY_BF16);
    }
}

CVY_INLINE void activate_tile(tile_shape t, tile sums, const cvy_activation *a)
{
    if (a->act == CONVOY_ACT_NONE)
        return;
    if (cvy_act_clamps(a->act)) {
        EACH (s, t.sites)
            EACH (u, t.units)
                sums[s][u] = vec_clamp(sums[s][u], a->low, a->high);
    } else if (a->act == CONVOY_ACT_LEAKY_RELU) {
        EACH (s, t.sites)
            EACH (u, t.units)
                sums[s][u] = vec_leak(sums[s][u], vec_splat(a->alpha));
    } else {
        vec spilled[SUM_REGISTERS];
        EACH (s, t.sites)
            EACH (u, t.units)
                spilled[s * t.units + u] = sums[s][u];
        cvy_activate((float *)spilled, t.sites * t.units * VEC_LANES, a);
        EACH (s, t.sites)
            EACH (u, t.units)
                sums[s][u] = spilled[s * t.units + u];
    }
}

/* Along channels, only a panel's last unit can be partial. */
CVY_INLINE bool is_masked(tile_shape t, int unit)
{
    return VEC_MASKS_ARE_FAST && (t.along_pixels || unit == t.units - 1);
}

/* The lanes that count in a site's masked vectors. */
CVY_INLINE int lanes_of(tile_shape t, const cvy_tile_job *job, const cvy_site *site)
{
    return t.along_pixels ? site->pixels : (int)job->columns - (t.units - 1) * VEC_LANES;
}

CVY_INLINE vec load_unit(tile_shape t, int unit, const float *from, int lanes)
{
    return is_masked(t, unit) ? vec_load_part(from, lanes) : vec_load(from);
}

CVY_INLINE void store_unit(tile_shape t, int unit, float *to, vec v, int lanes)
{
    if (is_masked(t, unit))
        vec_store_part(to, v, lanes);
    else
        vec_store(to, v);
}

CVY_INLINE vec unit_term(tile_shape t, const cvy_tile_job *job, tile_place at, const float *terms,
                         int unit)
{
    terms += unit_column(t, at, unit);
    return t.along_pixels ? vec_splat(*terms)
                          : load_unit(t, unit, terms, lanes_of(t, job, at.sites));
}

CVY_INLINE void scale_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    if (job->scale) {
        EACH (u, t.units) {
            const vec scale = unit_term(t, job, at, job->scale, u);
            const vec bias = job->bias ? unit_term(t, job, at, job->bias, u) : vec_splat(no_bias());
            EACH (s, t.sites)
                sums[s][u] = vec_fma(sums[s][u], scale, bias);
        }
    } else {
        EACH (u, t.units) {
            const vec bias = job->bias ? unit_term(t, job, at, job->bias, u) : vec_splat(no_bias());
            EACH (s, t.sites)
                sums[s][u] += bias;
        }
    }
}

CVY_INLINE void add_residual(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    const int64_t stride = t.along_pixels ? job->residual_column : VEC_LANES;
    const float *const first = (const float *)job->residual + unit_offset(t, at, 0, stride);
    EACH (s, t.sites)
        EACH (u, t.units)
            sums[s][u] += load_unit(t, u, first + at.sites[s].residual + u * stride,
                                    lanes_of(t, job, at.sites + s));
}

CVY_INLINE void store_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums,
                           bool streams)
{
    const int64_t stride = t.along_pixels ? job->y_column : VEC_LANES;
    float *const first = (float *)job->y + unit_offset(t, at, 0, stride);
    const int last_lanes = lanes_of(t, job, at.sites);
    EACH (s, t.sites) {
        float *const y = first + at.sites[s].y;
        const int lanes = t.along_pixels ? at.sites[s].pixels : last_lanes;
        EACH (u, t.units)
            if (streams)
                vec_store_past_caches(y + u * stride, sums[s][u]);
            else
                store_unit(t, u, y + u * stride, sums[s][u], lanes);
    }
}

CVY_INLINE void finish_in_registers(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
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
    const int64_t stride = t.along_pixels ? job->sums_column : VEC_LANES;
    float *const first = job->sums + unit_offset(t, at, 0, stride);
    const int lanes = t.along_pixels ? VEC_LANES : lanes_of(t, job, at.sites);
    EACH (s, t.sites) {
        float *const kept = first + at.sites[s].sums;
        EACH (u, t.units)
            store_unit(t, u, kept + u * stride, sums[s][u], lanes);
    }
}

CVY_INLINE bool fills_its_vectors(tile_shape t, const cvy_tile_job *job, tile_place at)
{
    if (!t.along_pixels)
        return job->columns == t.units * VEC_LANES;
    int common = VEC_LANES;
    EACH (s, t.sites)
        common &= at.sites[s].pixels;
    return common != 0;
}

CVY_INLINE void end_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    const bool whole = VEC_MASKS_ARE_FAST || fills_its_vectors(t, job, at);
    if (!job->y && (whole || t.along_pixels)) {
        keep_tile(t, job, at, sums);
    } else if (whole && job->dtype == CONVOY_F32) {
        finish_in_registers(t, job, at, sums);
    } else {
        vec spilled[SUM_REGISTERS];
        EACH (u, t.units)
            EACH (s, t.sites)
                spilled[u * t.sites + s] = sums[s][u];
        store_slowly(t, job, at, spilled);
    }
}

#endif
