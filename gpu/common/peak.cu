/* Independent chains of multiply-adds, which keep a unit as busy as it can be. */
#include "gpu/common/mma.cuh"
#include "gpu/peak.h"

namespace
{

template <int WIDTH, typename F> CVY_DEVICE void run_chains(const cvy_peak_run &run, F link)
{
    float sum[CVY_PEAK_CHAINS][WIDTH], total = 0;
    CVY_UNROLL
    for (int i = 0; i < CVY_PEAK_CHAINS * WIDTH; i++)
        sum[i / WIDTH][i % WIDTH] = (float)(threadIdx.x + i);
#pragma unroll 32
    for (int step = 0; step < run.steps; step++) {
        CVY_UNROLL
        for (int i = 0; i < CVY_PEAK_CHAINS; i++)
            link(sum[i]);
    }
    CVY_UNROLL
    for (int i = 0; i < CVY_PEAK_CHAINS * WIDTH; i++)
        total += sum[i / WIDTH][i % WIDTH];
    if (run.never)
        *run.never = total;
}

__global__ void by_fma(CVY_PARAMETER cvy_peak_run run)
{
    run_chains<1>(run, [&](float *sum) { *sum = fmaf(*sum, run.operand, 1.0f); });
}

template <typename T> __global__ void by_mma([[maybe_unused]] CVY_PARAMETER cvy_peak_run run)
{
#if __CUDA_ARCH__ >= 800
    const uint32_t v = __float_as_uint(run.operand);
    run_chains<4>(run, [&](float *sum) { cvy_mma<T>(sum, {v, v, v, v}, v, v); });
#endif
}

} // namespace

CVY_KERNEL("peak.fma", CVY_SM_ANY, by_fma);
CVY_KERNEL("peak.mma.tf32", CVY_SM_80, by_mma<float>);
CVY_KERNEL("peak.mma.f16", CVY_SM_80, by_mma<cvy_f16>);
