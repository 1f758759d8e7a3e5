/* Packs weights for the tensor-core products. */
#include <type_traits>

#include "gpu/gemm/kernels/index.cuh"
#include "gpu/gemm/kernels/pack.h"

namespace gemm
{

constexpr int64_t NO_WEIGHT = INT64_MIN;

/* A transposed layer's tap j meets phase r at the tap that lies (taps - 1 - j) * stride + r into
 * the dilated kernel, if there is one. Without a stride that is the flipped kernel. */
CVY_DEVICE int64_t weight_offset(const cvy_product_pack &job, int64_t group, int k_number,
                                 int n_number)
{
    const cvy_problem &p = job.problem;
    const cvy_side &k_side = job.product.k, &n_side = job.product.n;
    const digits k_index(k_side, k_number), n_index(n_side, n_number);
    if (!k_index.present || !n_index.present)
        return NO_WEIGHT;
    int64_t at = p.w.origin + group * p.w.group + k_index.channel(k_side) * p.w.in +
                 n_index.channel(n_side) * p.w.out;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++) {
        int tap = k_index.along(k_side, a);
        const int stride = (int)p.stride[a], dilation = (int)p.dilation[a];
        if (p.op == CONVOY_OP_TRANSPOSED && stride == 1) {
            tap = (int)p.kernel[a] - 1 - tap;
        } else if (p.op == CONVOY_OP_TRANSPOSED) {
            const int last = ((int)p.kernel[a] - 1) * dilation;
            const int position = (last / stride - tap) * stride + n_index.along(n_side, a);
            if (position > last || position % dilation != 0)
                return NO_WEIGHT;
            tap = position / dilation;
        }
        at += tap * p.w.axis[a];
    }
    return at;
}

/* Brings the largest weight of each k towards the range between these powers of two. Under the
 * upper one, what an input's parts lose to underflow makes less than the least normal float. */
constexpr int LEAST_WEIGHT = -100, MOST_WEIGHT = 9;

/* A block takes a few neighbouring k, which share their sectors of w. */
__global__ void __launch_bounds__(CVY_SCALE_THREADS)
    find_k_scales(CVY_PARAMETER cvy_product_pack job)
{
    constexpr int MEMBERS = CVY_SCALE_THREADS / CVY_SCALE_K;
    __shared__ float of_warps[CVY_SCALE_THREADS / 32][CVY_SCALE_K];
    cvy_admit_next();
    const int k_count = job.product.chunks * split::CHUNK;
    const int number = blockIdx.x * CVY_SCALE_K + threadIdx.x % CVY_SCALE_K, k = number % k_count;
    cvy_await_previous();
    float largest = 0;
#pragma unroll 4
    for (int n = threadIdx.x / CVY_SCALE_K; n < job.product.n.count; n += MEMBERS) {
        const int64_t at = weight_offset(job, number / k_count, k, n);
        const float w = at == NO_WEIGHT ? 0 : fabsf(((const float *)job.w)[at]);
        largest = isfinite(w) ? fmaxf(largest, w) : largest;
    }
    for (int other = CVY_SCALE_K; other < 32; other *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
    if (lane() < CVY_SCALE_K)
        of_warps[threadIdx.x / 32][lane()] = largest;
    __syncthreads();
    if (threadIdx.x >= CVY_SCALE_K)
        return;
    for (const auto &of_warp : of_warps)
        largest = fmaxf(largest, of_warp[threadIdx.x]);
    const int exponent = largest > 0 ? ilogbf(largest) : 0;
    const int excess =
        min(exponent - min(max(exponent, LEAST_WEIGHT), MOST_WEIGHT), (int)CVY_MOST_K_EXPONENT);
    job.k_scales->scale[number] = k < job.product.k.count ? scalbnf(1, excess) : 0;
}

/* For a whole block. */
CVY_DEVICE void note_any_scale(const cvy_product_pack &job)
{
    const int count = job.problem.groups * job.product.chunks * split::CHUNK;
    bool any = false;
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        any |= job.k_scales->scale[i] != 1 && job.k_scales->scale[i] != 0;
    any = __syncthreads_or(any);
    if (threadIdx.x == 0)
        job.k_scales->any = any;
}

/* A weight that exists is never NO_TAP. */
template <typename T> CVY_DEVICE uint32_t stored_bits(uint32_t bits, bool exists)
{
    return !exists ? NO_TAP<T> : bits == NO_TAP<T> ? 0 : bits;
}

/* A thread takes 16 bytes of K for one n, in both parts. Where those are channels of one tap, it
 * locates only the first. */
template <typename Math> __global__ void pack(CVY_PARAMETER cvy_product_pack job)
{
    using T = typename Math::element;
    using bits = std::conditional_t<Math::WIDE, uint32_t, uint16_t>;
    constexpr int COUNT = 16 / sizeof(T), PIECES = 8 * Math::CHUNK / COUNT; /* of eight n */
    const cvy_product &p = job.product;
    cvy_admit_next();
    const int piece = blockIdx.x * blockDim.x + threadIdx.x, eight = piece / PIECES;
    const int chunk = eight / (p.width / 8), group = chunk / p.chunks;
    const int n = eight % (p.width / 8) * 8 + piece % 8;
    const int k = chunk % p.chunks * Math::CHUNK + piece % PIECES / 8 * COUNT;
    const digits first(p.k, k), last(p.k, k + COUNT - 1);
    int64_t at[COUNT] = {weight_offset(job, group, k, n)};
    const bool one_tap = last.present && last.channel(p.k) == first.channel(p.k) + COUNT - 1;
    CVY_UNROLL
    for (int i = 1; i < COUNT; i++)
        at[i] = !one_tap             ? weight_offset(job, group, k + i, n)
                : at[0] == NO_WEIGHT ? NO_WEIGHT
                                     : at[0] + i * job.problem.w.in;
    cvy_await_previous();

    cvy_words<4> high = {}, low;
    CVY_UNROLL
    for (int i = 0; i < COUNT; i++) {
        const bool exists = at[i] != NO_WEIGHT;
        uint32_t w = exists ? ((const bits *)job.w)[at[i]] : 0;
        if constexpr (Math::SPLIT) {
            const float scale = job.k_scales->scale[chunk * Math::CHUNK + k % Math::CHUNK + i];
            const uint32_t whole = scale == 1 ? w : __float_as_uint(__uint_as_float(w) / scale);
            w = high_part(whole);
            low.word[i] = stored_bits<T>(cvy_round_to_tf32(low_part(whole, w)), exists);
        } else if constexpr (Math::WIDE) {
            w = cvy_round_to_finite_tf32(w);
        }
        high.word[i * 4 / COUNT] |= stored_bits<T>(w, exists) << i * 8 * sizeof(T) % 32;
    }
    cvy_words<4> *to = (cvy_words<4> *)job.packed + eight * PIECES * Math::PARTS + piece % PIECES;
    *to = high;
    if constexpr (Math::SPLIT) {
        to[PIECES] = low;
        if (blockIdx.x == 0)
            note_any_scale(job);
    }
}

CVY_KERNEL("product.k_scales", CVY_SM_80, find_k_scales);
CVY_KERNEL("product.pack.16", CVY_SM_80, pack<f16>);
CVY_KERNEL("product.pack.tf32", CVY_SM_80, pack<tf32>);
CVY_KERNEL("product.pack.split", CVY_SM_80, pack<split>);

} // namespace gemm
