/* cpu/simd/vector.h for AVX-512 (F, VL, BW and DQ). */
#ifndef CVY_CPU_SIMD_AVX512_H
#define CVY_CPU_SIMD_AVX512_H

#include <immintrin.h>

#define VEC_REGISTERS 32
#define VEC_MASKS_ARE_FAST 1

typedef __mmask16 vec_mask;

CVY_INLINE vec_mask first_lanes(int count)
{
    return (vec_mask)((1u << count) - 1);
}

CVY_INLINE vec vec_splat(float value)
{
    return _mm512_set1_ps(value);
}

CVY_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

CVY_INLINE vec vec_sqrt(vec v)
{
    return _mm512_sqrt_ps(v);
}

CVY_INLINE vec vec_load_part(const float *p, int count)
{
    return _mm512_maskz_loadu_ps(first_lanes(count), p);
}

CVY_INLINE void vec_store_part(float *p, vec v, int count)
{
    _mm512_mask_storeu_ps(p, first_lanes(count), v);
}

CVY_INLINE hvec vec_load_half_part(const uint16_t *p, int count)
{
    return (hvec)_mm256_maskz_loadu_epi16(first_lanes(count), p);
}

CVY_INLINE void vec_store_half_part(uint16_t *p, hvec halves, int count)
{
    _mm256_mask_storeu_epi16(p, first_lanes(count), (__m256i)halves);
}

CVY_INLINE vec vec_from_f16(hvec halves)
{
    return _mm512_cvtph_ps((__m256i)halves);
}

CVY_INLINE hvec vec_to_f16(vec v)
{
    return (hvec)_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* One permutation, where widening and shifting would be two instructions. */
CVY_INLINE vec vec_from_bf16(hvec halves)
{
    const uvec index = (uvec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
    return (vec)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)index,
                                               _mm512_castsi256_si512((__m256i)halves));
}

CVY_INLINE hvec vec_high_halves(uvec bits)
{
    const hvec index = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return (hvec)_mm512_castsi512_si256(_mm512_maskz_permutexvar_epi16(
        UINT32_MAX, _mm512_castsi256_si512((__m256i)index), (__m512i)bits));
}

/* The instructions give their second operand where either is NaN. */
CVY_INLINE vec vec_at_least(vec v, vec low)
{
    return _mm512_max_ps(low, v);
}

CVY_INLINE vec vec_at_most(vec v, vec high)
{
    return _mm512_min_ps(high, v);
}

CVY_INLINE ivec vec_max_int(ivec a, ivec b)
{
    return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

CVY_INLINE ivec vec_min_int(ivec a, ivec b)
{
    return (ivec)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

CVY_INLINE vec_mask vec_less(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

CVY_INLINE vec_mask vec_is_nan(vec v)
{
    return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q);
}

CVY_INLINE vec vec_select(vec_mask mask, vec a, vec b)
{
    return _mm512_mask_blend_ps(mask, b, a);
}

CVY_INLINE vec vec_permute(vec v, ivec index)
{
    return _mm512_permutexvar_ps((__m512i)index, v);
}

CVY_INLINE vec vec_even(vec a, vec b)
{
    const ivec index = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)index, b);
}

CVY_INLINE vec vec_odd(vec a, vec b)
{
    const ivec index = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return _mm512_permutex2var_ps(a, (__m512i)index, b);
}

CVY_INLINE vec vec_zip_low(vec a, vec b)
{
    const ivec index = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)index, b);
}

CVY_INLINE vec vec_zip_high(vec a, vec b)
{
    const ivec index = {8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutex2var_ps(a, (__m512i)index, b);
}

/* 4x4 transposes within each 128-bit quarter, then a 4x4 transpose of the quarters. */
CVY_INLINE void vec_transpose(vec rows[VEC_LANES])
{
    vec t[VEC_LANES];
    CVY_UNROLL
    for (int i = 0; i < VEC_LANES; i += 4) {
        const vec a = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        const vec b = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
        const vec c = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        const vec d = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm512_shuffle_ps(a, c, 0x44);
        t[i + 1] = _mm512_shuffle_ps(a, c, 0xee);
        t[i + 2] = _mm512_shuffle_ps(b, d, 0x44);
        t[i + 3] = _mm512_shuffle_ps(b, d, 0xee);
    }
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec a = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        const vec b = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
        const vec c = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        const vec d = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(a, c, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(a, c, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(b, d, 0xdd);
    }
}

CVY_INLINE float vec_sum(vec v)
{
    const __m256 half = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
    const __m128 quarter = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
    const __m128 pair = quarter + _mm_movehl_ps(quarter, quarter);
    return pair[0] + pair[1];
}

#endif
