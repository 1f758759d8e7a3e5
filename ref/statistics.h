/* The mean and variance of one channel of one image of a y, and how far right ones may lie from
 * them. They are taken from y as it was stored, so that the layer's own error does not count. */
#ifndef CVY_REF_STATISTICS_H
#define CVY_REF_STATISTICS_H

#include "ref/reference.h"

/* The mean, then the variance. */
typedef struct cvy_exact_moments {
    double value[2], bound[2]; /* an infinite bound admits an overflow, and the NaN after it */
} cvy_exact_moments;

cvy_exact_moments cvy_reference_moments(const cvy_reference *r, const void *y, int64_t image,
                                        int64_t channel);

#endif
