/* The halo kernel: it gives each warp its role. Blocks are persistent, one to a multiprocessor. */
#ifndef CVY_GPU_HALO_KERNELS_CONVOLVE_CUH
#define CVY_GPU_HALO_KERNELS_CONVOLVE_CUH

#include "gpu/halo/kernels/copy.cuh"
#include "gpu/halo/kernels/epilogue.cuh"
#include "gpu/halo/kernels/multiply.cuh"
#include "gpu/halo/kernels/stage.cuh"

namespace halo
{

constexpr int CONSUMER_REGISTERS = 160, HELPER_REGISTERS = 96;
static_assert(CONSUMER_REGISTERS + HELPER_REGISTERS == 2 * CVY_HALO_REGISTERS, "an even trade");

/* A warp sets up barriers one after another, so all warps take a share. */
template <typename A> CVY_DEVICE void init_barriers(const parameter &p, int warp)
{
    static_assert(CVY_HALO_MAX_PIECES == WARPS && CVY_HALO_MAX_STAGES < WARPS, "one for each warp");
    cvy_halo_control &c = control();
    if (!cvy_elect())
        return;
    cvy_barrier_init(address_of(c.weights_full[warp]), 1);
    cvy_barrier_init(address_of(c.weights_empty[warp]), CONSUMER_WARPS * ARRIVING_LANES);
    if (A::SCALED && warp < CVY_HALO_VERDICTS)
        cvy_barrier_init(address_of(c.verdict_full[warp]), 1);
    if (warp < CVY_HALO_MAX_STAGES) {
        cvy_barrier_init(address_of(c.pixels_full[warp]), max(p.producers * ARRIVING_LANES, 1));
        cvy_barrier_init(address_of(c.pixels_empty[warp]), CONSUMER_WARPS * ARRIVING_LANES);
    } else if (warp == CVY_HALO_MAX_STAGES) {
        cvy_barrier_init(address_of(c.buffer_full), CONSUMER_WARPS * ARRIVING_LANES);
        cvy_barrier_init(address_of(c.buffer_empty), max(p.epilogue_warps * ARRIVING_LANES, 1));
    } else if (warp == WARPS - 1) {
        cvy_prefetch_map(&p.weights_map);
    } else if (warp == WARPS - 2 && p.loader == CVY_HALO_TMA) {
        cvy_prefetch_map(&p.x_map);
    }
    cvy_publish_barriers();
}

CVY_DEVICE int last_item(const parameter &p)
{
    const int n = p.last_wave + blockIdx.x;
    return n < p.items ? n : n - gridDim.x;
}

/* Helpers are, in order: producers, epilogue warps, the pixels' copier if any, the weights' copier.
 */
template <typename A> CVY_DEVICE void help(const parameter &p, int warp)
{
    const int helper = warp - CONSUMER_WARPS;
    const bool is_epilogue_warp = helper >= p.producers && helper < p.producers + p.epilogue_warps;
    if (helper < p.producers) {
        stage_pixels<A>(p);
    } else if (helper == CVY_HALO_HELPERS) {
        cvy_await_previous();
        copy_weights<A>(p);
    } else if (!is_epilogue_warp) {
        cvy_await_previous();
        copy_pixels<A>(p);
    }
    store_items<typename A::element>(p, is_epilogue_warp ? blockIdx.x : last_item(p), warp);
}

template <typename A>
__global__ void __launch_bounds__(CVY_HALO_THREADS, 1) convolve(CVY_PARAMETER parameter p)
{
    const int warp = cvy_uniform(threadIdx.x / WARP);
    cvy_admit_next();
    init_barriers<A>(p, warp);
    __syncthreads();
    if (warp < CONSUMER_WARPS) {
        cvy_take_registers<CONSUMER_REGISTERS>();
        cvy_await_previous();
        multiply<A>(p, warp / (WARPGROUP / WARP));
        store_items<typename A::element>(p, last_item(p), warp);
    } else {
        cvy_give_registers<HELPER_REGISTERS>();
        help<A>(p, warp);
    }
}

} // namespace halo

#endif
