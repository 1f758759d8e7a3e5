/* The rate of a GPU's arithmetic units, measured with operands that never leave the chip. */
#ifndef CVY_GPU_PEAK_H
#define CVY_GPU_PEAK_H

#include "core/device.h"
#include "core/machine.h"

typedef enum cvy_gpu_unit { CVY_UNIT_FP32, CVY_UNIT_TF32, CVY_UNIT_F16 } cvy_gpu_unit;

/* The parameter of the kernels. In a step, each thread does CVY_PEAK_CHAINS multiply-adds, each
 * warp that many mma.sync, or each warpgroup that many wgmma of CVY_PEAK_COLUMNS. */
typedef struct cvy_peak_run {
    int32_t steps;
    float operand;
    float *never; /* NULL; keeps the compiler from dropping the sums */
} cvy_peak_run;

enum { CVY_PEAK_CHAINS = 8, CVY_PEAK_COLUMNS = 128, CVY_PEAK_THREADS = 256 };

/* Takes about a millisecond. A multiply-add counts as two operations. Declines a unit that the GPU
 * lacks. */
convoy_status cvy_gpu_peak(const cvy_device *device, const cvy_gpu *gpu, cvy_gpu_unit unit,
                           double *flops, cvy_reason *why);

#endif
