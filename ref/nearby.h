/* The largest inputs near each output, which is what someone else's transform may mix into it. */
#ifndef CVY_REF_NEARBY_H
#define CVY_REF_NEARBY_H

#include "core/problem.h"
#include "ref/window.h"

/* Inputs are weighted as in ref/window.h. Outputs are taken in small blocks, so "near" may go an
 * eighth further than was asked. It never leaves an output's image. */
typedef struct cvy_nearby {
    /* Images, groups and blocks of outputs. As many groups again mark inputs that are not finite.
     */
    cvy_view cells;
    double *peaks;
    int shift[CONVOY_MAX_RANK]; /* from an output to its block */
    int64_t group_outputs;
    cvy_sum *unit_sums; /* of each output channel, at a peak of 1 */
    /* Of each output channel, with each channel of x at its own peak. One huge weight inflates the
     * weighted peak, and this keeps that from excusing the other filters. */
    cvy_sum *ceilings;
    /* A gradient that is no layer has none of the above. All of two channels are near a weight. */
    const cvy_reference *gradient;
    cvy_weighting channels;
} cvy_nearby;

/* `reach` counts inputs beyond a window on each side, on the axes of a cvy_problem. `r` must
 * outlive the result. */
convoy_status cvy_nearby_create(const cvy_reference *r, const int64_t reach[CVY_AXES],
                                cvy_nearby *nearby, cvy_reason *why);
/* Takes a zeroed one too. */
void cvy_nearby_destroy(cvy_nearby *nearby);

/* The magnitude, norm and terms of an output's sum if each input were the largest finite one near
 * it. */
cvy_sum cvy_nearby_sum(const cvy_nearby *nearby, const cvy_point *output);

/* In any channel of its group. */
bool cvy_nearby_has_non_finite(const cvy_nearby *nearby, const cvy_point *output);

#endif
