/* Thin wrappers over Hopper's barriers, bulk copies and clusters. Addresses in shared memory are
 * 32-bit, from cvy_shared_address(). */
#ifndef CVY_GPU_COMMON_HOPPER_CUH
#define CVY_GPU_COMMON_HOPPER_CUH

#include "gpu/common/common.cuh"

/* Tells the compiler that a value is the same in every lane, so that it may use uniform registers.
 */
CVY_DEVICE int cvy_uniform(int value)
{
    return __shfl_sync(~0u, value, 0);
}

CVY_DEVICE void cvy_sync_threads(int barrier, int threads)
{
    asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/* Also tells whether any of the threads votes yes. */
CVY_DEVICE bool cvy_sync_any(int barrier, int threads, bool vote)
{
    int any;
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; barrier.red.or.pred p, %1, %2, p;"
                 "selp.b32 %0, 1, 0, p;}"
                 : "=r"(any)
                 : "r"(barrier), "r"(threads), "r"((int)vote)
                 : "memory");
    return cvy_uniform(any);
}

/* Of all threads. Where a barrier of some of them came before, racecheck reports the first reads
 * after one such barrier, and not after two. */
CVY_DEVICE void cvy_sync_block(int barrier, int threads)
{
    cvy_sync_threads(barrier, threads);
#ifdef CVY_RACECHECK
    cvy_sync_threads(barrier, threads);
#endif
}

template <int REGISTERS> CVY_DEVICE void cvy_take_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> CVY_DEVICE void cvy_give_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* Makes this thread's ordinary stores to shared memory visible to wgmma and TMA. */
CVY_DEVICE void cvy_async_fence()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

CVY_DEVICE void cvy_barrier_init(uint32_t barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

/* Makes the barriers that this thread set up visible to TMA. */
CVY_DEVICE void cvy_publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* Predicated rather than branched, which keeps a run of wgmma in one basic block. */
CVY_DEVICE void cvy_barrier_arrive(uint32_t barrier, bool enabled)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0;"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier),
                 "r"((int)enabled)
                 : "memory");
}

/* Arrives, and makes the barrier wait for that many bytes of copies as well. */
CVY_DEVICE void cvy_barrier_expect(uint32_t barrier, uint32_t bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Traps rather than hangs if the barrier never completes. */
CVY_DEVICE void cvy_barrier_wait(uint32_t barrier, uint32_t parity)
{
    constexpr int MAX_SPINS = 1 << 30;
    asm volatile("{.reg .pred p; .reg .u32 n; mov.u32 n, 0;\n"
                 "SPIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
                 "add.u32 n, n, 1; setp.lt.u32 p, n, %2; @p bra SPIN; trap;\n"
                 "DONE: }" ::"r"(barrier),
                 "r"(parity), "n"(MAX_SPINS)
                 : "memory");
}

/* A place in a ring of buffers, each with a full and an empty barrier. A reader waits on `parity`,
 * a writer on `parity ^ 1`. */
struct cvy_ring {
    int index = 0, parity = 0;

    CVY_DEVICE void advance(int size)
    {
        if (++index == size) {
            index = 0;
            parity ^= 1;
        }
    }
};

/* Addresses and size are multiples of 16 bytes. */
CVY_DEVICE void cvy_bulk_copy(uint32_t to, const void *from, uint32_t bytes, uint32_t barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

CVY_DEVICE void cvy_prefetch_map(const cvy_tensor_map *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/* Copies the box that starts at (0, a, b, c, d) of a tiled map. */
CVY_DEVICE void cvy_box_copy(uint32_t to, const cvy_tensor_map *map, int a, int b, int c, int d,
                             uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%7, %3, %4, %5, %6}], [%2];" ::"r"(to),
                 "l"(map), "r"(barrier), "r"(a), "r"(b), "r"(c), "r"(d), "r"(0)
                 : "memory");
}

/* True in one lane of a converged warp. The compiler then keeps that lane's work uniform. */
CVY_DEVICE bool cvy_elect()
{
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

/* A run of pixels that starts at `start`, each then moved by `shift`. Both are x, y, z. */
struct cvy_pixel_run {
    int channel, image, start[3];
    uint16_t shift[3];
};

#define CVY_IM2COL(dims)                                                                           \
    "cp.async.bulk.tensor." dims ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes "

CVY_DEVICE void cvy_im2col_copy(uint32_t to, const cvy_tensor_map *map, int dims,
                                const cvy_pixel_run &run, uint32_t barrier)
{
    if (dims == 3)
        asm volatile(CVY_IM2COL("3d") "[%0], [%1, {%3, %5, %4}], [%2], {%6};" ::"r"(to), "l"(map),
                     "r"(barrier), "r"(run.channel), "r"(run.image), "r"(run.start[0]),
                     "h"(run.shift[0])
                     : "memory");
    else if (dims == 4)
        asm volatile(CVY_IM2COL("4d") "[%0], [%1, {%3, %5, %6, %4}], [%2], {%7, %8};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(run.channel), "r"(run.image), "r"(run.start[0]),
                     "r"(run.start[1]), "h"(run.shift[0]), "h"(run.shift[1])
                     : "memory");
    else
        asm volatile(
            CVY_IM2COL("5d") "[%0], [%1, {%3, %5, %6, %7, %4}], [%2], {%8, %9, %10};" ::"r"(to),
            "l"(map), "r"(barrier), "r"(run.channel), "r"(run.image), "r"(run.start[0]),
            "r"(run.start[1]), "r"(run.start[2]), "h"(run.shift[0]), "h"(run.shift[1]),
            "h"(run.shift[2])
            : "memory");
}

/* Publishes this block's shared memory to its cluster. A plain releasing arrive also waits for
 * global memory, so the narrower fence is used where the compiler has it. */
CVY_DEVICE void cvy_cluster_arrive()
{
#if __CUDACC_VER_MAJOR__ >= 13 && !defined(CVY_RACECHECK)
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed;" ::
                     : "memory");
#else
    asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

CVY_DEVICE void cvy_cluster_wait()
{
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/* Reads the shared memory of another block of the cluster. */
CVY_DEVICE float4 cvy_load_from_peer(uint32_t address, int rank)
{
    float4 v;
    asm volatile("{.reg .b32 a; mapa.shared::cluster.u32 a, %4, %5;"
                 "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [a];}"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "r"(address), "r"(rank)
                 : "memory");
    return v;
}

#endif
