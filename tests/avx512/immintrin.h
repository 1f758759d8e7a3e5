/* The AVX-512 intrinsics that cpu/simd/avx512.h uses, a lane at a time. With
 * --enable-emulated-avx512 this stands in for the compiler's header, so that the 16-lane kernels
 * can be tested on a processor that lacks them. */
#ifndef CVY_TESTS_AVX512_IMMINTRIN_H
#define CVY_TESTS_AVX512_IMMINTRIN_H

#include <math.h>
#include <stdint.h>

#include "core/element.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
typedef float __m512 __attribute__((vector_size(64)));
typedef float __m256 __attribute__((vector_size(32)));
typedef float __m128 __attribute__((vector_size(16)));
typedef uint32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef uint16_t __mmask16;

enum { _MM_FROUND_TO_NEAREST_INT = 0, _MM_FROUND_NO_EXC = 8 };
enum { _CMP_UNORD_Q = 3, _CMP_ORD_Q = 7, _CMP_LT_OQ = 17 };

#define EMULATED static __attribute__((unused, noinline))

#define EMULATED_HALF(a, i) (uint16_t)(a[(i) / 2] >> (i) % 2 * 16)

/* Defines a function whose result has `lane` in lane i. */
#define BY_LANE(type, signature, lane)                                                             \
    EMULATED type signature                                                                        \
    {                                                                                              \
        type result;                                                                               \
        for (unsigned i = 0; i < sizeof result / sizeof result[0]; i++)                            \
            result[i] = (lane);                                                                    \
        return result;                                                                             \
    }

/* clang-format off */
BY_LANE(__m512, _mm512_set1_ps(float a), a)
BY_LANE(__m512, _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c), fmaf(a[i], b[i], c[i]))
BY_LANE(__m512, _mm512_sqrt_ps(__m512 a), sqrtf(a[i]))
BY_LANE(__m512, _mm512_max_ps(__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
BY_LANE(__m512, _mm512_mask_max_ps(__m512 rest, __mmask16 k, __m512 a, __m512 b),
        !(k >> i & 1) ? rest[i] : a[i] > b[i] ? a[i] : b[i])
BY_LANE(__m512, _mm512_min_ps(__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
BY_LANE(__m512i, _mm512_max_epi32(__m512i a, __m512i b), (int32_t)a[i] > (int32_t)b[i] ? a[i] : b[i])
BY_LANE(__m512i, _mm512_min_epi32(__m512i a, __m512i b), (int32_t)a[i] < (int32_t)b[i] ? a[i] : b[i])
BY_LANE(__m512, _mm512_mask_blend_ps(__mmask16 k, __m512 a, __m512 b), k >> i & 1 ? b[i] : a[i])
BY_LANE(__m512, _mm512_maskz_loadu_ps(__mmask16 k, const float *p), k >> i & 1 ? p[i] : 0)
BY_LANE(__m256i, _mm256_maskz_loadu_epi16(__mmask16 k, const uint16_t *p), k >> i & 1 ? p[i] : 0)

BY_LANE(__m512, _mm512_cvtph_ps(__m256i a), cvy_from_f16(a[i]))
BY_LANE(__m256i, _mm512_maskz_cvtps_ph(__mmask16 k, __m512 a, int rounding),
        k >> i & 1 && rounding % 8 == _MM_FROUND_TO_NEAREST_INT ? cvy_to_f16(a[i]) : 0)
BY_LANE(__m512i, _mm512_castsi256_si512(__m256i a), i < 8 ? a[2 * i] | (uint32_t)a[2 * i + 1] << 16 : 0)
BY_LANE(__m256i, _mm512_castsi512_si256(__m512i a), EMULATED_HALF(a, i))
BY_LANE(__m512i, _mm512_maskz_permutexvar_epi16(uint32_t k, __m512i index, __m512i a),
        (k >> 2 * i & 1) * EMULATED_HALF(a, index[i] & 31) |
        (k >> (2 * i + 1) & 1) * EMULATED_HALF(a, index[i] >> 16 & 31) << 16)

BY_LANE(__m512, _mm512_permutexvar_ps(__m512i index, __m512 a), a[index[i] & 15])
BY_LANE(__m512, _mm512_permutex2var_ps(__m512 a, __m512i index, __m512 b),
        (index[i] & 16 ? b : a)[index[i] & 15])
BY_LANE(__m512, _mm512_unpacklo_ps(__m512 a, __m512 b), (i & 1 ? b : a)[(i & 12) + (i & 3) / 2])
BY_LANE(__m512, _mm512_unpackhi_ps(__m512 a, __m512 b), (i & 1 ? b : a)[(i & 12) + (i & 3) / 2 + 2])
BY_LANE(__m512, _mm512_shuffle_ps(__m512 a, __m512 b, int pick),
        (i & 2 ? b : a)[(i & 12) + (pick >> (i & 3) * 2 & 3)])
BY_LANE(__m512, _mm512_shuffle_f32x4(__m512 a, __m512 b, int pick),
        (i & 8 ? b : a)[(pick >> i / 4 * 2 & 3) * 4 + (i & 3)])

BY_LANE(__m256, _mm512_castps512_ps256(__m512 a), a[i])
BY_LANE(__m256, _mm512_extractf32x8_ps(__m512 a, int half), a[8 * half + i])
BY_LANE(__m128, _mm256_castps256_ps128(__m256 a), a[i])
BY_LANE(__m128, _mm256_extractf128_ps(__m256 a, int half), a[4 * half + i])
BY_LANE(__m128, _mm_movehl_ps(__m128 a, __m128 b), i < 2 ? b[i + 2] : a[i])
/* clang-format on */

EMULATED void _mm512_mask_storeu_ps(float *p, __mmask16 k, __m512 a)
{
    for (int i = 0; i < 16; i++)
        if (k >> i & 1)
            p[i] = a[i];
}

EMULATED void _mm256_mask_storeu_epi16(uint16_t *p, __mmask16 k, __m256i a)
{
    for (int i = 0; i < 16; i++)
        if (k >> i & 1)
            p[i] = a[i];
}

EMULATED __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int predicate)
{
    unsigned k = 0;
    for (int i = 0; i < 16; i++) {
        const int as_asked = !isunordered(a[i], b[i]) == (predicate == _CMP_ORD_Q);
        k |= (unsigned)(predicate == _CMP_LT_OQ ? a[i] < b[i] : as_asked) << i;
    }
    return (__mmask16)k;
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

#endif
