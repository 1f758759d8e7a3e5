/* Packs weights for the halo kernel. The result depends on no tile, layout or input size. */
#include "gpu/halo/kernels/block.cuh"
#include "gpu/halo/kernels/pack.h"
#include "gpu/halo/kernels/split.cuh"

namespace halo
{

using pack_parameter = cvy_halo_pack_parameter;

/* Folds the values of the block's threads whose numbers are equal modulo `lanes`, a power of two,
 * in a fixed order. All of them get the result. */
template <typename V, typename F> CVY_DEVICE V fold_block(V value, int lanes, V neutral, F fold)
{
    __shared__ V of_warps[CVY_HALO_MOST_PACK_THREADS / WARP * CVY_HALO_MOST_PACK_ROWS];
    const auto fold_warp = [&] {
        for (int other = lanes; other < WARP; other *= 2)
            value = fold(value, __shfl_xor_sync(~0u, value, other));
    };
    fold_warp();
    if (lane() < lanes)
        of_warps[threadIdx.x / WARP * lanes + lane()] = value;
    __syncthreads();
    value = neutral;
    for (int i = lane(); i < (int)blockDim.x / WARP * lanes; i += WARP)
        value = fold(value, of_warps[i]);
    fold_warp();
    return value;
}

CVY_DEVICE float &channel_scale(const pack_parameter &p, int64_t group, int channel)
{
    constexpr int STEP_CHANNELS = CVY_HALO_STEP_BYTES / sizeof(cvy_f16);
    return p.channel_scale[group * p.channel_steps * STEP_CHANNELS + channel];
}

/* Each table of scales is padded with zeros. */
CVY_DEVICE void clear_padding(const pack_parameter &p)
{
    const float *const end = (const float *)p.weights;
    for (float *at = p.row_scale + p.groups * p.out_channels + threadIdx.x; at < p.channel_scale;
         at += blockDim.x)
        *at = 0;
    for (float *at = &channel_scale(p, p.groups, threadIdx.x); at < end; at += blockDim.x)
        *at = 0;
}

/* Finds, for each input channel, the power of four nearest to the norm of its weights. Inputs times
 * that are comparable, whatever the units of their channels. A block takes a few channels, and a
 * thread keeps one channel and tap while it goes through the output channels. */
__global__ void __launch_bounds__(CVY_HALO_MOST_PACK_THREADS)
    find_channel_scales(CVY_PARAMETER pack_parameter p)
{
    constexpr int CHANNELS = CVY_HALO_SCALE_CHANNELS,
                  MEMBERS = CVY_HALO_MOST_PACK_THREADS / CHANNELS;
    cvy_admit_next();
    const int blocks = p.channel_steps * (CVY_HALO_STEP_BYTES / sizeof(cvy_f16) / CHANNELS);
    const int group = blockIdx.x / blocks, member = threadIdx.x / CHANNELS;
    const int channel = blockIdx.x % blocks * CHANNELS + threadIdx.x % CHANNELS;
    const int taps = p.axis[CVY_D].kernel * p.axis[CVY_H].kernel * p.axis[CVY_W].kernel;
    const int tap_lanes = min(taps, MEMBERS), row_lanes = MEMBERS / tap_lanes;
    const bool idle = channel >= p.in_channels || member >= tap_lanes * row_lanes;
    cvy_await_previous();
    double squares = 0;
    for (int tap = member % tap_lanes; tap < taps && !idle; tap += tap_lanes) {
        const float *w = (const float *)p.w + p.strides.origin + group * p.strides.group +
                         channel * p.strides.in;
        for (int a = CVY_W, rest = tap; a >= CVY_D; rest /= p.axis[a--].kernel)
            w += rest % p.axis[a].kernel * p.strides.axis[a];
#pragma unroll 8
        for (int row = member / tap_lanes; row < p.out_channels; row += row_lanes) {
            const float value = w[row * p.strides.out];
            const double finite = isfinite(value) ? value : 0.0f;
            squares = fma(finite, finite, squares);
        }
    }
    squares = fold_block(squares, CHANNELS, 0.0, [](double a, double b) { return a + b; });
    if (member == 0) {
        const int exponent = squares > 0 ? (ilogb(squares) + 2 >> 2) * 2 : 0;
        channel_scale(p, group, channel) =
            squares > 0 ? power_of_two(min(max(exponent, LEAST_EXPONENT), -LEAST_EXPONENT)) : 0;
    }
    if (blockIdx.x == 0)
        clear_padding(p);
}

/* Adds to `offset` the filter's tap that stands at a tap of a phase; false where none does. */
CVY_DEVICE bool find_tap(const pack_parameter &p, const int (&phase)[CVY_AXES], int tap,
                         int64_t &offset)
{
    CVY_UNROLL
    for (int a = CVY_W; a >= CVY_D; a--) {
        const int found = filter_tap(p.axis[a], cvy_take(tap, p.axis[a].count), phase[a]);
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

/* 16 bytes of a plane: a few input channels of one tap, for one phase of an output channel. Within
 * an output channel they are numbered [phase][half a channel step][tap]. */
template <typename A> struct chunk {
    using T = typename A::element;
    static constexpr int CHANNELS = A::STEP_CHANNELS / 2;
    T v[CHANNELS] = {};
    int first;     /* input channel */
    int64_t place; /* in its group's plane, in chunks */

    CVY_DEVICE chunk(const cvy_halo_chunks &p, int64_t group, int channel, int number)
    {
        const pack_parameter &w = p.pack;
        const int tap = cvy_take(number, p.taps), half = cvy_take(number, p.halves);
        int phase[CVY_AXES], granule = channel;
        CVY_UNROLL
        for (int a = CVY_W; a >= CVY_D; a--)
            phase[a] = cvy_take(number, w.axis[a].up);
        const int within = cvy_take(granule, w.rows.granule);
        const int outer =
            (phase[CVY_D] * w.axis[CVY_H].up.value + phase[CVY_H]) * w.rows.granules.value +
            granule;
        const int row =
            (outer * w.axis[CVY_W].up.value + phase[CVY_W]) * w.rows.granule.value + within;
        first = half * CHANNELS;
        place = (int64_t)(half / 2 * w.taps + tap) * 2 * w.rows.count + row / 8 * 16 +
                half % 2 * 8 + row % 8;
        int64_t offset = w.strides.origin + group * w.strides.group + channel * w.strides.out +
                         first * w.strides.in;
        const bool real = channel < w.out_channels && find_tap(w, phase, tap, offset);
        CVY_UNROLL
        for (int i = 0; i < CHANNELS; i++)
            if (real && first + i < w.in_channels)
                v[i] = ((const T *)w.w)[offset + i * w.strides.in];
    }
};

/* The power of two of an output channel's largest weight, once the channels' scales are out. */
template <typename A>
CVY_DEVICE float find_row_scale(const cvy_halo_chunks &p, int64_t group, int channel)
{
    int exponent = LEAST_EXPONENT;
    for (int n = (blockIdx.y * blockDim.x + threadIdx.x) >> p.row_bits; n < p.count;
         n += gridDim.y * blockDim.x >> p.row_bits) {
        const chunk<A> c(p, group, channel, n);
        float scales[chunk<A>::CHANNELS];
        cvy_load_vector(scales, &channel_scale(p.pack, group, c.first));
        CVY_UNROLL
        for (int i = 0; i < chunk<A>::CHANNELS; i++)
            if (isfinite(c.v[i]) && c.v[i] != 0)
                exponent = max(exponent, ilogbf(c.v[i]) - exponent_of(scales[i]));
    }
    return power_of_two(fold_block(exponent, 1 << p.row_bits, LEAST_EXPONENT,
                                   [](int a, int b) { return max(a, b); }));
}

/* A block takes a few output channels, whose chunks fill whole sectors. It takes all their weights
 * if it must find their scales, and otherwise a run that stays in its L1 cache. */
template <typename A>
__global__ void __launch_bounds__(CVY_HALO_MOST_PACK_THREADS) pack(CVY_PARAMETER cvy_halo_chunks p)
{
    const pack_parameter &w = p.pack;
    cvy_admit_next();
    int group = blockIdx.x;
    const int channel =
        (cvy_take(group, p.group_blocks) << p.row_bits) + (threadIdx.x & (1 << p.row_bits) - 1);
    const int64_t plane = (int64_t)w.channel_steps * w.taps * 2 * w.rows.count;
    cvy_words<4> *const to = (cvy_words<4> *)w.weights + group * A::PLANES * plane;
    cvy_await_previous();
    [[maybe_unused]] float row_scale = 1;
    if constexpr (A::SCALED) {
        row_scale = find_row_scale<A>(p, group, channel);
        if (threadIdx.x >> p.row_bits == 0 && channel < w.out_channels)
            w.row_scale[group * w.out_channels + channel] = row_scale;
    }
    for (int n = (blockIdx.y * blockDim.x + threadIdx.x) >> p.row_bits; n < p.count;
         n += gridDim.y * blockDim.x >> p.row_bits) {
        const chunk<A> c(p, group, channel, n);
        cvy_words<4> high, low;
        [[maybe_unused]] float scales[chunk<A>::CHANNELS];
        if constexpr (A::SCALED)
            cvy_load_vector(scales, &channel_scale(w, group, c.first));
        CVY_UNROLL
        for (int i = 0; i < 4; i++) {
            if constexpr (A::SCALED)
                split_pair(scale_weight(c.v[2 * i], row_scale, scales[2 * i]),
                           scale_weight(c.v[2 * i + 1], row_scale, scales[2 * i + 1]), high.word[i],
                           low.word[i]);
            else if constexpr (A::TF32)
                high.word[i] = cvy_round_to_finite_tf32(__float_as_uint(c.v[i]));
            else
                high.word[i] = c.v[2 * i].bits | (uint32_t)c.v[2 * i + 1].bits << 16;
        }
        to[c.place] = high;
        if constexpr (A::SPLIT)
            to[plane + c.place] = low;
    }
}

CVY_KERNEL("halo.channel_scales", CVY_SM_90A, find_channel_scales);
CVY_KERNEL("halo.pack.tf32", CVY_SM_90A, pack<arithmetic<float, float>>);
CVY_KERNEL("halo.pack.f16", CVY_SM_90A, pack<arithmetic<cvy_f16, cvy_f16>>);
CVY_KERNEL("halo.pack.bf16", CVY_SM_90A, pack<arithmetic<cvy_bf16, cvy_bf16>>);
CVY_KERNEL("halo.pack.scaled", CVY_SM_90A, pack<arithmetic<float, cvy_f16>>);
CVY_KERNEL("halo.pack.split", CVY_SM_90A, pack<arithmetic<float, cvy_f16, 2>>);

} // namespace halo
