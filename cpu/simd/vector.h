/* The vector operations that microkernels are written in, for the instruction set being built.
 *
 * `vec` holds VEC_LANES floats and `ivec` as many int32_t; both take C's arithmetic operators.
 * No load or store needs alignment. Each instruction set's header supplies:
 *
 *   VEC_LANES, VEC_REGISTERS
 *   VEC_MASKS_ARE_FAST            whether part of a vector moves as fast as a whole one
 *   vec_splat(f)                  f in every lane
 *   vec_fma(a, b, c)              a * b + c
 *   vec_sqrt(v)
 *   vec_load_part(p, n)           the first n lanes, 0 <= n <= VEC_LANES, and zeros after them
 *   vec_store_part(p, v, n)       neither touches a byte beyond those n elements
 *   vec_load_half_part(p, n), vec_store_half_part(p, h, n)   the same for an `hvec`
 *   vec_from_f16(h), vec_to_f16(v), vec_from_bf16(h)
 *   vec_high_halves(i)            the upper 16 bits of each lane
 *   vec_at_least(v, low), vec_at_most(v, high)   a NaN in v passes; one in the limit is ignored
 *   vec_max_int(a, b), vec_min_int(a, b)   of two `ivec`
 *   vec_less(a, b), vec_is_nan(v) a `vec_mask`
 *   vec_select(mask, a, b)        a where the mask holds, else b
 *   vec_permute(v, index)         lane i is v[index[i]], 0 <= index[i] < VEC_LANES
 *   vec_even(a, b), vec_odd(a, b) those elements of a followed by b
 *   vec_zip_low(a, b), vec_zip_high(a, b)   the halves of a0 b0 a1 b1 ...
 *   vec_transpose(rows)           VEC_LANES vectors, in place
 *   vec_sum(v)                    of all lanes, in a fixed order */
#ifndef CVY_CPU_SIMD_VECTOR_H
#define CVY_CPU_SIMD_VECTOR_H

#include <math.h>
#include <stdbool.h>

#include "core/element.h"
#include "cpu/isa.h"

/* Arrays of accumulators stay in registers only where every loop over them has constant bounds and
 * is unrolled: so kernels are CVY_INLINE templates, with CVY_UNROLL before each such loop. With a
 * sanitizer's checks in every copy, one such file would take ten minutes to compile. */
#if defined(CVY_SANITIZED)
#define CVY_INLINE static inline
#define CVY_UNROLL
#elif defined(__clang__)
#define CVY_INLINE static inline __attribute__((always_inline))
#define CVY_UNROLL _Pragma("clang loop unroll(full)")
#else
#define CVY_INLINE static inline __attribute__((always_inline))
#define CVY_UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(CVY_BUILD_AVX512)
#define VEC_LANES 16
#elif defined(CVY_BUILD_AVX2)
#define VEC_LANES 8
#else
#define VEC_LANES 4
#endif

typedef float vec __attribute__((vector_size(4 * VEC_LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * VEC_LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * VEC_LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * VEC_LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * VEC_LANES), aligned(4)));

CVY_INLINE vec vec_zero(void)
{
    return (vec){0};
}

CVY_INLINE vec vec_load(const float *p)
{
    return *(const unaligned_vec *)p;
}

CVY_INLINE void vec_store(float *p, vec v)
{
    *(unaligned_vec *)p = v;
}

CVY_INLINE ivec vec_load_index(const int32_t *p)
{
    ivec index;
    memcpy(&index, p, sizeof index);
    return index;
}

#if defined(CVY_BUILD_AVX512)
#include "cpu/simd/avx512.h"
#elif defined(CVY_BUILD_AVX2)
#include "cpu/simd/avx2.h"
#else
#include "cpu/simd/generic.h"
#endif

/* sum + a * b, for a loop that fills every register: left to itself, gcc picks forms that move the
 * sums about, and then spills one. */
CVY_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
#if (VEC_LANES == 8 && defined(__FMA__)) || (VEC_LANES == 16 && defined(__AVX512F__))
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* Any address will do: a prefetch never faults. */
CVY_INLINE void vec_prefetch(const void *p)
{
    __builtin_prefetch(p, 0, 3);
}

CVY_INLINE void vec_prefetch_l2(const void *p)
{
    __builtin_prefetch(p, 0, 2);
}

CVY_INLINE vec vec_abs(vec v)
{
    return (vec)((ivec)v & INT32_MAX);
}

/* NaN if either is. */
CVY_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(vec_is_nan(b), b, vec_at_least(a, b));
}

CVY_INLINE hvec vec_to_bf16(vec v)
{
    const uvec bits = (uvec)v;
    const uvec rounded = bits + 0x7fff + (bits >> 16 & 1), quiet = bits | 0x400000;
    return vec_high_halves((uvec)vec_select(vec_is_nan(v), (vec)quiet, (vec)rounded));
}

/* Elements index .. index + count - 1 of a tensor of any type, 0 <= count <= VEC_LANES. */
CVY_INLINE vec vec_load_as(const void *tensor, convoy_dtype dtype, int64_t index, int count)
{
    if (dtype == CONVOY_F32) {
        const float *p = (const float *)tensor + index;
        return count == VEC_LANES ? vec_load(p) : vec_load_part(p, count);
    }
    const hvec halves = vec_load_half_part((const uint16_t *)tensor + index, count);
    return dtype == CONVOY_F16 ? vec_from_f16(halves) : vec_from_bf16(halves);
}

CVY_INLINE void vec_store_as(void *tensor, convoy_dtype dtype, int64_t index, vec v, int count)
{
    if (dtype != CONVOY_F32)
        vec_store_half_part((uint16_t *)tensor + index,
                            dtype == CONVOY_F16 ? vec_to_f16(v) : vec_to_bf16(v), count);
    else if (count == VEC_LANES)
        vec_store((float *)tensor + index, v);
    else
        vec_store_part((float *)tensor + index, v, count);
}

/* How many of `left` elements one vector takes; 0 where none are left. */
CVY_INLINE int vec_count(int64_t left)
{
    return left >= VEC_LANES ? VEC_LANES : left > 0 ? (int)left : 0;
}

#endif
