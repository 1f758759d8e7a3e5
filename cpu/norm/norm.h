/* The CPU's passes between layers. */
#ifndef CVY_CPU_NORM_NORM_H
#define CVY_CPU_NORM_NORM_H

#include "core/tensor_ops.h"
#include "cpu/io/io.h"

extern const cvy_tensor_ops cvy_cpu_tensor_ops;

/* Runs an epilogue on x(c, i), the job's sums, after normalising each pixel over its channels. */
typedef void (*cvy_channel_norm_kernel)(const cvy_epilogue_job *job, bool centred, float epsilon);

CVY_ISA_DECLARE(cvy_channel_norm_kernel, cvy_normalise_channels);

#endif
