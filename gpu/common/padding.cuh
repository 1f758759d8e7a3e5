/* Padding other than zeros. */
#ifndef CVY_GPU_COMMON_PADDING_CUH
#define CVY_GPU_COMMON_PADDING_CUH

#include "core/problem.h"
#include "gpu/common/common.cuh"

/* The input that stands at position i of a padded axis. A tile's overhang may pass a reflected
 * padding; the result then lies outside the axis. */
template <typename Int> CVY_DEVICE Int cvy_padded_source(Int i, Int size, convoy_pad_mode mode)
{
    if (mode == CONVOY_PAD_REFLECT || mode == CONVOY_PAD_SYMMETRIC) {
        const Int skipped = mode == CONVOY_PAD_REFLECT; /* the edge itself */
        return i < 0 ? skipped - 1 - i : i < size ? i : 2 * size - 1 - skipped - i;
    }
    if (mode == CONVOY_PAD_REPLICATE)
        return i < 0 ? 0 : i < size ? i : size - 1;
    const Int remainder = i % size;
    return remainder < 0 ? remainder + size : remainder;
}

#endif
