/* Weight gradients by mma.sync, for sm_80 and later, from the same stages as wgmma's. */
#include "gpu/common/mma.cuh"
#include "gpu/gradient/kernels/stage.cuh"

namespace gradient
{
namespace
{

constexpr int THREADS = 32 * (CONSUMER_WARPS + CVY_DW_MMA_PRODUCERS);

#if __CUDA_ARCH__ >= 800
constexpr int STRIP = CVY_DW_MMA_STRIP, STRIPS = CVY_DW_MMA_STRIPS;

/* Each stage has two numbered barriers, at which one side arrives and the other waits. */
enum barrier { FULL = 1, EMPTY = FULL + CVY_DW_MOST_STAGES, LISTED = EMPTY + CVY_DW_MOST_STAGES };

CVY_DEVICE void arrive(barrier kind, int stage)
{
    asm volatile("barrier.arrive %0, %1;" ::"r"(kind + stage), "n"(THREADS) : "memory");
}

CVY_DEVICE void wait(barrier kind, int stage)
{
    asm volatile("barrier.sync %0, %1;" ::"r"(kind + stage), "n"(THREADS) : "memory");
}

template <typename T, int PARTS> CVY_DEVICE void produce(const cvy_dw_product_run &p, int warp)
{
    const block b(p);
    producer<T, PARTS, CVY_DW_MMA_PRODUCERS> own(p, b, warp);
    own.prepare([] {
        asm volatile("barrier.sync %0, %1;" ::"n"((int)LISTED), "n"(32 * CVY_DW_MMA_PRODUCERS)
                     : "memory");
    });
    cvy_await_previous();
    int stage = 0;
    for (int box = b.first_box; box < b.end_box; box++) {
        if (box - b.first_box >= p.stages)
            wait(EMPTY, stage);
        own.fill(stage, box);
        __threadfence_block();
        arrive(FULL, stage);
        stage = stage + 1 == p.stages ? 0 : stage + 1;
    }
}

/* The row that this lane names to ldmatrix: its pixel, in one half of a step, at a matrix's line.
 */
CVY_DEVICE uint32_t lane_row(const cvy_dw_operand &of, int line, int half)
{
    return of.start + (line >> of.width_bits) * of.atom_bytes + (2 * line & (row_bytes(of) - 1)) +
           half * of.half_bytes + threadIdx.x % 8 * row_bytes(of);
}

/* One warp's 16 rows by STRIP columns, for one box. It starts from zero, since tensor cores
 * truncate their running sum. */
template <typename H>
CVY_DEVICE void multiply(const cvy_dw_product_run &p, uint32_t stage, passes all, int product,
                         int column, float (&sum)[STRIP / 2])
{
    const cvy_dw_operand &a = p.operand[A], &b = p.operand[B];
    const int low = threadIdx.x >> 3 & 1, high = threadIdx.x >> 4 & 1;
    const uint32_t a_row =
        stage + 16 * p.product[product].a + lane_row(a, threadIdx.x / 32 % 4 * 16 + 8 * low, high);
    uint32_t b_rows[STRIP / 16];
    CVY_UNROLL
    for (int i = 0; i < STRIP / 16; i++)
        b_rows[i] =
            stage + 16 * p.product[product].b + lane_row(b, column + 16 * i + 8 * high, low);
    CVY_NO_UNROLL
    for (int pass = 0; pass < all.count; pass++, all.a >>= 2, all.b >>= 2) {
        _Pragma("unroll 2") for (int s = 0; s < p.steps; s++)
        {
            uint32_t u[4], v[4];
            cvy_load_matrices<true>(
                u, swizzled(a, a_row + (all.a & 3) * p.part_bytes + 16 * p.step[s].a));
            CVY_UNROLL
            for (int i = 0; i < STRIP / 16; i++) {
                cvy_load_matrices<true>(
                    v, swizzled(b, b_rows[i] + (all.b & 3) * p.part_bytes + 16 * p.step[s].b));
                cvy_mma<H>(sum + 8 * i, u, v[0], v[1]);
                cvy_mma<H>(sum + 8 * i + 4, u, v[2], v[3]);
            }
        }
    }
}

template <typename H, int PARTS> CVY_DEVICE void consume(const cvy_dw_product_run &p, int warp)
{
    const block b(p);
    const int first = warp / 4 * p.each, per_product = p.n / STRIP;
    const int strips = min(p.each, p.products - first) * per_product;
    float sum[STRIPS][STRIP / 2] = {};
    cvy_await_previous();
    cvy_admit_next();
    int stage = 0;
    for (int box = b.first_box; box < b.end_box; box++) {
        const uint32_t start = b.stages + stage * p.stage_bytes;
        wait(FULL, stage);
        const passes all = passes_for<PARTS>(stage, box);
        CVY_NO_UNROLL
        for (int strip = 0, product = first, column = 0; strip < strips; strip++) {
            float box_sum[STRIP / 2] = {};
            multiply<H>(p, start, all, product, column, box_sum);
            CVY_UNROLL
            for (int own = 0; own < STRIPS; own++) {
                if (own != strip)
                    continue;
                CVY_UNROLL
                for (int i = 0; i < STRIP / 2; i++)
                    sum[own][i] += box_sum[i];
            }
            column = column + STRIP < p.n ? column + STRIP : 0;
            product += column == 0;
        }
        if (b.sums_bias)
            sum_bias<H, PARTS>(p, start, warp);
        if (box + p.stages < b.end_box)
            arrive(EMPTY, stage);
        stage = stage + 1 == p.stages ? 0 : stage + 1;
    }
    CVY_UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        if (strip < strips)
            store_sums<STRIP>(p, first + strip / per_product, p.n, strip % per_product * STRIP,
                              sum[strip], false);
    if (b.sums_bias)
        store_bias(p, b, warp);
}
#endif

/* T is the tensors' type, and H that of the PARTS which stand for one value. */
template <typename T, typename H, int PARTS>
__global__ void __launch_bounds__(THREADS, 1) by_mma(CVY_PARAMETER cvy_dw_product_run p)
{
#if __CUDA_ARCH__ >= 800
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    set_up(p, THREADS);
    __syncthreads();
    if (warp >= CONSUMER_WARPS)
        produce<T, PARTS>(p, warp - CONSUMER_WARPS);
    else
        consume<H, PARTS>(p, warp);
#endif
}

} // namespace

CVY_KERNEL("dw.mma.f16.1", CVY_SM_80, by_mma<cvy_f16, cvy_f16, 1>);
CVY_KERNEL("dw.mma.bf16.1", CVY_SM_80, by_mma<cvy_bf16, cvy_bf16, 1>);
CVY_KERNEL("dw.mma.f32.2", CVY_SM_80, by_mma<float, cvy_bf16, 2>);
CVY_KERNEL("dw.mma.f32.3", CVY_SM_80, by_mma<float, cvy_bf16, 3>);

} // namespace gradient
