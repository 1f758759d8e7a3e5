/* Rounding an f32 to a narrower type, in each way that hardware does. */
#ifndef CVY_CHECK_DIAGNOSIS_ROUNDING_H
#define CVY_CHECK_DIAGNOSIS_ROUNDING_H

#include <math.h>

#include "core/element.h"

typedef enum cvy_width { CVY_AS_F32, CVY_AS_TF32, CVY_AS_F16, CVY_AS_BF16 } cvy_width;

typedef enum cvy_rounding { CVY_TIES_TO_EVEN, CVY_TIES_AWAY, CVY_TRUNCATED } cvy_rounding;

static inline const char *cvy_width_name(cvy_width width)
{
    static const char *const names[] = {"fp32", "tf32", "f16", "bf16"};
    return names[width];
}

static inline cvy_width cvy_width_of(convoy_dtype dtype)
{
    return dtype == CONVOY_BF16 ? CVY_AS_BF16 : dtype == CONVOY_F16 ? CVY_AS_F16 : CVY_AS_F32;
}

/* The largest relative error of rounding to nearest. */
static inline double cvy_width_unit(cvy_width width)
{
    return width == CVY_AS_F32 ? 0x1p-24 : width == CVY_AS_BF16 ? 0x1p-8 : 0x1p-11;
}

static inline float cvy_narrow(float value, cvy_width width, cvy_rounding rounding)
{
    if (width == CVY_AS_F32 || !isfinite(value))
        return value;
    if (width == CVY_AS_F16 && fabsf(value) < 0x1p-14f) {
        const float steps = value * 0x1p24f;
        return 0x1p-24f * (rounding == CVY_TRUNCATED   ? truncf(steps)
                           : rounding == CVY_TIES_AWAY ? roundf(steps)
                                                       : rintf(steps));
    }
    const int dropped = width == CVY_AS_BF16 ? 16 : 13;
    uint32_t bits = cvy_float_bits(value);
    if (rounding != CVY_TRUNCATED)
        bits += (1u << (dropped - 1)) - (rounding == CVY_TIES_TO_EVEN && !(bits >> dropped & 1));
    value = cvy_bits_float(bits >> dropped << dropped);
    if (width == CVY_AS_F16 && fabsf(value) > 65504)
        return copysignf(rounding == CVY_TRUNCATED ? 65504 : INFINITY, value);
    return value;
}

#endif
