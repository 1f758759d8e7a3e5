/* Padding other than zeros. */
#ifndef CVY_GPU_KERNELS_GEMM_PADDING_CUH
#define CVY_GPU_KERNELS_GEMM_PADDING_CUH

#include "gpu/kernels/common.cuh"

namespace gemm
{

/* The input that stands at position i, which lies in the padding of an axis. */
template <typename Int> CVY_DEVICE Int beyond_edge(Int i, Int size, convoy_pad_mode mode)
{
    if (mode == CONVOY_PAD_REFLECT)
        return i < 0 ? -i : 2 * (size - 1) - i;
    if (mode == CONVOY_PAD_REPLICATE)
        return i < 0 ? 0 : size - 1;
    const Int remainder = i % size;
    return remainder < 0 ? remainder + size : remainder;
}

} // namespace gemm

#endif
