/* The halo kernel for f32 tensors rounded to TF32's digits, which f16 holds too. */
#include "gpu/halo/kernels/convolve.cuh"

CVY_KERNEL("halo.scaled", CVY_SM_90A, halo::convolve<halo::arithmetic<float, cvy_f16>>);
