/* The Winograd transforms of a weight gradient, along one axis. For microkernel files only. */
#ifndef CVY_CPU_GRADIENT_SWEEP_H
#define CVY_CPU_GRADIENT_SWEEP_H

#include "cpu/gradient/task.h"

/* Floats between the elements of a transform, between transforms, and between rounds of those. */
typedef struct cvy_dw_spacing {
    int64_t element, next, round;
} cvy_dw_spacing;

/* Each element is a line. */
typedef struct cvy_dw_sweep {
    const float *from;
    float *to;
    cvy_dw_spacing from_by, to_by;
    int64_t count, rounds;
} cvy_dw_sweep;

typedef enum cvy_dw_side {
    CVY_SWEEP_FIELD,  /* points to points */
    CVY_SWEEP_WALKED, /* outputs to points */
    CVY_SWEEP_SUMS    /* points to taps */
} cvy_dw_side;

#define cvy_dw_transform_lines CVY_ISA_NAME(cvy_dw_transform_lines)

/* Takes 1, 4, 6, 8 or 10 points. */
void cvy_dw_transform_lines(const cvy_dw_transform *t, cvy_dw_side side, const cvy_dw_sweep *sweep);

#endif
