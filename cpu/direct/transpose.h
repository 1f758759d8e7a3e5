/* The kernel that packs a panel in one pass, where each output channel's weights lie together. */
#ifndef CVY_CPU_DIRECT_TRANSPOSE_H
#define CVY_CPU_DIRECT_TRANSPOSE_H

#include "cpu/isa.h"

/* steps[] must be readable this far beyond `count`. */
enum { CVY_STEPS_AHEAD = 48 };

/* to[steps[i] * columns + k] = w[k * pitch + i], for i below count and k below columns. */
typedef struct cvy_panel_job {
    const void *w;
    convoy_dtype dtype;
    int64_t pitch, count, columns;
    const int32_t *steps;
    float *to;
} cvy_panel_job;

typedef struct cvy_panel_kernel {
    void (*transpose)(const cvy_panel_job *job);
} cvy_panel_kernel;

CVY_ISA_DECLARE(cvy_panel_kernel, cvy_panel_transposer);

#endif
