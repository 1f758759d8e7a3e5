/* The product for problems too small to fill the GPU. The warpgroups of a block, and from sm_90 on
 * those of a cluster, split one tile's K, and the partial sums are added in order. */
#include "gpu/common/hopper.cuh"
#include "gpu/gemm/kernels/mma.cuh"

namespace gemm
{

template <typename Math>
struct small_mainloop : mma_core<Math, CVY_N_BLOCK, CVY_WARPGROUP_THREADS> {
    using mma_core<Math, CVY_N_BLOCK, CVY_WARPGROUP_THREADS>::mma_core;
    static constexpr int VECTORS = BLOCK_SUMS / 4;

    CVY_DEVICE duty duty_of(const cvy_product_run &run, const block_tile &own) const
    {
        const int index = warpgroups() * own.rank + this->own_warpgroup;
        const int first = own.peer * CVY_TILE_PIXELS;
        return {first,
                CVY_TILE_PIXELS,
                first + CVY_TILE_PIXELS,
                cvy_divide(index * run.product.chunks, run.splits),
                cvy_divide((index + 1) * run.product.chunks, run.splits),
                index == 0};
    }

    CVY_DEVICE void sync() const { sync_warpgroup(this->own_warpgroup); }

    /* A warpgroup that does not store the tile leaves its sums in its first stage. */
    static CVY_DEVICE float4 *sums_of(const cvy_product_run &run, int of_warpgroup)
    {
        extern __shared__ float4 memory_of_sums[];
        return memory_of_sums + of_warpgroup * CVY_WARPGROUP_BYTES(run.depth, CVY_N_BLOCK) / 16 +
               member();
    }

    static CVY_DEVICE void publish(float4 *to, const float *sum)
    {
        CVY_UNROLL
        for (int i = 0; i < VECTORS; i++, sum += 4)
            to[i * CVY_WARPGROUP_THREADS] = make_float4(sum[0], sum[1], sum[2], sum[3]);
    }

    /* Adds splits 1 to count - 1. */
    template <typename F> static CVY_DEVICE void collect(float *sum, int count, F read)
    {
#pragma unroll 3
        for (int other = 1; other < count; other++) {
            CVY_UNROLL
            for (int i = 0; i < VECTORS; i++) {
                const float4 v = read(other, i * CVY_WARPGROUP_THREADS);
                sum[4 * i] += v.x, sum[4 * i + 1] += v.y, sum[4 * i + 2] += v.z,
                    sum[4 * i + 3] += v.w;
            }
        }
    }

    CVY_DEVICE void complete(const cvy_product_run &run, [[maybe_unused]] const block_tile &own,
                             float *sum) const
    {
        const bool leads = this->own_warpgroup == 0;
        float4 *const own_sums = sums_of(run, this->own_warpgroup);
        if (!leads)
            publish(own_sums, sum);
        cvy_sync_block(0, blockDim.x);
        if (leads)
            collect(sum, warpgroups(), [&](int other, int at) { return sums_of(run, other)[at]; });
#if __CUDA_ARCH__ >= 900
        if (run.cluster.value == 1)
            return;
        if (leads && own.rank > 0)
            publish(own_sums, sum);
        cvy_cluster_arrive();
        cvy_cluster_wait();
        if (leads && own.rank == 0)
            collect(sum, run.cluster.value, [&](int rank, int at) {
                return cvy_load_from_peer(cvy_shared_address(own_sums + at), rank);
            });
        cvy_cluster_arrive();
        cvy_cluster_wait(); /* shared memory must outlive the reads */
#endif
    }
};

template <typename Math>
__global__ void __launch_bounds__(CVY_SMALL_WARPGROUPS *CVY_WARPGROUP_THREADS, 1)
    by_split_k([[maybe_unused]] CVY_PARAMETER cvy_product_run run)
{
#if __CUDA_ARCH__ >= 800
    sweep<Math, CVY_N_BLOCK, small_mainloop<Math>>{run}();
#endif
}

CVY_KERNEL("small.f16.32", CVY_SM_80, by_split_k<f16>);
CVY_KERNEL("small.bf16.32", CVY_SM_80, by_split_k<bf16>);
CVY_KERNEL("small.tf32.32", CVY_SM_80, by_split_k<tf32>);
CVY_KERNEL("small.split.32", CVY_SM_80, by_split_k<split>);

} // namespace gemm
