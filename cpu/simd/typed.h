/* For kernels that read and write tensors of any floating-point type where they lie. */
#ifndef CVY_CPU_SIMD_TYPED_H
#define CVY_CPU_SIMD_TYPED_H

#include "cpu/simd/lanes.h"

/* Calls an inline function with the type as a constant, which makes an instance for each. */
#define CVY_WITH_TYPE(dtype, function, ...)                                                        \
    ((dtype) == CONVOY_F32   ? function(CONVOY_F32, __VA_ARGS__)                                   \
     : (dtype) == CONVOY_F16 ? function(CONVOY_F16, __VA_ARGS__)                                   \
                             : function(CONVOY_BF16, __VA_ARGS__))

/* Only AVX-512 can mask single 16-bit elements. Elsewhere, kernels that need to are f32 alone. */
#define VEC_MASKS_ANY_TYPE (VEC_LANES == 16)

CVY_INLINE vec vec_load_masked_as(const void *p, convoy_dtype dtype, vec_mask mask)
{
#if VEC_MASKS_ANY_TYPE
    if (dtype != CONVOY_F32) {
        const hvec halves = (hvec)_mm256_maskz_loadu_epi16(mask, p);
        return dtype == CONVOY_F16 ? vec_from_f16(halves) : vec_from_bf16(halves);
    }
#endif
    (void)dtype;
    return vec_load_masked(p, mask);
}

/* As vec_store_as(), for a count that is seldom a constant. */
CVY_INLINE void vec_store_part_as(void *p, convoy_dtype dtype, vec v, int count)
{
    if (dtype == CONVOY_F32)
        vec_store_part(p, v, count);
    else
        vec_store_as(p, dtype, 0, v, count);
}

#endif
