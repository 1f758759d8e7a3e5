/* Vectors of bytes, for the instruction set being built. A `bvec` is as large as a `vec`, and is
 * made of 16-byte pieces.
 *
 *   bytes_load_part(p, n)        the first n bytes, 0 < n <= VEC_BYTES, and zeros after them
 *   bytes_store_part(p, v, n)    neither touches a byte beyond those
 *   bytes_widen(p)               VEC_LANES bytes, one to a lane
 *   bytes_widen_part(p, n)       the first n of those
 *   bytes_max(a, b)
 *   bytes_narrow(four, zero)     four `ivec` plus `zero`, in order, saturated to 0 .. 255
 *   bytes_zip(a, b, size, high)  within each piece, the low or high half of a0 b0 a1 b1 ..., for
 *                                elements of `size` bytes
 *   bytes_load_pieces(p, step), bytes_store_piece(p, v, i)
 *   vec_round(v)                 to the nearest integer, for v < 2^22; far below 0 for a NaN
 *   vec_fma_exact(a, b, c)       rounded once on every processor */
#ifndef CVY_CPU_SIMD_BYTES_H
#define CVY_CPU_SIMD_BYTES_H

#include <math.h>

#include "cpu/simd/vector.h"

enum { VEC_BYTES = 4 * VEC_LANES, PIECE_BYTES = 16, VEC_PIECES = VEC_BYTES / PIECE_BYTES };

typedef uint8_t bvec __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t byte_piece __attribute__((vector_size(PIECE_BYTES)));

CVY_INLINE bvec bytes_load(const void *p)
{
    bvec v;
    memcpy(&v, p, sizeof v);
    return v;
}

CVY_INLINE void bytes_store(void *p, bvec v)
{
    memcpy(p, &v, sizeof v);
}

#if defined(CVY_BUILD_AVX512) && defined(__AVX512BW__)
#define WIDE(name) _mm512_##name
typedef __m512i int_register;

CVY_INLINE bvec bytes_load_part(const void *p, int count)
{
    return (bvec)_mm512_maskz_loadu_epi8(UINT64_MAX >> (VEC_BYTES - count), p);
}

CVY_INLINE void bytes_store_part(void *p, bvec v, int count)
{
    _mm512_mask_storeu_epi8(p, UINT64_MAX >> (VEC_BYTES - count), (int_register)v);
}

CVY_INLINE uvec bytes_widen(const void *p)
{
    return (uvec)_mm512_cvtepu8_epi32(_mm_loadu_si128(p));
}

CVY_INLINE uvec bytes_widen_part(const void *p, int count)
{
    return (uvec)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), p));
}

CVY_INLINE bvec bytes_load_pieces(const char *p, int64_t step)
{
    int_register v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)p));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + step)), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + 2 * step)), 2);
    return (bvec)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)(p + 3 * step)), 3);
}

CVY_INLINE void bytes_store_piece(void *p, bvec v, int i)
{
    _mm_storeu_si128(p, i == 0   ? _mm512_castsi512_si128((int_register)v)
                        : i == 1 ? _mm512_extracti32x4_epi32((int_register)v, 1)
                        : i == 2 ? _mm512_extracti32x4_epi32((int_register)v, 2)
                                 : _mm512_extracti32x4_epi32((int_register)v, 3));
}

#define PACKED_ORDER ((ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15})

#else

/* Without masks: as two blocks that may overlap. Inlined, it would swell every transposition. */
static __attribute__((noinline, unused)) void bytes_copy_few(char *to, const char *from, int count)
{
    CVY_UNROLL
    for (int half = 0; half < 6; half++) {
        const int size = 32 >> half;
        if (size < VEC_BYTES && count >= size && count < 2 * size) {
            memcpy(to, from, size);
            memcpy(to + count - size, from + count - size, size);
        }
    }
}

CVY_INLINE bvec bytes_load_part(const void *p, int count)
{
    if (count == VEC_BYTES)
        return bytes_load(p);
    bvec v = {0};
    bytes_copy_few((char *)&v, p, count);
    return v;
}

CVY_INLINE void bytes_store_part(void *p, bvec v, int count)
{
    if (count == VEC_BYTES)
        bytes_store(p, v);
    else
        bytes_copy_few(p, (const char *)&v, count);
}

#if defined(CVY_BUILD_AVX2)
#define WIDE(name) _mm256_##name
typedef __m256i int_register;

CVY_INLINE uvec bytes_widen(const void *p)
{
    return (uvec)_mm256_cvtepu8_epi32(_mm_loadu_si64(p));
}

CVY_INLINE bvec bytes_load_pieces(const char *p, int64_t step)
{
    return (bvec)_mm256_loadu2_m128i((const void *)(p + step), (const void *)p);
}

CVY_INLINE void bytes_store_piece(void *p, bvec v, int i)
{
    _mm_storeu_si128(p, i ? _mm256_extracti128_si256((int_register)v, 1)
                          : _mm256_castsi256_si128((int_register)v));
}

#define PACKED_ORDER ((ivec){0, 4, 1, 5, 2, 6, 3, 7})

#else

CVY_INLINE uvec bytes_widen(const void *p)
{
    uint8_t __attribute__((vector_size(VEC_LANES))) narrow;
    memcpy(&narrow, p, sizeof narrow);
    return __builtin_convertvector(narrow, uvec);
}

CVY_INLINE bvec bytes_load_pieces(const char *p, int64_t step)
{
    bvec v;
    for (int64_t i = 0; i < VEC_PIECES; i++)
        memcpy((char *)&v + i * PIECE_BYTES, p + i * step, PIECE_BYTES);
    return v;
}

CVY_INLINE void bytes_store_piece(void *p, bvec v, int i)
{
    memcpy(p, (const char *)&v + (int64_t)i * PIECE_BYTES, PIECE_BYTES);
}
#endif

CVY_INLINE uvec bytes_widen_part(const void *p, int count)
{
    if (count == VEC_LANES)
        return bytes_widen(p);
    const bvec v = bytes_load_part(p, count);
    return bytes_widen(&v);
}
#endif

#if defined(WIDE)
CVY_INLINE bvec bytes_max(bvec a, bvec b)
{
    return (bvec)WIDE(max_epu8)((int_register)a, (int_register)b);
}

CVY_INLINE bvec bytes_narrow(const ivec four[4], int16_t zero)
{
    const int_register zeros = WIDE(set1_epi16)(zero);
    const int_register low =
        WIDE(adds_epi16)(WIDE(packs_epi32)((int_register)four[0], (int_register)four[1]), zeros);
    const int_register high =
        WIDE(adds_epi16)(WIDE(packs_epi32)((int_register)four[2], (int_register)four[3]), zeros);
    return (bvec)vec_permute((vec)WIDE(packus_epi16)(low, high), PACKED_ORDER);
}

CVY_INLINE bvec bytes_zip(bvec first, bvec second, int size, bool high)
{
    const int_register a = (int_register)first, b = (int_register)second;
    if (size == 1)
        return (bvec)(high ? WIDE(unpackhi_epi8)(a, b) : WIDE(unpacklo_epi8)(a, b));
    if (size == 2)
        return (bvec)(high ? WIDE(unpackhi_epi16)(a, b) : WIDE(unpacklo_epi16)(a, b));
    return (bvec)(high ? WIDE(unpackhi_epi32)(a, b) : WIDE(unpacklo_epi32)(a, b));
}

CVY_INLINE ivec vec_round(vec v)
{
    return (ivec)WIDE(cvtps_epi32)(v);
}

CVY_INLINE vec vec_fma_exact(vec a, vec b, vec c)
{
    return vec_fma(a, b, c);
}

#else

CVY_INLINE bvec bytes_max(bvec a, bvec b)
{
    const bvec greater = (bvec)(a > b);
    return (a & greater) | (b & ~greater);
}

static inline bvec bytes_narrow(const ivec four[4], int16_t zero)
{
    bvec v;
    for (int i = 0; i < VEC_BYTES; i++) {
        const int32_t value = four[i / VEC_LANES][i % VEC_LANES] + zero;
        v[i] = (uint8_t)(value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value);
    }
    return v;
}

CVY_INLINE byte_piece zip_pieces(byte_piece a, byte_piece b, int size, bool high)
{
/* Byte i of the result comes from here. */
#define AT(size, high, i)                                                                          \
    (8 * (high) + (i) / (2 * (size)) * (size) + (i) % (size) + (i) / (size) % 2 * PIECE_BYTES)
#define FOUR(s, h, i) AT(s, h, i), AT(s, h, (i) + 1), AT(s, h, (i) + 2), AT(s, h, (i) + 3)
#define HALF(s, h)                                                                                 \
    __builtin_shufflevector(a, b, FOUR(s, h, 0), FOUR(s, h, 4), FOUR(s, h, 8), FOUR(s, h, 12))
    if (high)
        return size == 1 ? HALF(1, 1) : size == 2 ? HALF(2, 1) : HALF(4, 1);
    return size == 1 ? HALF(1, 0) : size == 2 ? HALF(2, 0) : HALF(4, 0);
#undef AT
#undef FOUR
#undef HALF
}

CVY_INLINE bvec bytes_zip(bvec first, bvec second, int size, bool high)
{
    byte_piece a[VEC_PIECES], b[VEC_PIECES];
    memcpy(a, &first, sizeof a);
    memcpy(b, &second, sizeof b);
    for (int i = 0; i < VEC_PIECES; i++)
        a[i] = zip_pieces(a[i], b[i], size, high);
    return bytes_load(a);
}

/* At this magnitude a float's last bit is worth 1. */
CVY_INLINE ivec vec_round(vec v)
{
    const vec least = vec_splat(-0x1p22f), shift = vec_splat(0x1.8p23f);
    return (ivec)(vec_select(vec_less(least, v), v, least) + shift) - (ivec)shift;
}

static inline vec vec_fma_exact(vec a, vec b, vec c)
{
    for (int i = 0; i < VEC_LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}
#endif

#endif
