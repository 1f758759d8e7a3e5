/* The halo kernel for f32 tensors rounded to TF32. */
#include "gpu/halo/kernels/convolve.cuh"

CVY_KERNEL("halo.tf32", CVY_SM_90A, halo::convolve<halo::arithmetic<float, float>>);
