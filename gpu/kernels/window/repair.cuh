/* Recomputes the sums that a band core may have spoiled. The zeros of its matrices turn a NaN or an
 * infinity outside the window into NaN, and the largest floats round to an infinite TF32. */
#ifndef CVY_GPU_KERNELS_WINDOW_REPAIR_CUH
#define CVY_GPU_KERNELS_WINDOW_REPAIR_CUH

#include "gpu/kernels/window/place.cuh"

/* The block's share of the sum of output channel k at `at`, from global memory. */
template <typename T>
CVY_DEVICE float cvy_plain_sum(const cvy_tile_parameter &p, const cvy_tile_block &b, int k,
                               const int (&at)[CVY_AXES])
{
    const cvy_tile_axis &depth = p.axis[CVY_D], &height = p.axis[CVY_H], &width = p.axis[CVY_W];
    const int rows = depth.kernel * height.kernel;
    const int first = k / p.group_outputs * p.group_inputs;
    float sum = 0;
    CVY_NO_UNROLL
    for (int c = 0; c < p.group_inputs && !isnan(sum); c++) {
        if (p.splits.value > 1) {
            int step = ((first + c) / p.plane_channels - b.first_plane) / p.step_planes;
            if (cvy_take(step, p.splits) != b.split)
                continue;
        }
        const T *x = cvy_column_at((const T *)p.x, p.x_strides, b, first + c, 0);
        const float *w = p.weights_by_tap + c * rows * width.kernel * p.out_channels + k;
        CVY_NO_UNROLL
        for (int row = 0; row < rows && !isnan(sum); row++, w += width.kernel * p.out_channels) {
            const uint32_t d = cvy_source(p, CVY_D, at[CVY_D], row / height.kernel);
            const uint32_t h = cvy_source(p, CVY_H, at[CVY_H], row % height.kernel);
            if (d >= (uint32_t)depth.in || h >= (uint32_t)height.in)
                continue;
            const T *line = x + cvy_row_offset(p.x_strides, d, h);
            CVY_NO_UNROLL
            for (int t = 0; t < width.kernel; t++) {
                const uint32_t i = cvy_source(p, CVY_W, at[CVY_W], t);
                if (i < (uint32_t)width.in)
                    sum = fmaf(cvy_widen(line[(uint64_t)i * p.x_strides.axis[CVY_W]]),
                               w[t * p.out_channels], sum);
            }
        }
    }
    return sum;
}

/* All threads go through a finished tile's box of sums. */
__device__ __noinline__ inline void cvy_repair(const cvy_tile_parameter &p, int tile)
{
    const cvy_tile_block b = cvy_block_of(p, blockIdx.x);
    const cvy_origin origin = cvy_origin_of(p, tile);
    const int outputs = b.outputs * p.out.rows * p.axis[CVY_W].outputs.value;
    CVY_NO_UNROLL
    for (int i = threadIdx.x; i < outputs; i += blockDim.x) {
        int at[CVY_AXES], channel = i;
        CVY_UNROLL
        for (int a = CVY_W; a >= CVY_D; a--)
            at[a] = cvy_take(channel, p.axis[a].outputs);
        const int row = at[CVY_D] * p.axis[CVY_H].outputs.value + at[CVY_H];
        float &sum = cvy_shared<float>(b.base + p.out.at + channel * p.out.channel_pitch +
                                       row * p.out.row_pitch + at[CVY_W] * p.out.column_pitch);
        bool suspect = p.dtype == CONVOY_F32 ? !isfinite(sum) : isnan(sum);
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++) {
            at[a] = origin.at[a] + at[a] * p.axis[a].phases.value;
            suspect &= at[a] < p.axis[a].out;
        }
        if (suspect)
            cvy_with_type(p.dtype, [&](auto element) CVY_INLINE {
                sum = cvy_plain_sum<decltype(element)>(p, b, b.first_output + channel, at);
            });
    }
    __syncthreads();
}

#endif
