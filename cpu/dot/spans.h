/* The kernel for layers with too few output channels to fill a tile, which would wait for its
 * loads. It broadcasts a *span* of two or four words at once. Each channel then has so many
 * neighbouring lanes, which are added at the end.
 *
 * Include it after cpu/dot/tile.h. It gives dense_or_spans(), for integers and 16 lanes. */
#ifndef CVY_CPU_DOT_SPANS_H
#define CVY_CPU_DOT_SPANS_H

typedef uint32_t wrapping_words __attribute__((vector_size(sizeof(words))));
typedef int64_t word_pairs __attribute__((vector_size(sizeof(words))));

#define EVERY_SECOND(a, b, i)                                                                      \
    (wrapping_words) __builtin_shufflevector(                                                      \
        a, b, (i), (i) + 2, (i) + 4, (i) + 6, (i) + 8, (i) + 10, (i) + 12, (i) + 14, (i) + 16,     \
        (i) + 18, (i) + 20, (i) + 22, (i) + 24, (i) + 26, (i) + 28, (i) + 30)

/* Halves the lanes of each channel, and so the vectors. */
CVY_INLINE void add_neighbours(words *sums, const int vectors)
{
    CVY_UNROLL
    for (int v = 0; v < vectors; v += 2) {
        const words a = sums[v], b = sums[v + 1 < vectors ? v + 1 : v];
        sums[v / 2] = (words)(EVERY_SECOND(a, b, 0) + EVERY_SECOND(a, b, 1));
    }
}

/* `vectors` of each row of weights hold channels. */
CVY_INLINE void span_tile(const cvy_dot_job *job, int first, const int rows, const int vectors,
                          const int span)
{
    const char *x[MOST_ROWS];
    words sums[MOST_ROWS][MOST_VECTORS] = {{{0}}};
    CVY_UNROLL
    for (int i = 0; i < rows; i++) {
        x[i] = job->x + job->pixels[first + i];
        PIN(x[i]);
    }
    const stored_words *w = (const stored_words *)job->w;
    const int32_t *step = job->steps, *const end = step + job->step_count;
    const int outputs = span == 2 ? vectors / 2 : 1;
    do {
        const int64_t at = *step;
        words weights[MOST_VECTORS];
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            weights[v] = w[v];
        w += (int64_t)outputs * span;
        CVY_UNROLL
        for (int i = 0; i < rows; i++) {
            int64_t pair;
            memcpy(&pair, x[i] + at, sizeof pair);
            words inputs = (words)((word_pairs){0} + pair);
            if (span == 4)
                VBROADCASTI32X4(inputs, x[i] + at);
            CVY_UNROLL
            for (int v = 0; v < vectors; v++)
                DOT(sums[i][v], inputs, weights[v]);
        }
    } while ((step += span) < end);
    const stored_words *const start = (const stored_words *)job->start;
    int32_t *const out = job->sums + (int64_t)first * CVY_DOT_PANEL;
    CVY_UNROLL
    for (int64_t i = 0; i < rows; i++) {
        add_neighbours(sums[i], vectors);
        if (span == 4)
            add_neighbours(sums[i], (vectors + 1) / 2);
        CVY_UNROLL
        for (int v = 0; v < outputs; v++)
            ((stored_words *)(out + i * CVY_DOT_PANEL))[v] =
                (words)((wrapping_words)sums[i][v] + (wrapping_words)start[v]);
    }
}

CVY_INLINE void span_tiles(const cvy_dot_job *job, const int vectors, const int span)
{
    const int rows = vectors == MOST_VECTORS ? WIDEST_ROWS : MOST_ROWS;
    for (int first = 0; first < job->count; first += rows)
        span_tile(job, first, rows, vectors, span);
}

static void dense_or_spans(cvy_dot_job *job)
{
    if (job->span == 1)
        dense(job);
    else if (job->span == 2 && job->vectors == 1)
        span_tiles(job, 2, 2);
    else if (job->span == 2)
        span_tiles(job, 4, 2);
    else if (job->channels <= LANES / 4)
        span_tiles(job, 1, 4);
    else
        span_tiles(job, 4, 4);
}

#endif
