/* Back-to-back wgmma, which alone reaches the peak of Hopper's tensor cores. */
#include "gpu/common/hopper.cuh"
#include "gpu/common/wgmma.cuh"
#include "gpu/peak.h"

namespace
{

template <typename T> __global__ void by_wgmma(CVY_PARAMETER cvy_peak_run run)
{
    constexpr int FLOATS = CVY_PEAK_COLUMNS * 8;
    __shared__ alignas(128) float operand[FLOATS];
    for (int i = threadIdx.x; i < FLOATS; i += CVY_PEAK_THREADS)
        operand[i] = run.operand;
    cvy_async_fence();
    __syncthreads();

    const cvy_matrix matrix = cvy_tiled_matrix(cvy_shared_address(operand));
    float sum[CVY_PEAK_COLUMNS / 2] = {};
    cvy_pin(sum);
    for (int step = 0; step < run.steps; step++) {
        cvy_wgmma_fence();
        CVY_UNROLL
        for (int i = 0; i < CVY_PEAK_CHAINS; i++)
            cvy_wgmma<T, CVY_PEAK_COLUMNS>(sum, matrix, matrix, true);
        cvy_wgmma_commit();
        cvy_wgmma_wait<0>();
        cvy_pin(sum);
    }
    if (run.never)
        *run.never = sum[0];
}

} // namespace

CVY_KERNEL("peak.wgmma.tf32", CVY_SM_90A, by_wgmma<float>);
CVY_KERNEL("peak.wgmma.f16", CVY_SM_90A, by_wgmma<cvy_f16>);
