/* Tiles whose vectors run along input channels. Compiled once for each instruction set. */
#include "cpu/direct/shapes.h"
#include "cpu/simd/lanes.h"

/* One line of channels of each pixel. */
CVY_INLINE void add_line(int mr, int nr, tile sums, const float *const x[], int64_t at,
                         const float *weights)
{
    CVY_UNROLL
    for (int lane = 0; lane < CVY_LINE_FLOATS; lane += VEC_LANES) {
        vec held[CVY_MAX_NR];
        EACH (u, nr)
            held[u] = vec_load(weights + lane * nr + u * VEC_LANES);
        EACH (s, mr) {
            const vec passing = vec_load(x[s] + at + lane);
            EACH (u, nr)
                sums[s][u] = vec_accumulate_at(s * nr + u, sums[s][u], passing, held[u]);
        }
    }
}

CVY_INLINE void sum_tile(int mr, int nr, cvy_tile_job *job, const cvy_m_row *first,
                         const float *weights, tile sums)
{
    const float *x[CVY_MAX_MR];
    const int32_t *at = job->offsets, *const end = at + job->steps;
    EACH (s, mr) {
        x[s] = job->x + first[s].x;
        CVY_OPAQUE(x[s]);
    }
    if (job->x_ahead) {
        /* In the order of memory, which the tile's own is not. */
        for (const float *ahead = job->x + first->x + job->x_ahead; at != end;
             at += CVY_LINE_FLOATS) {
            EACH (s, mr)
                vec_prefetch_l2(ahead + s * CVY_LINE_FLOATS);
            add_line(mr, nr, sums, x, *at, weights);
            ahead += mr * CVY_LINE_FLOATS;
            weights += nr * CVY_LINE_FLOATS;
        }
        return;
    }
    uint64_t fetched = job->fetched;
    for (; at != end;
         at += CVY_LINE_FLOATS, weights += nr * CVY_LINE_FLOATS, fetched += job->pace) {
        vec_prefetch_l2(job->ahead[fetched / CVY_WHOLE_LINE]);
        add_line(mr, nr, sums, x, *at, weights);
    }
    job->fetched = fetched;
}

CVY_INLINE void multiply_tile(int mr, int nr, cvy_tile_job *job, const cvy_m_row *first,
                              int64_t column)
{
    float *const kept = job->sums + column * VEC_LANES;
    tile sums;
    EACH (s, mr)
        EACH (u, nr)
            sums[s][u] =
                job->resumes ? vec_load(kept + (first[s].sums + u) * VEC_LANES) : vec_zero();
    sum_tile(mr, nr, job, first, job->weights + column * job->weights_n_stride, sums);
    CVY_OPAQUE(first);
    EACH (s, mr)
        EACH (u, nr)
            vec_store(kept + (first[s].sums + u) * VEC_LANES, sums[s][u]);
}

CVY_INLINE void multiply_tiles(int mr, int nr, cvy_tile_job *job, const cvy_m_row *first,
                               int64_t tiles)
{
    for (; tiles > 0; tiles--, first += mr)
        for (int64_t column = job->n_first; column < job->n_end; column += nr)
            multiply_tile(mr, nr, job, first, column);
}

/* A tree of sums of neighbouring lanes, whose nodes queue up in the places of those already used.
 */
static void add_lanes(float *sums, int64_t count)
{
    for (int64_t done = 0; done < count; done += VEC_LANES) {
        vec v[VEC_LANES];
        EACH (i, VEC_LANES)
            v[i] = vec_load(sums + (done + i) * VEC_LANES);
        EACH (i, VEC_LANES - 1) {
            const vec a = v[2 * i % VEC_LANES], b = v[(2 * i + 1) % VEC_LANES];
            v[i] = vec_even(a, b) + vec_odd(a, b);
        }
        vec_store(sums + done, v[VEC_LANES - 2]);
    }
}

#define DEFINE_KERNEL(unused, u, s)                                                                \
    static void dots_##s##x##u(cvy_tile_job *job, const cvy_m_row *m_rows, int64_t n)              \
    {                                                                                              \
        if ((u) <= MOST_NR(0) && (s) <= MOST_MR(u))                                                \
            multiply_tiles(s, u, job, m_rows, n);                                                  \
    }
#define LIST_KERNEL(unused, u, s) [(u)-1][(s)-1] = dots_##s##x##u,

FOR_EACH_NR(DEFINE_KERNEL, 0)

const cvy_dot_set CVY_ISA_NAME(cvy_dots) = {{FOR_EACH_NR(LIST_KERNEL, 0)}, add_lanes};
