/* The activations that are too long to inline into a tile. For microkernel files only. */
#ifndef CVY_CPU_SMOOTH_H
#define CVY_CPU_SMOOTH_H

#include <stdint.h>

#include "cpu/isa.h"

/* In place, on whole vectors. */
void CVY_ISA_NAME(cvy_activate_smoothly)(float *values, int64_t vectors, convoy_act act,
                                         float alpha);

#endif
