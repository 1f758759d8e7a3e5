/* The kernel that transforms weights, in f64. */
#ifndef CVY_CPU_WINOGRAD_WEIGHTS_H
#define CVY_CPU_WINOGRAD_WEIGHTS_H

#include "core/problem.h"
#include "cpu/isa.h"
#include "cpu/winograd/transform.h"

typedef struct cvy_weight_axis {
    int taps, points;
    double matrix[CVY_MAX_POINTS][CVY_MAX_POINTS]; /* [point][tap] */
} cvy_weight_axis;

/* One piece of the kernel, for some input channels and a panel. Taps and positions are counted
 * over all axes, with W innermost. */
typedef struct cvy_weight_job {
    const cvy_weight_axis *axis; /* CVY_AXES of them */
    const float *const *from;    /* for each tap: [channel][pitch], or NULL for zeros */
    float *const *to;            /* for each position: [channel][pitch], or NULL to leave it out */
    int64_t channels, pitch;     /* the second is whole lines */
    int64_t from_channel;        /* floats from one channel to the next */
    double *squares;             /* each channel's sum of squares is added here */
    double *scratch;             /* two lines of doubles for each position, aligned to a line */
    bool streams;                /* store past the caches; `to` must be aligned to a line */
} cvy_weight_job;

typedef struct cvy_weight_kernel {
    void (*transform)(const cvy_weight_job *job);
} cvy_weight_kernel;

CVY_ISA_DECLARE(cvy_weight_kernel, cvy_winograd_weights);

#endif
