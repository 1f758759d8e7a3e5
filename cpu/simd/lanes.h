/* Vector operations for windows that slide across the lanes or hang over the end of a row. */
#ifndef CVY_CPU_SIMD_LANES_H
#define CVY_CPU_SIMD_LANES_H

#include "core/arith.h"
#include "cpu/simd/vector.h"

/* Hides where a pointer or an integer came from. The compiler would otherwise keep its multiples,
 * or what was loaded through it, in more registers than there are. */
#define CVY_OPAQUE(value) __asm__("" : "+r"(value))

CVY_INLINE ivec vec_lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_load_index(numbers);
}

/* For small integers. */
CVY_INLINE vec_mask vec_below(ivec v, int limit)
{
    return vec_less(__builtin_convertvector(v, vec), vec_splat((float)limit));
}

/* The lanes i for which first + i lies in [0, size). */
CVY_INLINE vec_mask vec_lanes_inside(int64_t first, int64_t size)
{
    const int64_t begin = cvy_clamp(-first, 0, VEC_LANES),
                  end = cvy_clamp(size - first, 0, VEC_LANES);
#if defined(CVY_BUILD_AVX512)
    return (vec_mask)(first_lanes((int)end) & ~first_lanes((int)begin));
#else
    static const int32_t edge[] = {-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0};
    return (vec_mask)(vec_load_index(edge + 8 - end) & ~vec_load_index(edge + 8 - begin));
#endif
}

/* Zeros in the other lanes, whose memory is not touched. */
CVY_INLINE vec vec_load_masked(const float *p, vec_mask mask)
{
#if defined(CVY_BUILD_AVX512)
    return _mm512_maskz_loadu_ps(mask, p);
#elif defined(CVY_BUILD_AVX2)
    return _mm256_maskload_ps(p, (__m256i)mask);
#else
    return (vec){mask[0] ? p[0] : 0, mask[1] ? p[1] : 0, mask[2] ? p[2] : 0, mask[3] ? p[3] : 0};
#endif
}

/* vec_even() in whatever order of lanes is cheapest. vec_unmix() restores the order. */
CVY_INLINE vec vec_even_mixed(vec a, vec b)
{
#if defined(CVY_BUILD_AVX2)
    return _mm256_shuffle_ps(a, b, 0x88);
#else
    return vec_even(a, b);
#endif
}

CVY_INLINE vec vec_odd_mixed(vec a, vec b)
{
#if defined(CVY_BUILD_AVX2)
    return _mm256_shuffle_ps(a, b, 0xdd);
#else
    return vec_odd(a, b);
#endif
}

CVY_INLINE vec vec_unmix(vec v)
{
#if defined(CVY_BUILD_AVX2)
    return swap_middle_pairs(v);
#else
    return v;
#endif
}

/* NaN if either is; cheaper than vec_max(), but it does not keep the NaN's bits. */
CVY_INLINE vec vec_max_of_2(vec a, vec b)
{
#if defined(CVY_BUILD_AVX2)
    return _mm256_or_ps(vec_at_least(a, b), vec_is_nan(b));
#else
    return vec_max(a, b);
#endif
}

/* NaN if any is. On x86 b's NaN passes through both maxima, and one comparison finds the others'.
 */
CVY_INLINE vec vec_max_of_3(vec a, vec b, vec c)
{
#if defined(CVY_BUILD_AVX512)
    return _mm512_mask_max_ps(vec_splat(__builtin_nanf("")), _mm512_cmp_ps_mask(a, c, _CMP_ORD_Q),
                              c, vec_at_least(b, a));
#elif defined(CVY_BUILD_AVX2)
    return _mm256_or_ps(vec_at_least(vec_at_least(b, a), c), _mm256_cmp_ps(a, c, _CMP_UNORD_Q));
#else
    return vec_max(vec_max(a, b), c);
#endif
}

/* Spares memory the read of a line that is written whole. p is aligned to a vector. Other threads
 * see the store in order only after vec_fence(). */
CVY_INLINE void vec_store_past_caches(float *p, vec v)
{
#if defined(__AVX512F__) && defined(CVY_BUILD_AVX512)
    _mm512_stream_ps(p, v);
#elif defined(CVY_BUILD_AVX2)
    _mm256_stream_ps(p, v);
#else
    vec_store(p, v);
#endif
}

CVY_INLINE void vec_fence(void)
{
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

/* Keeps x86 compilers from repeating a load in each instruction that uses it. */
CVY_INLINE vec vec_in_register(vec v)
{
#if defined(__AVX512F__) || (defined(__x86_64__) && !defined(CVY_BUILD_AVX512))
    __asm__("" : "+v"(v));
#endif
    return v;
}

#endif
