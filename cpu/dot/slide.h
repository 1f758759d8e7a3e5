/* The kernel for depthwise layers with short rows of taps. A word holds one channel of three lines
 * of x. The words of a window stay in registers, and slide along a row of outputs.
 *
 * Include it after cpu/dot/tile.h. It gives sliding(), for bytes and 32 registers. */
#ifndef CVY_CPU_DOT_SLIDE_H
#define CVY_CPU_DOT_SLIDE_H

_Static_assert(MOST_VECTORS *LANES == CVY_DOT_PANEL, "a slice is a panel");

typedef struct {
    const char *at[CVY_DOT_SLIDING_LINES];
    int64_t step[CVY_DOT_SLIDING_LINES];
    int64_t column;
} cursor;

CVY_INLINE void next_column(words four[MOST_VECTORS], cursor *c, const cvy_dot_lines *x)
{
    if (__builtin_expect((uint64_t)c->column++ >= (uint64_t)x->width, 0)) {
        WORDS_OF_LINES(four, x->padding, x->padding, x->padding, 0);
        return;
    }
    WORDS_OF_LINES(four, c->at[0], c->at[1], c->at[2], x->skipped_words);
    CVY_UNROLL
    for (int i = 0; i < CVY_DOT_SLIDING_LINES; i++)
        c->at[i] += c->step[i];
}

/* One group of lines for each row. After the first group, the sums go on from where they are. */
CVY_INLINE void slide_group(const cvy_dot_job *job, int64_t group, const int taps, const int stride,
                            const int vectors)
{
    const cvy_dot_lines x = *job->lines;
    const stored_words *w = (const stored_words *)job->w + group * taps * job->vectors;
    words weights[CVY_DOT_SLIDING_TAPS][MOST_VECTORS], window[CVY_DOT_SLIDING_TAPS][MOST_VECTORS];
    CVY_UNROLL
    for (int t = 0; t < taps; t++) {
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            weights[t][v] = w[t * job->vectors + (v < job->vectors ? v : 0)];
    }
    const int32_t *start = group ? job->sums : job->start;
    const int64_t start_pitch = group ? CVY_DOT_PANEL : 0;
    const char *const *lines = x.starts + group * CVY_DOT_SLIDING_LINES;
    for (int32_t *sums = job->sums, *end = sums + (int64_t)job->count * CVY_DOT_PANEL; sums < end;
         lines += x.of_row) {
        cursor c = {.column = x.first_column};
        CVY_UNROLL
        for (int i = 0; i < CVY_DOT_SLIDING_LINES; i++) {
            c.at[i] = lines[i];
            c.step[i] = lines[i] == x.padding ? 0 : x.pitch;
        }
        CVY_UNROLL
        for (int t = 0; t < taps - stride; t++)
            next_column(window[t], &c, &x);
        for (const int32_t *row_end = sums + x.row_pixels * CVY_DOT_PANEL; sums < row_end;
             sums += CVY_DOT_PANEL, start += start_pitch) {
            CVY_UNROLL
            for (int t = taps - stride; t < taps; t++)
                next_column(window[t], &c, &x);
            CVY_UNROLL
            for (int v = 0; v < vectors; v++) {
                words sum = ((const stored_words *)start)[v];
                CVY_UNROLL
                for (int t = 0; t < taps; t++) {
                    DOT(sum, window[t][v], weights[t][v]);
                    if (t >= stride)
                        window[t - stride][v] = window[t][v];
                }
                ((stored_words *)sums)[v] = sum;
            }
        }
    }
}

CVY_INLINE void slide_groups(const cvy_dot_job *job, const int taps, const int stride)
{
    for (int64_t group = 0; group * taps < job->step_count; group++)
        if (job->vectors == 1)
            slide_group(job, group, taps, stride, 1);
        else if (job->vectors == 2)
            slide_group(job, group, taps, stride, 2);
        else
            slide_group(job, group, taps, stride, MOST_VECTORS);
}

static void sliding(cvy_dot_job *job)
{
    const int taps = job->lines->taps, stride = job->lines->stride;
    if (taps == 3 && stride == 1)
        slide_groups(job, 3, 1);
    else if (taps == 3)
        slide_groups(job, 3, 2);
    else if (stride == 1)
        slide_groups(job, CVY_DOT_SLIDING_TAPS, 1);
    else
        slide_groups(job, CVY_DOT_SLIDING_TAPS, 2);
}

#endif
