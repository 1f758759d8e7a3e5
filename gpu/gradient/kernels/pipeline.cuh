/* A block on Hopper: two warpgroups of producers fill a ring of stages, from which two of consumers
 * multiply. A Layout says how a stage lies, and a Producer how threads fill it where TMA cannot. */
#ifndef CVY_GPU_GRADIENT_KERNELS_PIPELINE_CUH
#define CVY_GPU_GRADIENT_KERNELS_PIPELINE_CUH

#include "gpu/common/hopper.cuh"
#include "gpu/common/wgmma.cuh"
#include "gpu/gradient/kernels/items.cuh"

namespace gradient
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
template <bool K_MAJOR>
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
            const int channel = b.first_channel[o] + channel_block * of.pitch;
            const int pixel = at[INNER] + copy * of.copy_step;
            asm volatile(
                "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(b.stages + stage * p.stage_bytes +
                                                                 of.start + i * of.copy_bytes),
                "l"(&of.map), "r"(full_barrier(stage)), "r"(K_MAJOR ? pixel : channel),
                "r"(K_MAJOR ? channel : pixel), "r"(at[2]), "r"(at[1]), "r"(at[0])
                : "memory");
        }
    }
    __syncwarp();
}

CVY_DEVICE bool stages_by_threads(const cvy_dw_product_run &p)
{
    return p.operand[A].runs + p.operand[B].runs > 0;
}

/* Queuing copies takes longer than multiplying a small box, so each stage has a warp for that. */
static_assert(CVY_DW_MOST_STAGES <= PRODUCERS, "");

template <bool K_MAJOR>
CVY_DEVICE void copy_stages(const cvy_dw_product_run &p, const block &b, int stage)
{
    cvy_await_previous();
    for (int box = b.first_box + stage, parity = 1; stage < p.stages && box < b.end_box;
         box += p.stages, parity ^= 1) {
        cvy_barrier_wait(empty_barrier(stage), parity);
        copy_stage<K_MAJOR>(p, b, stage, box);
    }
}

template <typename Layout, typename Producer>
CVY_DEVICE void produce(const cvy_dw_product_run &p, int warp)
{
    const block b(p);
    if (Layout::PARTS == 1 && !stages_by_threads(p))
        return copy_stages<Layout::K_MAJOR>(p, b, warp);
    cvy_ring ring;
    Producer own(p, b, warp);
    own.prepare([] { cvy_sync_threads(1, 32 * PRODUCERS); });
    cvy_await_previous();
    for (int box = b.first_box; box < b.end_box; box++, ring.advance(p.stages)) {
        cvy_barrier_wait(empty_barrier(ring.index), ring.parity ^ 1);
        if (Layout::PARTS == 1 && p.tma_bytes > 0 && ring.index == warp)
            copy_stage<Layout::K_MAJOR>(p, b, ring.index, box);
        own.fill(ring.index, box);
        cvy_async_fence();
        __syncwarp();
        cvy_barrier_arrive(full_barrier(ring.index), threadIdx.x % 32 == 0);
    }
}

/* A consumer's way through the ring. */
template <typename Layout> struct reader {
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
        a = Layout::matrix_of(p.operand[A], stage());
        x = Layout::matrix_of(p.operand[B], stage());
    }

    /* Gives the barrier to arrive at, once the stage's products are done. */
    CVY_DEVICE uint32_t leave()
    {
        if constexpr (!Layout::K_MAJOR)
            if (b.sums_bias)
                sum_bias<typename Layout::element, Layout::PARTS>(p, stage(), warp);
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
template <typename Layout, int N, int EACH>
CVY_DEVICE void sum_in_chunks(const cvy_dw_product_run &p, const block &b, int warp)
{
    const int first = warp / 4 * EACH;
    reader<Layout> r(p, b, warp);
    float sum[EACH][N / 2] = {};
    const auto step = [&](const passes &all, int s, bool accumulates) {
        const cvy_matrix a = r.a + ((all.a & 3) * (p.part_bytes >> 4) + p.step[s].a);
        const cvy_matrix x = r.x + ((all.b & 3) * (p.part_bytes >> 4) + p.step[s].b);
        cvy_wgmma_fence();
        CVY_UNROLL
        for (int j = 0; j < EACH; j++)
            cvy_wgmma<typename Layout::operands, N>(sum[j], a + p.product[first + j].a,
                                                    x + p.product[first + j].b, accumulates);
        cvy_wgmma_commit();
    };
    for (int chunk = b.first_box; chunk < b.end_box; chunk += p.chunk_boxes) {
        uint32_t held = 0;
        for (int box = chunk; box < min(chunk + p.chunk_boxes, b.end_box); box++) {
            r.wait();
            passes all = passes_for<Layout::PARTS>(r.ring.index, box);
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

/* SUM is the work of a consumer that has products. */
template <typename Layout, typename Producer, auto SUM>
CVY_DEVICE void run_block(const cvy_dw_product_run &p)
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
        produce<Layout, Producer>(p, warp - CONSUMER_WARPS);
    } else {
        cvy_take_registers<CONSUMER_REGISTERS>();
        const block b(p);
        cvy_await_previous();
        cvy_admit_next();
        if (warp / 4 * p.each >= p.products) {
            reader<Layout> idle(p, b, warp);
            for (int box = b.first_box; box < b.end_box; box++) {
                idle.wait();
                release(idle.leave());
            }
        } else {
            SUM(p, b, warp);
        }
        if (b.sums_bias)
            store_bias(p, b, warp);
    }
}

} // namespace gradient

#endif
