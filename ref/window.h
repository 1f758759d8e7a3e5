/* An output's sum as it would be if every input were the largest in its own window. A solver of
 * ours that transforms or splits its inputs is held to the bound of that sum. */
#ifndef CVY_REF_WINDOW_H
#define CVY_REF_WINDOW_H

#include "ref/reference.h"

/* The finite elements of one channel, over the whole batch. */
typedef struct cvy_channel_size {
    cvy_sum sum;
    double peak;
    bool non_finite; /* it has others too */
} cvy_channel_size;

/* What w says of the inputs' importance. A pooling has none of the arrays, and dw the last two. */
typedef struct cvy_weighting {
    double *norms; /* for each channel of x, the L2 norm of the finite weights that read it */
    bool *live;    /* for each tap, whether any weight at it is not zero */
    cvy_channel_size *of_x, *of_dy;
} cvy_weighting;

convoy_status cvy_weighting_create(const cvy_reference *r, cvy_weighting *weighting,
                                   cvy_reason *why);
/* Takes a zeroed one too. */
void cvy_weighting_destroy(cvy_weighting *weighting);

/* The largest finite norm * |x| among an output's inputs at live taps. */
double cvy_window_peak(const cvy_reference *r, const cvy_weighting *weighting,
                       const cvy_point *output);

/* The magnitude, norm and terms of output channel k's sum over all its taps, where each input is
 * `peak` over its channel's norm. */
cvy_sum cvy_sum_at_peak(const cvy_reference *r, const cvy_weighting *weighting, int64_t k,
                        double peak);

/* An element of dw has two whole channels for its window. This is its sum if every element of one
 * of them were that channel's largest, whichever gives more. */
cvy_sum cvy_sum_at_channel_peaks(const cvy_reference *r, const cvy_weighting *weighting,
                                 const cvy_point *weight);
bool cvy_channels_hold_non_finite(const cvy_reference *r, const cvy_weighting *weighting,
                                  const cvy_point *weight);

#endif
