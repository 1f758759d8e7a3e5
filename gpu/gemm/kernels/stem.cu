/* The product on Hopper for few input channels. Neighbouring windows overlap and nothing comes in
 * wide pieces, so x goes element by element from the L1 cache straight to the registers. */
#include "gpu/gemm/kernels/matrix.cuh"
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

/* A warp loads BATCH values of k for its pixels at a time, one batch ahead of the tensor cores. */
template <typename Math> class windows
{
    using T = typename Math::element;
    static constexpr int GROUP = 16; /* values of k: four for each thread of a quad */
    static constexpr int GROUP_BYTES = GROUP * sizeof(place), GROUPS = 2;

    const cvy_product &p;
    const uint32_t table; /* [group][offsets, words][thread of a quad][its four k] */
    const uint32_t last_word;
    const T *from[2];
    uint32_t word[2], raw[GROUPS][4][2];
    bool on_edge;

    /* The i-th k of a thread of a quad. */
    static CVY_DEVICE int k_in_group(int thread, int i)
    {
        return Math::WIDE ? 4 * i + thread : i / 2 * 8 + 2 * thread + i % 2;
    }

    /* Unless CHECKED, a k past the end reads the first again, and take() drops it. */
    template <bool CHECKED> CVY_DEVICE void load_groups(uint32_t entries)
    {
        CVY_UNROLL
        for (int g = 0; g < GROUPS; g++, entries += GROUP_BYTES) {
            uint32_t offsets[4], words[4];
            cvy_load_shared<16>(offsets, entries);
            if constexpr (CHECKED)
                cvy_load_shared<16>(words, entries + GROUP_BYTES / 2);
            CVY_UNROLL
            for (int i = 0; i < 8; i++)
                raw[g][i / 2][i % 2] =
                    cvy_load_element(cvy_step_to(from[i % 2], offsets[i / 2], p.element_bytes),
                                     CHECKED ? missing(word[i % 2], words[i / 2], p.k) : 0);
        }
    }

  public:
    static constexpr int BATCH = GROUPS * GROUP, BATCH_FRAGMENTS = BATCH * FRAGMENTS / Math::CHUNK;

    /* Writes the table, which needs a barrier. */
    CVY_DEVICE windows(const cvy_product &product, uint32_t memory)
        : p(product), table(cvy_kept(memory + lane() % 4 * 16)),
          last_word(place_of_index(p.k, p.x, p.k.count - 1, p.k.count).word)
    {
        for (int at = threadIdx.x; at < p.chunks * Math::CHUNK; at += blockDim.x) {
            const int number = at - at % GROUP + k_in_group(at / 4 % 4, at % 4);
            const place k_index = place_of_index(p.k, p.x, number, p.k.count);
            const uint32_t entry = memory + at / GROUP * GROUP_BYTES + at % GROUP * 4;
            cvy_store_word<4>(entry, number < p.k.count ? k_index.offset : 0);
            cvy_store_word<4>(entry + GROUP_BYTES / 2, k_index.word);
        }
    }

    CVY_DEVICE void aim(const T *x, int group, int first_pixel)
    {
        const position own(p, first_pixel + warp_pixel() + lane() % 16);
        const int offset = own.offset(p.x, group);
        const uint32_t own_word = own.word(p.k);
        on_edge = __any_sync(~0u, missing(own_word, CVY_PRESENT, p.k) |
                                      missing(own_word, last_word, p.k));
        CVY_UNROLL
        for (int i = 0; i < 2; i++) {
            from[i] = x + __shfl_sync(~0u, offset, lane() / 4 + 8 * i);
            word[i] = __shfl_sync(~0u, own_word, lane() / 4 + 8 * i);
        }
    }

    CVY_DEVICE void load(int batch)
    {
        const uint32_t entries = table + batch * GROUPS * GROUP_BYTES;
        if (on_edge)
            load_groups<true>(entries);
        else
            load_groups<false>(entries);
    }

    /* A k past the end has a weight of zero, which would turn an infinity into NaN. A thread
     * with any such k has one in its last place. */
    CVY_DEVICE void take(fragments &a, int batch)
    {
        constexpr uint32_t LOW_HALVES = 0x5410;
        const uint32_t(&last)[2] = raw[GROUPS - 1][3];
        const float probe = cvy_element_of<T>(last, 0) - cvy_element_of<T>(last + 1, 0);
        if (__builtin_expect(__any_sync(~0u, !isfinite(probe)), 0)) {
            const int left = p.k.count - batch * BATCH - k_in_group(lane() % 4, 0);
            CVY_UNROLL
            for (int i = 0; i < GROUPS * 8; i++) {
                uint32_t &element = raw[i / 8][i / 2 % 4][i % 2];
                element = i / 8 * GROUP + k_in_group(0, i / 2 % 4) < left ? element : 0;
            }
        }
        CVY_UNROLL
        for (int i = 0; i < 4 * BATCH_FRAGMENTS; i++)
            a[i / 4][i % 4] = Math::WIDE ? raw[i / 8][i / 2 % 4][i % 2]
                                         : __byte_perm(raw[i / 4][i & 2][i % 2],
                                                       raw[i / 4][(i & 2) + 1][i % 2], LOW_HALVES);
    }
};

template <typename Math, int TILE_N>
CVY_DEVICE void store_tile(const matrix_epilogue<Math, TILE_N> &out, const float (&sum)[TILE_N / 2],
                           int first_pixel)
{
    tile_view target;
    CVY_NO_UNROLL
    for (int step = 0; step < out.steps; step++) {
        if (out.run.epilogue.residual) {
            out.residual.aim(target, first_pixel);
            out.residual.template move<false>(target, out.stages, step);
            await_warpgroup_copies(out.own_warpgroup);
        }
        if (step == 0 || out.run.epilogue.residual)
            out.y.aim(target, first_pixel);
        out.store(target, sum, out.stages, step);
    }
}

/* A block takes a run of tiles, so that their windows meet in its cache. */
template <typename Math, int TILE_N>
__global__ void
__launch_bounds__(CVY_STEM_WARPGROUPS(TILE_N *Math::PARTS * sizeof(typename Math::element)) *
                      CVY_WARPGROUP_THREADS,
                  1) by_windows(CVY_PARAMETER cvy_product_run run)
{
    using T = typename Math::element;
    constexpr bool CROWDED = Math::SPLIT && TILE_N > 32; /* no registers for loads during wgmma */
    const cvy_product &p = run.product;
    const block_tile own(run, TILE_N);
    const uint32_t tables = wgmma_mainloop<Math, TILE_N>::table_memory(run);
    const matrix_epilogue<Math, TILE_N> out(run, own, tables);
    windows<Math> x(p, tables + out.TABLE_BYTES);
    const wgmma_mainloop<Math, TILE_N> mainloop(run);
    const int batches = (p.k.count + x.BATCH - 1) / x.BATCH,
              stride = warpgroups() * CVY_TILE_PIXELS;
    const int end = min((own.peer + 1) * run.peer_pixels, p.pixels);
    int first_pixel = own.peer * run.peer_pixels + mainloop.own_warpgroup * CVY_TILE_PIXELS;
    x.aim((const T *)run.x, own.group, first_pixel);
    cvy_admit_next();
    cvy_await_previous();
    const balancer<Math> balance(run, own);
    mainloop.start(run, own);
    out.start(own);
    x.load(0);
    await_warpgroup_copies(mainloop.own_warpgroup);
    for (int slot = 0; slot < p.chunks; slot++)
        cvy_barrier_wait(mainloop.full(slot), 0);

    float sum[TILE_N / 2] = {};
    for (; first_pixel < end; first_pixel += stride) {
        if (Math::SPLIT)
            clear(sum);
        CVY_NO_UNROLL
        for (int batch = 0; batch < batches; batch++) {
            const auto load_next = [&] {
                if (batch + 1 == batches)
                    x.aim((const T *)run.x, own.group, first_pixel + stride);
                x.load(batch + 1 < batches ? batch + 1 : 0);
            };
            const unsigned fragment = batch * x.BATCH_FRAGMENTS;
            fragments a;
            x.take(a, batch);
            const float2 unscale = balance(a, batch * x.BATCH / Math::CHUNK);
            mainloop.template multiply<windows<Math>::BATCH_FRAGMENTS>(
                sum, a, mainloop.weights(fragment / FRAGMENTS, fragment % FRAGMENTS), batch == 0,
                unscale, [&] {
                    if (!CROWDED)
                        load_next();
                });
            if (CROWDED)
                load_next();
        }
        store_tile(out, sum, first_pixel);
    }
}

CVY_KERNEL("stem.f16.32", CVY_SM_90A, by_windows<f16, 32>);
CVY_KERNEL("stem.f16.64", CVY_SM_90A, by_windows<f16, 64>);
CVY_KERNEL("stem.bf16.32", CVY_SM_90A, by_windows<bf16, 32>);
CVY_KERNEL("stem.bf16.64", CVY_SM_90A, by_windows<bf16, 64>);
CVY_KERNEL("stem.tf32.32", CVY_SM_90A, by_windows<tf32, 32>);
CVY_KERNEL("stem.tf32.64", CVY_SM_90A, by_windows<tf32, 64>);
CVY_KERNEL("stem.split.32", CVY_SM_90A, by_windows<split, 32>);
CVY_KERNEL("stem.split.64", CVY_SM_90A, by_windows<split, 64>);

} // namespace gemm
