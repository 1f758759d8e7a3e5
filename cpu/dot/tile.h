/* The loops of every kernel whose sums are vectors. Define these, and then include this:
 *
 *   LANES, REGISTERS
 *   DOT(sum, x, w)      a statement that adds each lane's dot product to `sum`; all three are
 * `words`
 *
 * It gives dense(), depthwise() and TILE_SHAPE, for the descriptor. */
#ifndef CVY_CPU_DOT_TILE_H
#define CVY_CPU_DOT_TILE_H

#include "cpu/dot/kernel.h"
#include "cpu/simd/vector.h"

typedef int32_t words __attribute__((vector_size(CVY_DOT_WORD * LANES)));
typedef int32_t stored_words
    __attribute__((vector_size(CVY_DOT_WORD * LANES), aligned(1), may_alias));

/* Each row of a tile has its own pointer, and x86 has registers for eight. */
enum { MOST_ROWS = 8, WIDEST_ROWS = 6, MOST_VECTORS = REGISTERS / 8 };

#define TILE_SHAPE                                                                                 \
    .lanes = LANES, .vectors = MOST_VECTORS, .rows = WIDEST_ROWS,                                  \
    .strip = MOST_ROWS * WIDEST_ROWS, .depth = 1

/* Keeps the compiler from rewriting the rows' addresses in ways that need more registers. */
#define PIN(pointer) __asm__("" : "+r"(pointer))

/* Only a panel of the widest tiles has another after it, whose weights are worth fetching. */
CVY_INLINE void tile(cvy_dot_job *job, int first, const int rows, const int vectors,
                     const bool own_words)
{
    const bool fetches = vectors == MOST_VECTORS && !own_words;
    const char *x[MOST_ROWS];
    words sums[MOST_ROWS][MOST_VECTORS];
    CVY_UNROLL
    for (int i = 0; i < rows; i++) {
        const stored_words *start = (const stored_words *)job->start;
        x[i] = job->x + job->pixels[first + i];
        PIN(x[i]);
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[i][v] = ((const volatile stored_words *)start)[v];
    }
    const stored_words *w = (const stored_words *)job->w;
    const int32_t *step = job->steps, *const end = step + job->step_count;
    const int64_t ahead_bytes = job->ahead_bytes;
    uintptr_t ahead = job->ahead;
    do {
        const int64_t at = *step;
        words weights[MOST_VECTORS];
        if (fetches)
            vec_prefetch_l2((const void *)ahead); /* NOLINT(performance-no-int-to-ptr) */
        ahead += ahead_bytes;
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            weights[v] = *w++;
        CVY_UNROLL
        for (int i = 0; i < rows; i++) {
            int32_t word;
            memcpy(&word, x[i] + at, sizeof word);
            CVY_UNROLL
            for (int v = 0; v < vectors; v++) {
                words inputs = (words){0} + word;
                if (own_words)
                    inputs = ((const stored_words *)(x[i] + at))[v];
                DOT(sums[i][v], inputs, weights[v]);
            }
        }
    } while (++step < end);
    if (fetches)
        job->ahead = ahead;
    int32_t *const out = job->sums + (int64_t)first * CVY_DOT_PANEL;
    CVY_UNROLL
    for (int i = 0; i < rows; i++) {
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            ((stored_words *)(out + (int64_t)i * CVY_DOT_PANEL))[v] = sums[i][v];
    }
}

/* Tiles that are one row short take up the remainder, so that few rows are computed in vain. */
CVY_INLINE void tiles(cvy_dot_job *job, const int vectors, const bool own_words)
{
    const int rows = vectors == MOST_VECTORS ? WIDEST_ROWS : MOST_ROWS;
    const int count = job->count, spare = (rows - count % rows) % rows;
    int first = 0;
    for (; count - first > spare * (rows - 1); first += rows)
        tile(job, first, rows, vectors, own_words);
    for (; first < count; first += rows - 1)
        tile(job, first, rows - 1, vectors, own_words);
}

CVY_INLINE void of_any_width(cvy_dot_job *job, const bool own_words)
{
    if (job->vectors == 1)
        tiles(job, 1, own_words);
    else if (MOST_VECTORS == 2 || job->vectors == 2)
        tiles(job, 2, own_words);
    else if (job->vectors == 3)
        tiles(job, MOST_VECTORS - 1, own_words);
    else
        tiles(job, MOST_VECTORS, own_words);
}

static void dense(cvy_dot_job *job)
{
    of_any_width(job, false);
}

static __attribute__((unused)) void depthwise(cvy_dot_job *job)
{
    of_any_width(job, true);
}

#endif
