/* The product on the tensor cores of sm_80 and later. A block's warpgroups share the weights. */
#include "gpu/gemm/kernels/mma.cuh"

namespace gemm
{

constexpr int BLOCK_THREADS = CVY_MMA_WARPGROUPS * CVY_WARPGROUP_THREADS;

template <typename Math, int TILE_N> struct mma_mainloop : mma_core<Math, TILE_N, BLOCK_THREADS> {
    using mma_core<Math, TILE_N, BLOCK_THREADS>::mma_core;

    static CVY_DEVICE duty duty_of(const cvy_product_run &run, const block_tile &own)
    {
        return duty::of_whole_sums(run, own, true);
    }

    static CVY_DEVICE void sync() { __syncthreads(); }
    static CVY_DEVICE void complete(const cvy_product_run &, const block_tile &, float *) {}
};

template <typename Math, int TILE_N>
__global__ void __launch_bounds__(BLOCK_THREADS, TILE_N > 64 ? 1 : 2)
    by_mma([[maybe_unused]] CVY_PARAMETER cvy_product_run run)
{
#if __CUDA_ARCH__ >= 800
    sweep<Math, TILE_N, mma_mainloop<Math, TILE_N>>{run}();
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
