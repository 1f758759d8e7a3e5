/* The product of one pixel and a large matrix of weights, as in a linear layer at batch 1. Its time
 * is that of reading the weights, and a core reads many streams faster than one. So several panels
 * advance together, with their sums in memory. The bits are those of the register tiles. */
#ifndef CVY_CPU_DIRECT_GEMV_H
#define CVY_CPU_DIRECT_GEMV_H

#include <stdint.h>

#include "cpu/isa.h"

enum { CVY_GEMV_PANELS = 16 };

typedef struct cvy_gemv_panel {
    const float *weights; /* [k][n] */
    float *sums;          /* with room for whole vectors */
    int64_t n;
} cvy_gemv_panel;

/* Adds x[offsets[i]] * weights[i] to the sums of each panel, for i below k. */
typedef struct cvy_gemv_job {
    const float *x;
    const int32_t *offsets;
    int64_t k;
    int panel_count;
    cvy_gemv_panel panels[CVY_GEMV_PANELS];
} cvy_gemv_job;

typedef void (*cvy_gemv_kernel)(const cvy_gemv_job *job);

CVY_ISA_DECLARE(cvy_gemv_kernel, cvy_gemv);

#endif
