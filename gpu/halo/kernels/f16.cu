/* The halo kernel for f16 tensors. */
#include "gpu/halo/kernels/convolve.cuh"

CVY_KERNEL("halo.f16", CVY_SM_90A, halo::convolve<halo::arithmetic<cvy_f16, cvy_f16>>);
