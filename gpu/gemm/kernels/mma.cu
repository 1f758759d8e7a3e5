/* The product on the tensor cores of sm_80 and later. A block's teams share the weights. */
#include "gpu/gemm/kernels/mma.cuh"

namespace gemm
{

constexpr int BLOCK_THREADS = CVY_MMA_TEAMS * CVY_TEAM_THREADS;

template <typename Math, int COLUMNS> struct mma_engine : mma_core<Math, COLUMNS, BLOCK_THREADS> {
    using mma_core<Math, COLUMNS, BLOCK_THREADS>::mma_core;

    static CVY_DEVICE duty duty_of(const cvy_product_run &run, const share &own)
    {
        return duty::of_whole_sums(run, own, true);
    }

    static CVY_DEVICE void sync() { __syncthreads(); }
    static CVY_DEVICE void complete(const cvy_product_run &, const share &, float *) {}
};

template <typename Math, int COLUMNS>
__global__ void __launch_bounds__(BLOCK_THREADS, COLUMNS > 64 ? 1 : 2)
    by_mma([[maybe_unused]] CVY_PARAMETER cvy_product_run run)
{
#if __CUDA_ARCH__ >= 800
    sweep<Math, COLUMNS, mma_engine<Math, COLUMNS>>{run}();
#endif
}

CVY_KERNEL("mma.f16.64", CVY_SM_80, by_mma<f16, 64>);
CVY_KERNEL("mma.f16.128", CVY_SM_80, by_mma<f16, 128>);
CVY_KERNEL("mma.bf16.64", CVY_SM_80, by_mma<bf16, 64>);
CVY_KERNEL("mma.bf16.128", CVY_SM_80, by_mma<bf16, 128>);
CVY_KERNEL("mma.tf32.64", CVY_SM_80, by_mma<tf32, 64>);
CVY_KERNEL("mma.tf32.128", CVY_SM_80, by_mma<tf32, 128>);
CVY_KERNEL("mma.split.64", CVY_SM_80, by_mma<split, 64>);

} // namespace gemm
