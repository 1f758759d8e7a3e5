/* The halo kernel for f32 tensors at full precision, by split products. */
#include "gpu/halo/kernels/convolve.cuh"

CVY_KERNEL("halo.split", CVY_SM_90A, halo::convolve<halo::arithmetic<float, cvy_f16, 2>>);
