/* The microkernel of the direct solver, in every tile size. Compiled once for each instruction set.
 */
#include "cpu/direct/sum.h"

CVY_INLINE void enter_tile(tile_shape t, const cvy_tile_job *job, tile_place at, tile sums)
{
    if (job->resumes) {
        EACH (u, t.units)
            EACH (s, t.sites)
                sums[s][u] = vec_load(job->sums + unit_offset(t, at, u, job->sums_column) +
                                      at.sites[s].sums);
    } else {
        clear_tile(t, sums);
    }
}

/* One of the tile's contiguous runs in y or the residual: a unit's along pixels, else a site's. */
CVY_INLINE void fetch_run(tile_shape t, tile_place at, int run, const float *tensor, int64_t stride,
                          bool of_residual)
{
    const cvy_site *site = t.along_pixels ? at.sites : at.sites + run;
    tensor += unit_offset(t, at, t.along_pixels ? run : 0, stride);
    const int vectors = t.along_pixels ? t.sites : t.units;
    EACH (i, vectors)
        if (i % VECTORS_IN_LINE == 0) {
            const cvy_site *from = t.along_pixels ? site + i : site;
            vec_prefetch(tensor + (of_residual ? from->residual : from->y) +
                         (t.along_pixels ? 0 : i * VEC_LANES));
        }
}

/* A core that runs two threads is short of instructions before it is short of multipliers, so the
 * tiles that do most of the work have loops with nothing to spare. */
CVY_INLINE bool does_most_work(tile_shape t)
{
    return t.sites >= MOST_SITES(t.units) - !t.along_pixels;
}

CVY_INLINE void add_rounds_and_fetch(tile_shape t, cvy_tile_job *job, tile_place place, tile sums,
                                     cursor *c)
{
    const int64_t line = job->turn++ * CVY_LINE_FLOATS;
    const int64_t weights_ahead = line < ROUND * full_columns(t) ? job->weights_ahead + line : 0;
    uint64_t fetched = job->fetched;
    int runs = job->y_ahead ? (t.along_pixels ? t.units : t.sites) : 1;
    while (runs-- > 0) {
        if (job->y_ahead)
            fetch_run(t, place, runs, job->y_ahead, job->y_column, false);
        if (job->residual_ahead)
            fetch_run(t, place, runs, job->residual_ahead, job->residual_column, true);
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

CVY_INLINE void multiply_tiles(tile_shape t, cvy_tile_job *job, const cvy_site *sites,
                               int64_t tiles)
{
    const cvy_site *const end = sites + tiles * t.sites;
    for (int64_t column = job->first_column; column < job->end_column; column += job->columns)
        for (const cvy_site *first = sites; first != end; first += t.sites)
            multiply_tile(t, job, (tile_place){first, column});
}

#define FOR_SHAPES(X) FOR_UNITS(X, 0) FOR_UNITS(X, 1)
#define DEFINE_KERNEL(p, u, s)                                                                     \
    static void tiles_##p##_##s##x##u(cvy_tile_job *job, const cvy_site *sites, int64_t n)         \
    {                                                                                              \
        if ((u) <= MOST_UNITS(p) && (s) <= MOST_SITES(u))                                          \
            multiply_tiles((tile_shape){p, s, u}, job, sites, n);                                  \
    }
#define LIST_KERNEL(p, u, s) [p][(u)-1][(s)-1] = tiles_##p##_##s##x##u,

FOR_SHAPES(DEFINE_KERNEL)

const cvy_tile_set CVY_ISA_NAME(cvy_tiles) = {
    .lanes = VEC_LANES,
    .round = ROUND,
    .fast_masks = VEC_MASKS_ARE_FAST,
    .most_units = {MOST_UNITS(0), MOST_UNITS(1)},
    .most_sites = {0, MOST_SITES(1), MOST_SITES(2), MOST_SITES(3), MOST_SITES(4), MOST_SITES(5),
                   MOST_SITES(6), MOST_SITES(7), MOST_SITES(8)},
    .kernels = {FOR_SHAPES(LIST_KERNEL)},
};
