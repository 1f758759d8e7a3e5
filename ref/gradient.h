/* The sums of the gradients that no forward layer computes: dw, dbias and a pooling's dx. */
#ifndef CVY_REF_GRADIENT_H
#define CVY_REF_GRADIENT_H

#include "ref/reference.h"

/* The channels of x and of dy whose products make one element of dw. */
typedef struct cvy_channel_pair {
    int64_t x, dy;
} cvy_channel_pair;

cvy_channel_pair cvy_channels_of_weight(const cvy_reference *r, const cvy_point *weight);

/* One element of dw or of a pooling's dx. Unless it is NULL, `round` is applied to each operand
 * first, with the role that it has in `r`. */
typedef float (*cvy_operand_rounder)(const void *argument, cvy_role role, float value);
cvy_sum cvy_gradient_sum(const cvy_reference *r, const cvy_point *output, cvy_operand_rounder round,
                         const void *argument);

cvy_exact cvy_bias_gradient(const cvy_reference *r, int64_t k);

#endif
