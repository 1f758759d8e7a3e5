/* Two passes in f64. docs/accuracy.md derives the bounds. */
#include "ref/statistics.h"

#include <float.h>

#include "core/element.h"

#define SUM_UNITS 4.0     /* times sqrt(n) u, as for any sum */
#define CENTRE_UNITS 16.0 /* the error of a centre that is subtracted, in units of the mean */

/* The terms are y - centre. */
static cvy_sum sum_about(const cvy_reference *r, const void *y, cvy_point at, double centre)
{
    cvy_sum sum = {0};
    for (at.at[2] = 0; at.at[2] < r->y.size[2]; at.at[2]++)
        for (at.at[3] = 0; at.at[3] < r->y.size[3]; at.at[3]++)
            for (at.at[4] = 0; at.at[4] < r->y.size[4]; at.at[4]++)
                cvy_sum_add(&sum,
                            cvy_load(y, r->dtypes[CVY_Y], cvy_point_offset(&r->y, &at)) - centre);
    return sum;
}

cvy_exact_moments cvy_reference_moments(const cvy_reference *r, const void *y, int64_t image,
                                        int64_t channel)
{
    const cvy_point first = {{image, channel}};
    const cvy_sum raw = sum_about(r, y, first, 0);
    const double n = (double)raw.terms, mean = raw.value / n;
    const double variance = sum_about(r, y, first, mean).norm / n;
    const double summing = (SUM_UNITS * sqrt(n) + CENTRE_UNITS) * CVY_UNIT;
    /* A kernel may take its moments before y is rounded to 16 bits. */
    const convoy_dtype dtype = r->dtypes[CVY_Y];
    const double stored = dtype == CONVOY_F32 ? 0
                                              : cvy_type_unit(dtype) * sqrt(raw.norm / n) +
                                                    (dtype == CONVOY_F16 ? 0x1p-25 : 0);
    const double shift = CENTRE_UNITS * CVY_UNIT * fabs(mean) + stored;
    cvy_exact_moments m = {{mean, variance},
                           {summing * raw.magnitude / n + stored + FLT_MIN,
                            summing * variance + shift * (2 * sqrt(variance) + shift) + FLT_MIN}};
    if (raw.magnitude > FLT_MAX / 2)
        m.bound[0] = INFINITY;
    if (raw.magnitude > FLT_MAX / 2 || (variance + m.bound[1]) * n * n > FLT_MAX)
        m.bound[1] = INFINITY;
    /* An f16 y may have overflowed only as it was stored. */
    if (!isfinite(mean))
        m.bound[0] = m.bound[1] = dtype == CONVOY_F16 && isinf(raw.magnitude) ? INFINITY : 0;
    return m;
}
