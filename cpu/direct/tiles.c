/* The microkernel of the direct solver, in every tile size. Compiled once for each instruction set.
 */
#include "cpu/direct/sum.h"

CVY_INLINE void enter_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    if (job->resumes) {
        EACH (u, t.nr)
            EACH (s, t.mr)
                sums[s][u] = vec_load(job->sums + column_offset(t, at, u, job->sums_n_stride) +
                                      at.m_rows[s].sums);
    } else {
        clear_tile(t, sums);
    }
}

/* One of the tile's contiguous runs in y or the residual: a channel's along pixels, else a pixel's.
 */
CVY_INLINE void fetch_run(tile_shape t, tile_place at, int run, const float *tensor, int64_t stride,
                          bool of_residual)
{
    const cvy_m_row *m_row = t.along_pixels ? at.m_rows : at.m_rows + run;
    tensor += column_offset(t, at, t.along_pixels ? run : 0, stride);
    const int vectors = t.along_pixels ? t.mr : t.nr;
    EACH (i, vectors)
        if (i % VECTORS_IN_LINE == 0) {
            const cvy_m_row *from = t.along_pixels ? m_row + i : m_row;
            vec_prefetch(tensor + (of_residual ? from->residual : from->y) +
                         (t.along_pixels ? 0 : i * VEC_LANES));
        }
}

/* Under SMT a core runs out of issue slots before multipliers, so the largest tiles, which do most
 * of the work, also have a loop without prefetches. */
CVY_INLINE bool does_most_work(tile_shape t)
{
    return t.mr >= MOST_MR(t.nr) - !t.along_pixels;
}

CVY_INLINE void add_rounds_and_fetch(tile_shape t, cvy_tile_job *job, tile_place place, tile sums,
                                     cursor *c)
{
    const int64_t line = job->turn++ * CVY_LINE_FLOATS;
    const int64_t weights_ahead = line < ROUND * full_columns(t) ? job->weights_ahead + line : 0;
    uint64_t fetched = job->fetched;
    int runs = job->y_ahead ? (t.along_pixels ? t.nr : t.mr) : 1;
    while (runs-- > 0) {
        if (job->y_ahead)
            fetch_run(t, place, runs, job->y_ahead, job->y_n_stride, false);
        if (job->residual_ahead)
            fetch_run(t, place, runs, job->residual_ahead, job->residual_n_stride, true);
        const int32_t *const end = job->offsets + ((job->steps - runs * job->run_steps) & -ROUND);
        if (VEC_LANES == 8 && does_most_work(t) && job->pace == 0)
            while (c->at != end) {
                vec_prefetch_l2(c->weights + weights_ahead);
                add_round(t, sums, c);
            }
        for (; c->at != end; fetched += job->pace) {
            CVY_OPAQUE(fetched);
            vec_prefetch_l2(job->ahead[fetched / CVY_WHOLE_LINE]);
            vec_prefetch_l2(c->weights + weights_ahead);
            add_round(t, sums, c);
        }
    }
    job->fetched = fetched;
}

CVY_INLINE void sum_tile(tile_shape t, cvy_tile_job *job, tile_place place, tile sums)
{
    cursor c = begin_sum(t, job, place);
    if (job->columns == full_columns(t)) {
        const int32_t *const end = c.at + (job->steps & -ROUND);
        if (job->fetches || !does_most_work(t))
            add_rounds_and_fetch(t, job, place, sums, &c);
        else
            while (c.at != end)
                add_round(t, sums, &c);
    }
    add_rest(t, job, sums, &c, job->columns);
}

CVY_INLINE void multiply_tile(tile_shape t, cvy_tile_job *job, tile_place at)
{
    tile sums;
    enter_tile(t, job, at, sums);
    sum_tile(t, job, at, sums);
    end_tile(t, job, at, sums);
}

CVY_INLINE void multiply_tiles(tile_shape t, cvy_tile_job *job, const cvy_m_row *m_rows,
                               int64_t tiles)
{
    const cvy_m_row *const end = m_rows + tiles * t.mr;
    for (int64_t column = job->n_first; column < job->n_end; column += job->columns)
        for (const cvy_m_row *first = m_rows; first != end; first += t.mr)
            multiply_tile(t, job, (tile_place){first, column});
}

#define FOR_SHAPES(X) FOR_EACH_NR(X, 0) FOR_EACH_NR(X, 1)
#define DEFINE_KERNEL(p, u, s)                                                                     \
    static void tiles_##p##_##s##x##u(cvy_tile_job *job, const cvy_m_row *m_rows, int64_t n)       \
    {                                                                                              \
        if ((u) <= MOST_NR(p) && (s) <= MOST_MR(u))                                                \
            multiply_tiles((tile_shape){p, s, u}, job, m_rows, n);                                 \
    }
#define LIST_KERNEL(p, u, s) [p][(u)-1][(s)-1] = tiles_##p##_##s##x##u,

FOR_SHAPES(DEFINE_KERNEL)

const cvy_tile_set CVY_ISA_NAME(cvy_tiles) = {
    .lanes = VEC_LANES,
    .round = ROUND,
    .fast_masks = VEC_MASKS_ARE_FAST,
    .most_nr = {MOST_NR(0), MOST_NR(1)},
    .most_mr = {0, MOST_MR(1), MOST_MR(2), MOST_MR(3), MOST_MR(4), MOST_MR(5), MOST_MR(6),
                MOST_MR(7), MOST_MR(8)},
    .kernels = {FOR_SHAPES(LIST_KERNEL)},
};
