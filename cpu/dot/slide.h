/* The kernel for depthwise layers with short rows of taps. A word holds one channel of three rows
 * of x. The words of a window stay in registers, and slide along a row of outputs.
 *
 * Include it after cpu/dot/tile.h. It gives sliding(), for bytes and 32 registers. */
#ifndef CVY_CPU_DOT_SLIDE_H
#define CVY_CPU_DOT_SLIDE_H

_Static_assert(MOST_VECTORS *LANES == CVY_DOT_PANEL, "a slice is a panel");

/* One group of rows. After the first group, the sums go on from where they are. */
CVY_INLINE void slide_group(cvy_dot_job *given, int64_t group, const int taps, const int stride,
                            const int vectors)
{
    const cvy_dot_job job = *given;
    const int32_t *rows = job.steps + group * CVY_DOT_SLIDING_ROWS;
    const char *const top = job.x + rows[0], *const middle = job.x + rows[1];
    const char *const bottom = job.x + rows[2];
    const int64_t pitch = job.pixel_bytes / stride, start_pitch = group ? CVY_DOT_PANEL : 0;
    const stored_words *w = (const stored_words *)job.w + group * taps * job.vectors;
    words weights[CVY_DOT_SLIDING_TAPS][MOST_VECTORS], window[CVY_DOT_SLIDING_TAPS][MOST_VECTORS];
    CVY_UNROLL
    for (int t = 0; t < taps; t++) {
        CVY_UNROLL
        for (int v = 0; v < vectors; v++)
            weights[t][v] = w[t * job.vectors + (v < job.vectors ? v : 0)];
    }
    const int32_t *start = group ? job.sums : job.start;
    int32_t *sums = job.sums;
    const int64_t ahead_bytes = group ? 0 : job.ahead_bytes;
    uintptr_t ahead = job.ahead;
    given->ahead += job.count * ahead_bytes;
    for (const int64_t *pixel = job.pixels, *end = pixel + job.count; pixel < end;) {
        int64_t at = *pixel;
        CVY_UNROLL
        for (int t = 0; t < taps - stride; t++)
            WORDS_OF_ROWS(window[t], top + at + t * pitch, middle + at + t * pitch,
                          bottom + at + t * pitch);
        do {
            CVY_UNROLL
            for (int t = taps - stride; t < taps; t++)
                WORDS_OF_ROWS(window[t], top + at + t * pitch, middle + at + t * pitch,
                              bottom + at + t * pitch);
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
            CVY_UNROLL
            for (int line = 0; line < stride * stride;
                 line++) /* NOLINT(performance-no-int-to-ptr) */
                vec_prefetch_l2((const char *)ahead + (int64_t)line * CVY_LINE_BYTES);
            ahead += ahead_bytes;
            start += start_pitch;
            sums += CVY_DOT_PANEL;
            at += job.pixel_bytes;
        } while (++pixel < end && *pixel == at);
    }
}

CVY_INLINE void slide_groups(cvy_dot_job *job, const int taps, const int stride)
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
    if (job->taps == 3 && job->stride == 1)
        slide_groups(job, 3, 1);
    else if (job->taps == 3)
        slide_groups(job, 3, 2);
    else if (job->stride == 1)
        slide_groups(job, CVY_DOT_SLIDING_TAPS, 1);
    else
        slide_groups(job, CVY_DOT_SLIDING_TAPS, 2);
}

#endif
