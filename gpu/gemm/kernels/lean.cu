/* The product for channels-last layers of a few microseconds, where each instruction between the
 * first load and the last store shows. A block has one tile, whose K is split among its warpgroups.
 */
#include "gpu/gemm/kernels/wgmma.cuh"

namespace gemm
{

constexpr int PIECE_BYTES = 16, ROW_PIECES = CVY_CHUNK_BYTES / PIECE_BYTES;
constexpr int THREAD_ROWS = THREAD_BYTES / PIECE_BYTES, PASS_ROWS = 32 / ROW_PIECES, VECTOR = 4;

struct alignas(16) pixel_places {
    place x;
    int y, residual;
};

/* A warpgroup's ring. A slot holds a stage of x and then the weights of the same chunk. */
template <typename Math, int TILE_N> class lean_ring
{
    using T = typename Math::element;
    using mainloop = wgmma_mainloop<Math, TILE_N>;
    static constexpr int PIECE = PIECE_BYTES / sizeof(T);

    const cvy_product_run &run;
    const block_tile &own;
    const uint32_t gates;
    place rows[THREAD_ROWS];

    /* Of the first of a thread's pieces. */
    static CVY_DEVICE int first_row() { return warp_pixel() + lane() / ROW_PIECES; }

    /* For a tensor that is not aligned. */
    static CVY_DEVICE void copy_elements(uint32_t to, const T *from, uint32_t absent)
    {
        CVY_UNROLL
        for (int i = 0; i < PIECE; i++)
            cvy_store_word<sizeof(T)>(to + i * sizeof(T), cvy_load_element(from + i, absent));
    }

  public:
    static constexpr int SLOT_BYTES = CVY_STAGE_BYTES + mainloop::SLOT_BYTES;
    const uint32_t memory;

    CVY_DEVICE lean_ring(const cvy_product_run &r, const block_tile &s, const pixel_places *pixels,
                         uint32_t own_gates, uint32_t own_memory)
        : run(r), own(s), gates(own_gates), memory(own_memory)
    {
        CVY_UNROLL
        for (int i = 0; i < THREAD_ROWS; i++)
            rows[i] = pixels[first_row() + i * PASS_ROWS].x;
    }

    CVY_DEVICE place place_of_k(int chunk) const
    {
        const cvy_product &p = run.product;
        return place_of_index(p.k, p.x, chunk * Math::CHUNK + lane() % ROW_PIECES * PIECE,
                              p.k.count);
    }

    CVY_DEVICE void fetch(int chunk, place k_index, int slot) const
    {
        const uint32_t stage = memory + slot * SLOT_BYTES, gate = gates + slot * sizeof(uint64_t);
        if (member() == 0) {
            cvy_barrier_expect(gate, mainloop::SLOT_BYTES);
            cvy_bulk_copy(stage + CVY_STAGE_BYTES, own.weights<Math>(run, chunk),
                          mainloop::SLOT_BYTES, gate);
        }
        const uint32_t to = stage + first_row() * PIXEL_PITCH + lane() % ROW_PIECES * PIECE_BYTES;
        const auto for_rows = [&](auto copy) {
            CVY_UNROLL
            for (int i = 0; i < THREAD_ROWS; i++)
                copy(to + i * PASS_ROWS * PIXEL_PITCH,
                     (const T *)run.x + (int)((uint32_t)rows[i].offset + k_index.offset),
                     missing(rows[i].word, k_index.word, run.product.k));
        };
        if (run.x_stage.rows == CVY_PIXEL_ROWS && run.x_stage.piece_bytes == PIECE_BYTES) {
            for_rows(cvy_copy_async<PIECE_BYTES>);
            cvy_arrive_after_copies(gate);
        } else {
            for_rows(copy_elements);
            cvy_barrier_arrive(gate, true);
        }
    }

    CVY_DEVICE void multiply(float (&sum)[TILE_N / 2], const cvy_ring &at, int chunk,
                             const balancer<Math> &balance) const
    {
        const uint32_t stage = memory + at.index * SLOT_BYTES;
        fragments a;
        cvy_barrier_wait(gates + at.index * sizeof(uint64_t), at.parity);
        read_fragments<T>(a, CVY_PIXEL_ROWS, stage + fragment_address<T>(CVY_PIXEL_ROWS));
        const float2 unscale = balance(a, chunk);
        mainloop::template multiply<FRAGMENTS>(sum, a, mainloop::matrix_at(stage + CVY_STAGE_BYTES),
                                               false, unscale, [] {});
    }
};

/* Takes the warpgroups' sums to y. A thread has four channels of a few pixels, and loads what they
 * need while the sums are made. */
template <typename T, int TILE_N, int WARPGROUPS> class lean_epilogue
{
    static constexpr int LANES = TILE_N / VECTOR, PASS = WARPGROUPS * CVY_WARPGROUP_THREADS / LANES;
    static constexpr int PIXELS = CVY_TILE_PIXELS / PASS, PITCH = TILE_N + 8;
    static constexpr int VECTOR_BYTES = VECTOR * sizeof(T);

    const cvy_product_run &run;
    const cvy_product &p;
    const pixel_places *const pixels; /* from this thread's first on */
    const int n_index, channel, pixels_left;
    float scale[VECTOR], bias[VECTOR];
    uint32_t residual[PIXELS][VECTOR_BYTES / 4] = {};

    static CVY_DEVICE bool has_vectors(const cvy_stage_layout &s)
    {
        return s.rows == CVY_PIXEL_ROWS && s.piece_bytes >= VECTOR_BYTES;
    }

    CVY_DEVICE bool lacks(int pixel, int i) const
    {
        return (pixel * PASS >= pixels_left) | (n_index + i >= p.n.count);
    }

    CVY_DEVICE const T *residual_at(int pixel, int i) const
    {
        return (const T *)run.epilogue.residual + pixels[pixel * PASS].residual +
               (int64_t)(n_index + i) * p.residual.digit[0];
    }

    CVY_DEVICE T *y_at(int pixel, int i) const
    {
        return (T *)run.y + pixels[pixel * PASS].y + (int64_t)(n_index + i) * p.y.digit[0];
    }

    CVY_DEVICE void add_residual(float (&v)[PIXELS * VECTOR]) const
    {
        if (has_vectors(run.residual_stage)) {
            CVY_UNROLL
            for (int i = 0; i < PIXELS * VECTOR; i++)
                v[i] += cvy_element_of<T>(residual[i / VECTOR], i % VECTOR);
        } else {
            CVY_UNROLL
            for (int i = 0; i < PIXELS * VECTOR; i++) {
                const uint32_t word = cvy_load_element(residual_at(i / VECTOR, i % VECTOR),
                                                       lacks(i / VECTOR, i % VECTOR));
                v[i] += cvy_element_of<T>(&word, 0);
            }
        }
    }

    template <int N> CVY_DEVICE void store(const float (&v)[PIXELS * VECTOR]) const
    {
        CVY_UNROLL
        for (int i = 0; i < PIXELS * VECTOR; i += N) {
            uint32_t words[(N * sizeof(T) + 3) / 4];
            cvy_narrow_into<T, N>(words, v + i);
            cvy_store_global<N * sizeof(T)>(y_at(i / VECTOR, i % VECTOR), words,
                                            lacks(i / VECTOR, i % VECTOR));
        }
    }

  public:
    CVY_DEVICE lean_epilogue(const cvy_product_run &r, const block_tile &own,
                             const pixel_places *all)
        : run(r), p(r.product), pixels(all + threadIdx.x / LANES),
          n_index(own.first_n + threadIdx.x % LANES * VECTOR),
          channel(own.group * p.channels + n_index),
          pixels_left(p.pixels - own.peer * CVY_TILE_PIXELS - threadIdx.x / LANES)
    {
    }

    CVY_DEVICE void fetch()
    {
        CVY_UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const bool exists = n_index + i < p.n.count;
            scale[i] = run.epilogue.scale && exists ? run.epilogue.scale[channel + i] : 1;
            bias[i] = run.epilogue.bias && exists ? run.epilogue.bias[channel + i] : 0;
        }
        if (run.epilogue.residual && has_vectors(run.residual_stage)) {
            CVY_UNROLL
            for (int i = 0; i < PIXELS; i++)
                cvy_load_global<VECTOR_BYTES>(residual[i], residual_at(i, 0), lacks(i, 0));
        }
    }

    /* Leaves a warpgroup's sums as [pixel][n]. */
    static CVY_DEVICE void write_sums(const float (&sum)[TILE_N / 2], uint32_t memory)
    {
        const uint32_t to = memory + ((warp_pixel() + lane() / 4) * PITCH + lane() % 4 * 2) * 4;
        CVY_UNROLL
        for (int i = 0; i < TILE_N / 2; i += 2) {
            const uint32_t pair[] = {__float_as_uint(sum[i]), __float_as_uint(sum[i + 1])};
            cvy_store_shared<8>(to + (i / 4 * 8 + i / 2 % 2 * 8 * PITCH) * 4, pair);
        }
    }

    CVY_DEVICE void add_and_store(uint32_t memory, int warpgroup_bytes) const
    {
        const uint32_t from =
            memory + (threadIdx.x / LANES * PITCH + threadIdx.x % LANES * VECTOR) * 4;
        float v[PIXELS * VECTOR];
        CVY_UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            uint32_t splits[WARPGROUPS][VECTOR];
            CVY_UNROLL
            for (int t = 0; t < WARPGROUPS; t++)
                cvy_load_shared<16>(splits[t],
                                    from + t * warpgroup_bytes + pixel * PASS * PITCH * 4);
            CVY_UNROLL
            for (int i = 0; i < VECTOR; i++) {
                float sum = __uint_as_float(splits[0][i]);
                CVY_UNROLL
                for (int t = 1; t < WARPGROUPS; t++)
                    sum += __uint_as_float(splits[t][i]);
                v[pixel * VECTOR + i] = fmaf(sum, scale[i], bias[i]);
            }
        }
        cvy_complete_epilogue(
            v, run.epilogue,
            [&](int i) { return channel + min(i % VECTOR, p.n.count - 1 - n_index); },
            [&](auto &sums) { add_residual(sums); });
        if (has_vectors(run.y_stage))
            store<VECTOR>(v);
        else
            store<1>(v);
    }
};

/* Each thread of the last warpgroup, which has the fewest chunks, locates a pixel or sets up a
 * gate. */
template <int WARPGROUPS>
CVY_DEVICE void set_up(const cvy_product_run &run, const block_tile &own, pixel_places *pixels,
                       uint64_t *gates)
{
    const cvy_product &p = run.product;
    const int i = WARPGROUPS * CVY_WARPGROUP_THREADS - 1 - threadIdx.x;
    if (i < CVY_TILE_PIXELS) {
        const position at(p, own.peer * CVY_TILE_PIXELS + i);
        pixels[i] = {{at.offset(p.x, own.group), at.word(p.k)},
                     at.offset(p.y, own.group),
                     at.offset(p.residual, own.group)};
    } else if (i < CVY_TILE_PIXELS + WARPGROUPS * run.depth) {
        cvy_barrier_init(cvy_shared_address(gates + i - CVY_TILE_PIXELS),
                         CVY_WARPGROUP_THREADS + 1);
        cvy_async_fence();
    }
    __syncthreads();
}

template <typename Math, int TILE_N, int WARPGROUPS>
__global__ void __launch_bounds__(WARPGROUPS *CVY_WARPGROUP_THREADS,
                                  CVY_WGMMA_WARPGROUPS / WARPGROUPS)
    by_lean_blocks(CVY_PARAMETER cvy_product_run run)
{
    using ring = lean_ring<Math, TILE_N>;
    __shared__ pixel_places pixels[CVY_TILE_PIXELS];
    __shared__ uint64_t gates[CVY_MOST_SLOTS];
    cvy_admit_next();
    const block_tile own(run, TILE_N);
    set_up<WARPGROUPS>(run, own, pixels, gates);
    const int own_warpgroup = warpgroup(), warpgroup_bytes = run.depth * ring::SLOT_BYTES;
    const int chunks = run.product.chunks;
    const uint32_t memory = cvy_dynamic_memory();
    const ring slots(run, own, pixels, cvy_shared_address(gates + own_warpgroup * run.depth),
                     memory + own_warpgroup * warpgroup_bytes);
    lean_epilogue<typename Math::element, TILE_N, WARPGROUPS> out(run, own, pixels);
    int ahead = own_warpgroup;
    place k_index = slots.place_of_k(ahead);
    cvy_await_previous();
    const balancer<Math> balance(run, own);

    CVY_NO_UNROLL
    for (int slot = 0; slot < run.depth && ahead < chunks; slot++) {
        slots.fetch(ahead, k_index, slot);
        k_index = slots.place_of_k(ahead += WARPGROUPS);
    }
    constexpr bool CROWDED = Math::SPLIT && TILE_N > 32; /* no registers for the epilogue's loads */
    if constexpr (!CROWDED)
        out.fetch();
    float sum[TILE_N / 2] = {};
    cvy_ring at;
    CVY_NO_UNROLL
    for (int chunk = own_warpgroup; chunk < chunks; chunk += WARPGROUPS, at.advance(run.depth)) {
        slots.multiply(sum, at, chunk, balance);
        if (ahead < chunks) {
            sync_warpgroup(own_warpgroup);
            slots.fetch(ahead, k_index, at.index);
            k_index = slots.place_of_k(ahead += WARPGROUPS);
        }
    }
    if constexpr (CROWDED)
        out.fetch();
    sync_warpgroup(own_warpgroup);
    out.write_sums(sum, slots.memory);
    cvy_sync_block(0, WARPGROUPS * CVY_WARPGROUP_THREADS);
    out.add_and_store(memory, warpgroup_bytes);
}

#define CVY_LEAN_KERNELS(math)                                                                     \
    CVY_KERNEL("lean." #math ".32.1", CVY_SM_90A, by_lean_blocks<math, 32, 1>);                    \
    CVY_KERNEL("lean." #math ".64.1", CVY_SM_90A, by_lean_blocks<math, 64, 1>);                    \
    CVY_KERNEL("lean." #math ".32.2", CVY_SM_90A, by_lean_blocks<math, 32, 2>);                    \
    CVY_KERNEL("lean." #math ".64.2", CVY_SM_90A, by_lean_blocks<math, 64, 2>);                    \
    CVY_KERNEL("lean." #math ".32.4", CVY_SM_90A, by_lean_blocks<math, 32, 4>);                    \
    CVY_KERNEL("lean." #math ".64.4", CVY_SM_90A, by_lean_blocks<math, 64, 4>)

CVY_LEAN_KERNELS(f16);
CVY_LEAN_KERNELS(bf16);
CVY_LEAN_KERNELS(tf32);
CVY_LEAN_KERNELS(split);

} // namespace gemm
