/* A loop of nothing but multiply-adds, to measure what a core can do. */
#ifndef CVY_CPU_PEAK_H
#define CVY_CPU_PEAK_H

#include "cpu/isa.h"

typedef struct cvy_peak_kernel {
    int operations_per_step;
    /* The result only keeps the compiler from dropping the loop. */
    float (*run)(int64_t steps, float factor);
} cvy_peak_kernel;

CVY_ISA_DECLARE(cvy_peak_kernel, cvy_peak);

#endif
