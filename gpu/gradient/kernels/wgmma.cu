/* Weight gradients by wgmma: two consumer warpgroups, and two of producers. */
#include "gpu/common/hopper.cuh"
#include "gpu/common/wgmma.cuh"
#include "gpu/gradient/kernels/stage.cuh"

/* Operands of type H whose rows hold channels, and not terms. */
template <typename H> struct cvy_mn_major;

// clang-format off
#define CVY_SUMS_192(X) CVY_SUMS_176(X) X(88) X(89) X(90) X(91) X(92) X(93) X(94) X(95)
#define DEFINE_WIDTH(...) \
    CVY_DEFINE_WGMMA(cvy_mn_major<cvy_f16>, "k16.f32.f16.f16", ", 1, 1", __VA_ARGS__) \
    CVY_DEFINE_WGMMA(cvy_mn_major<cvy_bf16>, "k16.f32.bf16.bf16", ", 1, 1", __VA_ARGS__)
DEFINE_WIDTH(32, 16, 17, 18)
DEFINE_WIDTH(48, 24, 25, 26)
DEFINE_WIDTH(64, 32, 33, 34)
DEFINE_WIDTH(96, 48, 49, 50)
DEFINE_WIDTH(112, 56, 57, 58)
DEFINE_WIDTH(128, 64, 65, 66)
DEFINE_WIDTH(192, 96, 97, 98)
// clang-format on

namespace gradient
{
namespace
{

constexpr int PRODUCERS = CVY_DW_WGMMA_PRODUCERS, THREADS = 32 * (CONSUMER_WARPS + PRODUCERS);
constexpr int CONSUMER_REGISTERS = 176, PRODUCER_REGISTERS = 80;
static_assert(CONSUMER_WARPS * CONSUMER_REGISTERS + PRODUCERS * PRODUCER_REGISTERS <= 2048, "");

CVY_DEVICE uint32_t full_barrier(int stage)
{
    return cvy_shared_address(&shared_control().full[stage]);
}

CVY_DEVICE uint32_t empty_barrier(int stage)
{
    return cvy_shared_address(&shared_control().empty[stage]);
}

/* By one warp, a lane to each channel block and copy. */
CVY_DEVICE void copy_stage(const cvy_dw_product_run &p, const block &b, int stage, int box)
{
    if (threadIdx.x % 32 == 0)
        cvy_barrier_expect(full_barrier(stage), p.tma_bytes);
    __syncwarp();
    CVY_UNROLL
    for (int o = 0; o < CVY_DW_OPERANDS; o++) {
        const cvy_dw_operand &of = p.operand[o];
        if (of.loader != CVY_DW_BY_TMA)
            continue;
        int at[AXES];
        find_origin(p, o, box, at);
        for (int i = threadIdx.x % 32; i < of.blocks * (int)of.copies.value; i += 32) {
            int channel_block = i;
            const int copy = cvy_take(channel_block, of.copies);
            asm volatile(
                "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(b.stages + stage * p.stage_bytes +
                                                                 of.start + i * of.copy_bytes),
                "l"(&of.map), "r"(full_barrier(stage)),
                "r"(b.first_channel[o] + channel_block * of.pitch),
                "r"(at[3] + copy * of.copy_step), "r"(at[2]), "r"(at[1]), "r"(at[0])
                : "memory");
        }
    }
    __syncwarp();
}

CVY_DEVICE bool stages_by_threads(const cvy_dw_product_run &p)
{
    return p.operand[A].runs + p.operand[B].runs > 0;
}

template <typename T, int PARTS> CVY_DEVICE void produce(const cvy_dw_product_run &p, int warp)
{
    const block b(p);
    const bool copies = PARTS == 1 && p.tma_bytes > 0 && warp == PRODUCERS - 1;
    if (!copies && !stages_by_threads(p))
        return;
    cvy_ring ring;
    producer<T, PARTS, PRODUCERS> own = {p, b, warp, {}};
    if (stages_by_threads(p))
        own.prepare([] { cvy_sync_threads(1, 32 * PRODUCERS); });
    cvy_await_previous();
    for (int box = b.first_box; box < b.end_box; box++, ring.advance(p.stages)) {
        cvy_barrier_wait(empty_barrier(ring.index), ring.parity ^ 1);
        if (copies)
            copy_stage(p, b, ring.index, box);
        if (!stages_by_threads(p))
            continue;
        own.fill(ring.index, box);
        cvy_async_fence();
        __syncwarp();
        cvy_barrier_arrive(full_barrier(ring.index), threadIdx.x % 32 == 0);
    }
}

/* The two strides of a descriptor change places without a swizzle. */
CVY_DEVICE cvy_matrix matrix_of(const cvy_dw_operand &of, uint32_t stage)
{
    const uint32_t atom = of.atom_bytes >> 4, half = of.half_bytes >> 4;
    const uint32_t start = ((stage + of.start) & 0x3ffff) >> 4;
    if (row_bytes(of) == 16)
        return {start | half << 16, atom};
    return {start | atom << 16, half | (3 - row_bytes(of) / 64) << 30};
}

/* A consumer's way through the ring. */
template <typename H, int PARTS> struct reader {
    const cvy_dw_product_run &p;
    const block &b;
    int warp;
    cvy_ring ring;
    cvy_matrix a, x;

    CVY_DEVICE reader(const cvy_dw_product_run &run, const block &place, int own)
        : p(run), b(place), warp(own)
    {
    }

    CVY_DEVICE uint32_t stage() const { return b.stages + ring.index * p.stage_bytes; }

    CVY_DEVICE void wait()
    {
        cvy_barrier_wait(full_barrier(ring.index), ring.parity);
        a = matrix_of(p.operand[A], stage());
        x = matrix_of(p.operand[B], stage());
    }

    /* Gives the barrier to arrive at, once the stage's products are done. */
    CVY_DEVICE uint32_t leave()
    {
        if (b.sums_bias)
            sum_bias<H, PARTS>(p, stage(), warp);
        const uint32_t empty = empty_barrier(ring.index);
        ring.advance(p.stages);
        return empty;
    }
};

CVY_DEVICE void release(uint32_t barrier, bool enabled = true)
{
    cvy_barrier_arrive(barrier, enabled && threadIdx.x % 32 == 0);
}

/* The sums stay in the tensor cores for a chunk of boxes, and then join those in the workspace. A
 * stage is released once the next one's first step is under way. */
template <typename H, int PARTS, int N, int EACH>
CVY_DEVICE void sum_in_chunks(const cvy_dw_product_run &p, const block &b, int warp)
{
    const int first = warp / 4 * EACH;
    reader<H, PARTS> r(p, b, warp);
    float sum[EACH][N / 2] = {};
    const auto step = [&](const passes &all, int s, bool accumulates) {
        const cvy_matrix a = r.a + ((all.a & 3) * (p.part_bytes >> 4) + p.step[s].a);
        const cvy_matrix x = r.x + ((all.b & 3) * (p.part_bytes >> 4) + p.step[s].b);
        cvy_wgmma_fence();
        CVY_UNROLL
        for (int j = 0; j < EACH; j++)
            cvy_wgmma<cvy_mn_major<H>, N>(sum[j], a + p.product[first + j].a,
                                          x + p.product[first + j].b, accumulates);
        cvy_wgmma_commit();
    };
    for (int chunk = b.first_box; chunk < b.end_box; chunk += p.chunk_boxes) {
        uint32_t held = 0;
        for (int box = chunk; box < min(chunk + p.chunk_boxes, b.end_box); box++) {
            r.wait();
            passes all = passes_for<PARTS>(r.ring.index, box);
            step(all, 0, box != chunk);
            cvy_wgmma_wait<1>();
            release(held, box != chunk);
            CVY_NO_UNROLL
            for (int pass = 0; pass < all.count; pass++, all.a >>= 2, all.b >>= 2) {
                CVY_NO_UNROLL
                for (int s = pass == 0; s < p.steps; s++)
                    step(all, s, true);
            }
            held = r.leave();
        }
        cvy_wgmma_wait<0>();
        release(held);
        CVY_UNROLL
        for (int j = 0; j < EACH; j++) {
            cvy_pin(sum[j]);
            if (first + j < p.products)
                store_sums<N>(p, first + j, N, 0, sum[j], chunk != b.first_box);
        }
    }
}

/* Tensor cores truncate their running sum. So each box starts from zero, takes the five small
 * products first, and joins the sum by an ordinary addition. */
template <int N, int MOST>
CVY_DEVICE void sum_three_parts(const cvy_dw_product_run &p, const block &b, int warp)
{
    using operands = cvy_mn_major<cvy_bf16>;
    const int first = warp / 4 * p.each, count = min(p.each, p.products - first);
    const uint32_t middle = p.part_bytes >> 4, low = 2 * middle;
    float sum[MOST][N / 2] = {}, box_sum[N / 2] = {};
    reader<cvy_bf16, 3> r(p, b, warp);
    for (int box = b.first_box; box < b.end_box; box++) {
        r.wait();
        CVY_NO_UNROLL
        for (int j = 0; j < count; j++) {
            const cvy_dw_offsets product = p.product[first + j];
            CVY_NO_UNROLL
            for (int s = 0; s < p.steps; s++) {
                const cvy_matrix a = r.a + (product.a + p.step[s].a);
                const cvy_matrix x = r.x + (product.b + p.step[s].b);
                cvy_wgmma_fence();
                cvy_wgmma<operands, N>(box_sum, a + middle, x + middle, s);
                cvy_wgmma<operands, N>(box_sum, a + low, x, true);
                cvy_wgmma<operands, N>(box_sum, a, x + low, true);
                cvy_wgmma<operands, N>(box_sum, a + middle, x, true);
                cvy_wgmma<operands, N>(box_sum, a, x + middle, true);
                cvy_wgmma_commit();
            }
            CVY_NO_UNROLL
            for (int s = 0; s < p.steps; s++) {
                cvy_wgmma_fence();
                cvy_wgmma<operands, N>(box_sum, r.a + (product.a + p.step[s].a),
                                       r.x + (product.b + p.step[s].b), true);
                cvy_wgmma_commit();
            }
            cvy_wgmma_wait<0>();
            cvy_pin(box_sum);
            CVY_UNROLL
            for (int own = 0; own < MOST; own++) {
                if (own != j)
                    continue;
                CVY_UNROLL
                for (int i = 0; i < N / 2; i++)
                    sum[own][i] += box_sum[i];
            }
        }
        release(r.leave());
    }
    CVY_UNROLL
    for (int j = 0; j < MOST; j++)
        if (j < count)
            store_sums<N>(p, first + j, N, 0, sum[j], false);
}

template <typename H, int PARTS>
CVY_DEVICE void sum_in_form(const cvy_dw_product_run &p, const block &b, int warp)
{
    if (warp / 4 * p.each >= p.products) {
        reader<H, PARTS> idle(p, b, warp);
        for (int box = b.first_box; box < b.end_box; box++) {
            idle.wait();
            release(idle.leave());
        }
        return;
    }
#define IN_THREE_PARTS(N, MOST)                                                                    \
    if (p.n == N)                                                                                  \
        return sum_three_parts<N, MOST>(p, b, warp);
#define IN_CHUNKS(N, EACH)                                                                         \
    if (p.n == N && p.each == EACH)                                                                \
        return sum_in_chunks<H, PARTS, N, EACH>(p, b, warp);
    if constexpr (PARTS == 3) {
        CVY_DW_SPLIT_FORMS(IN_THREE_PARTS)
    } else {
        CVY_DW_FORMS(IN_CHUNKS)
    }
}

/* T is the tensors' type, and H that of the PARTS which stand for one value. */
template <typename T, typename H, int PARTS>
__global__ void __launch_bounds__(THREADS, 1) by_wgmma(CVY_PARAMETER cvy_dw_product_run p)
{
    const int warp = cvy_uniform(threadIdx.x / 32);
    set_up(p, THREADS);
    if (threadIdx.x < p.stages) {
        cvy_barrier_init(full_barrier(threadIdx.x),
                         (p.tma_bytes > 0) + PRODUCERS * stages_by_threads(p));
        cvy_barrier_init(empty_barrier(threadIdx.x), CONSUMER_WARPS);
        cvy_publish_barriers();
    }
    if (const int o = threadIdx.x - (THREADS - CVY_DW_OPERANDS);
        o >= 0 && p.operand[o].loader == CVY_DW_BY_TMA)
        cvy_prefetch_map(&p.operand[o].map);
    __syncthreads();

    if (warp >= CONSUMER_WARPS) {
        cvy_give_registers<PRODUCER_REGISTERS>();
        produce<T, PARTS>(p, warp - CONSUMER_WARPS);
    } else {
        cvy_take_registers<CONSUMER_REGISTERS>();
        const block b(p);
        cvy_await_previous();
        cvy_admit_next();
        sum_in_form<H, PARTS>(p, b, warp);
        if (b.sums_bias)
            store_bias(p, b, warp);
    }
}

} // namespace

CVY_KERNEL("dw.wgmma.f16.1", CVY_SM_90A, by_wgmma<cvy_f16, cvy_f16, 1>);
CVY_KERNEL("dw.wgmma.bf16.1", CVY_SM_90A, by_wgmma<cvy_bf16, cvy_bf16, 1>);
CVY_KERNEL("dw.wgmma.f32.2", CVY_SM_90A, by_wgmma<float, cvy_bf16, 2>);
CVY_KERNEL("dw.wgmma.f32.3", CVY_SM_90A, by_wgmma<float, cvy_bf16, 3>);

} // namespace gradient
