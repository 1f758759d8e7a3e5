/* Multiplies by mma.sync, with weights that cp.async brings along with each stage of x. */
#ifndef CVY_GPU_GEMM_KERNELS_MMA_CUH
#define CVY_GPU_GEMM_KERNELS_MMA_CUH

#include "gpu/common/mma.cuh"
#include "gpu/gemm/kernels/sweep.cuh"

namespace gemm
{

/* THREADS threads read each chunk of weights, and fetch it together. */
template <typename Math, int TILE_N, int THREADS> struct mma_core {
    static constexpr int SLOT_BYTES = TILE_N / 8 * Math::EIGHT_N_BYTES;
    static constexpr int HALF_BYTES = 8 * CVY_CHUNK_BYTES / 2, PART_BYTES = 2 * HALF_BYTES;
    static constexpr bool PROLOGUE = false;
    const int own_warpgroup;
    const uint32_t ring;

    CVY_DEVICE explicit mma_core(const cvy_product_run &run)
        : own_warpgroup(warpgroup()),
          ring(weight_memory<TILE_N>(run) +
               own_warpgroup * CVY_WARPGROUP_THREADS / THREADS * run.depth * SLOT_BYTES)
    {
    }

    CVY_DEVICE void start(const cvy_product_run &, const block_tile &) const {}

    CVY_DEVICE void fetch(const cvy_product_run &run, const block_tile &own, int chunk,
                          int slot) const
    {
        const int first = threadIdx.x % THREADS * 16;
        const char *from = own.weights<Math>(run, chunk) + first;
        CVY_UNROLL
        for (int at = 0; at < SLOT_BYTES; at += THREADS * 16)
            cvy_copy_async<16>(ring + slot * SLOT_BYTES + first + at, from + at);
    }

    /* Two fragments. Tensor cores truncate their running sum, so a split product starts from zero,
     * takes its small products first, and joins the sum by an ordinary addition. */
    static CVY_DEVICE void multiply_half(float (&sum)[TILE_N / 2], uint32_t (*a)[4], uint32_t rows,
                                         float2 unscale)
    {
        constexpr int EIGHTS = Math::SPLIT && TILE_N > 32 ? 2 : 4; /* whose products interleave */
        uint32_t low[2][4], w[Math::PARTS][EIGHTS][4];
        const auto add = [&](float *d, const uint32_t(*x)[4], int part) {
            CVY_UNROLL
            for (int i = 0; i < 2 * EIGHTS; i++) {
                const uint32_t *b = w[part][i % EIGHTS] + i / EIGHTS * 2;
                cvy_mma<typename Math::element>(d + i % EIGHTS * 4, x[i / EIGHTS], b[0], b[1]);
            }
        };
        round_fragment<Math>(a[0], low[0]);
        round_fragment<Math>(a[1], low[1]);
        CVY_UNROLL
        for (int first = 0; first < TILE_N / 8; first += EIGHTS) {
            CVY_UNROLL
            for (int i = 0; i < Math::PARTS * EIGHTS; i++)
                cvy_load_matrices<false>(w[i / EIGHTS][i % EIGHTS],
                                         rows + (first + i % EIGHTS) * Math::EIGHT_N_BYTES +
                                             i / EIGHTS * PART_BYTES);
            if constexpr (Math::SPLIT) {
                float d[4 * EIGHTS] = {};
                add(d, low, 0);
                add(d, a, 1);
                add(d, a, 0);
                add_chunk(sum + 4 * first, d, unscale);
            } else {
                add(sum + 4 * first, a, 0);
            }
        }
    }

    CVY_DEVICE void multiply(const cvy_product_run &, const block_tile &, float (&sum)[TILE_N / 2],
                             fragments &a, const turn &t) const
    {
        const uint32_t rows = ring + t.slot * SLOT_BYTES + lane() * 16;
        if (t.first)
            clear(sum);
        multiply_half(sum, a, rows, t.unscale);
        if (!t.half)
            multiply_half(sum, a + 2, rows + HALF_BYTES, t.unscale);
    }
};

} // namespace gemm

#endif
