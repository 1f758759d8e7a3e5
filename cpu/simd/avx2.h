/* cpu/simd/vector.h for AVX2 with FMA and F16C. */
#ifndef CVY_CPU_SIMD_AVX2_H
#define CVY_CPU_SIMD_AVX2_H

#include <immintrin.h>

#define VEC_REGISTERS 16
#define VEC_MASKS_ARE_FAST 0

typedef vec vec_mask;

CVY_INLINE vec vec_splat(float value)
{
    return _mm256_set1_ps(value);
}

CVY_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

CVY_INLINE vec vec_sqrt(vec v)
{
    return _mm256_sqrt_ps(v);
}

CVY_INLINE vec vec_load_part(const float *p, int count)
{
    return _mm256_maskload_ps(p, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

/* In pieces, since AMD's cores run the masked store from microcode. */
CVY_INLINE void vec_store_part(float *p, vec v, int count)
{
    if (count == VEC_LANES) {
        vec_store(p, v);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(v, 1);
        p += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(p, _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
        p += 2;
    }
    if (count & 1)
        *p = rest[0];
}

CVY_INLINE hvec vec_load_half_part(const uint16_t *p, int count)
{
    if (count == VEC_LANES)
        return (hvec)_mm_loadu_si128((const void *)p);
    const __m128i pairs = _mm_cmpgt_epi32(_mm_set1_epi32(count / 2), _mm_setr_epi32(0, 1, 2, 3));
    hvec halves = (hvec)_mm_maskload_epi32((const void *)p, pairs);
    if (count & 1)
        halves |= (hvec)((hvec){1, 2, 3, 4, 5, 6, 7, 8} == (uint16_t)count) & p[count - 1];
    return halves;
}

CVY_INLINE void vec_store_half_part(uint16_t *p, hvec halves, int count)
{
    __m128i rest = (__m128i)halves;
    if (count == VEC_LANES) {
        _mm_storeu_si128((void *)p, rest);
        return;
    }
    if (count & 4) {
        _mm_storeu_si64(p, rest);
        rest = _mm_srli_si128(rest, 8);
        p += 4;
    }
    if (count & 2) {
        _mm_storeu_si32(p, rest);
        rest = _mm_srli_si128(rest, 4);
        p += 2;
    }
    if (count & 1)
        *p = ((hvec)rest)[0];
}

CVY_INLINE vec vec_from_f16(hvec halves)
{
    return _mm256_cvtph_ps((__m128i)halves);
}

CVY_INLINE hvec vec_to_f16(vec v)
{
    return (hvec)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

CVY_INLINE vec vec_from_bf16(hvec halves)
{
    return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)halves), 16);
}

CVY_INLINE hvec vec_high_halves(uvec bits)
{
    const __m256i wide = (__m256i)(bits >> 16);
    return (hvec)_mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
}

/* The instructions give their second operand where either is NaN. */
CVY_INLINE vec vec_at_least(vec v, vec low)
{
    return _mm256_max_ps(low, v);
}

CVY_INLINE vec vec_at_most(vec v, vec high)
{
    return _mm256_min_ps(high, v);
}

CVY_INLINE ivec vec_max_int(ivec a, ivec b)
{
    return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

CVY_INLINE ivec vec_min_int(ivec a, ivec b)
{
    return (ivec)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

CVY_INLINE vec_mask vec_less(vec a, vec b)
{
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

CVY_INLINE vec_mask vec_is_nan(vec v)
{
    return _mm256_cmp_ps(v, v, _CMP_UNORD_Q);
}

CVY_INLINE vec vec_select(vec_mask mask, vec a, vec b)
{
    return _mm256_blendv_ps(b, a, mask);
}

CVY_INLINE vec vec_permute(vec v, ivec index)
{
    return _mm256_permutevar8x32_ps(v, (__m256i)index);
}

CVY_INLINE vec swap_middle_pairs(vec v)
{
    return (vec)_mm256_permute4x64_pd((__m256d)v, 0xd8);
}

CVY_INLINE vec vec_even(vec a, vec b)
{
    return swap_middle_pairs(_mm256_shuffle_ps(a, b, 0x88));
}

CVY_INLINE vec vec_odd(vec a, vec b)
{
    return swap_middle_pairs(_mm256_shuffle_ps(a, b, 0xdd));
}

CVY_INLINE vec vec_zip_low(vec a, vec b)
{
    return _mm256_unpacklo_ps(swap_middle_pairs(a), swap_middle_pairs(b));
}

CVY_INLINE vec vec_zip_high(vec a, vec b)
{
    return _mm256_unpackhi_ps(swap_middle_pairs(a), swap_middle_pairs(b));
}

/* 4x4 transposes within each 128-bit half, then an exchange of halves. */
CVY_INLINE void vec_transpose(vec rows[VEC_LANES])
{
    vec t[VEC_LANES];
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i += 4) {
        const vec a = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        const vec b = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        const vec c = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        const vec d = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm256_shuffle_ps(a, c, 0x44);
        t[i + 1] = _mm256_shuffle_ps(a, c, 0xee);
        t[i + 2] = _mm256_shuffle_ps(b, d, 0x44);
        t[i + 3] = _mm256_shuffle_ps(b, d, 0xee);
    }
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

CVY_INLINE float vec_sum(vec v)
{
    const __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    const __m128 pair = half + _mm_movehl_ps(half, half);
    return pair[0] + pair[1];
}

#endif
