/* The steps of a tile's sum. */
#ifndef CVY_CPU_DIRECT_SUM_H
#define CVY_CPU_DIRECT_SUM_H

#include "cpu/direct/epilogue.h"

/* Steps for each line that is fetched ahead: about the pace of one core's memory. */
enum { ROUND = VEC_LANES == 16 ? 2 : 4 };

CVY_INLINE vec site_operand(tile_shape t, const float *x)
{
    return t.along_pixels ? vec_load(x) : vec_splat(*x);
}

CVY_INLINE vec unit_operand(tile_shape t, const float *columns, int unit)
{
    return t.along_pixels ? vec_splat(columns[unit]) : vec_load(columns + unit * VEC_LANES);
}

/* The smaller operand is held, and the other passes through one register. */
CVY_INLINE void add_products(tile_shape t, tile sums, const float *const x[], int64_t at,
                             const float *weights)
{
    vec held[CVY_TILE_UNITS];
    if (t.units <= t.sites) {
        EACH (u, t.units)
            held[u] = unit_operand(t, weights, u);
        EACH (s, t.sites) {
            const vec passing = site_operand(t, x[s] + at);
            EACH (u, t.units)
                /* Used once, a broadcast can be part of its multiply-add. */
                sums[s][u] = t.units == 1 && VEC_LANES == 16
                                 ? vec_fma(passing, held[u], sums[s][u])
                                 : vec_accumulate_at(s * t.units + u, sums[s][u], passing, held[u]);
        }
        return;
    }
    EACH (s, t.sites)
        held[s] = site_operand(t, x[s] + at);
    EACH (u, t.units) {
        const vec passing = unit_operand(t, weights, u);
        EACH (s, t.sites)
            sums[s][u] = vec_accumulate_at(s * t.units + u, sums[s][u], held[s], passing);
    }
}

/* Where a tile has got to in its sum. */
typedef struct {
    const float *x[CVY_TILE_SITES], *weights;
    const int32_t *at;
} cursor;

CVY_INLINE int full_columns(tile_shape t)
{
    return t.units * (t.along_pixels ? 1 : VEC_LANES);
}

CVY_INLINE void clear_tile(tile_shape t, tile sums)
{
    EACH (u, t.units)
        EACH (s, t.sites)
            sums[s][u] = vec_zero();
}

CVY_INLINE cursor begin_sum(tile_shape t, const cvy_tile_job *job, tile_place at)
{
    cursor c = {.weights = job->weights + at.column * job->weights_column, .at = job->offsets};
    EACH (s, t.sites)
        c.x[s] = job->x + at.sites[s].x;
    return c;
}

/* Or gcc parks addresses in spare vector registers, whose moves take a multiplier's turn. */
CVY_INLINE void hold_addresses(tile_shape t, cursor *c)
{
    EACH (s, t.sites)
        CVY_OPAQUE(c->x[s]);
}

CVY_INLINE void add_round(tile_shape t, tile sums, cursor *c)
{
    hold_addresses(t, c);
    EACH (i, ROUND)
        add_products(t, sums, c->x, c->at[i], c->weights + i * full_columns(t));
    c->at += ROUND;
    c->weights += ROUND * full_columns(t);
}

/* The remaining steps, whose weights lie `pitch` apart. */
CVY_INLINE void add_rest(tile_shape t, const cvy_tile_job *job, tile sums, cursor *c, int64_t pitch)
{
    for (const int32_t *end = job->offsets + job->steps; c->at != end; c->at++, c->weights += pitch)
        add_products(t, sums, c->x, *c->at, c->weights);
}

#endif
