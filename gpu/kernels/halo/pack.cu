/* Packs weights for the halo kernel. The result depends on no tile, layout or input size. */
#include "gpu/kernels/halo/block.cuh"
#include "gpu/kernels/halo/split.cuh"

namespace halo
{

using pack_parameter = cvy_halo_pack_parameter;

/* A block for each output channel finds the power of two of its largest weight. */
__global__ void __launch_bounds__(CVY_HALO_PACK_THREADS) find_scales(CVY_PARAMETER pack_parameter p)
{
    __shared__ uint32_t of_warps[CVY_HALO_PACK_THREADS / WARP];
    const float *w = (const float *)p.w + p.strides.origin +
                     blockIdx.x / p.out_channels * p.strides.group +
                     blockIdx.x % p.out_channels * p.strides.out;
    const int count =
        p.in_channels * p.axis[CVY_D].kernel * p.axis[CVY_H].kernel * p.axis[CVY_W].kernel;
    uint32_t largest = 0;
    for (int i = threadIdx.x; i < count; i += CVY_HALO_PACK_THREADS) {
        int n = i;
        int64_t offset = 0;
        for (int a = CVY_W; a >= CVY_D; a--) {
            offset += n % p.axis[a].kernel * p.strides.axis[a];
            n /= p.axis[a].kernel;
        }
        largest = max(largest, magnitude_key(__float_as_uint(w[offset + n * p.strides.in])));
    }
    largest = __reduce_max_sync(~0u, largest);
    if (lane() == 0)
        of_warps[threadIdx.x / WARP] = largest;
    __syncthreads();
    largest = __reduce_max_sync(~0u, of_warps[lane() % (CVY_HALO_PACK_THREADS / WARP)]);
    if (threadIdx.x == 0)
        p.row_scale[blockIdx.x] = power_of_two(key_exponent(largest));
}

/* Adds to `offset` the filter's tap that stands at a tap of a phase; false where none does. */
CVY_DEVICE bool find_tap(const pack_parameter &p, const row_place &place, int tap, int64_t &offset)
{
    for (int a = CVY_W; a >= CVY_D; a--) {
        const cvy_halo_taps &axis = p.axis[a];
        const int64_t reach =
            axis.origin + tap % axis.count * axis.per_tap + place.phase[a] * axis.per_phase;
        if (reach < 0 || reach > (axis.kernel - 1) * axis.dilation || (int)reach % axis.dilation)
            return false;
        offset += (int)reach / axis.dilation * p.strides.axis[a];
        tap /= axis.count;
    }
    return true;
}

/* A thread for each 16 bytes of a plane. */
template <typename A>
__global__ void __launch_bounds__(CVY_HALO_PACK_THREADS) pack(CVY_PARAMETER pack_parameter p)
{
    using T = typename A::element;
    constexpr int CHANNELS = A::STEP_CHANNELS / 2;
    const int64_t step_chunks = 2 * (int64_t)p.rows.count, steps = p.channel_steps * p.taps;
    const int64_t n = (int64_t)blockIdx.x * CVY_HALO_PACK_THREADS + threadIdx.x;
    const int chunk = n % step_chunks, step = n / step_chunks % steps;
    const int64_t group = n / step_chunks / steps;
    if (group >= p.groups)
        return;

    const row_place place(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up, chunk / 16 * 8 + chunk % 8);
    const int first = step / p.taps * A::STEP_CHANNELS + chunk / 8 % 2 * CHANNELS;
    int64_t offset = p.strides.origin + group * p.strides.group + place.channel * p.strides.out;
    const bool real = place.channel < p.out_channels && find_tap(p, place, step % p.taps, offset);
    T v[CHANNELS] = {};
    CVY_UNROLL
    for (int i = 0; i < CHANNELS; i++) {
        if (real && first + i < p.in_channels)
            v[i] = ((const T *)p.w)[offset + (first + i) * p.strides.in];
    }

    cvy_words<4> high, low;
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        if constexpr (A::SCALED) {
            const float unscale = real ? p.row_scale[group * p.out_channels + place.channel] : 1;
            split_pair(v[2 * i], v[2 * i + 1], operand_scale(ilogbf(unscale)), high.word[i],
                       low.word[i]);
        } else if constexpr (A::TF32) {
            high.word[i] = cvy_round_to_tf32(__float_as_uint(v[i]));
        } else {
            high.word[i] = v[2 * i].bits | (uint32_t)v[2 * i + 1].bits << 16;
        }
    }
    cvy_words<4> *to =
        (cvy_words<4> *)p.weights + (group * A::PLANES * steps + step) * step_chunks + chunk;
    *to = high;
    if constexpr (A::SPLIT)
        to[steps * step_chunks] = low;
}

CVY_KERNEL("halo.scales", CVY_SM_90A, find_scales);
CVY_KERNEL("halo.pack.tf32", CVY_SM_90A, pack<arithmetic<float, float>>);
CVY_KERNEL("halo.pack.f16", CVY_SM_90A, pack<arithmetic<cvy_f16, cvy_f16>>);
CVY_KERNEL("halo.pack.bf16", CVY_SM_90A, pack<arithmetic<cvy_bf16, cvy_bf16>>);
CVY_KERNEL("halo.pack.scaled", CVY_SM_90A, pack<arithmetic<float, cvy_f16>>);
CVY_KERNEL("halo.pack.split", CVY_SM_90A, pack<arithmetic<float, cvy_f16, 2>>);

} // namespace halo
