/* A run of cpu/dot/lookup.h, for each instruction set. */
#include "core/arith.h"
#include "cpu/dot/lookup.h"
#include "cpu/simd/bytes.h"

#if defined(CVY_BUILD_AVX512) && defined(__AVX512BW__)
/* The table as 128 pairs. Gives each 16-bit lane the pair that holds the entry for its high byte.
 */
CVY_INLINE __m512i pair_of_high_byte(const __m512i table[4], __m512i x)
{
    const __m512i index = _mm512_srli_epi16(x, 9);
    return _mm512_mask_blend_epi16(_mm512_movepi16_mask(x),
                                   _mm512_permutex2var_epi16(table[0], index, table[1]),
                                   _mm512_permutex2var_epi16(table[2], index, table[3]));
}

static void run(const uint8_t *table, const uint8_t *x, uint8_t *y, int64_t count)
{
    __m512i pairs[4];
    memcpy(pairs, table, sizeof pairs);
    const __m512i low_bit = _mm512_set1_epi16(1), high_bit = _mm512_set1_epi16(0x100);
    for (int64_t i = 0; i < count; i += VEC_BYTES) {
        const int bytes = (int)cvy_min(count - i, VEC_BYTES);
        const __m512i in = (__m512i)bytes_load_part(x + i, bytes);
        __m512i low = pair_of_high_byte(pairs, _mm512_slli_epi16(in, 8));
        __m512i high = pair_of_high_byte(pairs, in);
        low = _mm512_mask_srli_epi16(low, _mm512_test_epi16_mask(in, low_bit), low, 8);
        high = _mm512_mask_slli_epi16(high, _mm512_testn_epi16_mask(in, high_bit), high, 8);
        bytes_store_part(y + i, (bvec)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, low, high), bytes);
    }
}
#else
static void run(const uint8_t *table, const uint8_t *x, uint8_t *y, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        y[i] = table[x[i]];
}
#endif

const cvy_lookup_ops CVY_ISA_NAME(cvy_lookups) = {run};
