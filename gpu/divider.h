/* Division by a run-time constant as a multiplication and a shift. The host makes the divider;
 * gpu/common/common.cuh uses it. */
#ifndef CVY_GPU_DIVIDER_H
#define CVY_GPU_DIVIDER_H

#include <stdint.h>

/* For 0 <= n < 2^31: n / value = ((n * multiplier >> 32) + n) >> shift. */
typedef struct cvy_divider {
    uint32_t value, multiplier, shift;
} cvy_divider;

/* Takes 1 <= value <= 2^31. */
static inline cvy_divider cvy_divider_of(int64_t value)
{
    cvy_divider d = {(uint32_t)value, 0, 0};
    while ((INT64_C(1) << d.shift) < value)
        d.shift++;
    d.multiplier = (uint32_t)((((UINT64_C(1) << d.shift) - d.value) << 32) / d.value + 1);
    return d;
}

#endif
