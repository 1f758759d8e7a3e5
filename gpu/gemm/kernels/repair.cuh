/* Recomputes sums that met the zeros which stand for a phase's missing taps. Those turn a NaN or an
 * infinity outside the window into NaN. */
#ifndef CVY_GPU_GEMM_KERNELS_REPAIR_CUH
#define CVY_GPU_GEMM_KERNELS_REPAIR_CUH

#include "gpu/gemm/kernels/epilogue.cuh"

namespace gemm
{

/* For a whole warp: one pixel's sum for the lane's own n in the tile. */
template <typename Math>
CVY_DEVICE float plain_sum(const cvy_product_run &run, const block_tile &own, int pixel,
                           int n_index)
{
    using T = typename Math::element;
    constexpr int PIECE = 16 / sizeof(T), PIECE_PITCH = 8 * 16, LOW_PART = 8 * CVY_CHUNK_BYTES;
    const cvy_product &p = run.product;
    const position at(p, pixel);
    const place origin = {at.offset(p.x, own.group), at.word(p.k)};
    float sum = 0;
    uint32_t x = 0;
    CVY_NO_UNROLL
    for (int first = 0; first < p.k.count; first += PIECE) {
        if (first % 32 == 0) {
            if (__all_sync(~0u, isnan(sum) || own.first_n + n_index >= p.n.count))
                break;
            const place k_index = place_of_index(p.k, p.x, first + lane(), p.k.count);
            x = cvy_load_element((const T *)run.x + (int)((uint32_t)origin.offset + k_index.offset),
                                 missing(origin.word, k_index.word, p.k));
        }
        const char *from = own.weights<Math>(run, first / Math::CHUNK) +
                           n_index / 8 * Math::EIGHT_N_BYTES + n_index % 8 * 16 +
                           first % Math::CHUNK / PIECE * PIECE_PITCH;
        const cvy_words<4> high = *(const cvy_words<4> *)from;
        const cvy_words<4> low =
            Math::SPLIT ? *(const cvy_words<4> *)(from + LOW_PART) : cvy_words<4>{};
        CVY_UNROLL
        for (int i = 0; i < PIECE; i++) {
            const uint32_t input = __shfl_sync(~0u, x, first + i);
            const float w = cvy_element_of<T>(high.word, i);
            const float scale = Math::SPLIT ? own.k_scales(run, 0)[first + i] : 1;
            if (__float_as_uint(w) != NO_TAP<float>)
                sum = fmaf(cvy_element_of<T>(&input, 0),
                           (w + cvy_element_of<T>(low.word, i)) * scale, sum);
        }
    }
    return sum;
}

/* Takes a warp's scaled sums of the block of N from `first` on, and the warpgroup's factors. */
template <typename Math>
CVY_DEVICE void repair(float (&v)[BLOCK_SUMS], const cvy_product_run &run, const block_tile &own,
                       int first_pixel, int first, uint32_t factors)
{
    uint32_t suspects = 0; /* a bit for each of the warp's pixels */
    CVY_UNROLL
    for (int i = 0; i < BLOCK_SUMS; i++)
        suspects |= isnan(v[i]) ? 1 << i / 2 % 2 * 8 : 0;
    CVY_NO_UNROLL
    for (suspects = __reduce_or_sync(~0u, suspects << lane() / 4); suspects;
         suspects &= suspects - 1) {
        const int pixel = __ffs(suspects) - 1, n_index = first + lane();
        const float sum = plain_sum<Math>(run, own, first_pixel + warp_pixel() + pixel, n_index);
        uint32_t scale, bias;
        cvy_load_shared<4>(&scale, factors + n_index / 2 * 16 + n_index % 2 * 4);
        cvy_load_shared<4>(&bias, factors + n_index / 2 * 16 + n_index % 2 * 4 + 8);
        const float value = fmaf(sum, __uint_as_float(scale), __uint_as_float(bias));
        CVY_UNROLL
        for (int i = 0; i < BLOCK_SUMS; i++) {
            const float own_value = __shfl_sync(~0u, value, i / 4 * 8 + lane() % 4 * 2 + i % 2);
            v[i] = pixel == lane() / 4 + i / 2 % 2 * 8 ? own_value : v[i];
        }
    }
}

} // namespace gemm

#endif
