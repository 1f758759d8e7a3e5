/* The operands of f32 tensors: TF32, or x * scale = high + low / LOW_GAIN with both parts in f16.
 */
#ifndef CVY_GPU_KERNELS_HALO_SPLIT_CUH
#define CVY_GPU_KERNELS_HALO_SPLIT_CUH

#include "gpu/kernels/element.cuh"

namespace halo
{

constexpr float LOW_GAIN = 0x1p11f; /* keeps low parts as far from underflow as high parts */
constexpr int TOP_EXPONENT = 14;    /* of the largest value after scaling */
constexpr int EXPONENT_BIAS = 127;

/* Orders finite values by magnitude. The exponent of an infinity or a NaN wraps around to the
 * bottom, so that one of them never scales its finite neighbours away. */
CVY_DEVICE uint32_t magnitude_key(uint32_t bits)
{
    return bits * 2 + (1u << 24);
}

CVY_DEVICE float power_of_two(int exponent)
{
    return __int_as_float((exponent + EXPONENT_BIAS) << 23);
}

/* The exponent of the largest key, raised until every power of two made from it is normal. */
CVY_DEVICE int key_exponent(uint32_t key)
{
    return max((int)(key >> 24) - 1 - EXPONENT_BIAS, 1 - EXPONENT_BIAS + 2 * TOP_EXPONENT);
}

CVY_DEVICE float operand_scale(int exponent)
{
    return power_of_two(TOP_EXPONENT - exponent);
}

/* The scale of a tile's inputs. It is a guess, which the stagers check against what they loaded:
 * the tile's largest value so far must fit f16, and lie within its top five binades. */
struct tile_scale {
    static constexpr int FIRST_GUESS = 3; /* suits values of order 1 */
    static constexpr float LEAST_TOP = 0x1p11f, LARGEST_F16 = 65504;

    int exponent = FIRST_GUESS;
    bool settled = false; /* the tile has a value that is not zero */

    /* Takes the largest magnitude_key() of a stage. False: it must be staged again. */
    CVY_DEVICE bool holds(uint32_t key)
    {
        constexpr uint32_t ZERO_KEY = 1u << 24;
        if (key <= ZERO_KEY)
            return true;
        const float top = __uint_as_float((key - ZERO_KEY) / 2) * operand_scale(exponent);
        const int better = min(key_exponent(key) + 1, EXPONENT_BIAS);
        const bool fits =
            better == exponent || (top <= LARGEST_F16 && (settled || top >= LEAST_TOP));
        settled = true;
        exponent = fits ? exponent : better;
        return fits;
    }
};

/* Undoes a stage's scale and the common part of the weights', which keeps sums as large as x. */
CVY_DEVICE float product_scale(int exponent)
{
    return power_of_two(exponent - 2 * TOP_EXPONENT);
}

CVY_DEVICE void split_pair(float first, float second, float scale, uint32_t &high, uint32_t &low)
{
    first *= scale;
    second *= scale;
    high = cvy_narrow_pair<cvy_f16>(first, second);
    const float2 kept = cvy_widen_pair<cvy_f16>(high);
    low = cvy_narrow_pair<cvy_f16>((first - kept.x) * LOW_GAIN, (second - kept.y) * LOW_GAIN);
}

} // namespace halo

#endif
