/* Sums of deviations from a pivot near the mean, which give a variance without cancellation.
 * For microkernel files only. */
#ifndef CVY_CPU_IO_MOMENTS_H
#define CVY_CPU_IO_MOMENTS_H

#include "cpu/io/io.h"

enum { CVY_DEVIATION_CHANNELS = 256 };

/* For each channel, the sums over its pixels of x - pivot and of that squared. */
typedef struct cvy_deviations {
    _Alignas(CVY_LINE_BYTES) float pivot[CVY_DEVIATION_CHANNELS];
    float sum[CVY_DEVIATION_CHANNELS], squares[CVY_DEVIATION_CHANNELS];
} cvy_deviations;

#define cvy_sum_deviations CVY_ISA_NAME(cvy_sum_deviations)

/* With find_pivots, a first pass sets them to the rounded means; otherwise the caller has. Reads
 * and writes d up to a whole number of vectors. */
void cvy_sum_deviations(const cvy_io_matrix *x, int64_t channels, int64_t pixels, bool find_pivots,
                        cvy_deviations *d);

#endif
