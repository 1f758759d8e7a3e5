/* Weight gradients by wgmma, from stages whose rows hold channels. */
#include "gpu/gradient/kernels/pipeline.cuh"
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

template <typename H, int COUNT> struct mn_major {
    using element = H;
    using operands = cvy_mn_major<H>;
    static constexpr int PARTS = COUNT;
    static constexpr bool K_MAJOR = false;

    /* The two strides of a descriptor change places without a swizzle. */
    CVY_DEVICE static cvy_matrix matrix_of(const cvy_dw_operand &of, uint32_t stage)
    {
        const uint32_t atom = of.atom_bytes >> 4, half = of.half_bytes >> 4;
        const uint32_t start = ((stage + of.start) & 0x3ffff) >> 4;
        if (row_bytes(of) == 16)
            return {start | half << 16, atom};
        return {start | atom << 16, half | (3 - row_bytes(of) / 64) << 30};
    }
};

/* Tensor cores truncate their running sum. So each box starts from zero, takes the five small
 * products first, and joins the sum by an ordinary addition. */
template <int N, int MOST>
CVY_DEVICE void sum_three_parts(const cvy_dw_product_run &p, const block &b, int warp)
{
    using operands = cvy_mn_major<cvy_bf16>;
    const int first = warp / 4 * p.each, count = min(p.each, p.products - first);
    const uint32_t middle = p.part_bytes >> 4, low = 2 * middle;
    float sum[MOST][N / 2] = {}, box_sum[N / 2] = {};
    reader<mn_major<cvy_bf16, 3>> r(p, b, warp);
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
#define IN_THREE_PARTS(N, MOST)                                                                    \
    if (p.n == N)                                                                                  \
        return sum_three_parts<N, MOST>(p, b, warp);
#define IN_CHUNKS(N, EACH)                                                                         \
    if (p.n == N && p.each == EACH)                                                                \
        return sum_in_chunks<mn_major<H, PARTS>, N, EACH>(p, b, warp);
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
    run_block<mn_major<H, PARTS>, producer<T, PARTS, PRODUCERS>, sum_in_form<H, PARTS>>(p);
}

} // namespace

CVY_KERNEL("dw.wgmma.f16.1", CVY_SM_90A, by_wgmma<cvy_f16, cvy_f16, 1>);
CVY_KERNEL("dw.wgmma.bf16.1", CVY_SM_90A, by_wgmma<cvy_bf16, cvy_bf16, 1>);
CVY_KERNEL("dw.wgmma.f32.2", CVY_SM_90A, by_wgmma<float, cvy_bf16, 2>);
CVY_KERNEL("dw.wgmma.f32.3", CVY_SM_90A, by_wgmma<float, cvy_bf16, 3>);

} // namespace gradient
