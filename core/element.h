/* Tensor elements one at a time: f32, f16 and bf16, rounded to nearest with ties to even.
 * core/integer.h has the integer types, so that float kernels need not test for them. */
#ifndef CVY_CORE_ELEMENT_H
#define CVY_CORE_ELEMENT_H

#include <string.h>

#include "convoy.h"

static inline int64_t cvy_element_bytes(convoy_dtype dtype)
{
    return dtype == CONVOY_F32 ? 4 : dtype <= CONVOY_BF16 ? 2 : dtype == CONVOY_S32 ? 4 : 1;
}

static inline uint32_t cvy_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float cvy_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float cvy_from_bf16(uint16_t half)
{
    return cvy_bits_float((uint32_t)half << 16);
}

static inline uint16_t cvy_to_bf16(float value)
{
    const uint32_t bits = cvy_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float cvy_from_f16(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= 0x7c00)
        return cvy_bits_float(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400)
        return cvy_bits_float(sign | cvy_float_bits((float)magnitude * 0x1p-24f));
    return cvy_bits_float(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t cvy_to_f16(float value)
{
    const uint32_t sign = cvy_float_bits(value) >> 16 & 0x8000;
    const uint32_t bits = cvy_float_bits(value) & 0x7fffffff;
    if (bits > 0x7f800000)
        return (uint16_t)(sign | 0x7e00);
    if (bits >= cvy_float_bits(65520.0f))
        return (uint16_t)(sign | 0x7c00);
    if (bits < cvy_float_bits(0x1p-14f)) /* adding 0.5 rounds to a multiple of 2^-24 */
        return (uint16_t)(sign | (cvy_float_bits(cvy_bits_float(bits) + 0.5f) & 0x7ff));
    return (uint16_t)(sign | (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

static inline float cvy_load(const void *tensor, convoy_dtype dtype, int64_t index)
{
    if (dtype == CONVOY_F32)
        return ((const float *)tensor)[index];
    const uint16_t half = ((const uint16_t *)tensor)[index];
    return dtype == CONVOY_F16 ? cvy_from_f16(half) : cvy_from_bf16(half);
}

static inline void cvy_store(void *tensor, convoy_dtype dtype, int64_t index, float value)
{
    if (dtype == CONVOY_F32)
        ((float *)tensor)[index] = value;
    else
        ((uint16_t *)tensor)[index] = dtype == CONVOY_F16 ? cvy_to_f16(value) : cvy_to_bf16(value);
}

#endif
