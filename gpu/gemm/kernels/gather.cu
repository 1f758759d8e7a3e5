/* The product on Hopper. */
#include "gpu/gemm/kernels/sweep.cuh"
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

template <typename Math, int TILE_N>
__global__ void __launch_bounds__(CVY_WGMMA_WARPGROUPS *CVY_WARPGROUP_THREADS, 1)
    by_wgmma(CVY_PARAMETER cvy_product_run run)
{
    sweep<Math, TILE_N, wgmma_mainloop<Math, TILE_N>>{run}();
}

CVY_KERNEL("gather.f16.64", CVY_SM_90A, by_wgmma<f16, 64>);
CVY_KERNEL("gather.f16.128", CVY_SM_90A, by_wgmma<f16, 128>);
CVY_KERNEL("gather.bf16.64", CVY_SM_90A, by_wgmma<bf16, 64>);
CVY_KERNEL("gather.bf16.128", CVY_SM_90A, by_wgmma<bf16, 128>);
CVY_KERNEL("gather.tf32.64", CVY_SM_90A, by_wgmma<tf32, 64>);
CVY_KERNEL("gather.tf32.128", CVY_SM_90A, by_wgmma<tf32, 128>);
CVY_KERNEL("gather.split.64", CVY_SM_90A, by_wgmma<split, 64>);

} // namespace gemm
