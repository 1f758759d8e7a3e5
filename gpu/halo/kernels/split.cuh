/* f32 values as f16 operands: value * scale = high + low / LOW_GAIN. */
#ifndef CVY_GPU_HALO_KERNELS_SPLIT_CUH
#define CVY_GPU_HALO_KERNELS_SPLIT_CUH

#include "gpu/common/element.cuh"

namespace halo
{

constexpr float LOW_GAIN = 0x1p11f; /* keeps low parts as far from underflow as high parts */
constexpr int TOP_EXPONENT = 14;    /* of the largest value after scaling */
constexpr int EXPONENT_BIAS = 127, LEAST_EXPONENT = 1 - EXPONENT_BIAS;

/* Takes the exponent of a normal f32. */
CVY_DEVICE float power_of_two(int exponent)
{
    return __int_as_float((exponent + EXPONENT_BIAS) << 23);
}

/* Of a value that is not negative. Zero and subnormals give one under LEAST_EXPONENT. */
CVY_DEVICE int exponent_of(float value)
{
    return (__float_as_int(value) >> 23) - EXPONENT_BIAS;
}

CVY_DEVICE void split_pair(float first, float second, uint32_t &high, uint32_t &low)
{
    high = cvy_narrow_pair<cvy_f16>(first, second);
    const float2 kept = cvy_widen_pair<cvy_f16>(high);
    low = cvy_narrow_pair<cvy_f16>((first - kept.x) * LOW_GAIN, (second - kept.y) * LOW_GAIN);
}

} // namespace halo

#endif
