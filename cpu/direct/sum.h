/* The steps of a tile's sum. */
#ifndef CVY_CPU_DIRECT_SUM_H
#define CVY_CPU_DIRECT_SUM_H

#include "cpu/direct/epilogue.h"

/* Steps for each line that is fetched ahead: about the pace of one core's memory. */
enum { ROUND = VEC_LANES == 16 ? 2 : 4 };

CVY_INLINE vec a_operand(tile_shape t, const float *x)
{
    return t.along_pixels ? vec_load(x) : vec_splat(*x);
}

CVY_INLINE vec b_operand(tile_shape t, const float *columns, int j)
{
    return t.along_pixels ? vec_splat(columns[j]) : vec_load(columns + j * VEC_LANES);
}

/* The smaller operand is held, and the other passes through one register. */
CVY_INLINE void add_products(tile_shape t, tile sums, const float *const x[], int64_t at,
                             const float *weights)
{
    vec held[CVY_MAX_NR];
    if (t.nr <= t.mr) {
        EACH (u, t.nr)
            held[u] = b_operand(t, weights, u);
        EACH (s, t.mr) {
            const vec passing = a_operand(t, x[s] + at);
            EACH (u, t.nr)
                /* Used once, a broadcast can be part of its multiply-add. */
                sums[s][u] = t.nr == 1 && VEC_LANES == 16
                                 ? vec_fma(passing, held[u], sums[s][u])
                                 : vec_accumulate_at(s * t.nr + u, sums[s][u], passing, held[u]);
        }
        return;
    }
    EACH (s, t.mr)
        held[s] = a_operand(t, x[s] + at);
    EACH (u, t.nr) {
        const vec passing = b_operand(t, weights, u);
        EACH (s, t.mr)
            sums[s][u] = vec_accumulate_at(s * t.nr + u, sums[s][u], held[s], passing);
    }
}

/* Where a tile has got to in its sum. */
typedef struct {
    const float *x[CVY_MAX_MR], *weights;
    const int32_t *at;
} cursor;

CVY_INLINE int full_columns(tile_shape t)
{
    return t.nr * (t.along_pixels ? 1 : VEC_LANES);
}

CVY_INLINE void clear_tile(tile_shape t, tile sums)
{
    EACH (u, t.nr)
        EACH (s, t.mr)
            sums[s][u] = vec_zero();
}

CVY_INLINE cursor begin_sum(tile_shape t, const cvy_tile_job *job, tile_place at)
{
    cursor c = {.weights = job->weights + at.column * job->weights_n_stride, .at = job->offsets};
    EACH (s, t.mr)
        c.x[s] = job->x + at.m_rows[s].x;
    return c;
}

/* Or gcc parks addresses in spare vector registers, whose moves take a multiplier's turn. */
CVY_INLINE void hold_addresses(tile_shape t, cursor *c)
{
    EACH (s, t.mr)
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
