/* Packs weights for the tensor-core products. */
#include "gpu/gemm/kernels/index.cuh"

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

/* A warp for each k brings its largest weight towards the range between these powers of two. Under
 * the upper one, what an input's parts lose to underflow makes less than the least normal float. */
constexpr int LEAST_WEIGHT = -100, MOST_WEIGHT = 9;

__global__ void find_k_scales(CVY_PARAMETER cvy_product_pack job)
{
    const int k_count = job.product.chunks * split::CHUNK;
    const int64_t n = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (n >= job.problem.groups * k_count)
        return;
    float largest = 0;
    for (int n_index = lane(); n_index < job.product.n.count; n_index += 32) {
        const int64_t at = weight_offset(job, n / k_count, n % k_count, n_index);
        const float w = at == NO_WEIGHT ? 0 : fabsf(((const float *)job.w)[at]);
        largest = isfinite(w) ? fmaxf(largest, w) : largest;
    }
    for (int other = 1; other < 32; other *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
    if (lane() > 0)
        return;
    const int exponent = largest > 0 ? ilogbf(largest) : 0;
    const int excess =
        min(exponent - min(max(exponent, LEAST_WEIGHT), MOST_WEIGHT), (int)CVY_MOST_K_EXPONENT);
    job.k_scales->scale[n] = n % k_count < job.product.k.count ? scalbnf(1, excess) : 0;
    if (excess)
        job.k_scales->any = 1;
}

CVY_DEVICE uint32_t f32_operand(const cvy_product_pack &job, float w, int64_t group, int k_index,
                                int part)
{
    if (job.parts == 1)
        return cvy_round_to_finite_tf32(__float_as_uint(w));
    const float scale = job.k_scales->scale[group * job.product.chunks * split::CHUNK + k_index];
    const uint32_t whole = __float_as_uint(w / scale), high = high_part(whole);
    return part == 0 ? high : cvy_round_to_tf32(low_part(whole, high));
}

CVY_DEVICE uint32_t weight_bits(const cvy_product_pack &job, int64_t group, int k_index,
                                int n_index, int part)
{
    const bool wide = job.problem.dtype == CONVOY_F32;
    const uint32_t no_tap = wide ? NO_TAP<float> : NO_TAP<cvy_f16>;
    const int64_t at = weight_offset(job, group, k_index, n_index);
    if (at == NO_WEIGHT)
        return no_tap;
    const uint32_t bits = wide ? f32_operand(job, ((const float *)job.w)[at], group, k_index, part)
                               : ((const uint16_t *)job.w)[at];
    return bits == no_tap ? 0 : bits;
}

__global__ void pack(CVY_PARAMETER cvy_product_pack job)
{
    const cvy_product &p = job.product;
    const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= job.words)
        return;
    const int word = i / 32 % 8 * 4 + i % 4, in_word = job.problem.dtype == CONVOY_F32 ? 1 : 2;
    int rest = (int)(i / 256);
    const int part = rest % job.parts;
    rest /= job.parts;
    const int n_index = rest % (p.width / 8) * 8 + i / 4 % 8;
    rest /= p.width / 8;

    const int k_index = (rest % p.chunks * (CVY_CHUNK_BYTES / 4) + word) * in_word;
    uint32_t bits = 0;
    for (int j = 0; j < in_word; j++)
        bits |= weight_bits(job, rest / p.chunks, k_index + j, n_index, part) << 16 * j;
    job.packed[i] = bits;
}

CVY_KERNEL("product.k_scales", CVY_SM_80, find_k_scales);
CVY_KERNEL("product.pack", CVY_SM_80, pack);

} // namespace gemm
