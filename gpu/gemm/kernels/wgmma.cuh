/* Multiplies by wgmma, with x in registers. Weights stay in shared memory if they fit, and then no
 * warpgroup ever waits for another; otherwise they pass through a ring. */
#ifndef CVY_GPU_GEMM_KERNELS_WGMMA_CUH
#define CVY_GPU_GEMM_KERNELS_WGMMA_CUH

#include "gpu/common/hopper.cuh"
#include "gpu/common/wgmma.cuh"
#include "gpu/gemm/kernels/warpgroup.cuh"

namespace gemm
{

/* d = (accumulate ? d : 0) + a * b, for one step of 64 pixels by N. */
template <typename T, int N>
CVY_DEVICE void wgmma(float *d, const uint32_t (&a)[4], cvy_matrix b, int accumulate);

// clang-format off
#define DEFINE_WGMMA(T, types, tail, N, a_operands, b_operand, flag_operand) \
    template <> \
    CVY_DEVICE void wgmma<T, N>(float *d, const uint32_t (&a)[4], \
                                cvy_matrix b, int accumulate) \
    { \
        asm volatile("{.reg .pred p; setp.ne.b32 p, " flag_operand ", 0;" \
                     "wgmma.mma_async.sync.aligned.m64n" #N types \
                     " {%0" CVY_SUMS_##N(CVY_SUM_NAME) "}, " a_operands ", " b_operand \
                     ", p, 1, 1" tail ";}" \
                     : "+f"(d[0]) CVY_SUMS_##N(CVY_SUM_OPERAND) \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
                       "l"(b.descriptor()), "r"(accumulate)); \
    }
#define DEFINE_WIDTH(...) \
    DEFINE_WGMMA(float, "k8.f32.tf32.tf32", "", __VA_ARGS__) \
    DEFINE_WGMMA(cvy_f16, "k16.f32.f16.f16", ", 0", __VA_ARGS__) \
    DEFINE_WGMMA(cvy_bf16, "k16.f32.bf16.bf16", ", 0", __VA_ARGS__)
DEFINE_WIDTH(32, "{%16, %17, %18, %19}", "%20", "%21")
DEFINE_WIDTH(64, "{%32, %33, %34, %35}", "%36", "%37")
DEFINE_WIDTH(128, "{%64, %65, %66, %67}", "%68", "%69")
// clang-format on

/* Gives the count before, and starts again from 0 after `last`. */
CVY_DEVICE uint32_t count_up(uint32_t address, uint32_t last)
{
    uint32_t before;
    asm volatile("atom.shared.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "r"(address), "r"(last)
                 : "memory");
    return before;
}

/* Keeps the compiler from computing an operand between two wgmmas. */
CVY_DEVICE void pin(uint32_t (&a)[4])
{
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]));
}

template <typename Math, int TILE_N> struct wgmma_mainloop {
    static constexpr int SLOT_BYTES = TILE_N / 8 * Math::EIGHT_N_BYTES;
    static constexpr int CORE_MATRIX = 8, LOW_PART = 2 * FRAGMENTS * CORE_MATRIX; /* in 16 bytes */
    static constexpr bool PROLOGUE = TILE_N == 64; /* the tile that stands in for cuda.matrix */
    typedef float sums[TILE_N / 2];

    static constexpr int GATE_BYTES = 16,
                         READERS = 8; /* a barrier, and warps that are done with the slot */

    const int own_warpgroup;
    const uint32_t ring, descriptor;
    uint32_t gates;
    cvy_ring reading;

    CVY_DEVICE uint32_t full(int slot) const { return gates + slot * GATE_BYTES; }

    /* Has a barrier for the whole block. */
    CVY_DEVICE explicit wgmma_mainloop(const cvy_product_run &run)
        : own_warpgroup(warpgroup()), ring(weight_memory<TILE_N>(run)),
          descriptor(matrix_at(ring).low)
    {
        __shared__ uint4 gate_memory[CVY_MOST_SLOTS];
        gates = cvy_uniform(cvy_shared_address(gate_memory));
        if ((int)threadIdx.x < run.slots) {
            cvy_barrier_init(full(threadIdx.x), 1);
            cvy_store_word<4>(full(threadIdx.x) + READERS, 0);
            cvy_async_fence();
        }
        __syncthreads();
    }

    /* Where a block's tables start. */
    static CVY_DEVICE uint32_t table_memory(const cvy_product_run &run)
    {
        return weight_memory<TILE_N>(run) + run.slots * SLOT_BYTES;
    }

    static CVY_DEVICE bool streams(const cvy_product_run &run)
    {
        return run.slots < run.product.chunks;
    }

    static CVY_DEVICE duty duty_of(const cvy_product_run &run, const block_tile &own)
    {
        return duty::of_whole_sums(run, own, streams(run));
    }

    CVY_DEVICE void sync() const { sync_warpgroup(own_warpgroup); }
    static CVY_DEVICE void fetch(const cvy_product_run &, const block_tile &, int, int) {}
    static CVY_DEVICE void complete(const cvy_product_run &, const block_tile &, float *) {}

    CVY_DEVICE void fill(const cvy_product_run &run, const block_tile &own, int slot,
                         int chunk) const
    {
        cvy_barrier_expect(full(slot), SLOT_BYTES);
        cvy_bulk_copy(ring + slot * SLOT_BYTES, own.weights<Math>(run, chunk), SLOT_BYTES,
                      full(slot));
    }

    /* The warps take the slots in turn, so that none starts late on its x. */
    CVY_DEVICE void start(const cvy_product_run &run, const block_tile &own) const
    {
        CVY_NO_UNROLL
        for (int slot = threadIdx.x / 32; lane() == 0 && slot < run.slots; slot += blockDim.x / 32)
            fill(run, own, slot, slot);
        __syncwarp();
    }

    /* The last warp to leave a slot refills it. */
    CVY_DEVICE void release(const cvy_product_run &run, const block_tile &own, const turn &t) const
    {
        const unsigned last = blockDim.x / 32 - 1;
        if (lane() == 0 && count_up(full(reading.index) + READERS, last) == last) {
            const int next = t.chunk + run.slots, chunks = run.product.chunks;
            if (next < chunks || !t.last_tile)
                fill(run, own, reading.index, next < chunks ? next : next - chunks);
        }
        __syncwarp();
    }

    static CVY_DEVICE cvy_matrix matrix_at(uint32_t weights)
    {
        return {(weights & 0x3ffff) >> 4 | CORE_MATRIX << 16, Math::EIGHT_N_BYTES / 16};
    }

    /* From the slot's fragment `first` on. */
    CVY_DEVICE cvy_matrix weights(int slot, int first = 0) const
    {
        return {descriptor + slot * (SLOT_BYTES / 16) + 2 * first * CORE_MATRIX,
                Math::EIGHT_N_BYTES / 16};
    }

    template <int COUNT>
    static CVY_DEVICE void issue(float *d, const fragments &a, cvy_matrix b, int accumulate)
    {
        CVY_UNROLL
        for (int f = 0; f < COUNT; f++)
            wgmma<typename Math::element, TILE_N>(d, a[f], b + 2 * f * CORE_MATRIX,
                                                  f > 0 || accumulate);
    }

    /* Tensor cores truncate their running sum, so a chunk of split products starts from zero, takes
     * its small products first, and joins the sum by an ordinary addition; it ignores `first`. */
    template <int COUNT, typename F>
    static CVY_DEVICE void multiply(sums &sum, fragments &a, cvy_matrix b, bool first,
                                    float2 unscale, F meanwhile)
    {
        fragments low;
        const auto pin_operands = [&] {
            CVY_UNROLL
            for (int f = 0; f < COUNT; f++) {
                pin(a[f]);
                if constexpr (Math::SPLIT)
                    pin(low[f]);
            }
        };
        CVY_UNROLL
        for (int f = 0; f < COUNT; f++)
            round_fragment<Math>(a[f], low[f]);
        pin_operands();
        if constexpr (Math::SPLIT) {
            sums d;
            CVY_UNROLL
            for (float &v : d)
                asm volatile("" : "=f"(v)); /* defined, at no cost */
            cvy_wgmma_fence();
            issue<COUNT>(d, low, b, false);
            issue<COUNT>(d, a, b + LOW_PART, true);
            issue<COUNT>(d, a, b, true);
            cvy_wgmma_commit();
            meanwhile();
            cvy_wgmma_wait<0>();
            cvy_pin(d);
            add_chunk(sum, d, unscale);
        } else {
            cvy_wgmma_fence();
            issue<COUNT>(sum, a, b, !first);
            cvy_wgmma_commit();
            meanwhile();
            cvy_wgmma_wait<0>();
            cvy_pin(sum);
        }
        pin_operands();
    }

    CVY_DEVICE void multiply(const cvy_product_run &run, const block_tile &own, sums &sum,
                             fragments &a, const turn &t)
    {
        const cvy_matrix b = weights(reading.index);
        cvy_barrier_wait(full(reading.index), streams(run) ? reading.parity : 0);
        if (Math::SPLIT && t.first)
            clear(sum);
        if (t.half)
            multiply<FRAGMENTS / 2>(sum, a, b, t.first, t.unscale, [] {});
        else
            multiply<FRAGMENTS>(sum, a, b, t.first, t.unscale, [] {});
        if (streams(run))
            release(run, own, t);
        reading.advance(run.slots);
    }
};

} // namespace gemm

#endif
