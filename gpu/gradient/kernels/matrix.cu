/* Weight gradients of channels-first 1x1 layers. Such tensors are K-major matrices as they lie, so
 * TMA brings them, and f32 stays whole, as TF32. A stage has 128 bytes of each channel. */
#include "gpu/gradient/kernels/pipeline.cuh"

namespace gradient
{
namespace
{

constexpr int ROW_BYTES = CVY_DW_MATRIX_ROW_BYTES;

template <typename T> struct k_major {
    using operands = T;
    static constexpr int PARTS = 1;
    static constexpr bool K_MAJOR = true;

    CVY_DEVICE static cvy_matrix matrix_of(const cvy_dw_operand &of, uint32_t stage)
    {
        return cvy_swizzled_matrix(stage + of.start, ROW_BYTES);
    }
};

/* Does TMA's work for a misaligned tensor, an element at a time. */
template <typename T> struct copier {
    static constexpr int PIXELS = ROW_BYTES / sizeof(T);
    const cvy_dw_product_run &p;
    const block &b;
    int thread;

    CVY_DEVICE copier(const cvy_dw_product_run &run, const block &place, int warp)
        : p(run), b(place), thread(32 * warp + threadIdx.x % 32)
    {
    }

    template <typename Sync> CVY_DEVICE void prepare(Sync) {}

    CVY_DEVICE void fill(int stage, int box) const
    {
        CVY_NO_UNROLL
        for (int o = 0; o < CVY_DW_OPERANDS; o++) {
            const cvy_dw_operand &of = p.operand[o];
            int at[AXES];
            find_origin(p, o, box, at);
            at[INNER] += thread % PIXELS;
            const T *from = (const T *)of.data + at[0] * of.stride[0] + at[1] * of.stride[1] +
                            at[2] * of.stride[2] + at[INNER];
            for (int i = thread / PIXELS; of.runs > 0 && i < of.slots;
                 i += 32 * PRODUCERS / PIXELS) {
                const slot s = shared_control().slots[o][i];
                T value = s.tap && at[INNER] < of.size[INNER] ? from[s.offset] : T{};
                if constexpr (sizeof(T) == 4)
                    value = __uint_as_float(cvy_round_to_tf32(__float_as_uint(value)));
                const uint32_t to = b.stages + stage * p.stage_bytes + of.start + i * ROW_BYTES +
                                    (thread % PIXELS * sizeof(T) ^ i % 8 * 16);
                *(T *)__cvta_shared_to_generic(to) = value;
            }
        }
    }
};

template <typename T>
CVY_DEVICE void sum_in_form(const cvy_dw_product_run &p, const block &b, int warp)
{
#define IN_CHUNKS(N, EACH)                                                                         \
    if (p.n == N && p.each == EACH)                                                                \
        return sum_in_chunks<k_major<T>, N, EACH>(p, b, warp);
    CVY_DW_MATRIX_FORMS(IN_CHUNKS)
}

template <typename T>
__global__ void __launch_bounds__(THREADS, 1) by_matrices(CVY_PARAMETER cvy_dw_product_run p)
{
    run_block<k_major<T>, copier<T>, sum_in_form<T>>(p);
}

} // namespace

CVY_KERNEL("dw.matrix.f16.1", CVY_SM_90A, by_matrices<cvy_f16>);
CVY_KERNEL("dw.matrix.bf16.1", CVY_SM_90A, by_matrices<cvy_bf16>);
CVY_KERNEL("dw.matrix.f32.1", CVY_SM_90A, by_matrices<float>);

} // namespace gradient
