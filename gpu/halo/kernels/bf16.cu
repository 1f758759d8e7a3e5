/* The halo kernel for bf16 tensors. */
#include "gpu/halo/kernels/convolve.cuh"

CVY_KERNEL("halo.bf16", CVY_SM_90A, halo::convolve<halo::arithmetic<cvy_bf16, cvy_bf16>>);
