/* What a consumer multiplies its sums by, and adds to them, as it writes them to the epilogue
 * buffer. */
#ifndef CVY_GPU_HALO_KERNELS_FACTORS_CUH
#define CVY_GPU_HALO_KERNELS_FACTORS_CUH

#include "gpu/halo/kernels/block.cuh"
#include "gpu/halo/kernels/split.cuh"

namespace halo
{

/* The scale and bias of up to 32 * COUNT rows, spread over a warp's lanes. They are loaded before
 * the sum starts and first used after it. Of the splits of a sum, the first gets the bias. */
template <typename A, int COUNT> struct row_factors {
    float scale[COUNT] = {}, bias[COUNT] = {}, unscale[COUNT] = {};

    int of_rows = -1;

    /* A block often gets the same rows again. */
    CVY_DEVICE void load(const parameter &p, const item &it, int first_row)
    {
        const int rows = it.group * p.rows.count + it.first_row;
        if (rows == of_rows)
            return;
        of_rows = rows;
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++) {
            const row_place row(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up,
                                it.first_row + first_row + i * WARP + lane());
            const int channel = it.group * p.out_channels + min(row.channel, p.out_channels - 1);
            scale[i] = p.epilogue.scale ? p.epilogue.scale[channel] : 1;
            bias[i] = p.epilogue.bias && it.split == 0 ? p.epilogue.bias[channel] : 0;
            unscale[i] = A::SCALED ? p.row_scale[channel] : 1;
        }
    }

    /* In place of scale and bias, two factors that take the sums of a range to their true size. */
    CVY_DEVICE row_factors for_range(int exponent) const
    {
        row_factors halves;
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++) {
            const int whole = exponent - 2 * TOP_EXPONENT + exponent_of(unscale[i]);
            halves.scale[i] = power_of_two(max(whole / 2, LEAST_EXPONENT));
            halves.bias[i] = power_of_two(max(whole - whole / 2, LEAST_EXPONENT));
            halves.unscale[i] = 1;
        }
        return halves;
    }

    CVY_DEVICE row_factors without_unscaling() const
    {
        row_factors rest = *this;
        CVY_UNROLL
        for (float &factor : rest.unscale)
            factor = 1;
        return rest;
    }

    /* Of row `first + offset`, where `first` is a constant and a multiple of 8 above `offset`. */
    CVY_DEVICE float2 of(int first, int offset) const
    {
        const int i = first / WARP, holder = first % WARP + offset;
        return {__shfl_sync(~0u, scale[i] * unscale[i], holder), __shfl_sync(~0u, bias[i], holder)};
    }
};

CVY_DEVICE float apply(float sum, float2 factors)
{
    return fmaf(sum, factors.x, factors.y);
}

} // namespace halo

#endif
