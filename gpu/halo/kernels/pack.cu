/* Packs weights for the halo kernel. The result depends on no tile, layout or input size. */
#include "gpu/halo/kernels/block.cuh"
#include "gpu/halo/kernels/split.cuh"

namespace halo
{

using pack_parameter = cvy_halo_pack_parameter;

/* Folds the finite weights that lie `count` strides from `w`, at all taps, in a fixed order. */
template <typename V, typename Map, typename Fold>
CVY_DEVICE V fold_weights(const pack_parameter &p, const float *w, int count, int64_t stride,
                          V value, Map map, Fold fold)
{
    __shared__ V of_threads[CVY_HALO_PACK_THREADS];
    const int taps = p.axis[CVY_D].kernel * p.axis[CVY_H].kernel * p.axis[CVY_W].kernel;
    for (int64_t i = threadIdx.x; i < (int64_t)count * taps; i += CVY_HALO_PACK_THREADS) {
        const int channel = i / taps;
        int tap = i - (int64_t)channel * taps;
        int64_t offset = channel * stride;
        for (int a = CVY_W; a >= CVY_D; a--) {
            offset += tap % p.axis[a].kernel * p.strides.axis[a];
            tap /= p.axis[a].kernel;
        }
        if (isfinite(w[offset]) && w[offset] != 0)
            value = fold(value, map(w[offset], channel));
    }
    of_threads[threadIdx.x] = value;
    for (int half = CVY_HALO_PACK_THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if ((int)threadIdx.x < half)
            of_threads[threadIdx.x] = value = fold(value, of_threads[threadIdx.x + half]);
    }
    return value;
}

CVY_DEVICE float &channel_scale(const pack_parameter &p, int64_t group, int channel)
{
    constexpr int STEP_CHANNELS = CVY_HALO_STEP_BYTES / sizeof(cvy_f16);
    return p.channel_scale[group * p.channel_steps * STEP_CHANNELS + channel];
}

/* A block for each input channel finds the power of four nearest to the norm of its weights. Inputs
 * times that are comparable, whatever the units of their channels. */
__global__ void __launch_bounds__(CVY_HALO_PACK_THREADS)
    find_channel_scales(CVY_PARAMETER pack_parameter p)
{
    const int group = blockIdx.x / p.in_channels, channel = blockIdx.x % p.in_channels;
    const float *w =
        (const float *)p.w + p.strides.origin + group * p.strides.group + channel * p.strides.in;
    const double squares = fold_weights(
        p, w, p.out_channels, p.strides.out, 0.0, [](double v, int) { return v * v; },
        [](double a, double b) { return a + b; });
    if (threadIdx.x == 0 && squares > 0) {
        const int exponent = (ilogb(squares) + 2 >> 2) * 2;
        channel_scale(p, group, channel) =
            power_of_two(min(max(exponent, LEAST_EXPONENT), -LEAST_EXPONENT));
    }
}

/* A block for each output channel then finds the power of two of its largest balanced weight. */
__global__ void __launch_bounds__(CVY_HALO_PACK_THREADS)
    find_row_scales(CVY_PARAMETER pack_parameter p)
{
    const int group = blockIdx.x / p.out_channels;
    const float *w = (const float *)p.w + p.strides.origin + group * p.strides.group +
                     blockIdx.x % p.out_channels * p.strides.out;
    const int exponent = fold_weights(
        p, w, p.in_channels, p.strides.in, LEAST_EXPONENT,
        [&](float v, int c) { return ilogbf(v) - exponent_of(channel_scale(p, group, c)); },
        [](int a, int b) { return max(a, b); });
    if (threadIdx.x == 0)
        p.row_scale[blockIdx.x] = power_of_two(exponent);
}

/* Adds to `offset` the filter's tap that stands at a tap of a phase; false where none does. */
CVY_DEVICE bool find_tap(const pack_parameter &p, const row_place &place, int tap, int64_t &offset)
{
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int found = filter_tap(p.axis[a], cvy_take(tap, p.axis[a].count), place.phase[a]);
        if (found < 0)
            return false;
        offset += found * p.strides.axis[a];
    }
    return true;
}

/* A weight that is not zero keeps a high part, so that an infinite input stays one. */
CVY_DEVICE float scale_weight(float w, float row_scale, float channel_scale)
{
    constexpr float LEAST_F16 = 0x1p-24f;
    const float scaled =
        scalbnf(w, TOP_EXPONENT - exponent_of(row_scale) - exponent_of(channel_scale));
    return w != 0 && fabsf(scaled) < LEAST_F16 ? copysignf(LEAST_F16, w) : scaled;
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
        if (!real || first + i >= p.in_channels)
            continue;
        v[i] = ((const T *)p.w)[offset + (first + i) * p.strides.in];
        if constexpr (A::SCALED)
            v[i] = scale_weight(v[i], p.row_scale[group * p.out_channels + place.channel],
                                channel_scale(p, group, first + i));
    }

    cvy_words<4> high, low;
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        if constexpr (A::SCALED) {
            split_pair(v[2 * i], v[2 * i + 1], high.word[i], low.word[i]);
        } else if constexpr (A::TF32) {
            high.word[i] = cvy_round_to_finite_tf32(__float_as_uint(v[i]));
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

CVY_KERNEL("halo.channel_scales", CVY_SM_90A, find_channel_scales);
CVY_KERNEL("halo.row_scales", CVY_SM_90A, find_row_scales);
CVY_KERNEL("halo.pack.tf32", CVY_SM_90A, pack<arithmetic<float, float>>);
CVY_KERNEL("halo.pack.f16", CVY_SM_90A, pack<arithmetic<cvy_f16, cvy_f16>>);
CVY_KERNEL("halo.pack.bf16", CVY_SM_90A, pack<arithmetic<cvy_bf16, cvy_bf16>>);
CVY_KERNEL("halo.pack.scaled", CVY_SM_90A, pack<arithmetic<float, cvy_f16>>);
CVY_KERNEL("halo.pack.split", CVY_SM_90A, pack<arithmetic<float, cvy_f16, 2>>);

} // namespace halo
