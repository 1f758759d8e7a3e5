/* A layer or RMS norm of each pixel over its channels. */
#include "gpu/norm/kernels/reduce.cuh"

namespace pass
{

template <int WIDTH, int ITEMS, int IN_ITEM, typename C>
CVY_DEVICE void apply_epilogue(float (&v)[WIDTH * ITEMS], const cvy_channel_norm_parameter &p,
                               C channel)
{
    for_each_factor<WIDTH, ITEMS, false>(p.scale, channel, [&](int i, float s) { v[i] *= s; });
    for_each_factor<WIDTH, ITEMS, false>(p.bias, channel, [&](int i, float b) { v[i] += b; });
    cvy_activate(v, p.activation, [&](int i) { return channel(i / WIDTH) + i % IN_ITEM; });
}

/* Channels come last, and a pixel fits the registers of its threads. The mean is found in f32, and
 * the mean of the deviations from that then corrects it. */
template <int WIDTH, int ITEMS>
__global__ void __launch_bounds__(CVY_PASS_THREADS, 4)
    normalise_in_registers(CVY_PARAMETER cvy_channel_norm_parameter p)
{
    const cvy_reduction &r = p.reduction;
    cvy_admit_next();
    const member own(r, blockIdx.x);
    int at[CVY_PASS_OPERANDS] = {};
    locate(at, r.outputs, own.output);
    const int count = (r.items - own.rank + (1 << r.member_bits) - 1) >> r.member_bits;
    const auto channel = [&](int i) {
        return min(own.rank + (i << r.member_bits), r.items - 1) * WIDTH;
    };
    const float share = __frcp_rn(r.items * WIDTH);
    cvy_await_previous();
    vectors<WIDTH, ITEMS> x;
    x.template load<false>(p.x, [&](int i) { return at[CVY_PASS_X] + channel(i); });
    float v[WIDTH * ITEMS], mean[1] = {}, deviations[2] = {};
    x.for_each(p.x.dtype, [&](int i, float value) { v[i] = value; });
    if (p.centred) {
        CVY_UNROLL
        for (int i = 0; i < WIDTH * ITEMS; i++)
            if (i / WIDTH < count)
                mean[0] = fmaf(v[i], share, mean[0]);
        own.add_up(mean);
    }
    CVY_UNROLL
    for (int i = 0; i < WIDTH * ITEMS; i++) {
        v[i] -= mean[0];
        if (i / WIDTH < count)
            deviations[0] += v[i], deviations[1] = fmaf(v[i], v[i], deviations[1]);
    }
    own.add_up(deviations);
    const float shift = p.centred ? deviations[0] * share : 0;
    const float gain =
        rsqrtf(cvy_max_nan(fmaf(deviations[1], share, -shift * shift), 0) + p.epsilon);
    cvy_map(v, [&](float deviation) { return fmaf(deviation, gain, -shift * gain); });
    apply_epilogue<WIDTH, ITEMS, WIDTH>(v, p, channel);
    store<WIDTH>(p.y, v, own.stores ? count : 0,
                 [&](int i) { return at[CVY_PASS_Y] + channel(i); });
}

/* Any other layout or size. A vector is of pixels. A thread goes through its channels twice:
 * forwards for the moments, and then backwards, while they are still in a cache. */
template <int WIDTH>
__global__ void __launch_bounds__(CVY_PASS_THREADS, WIDTH == 1   ? 4
                                                    : WIDTH == 4 ? 3
                                                                 : 2)
    normalise(CVY_PARAMETER cvy_channel_norm_parameter p)
{
    using sums = moments<WIDTH, true>;
    constexpr int ITEMS = sums::ITEMS, OUTPUTS = sums::OUTPUTS;
    const cvy_reduction &r = p.reduction;
    cvy_admit_next();
    const member own(r, blockIdx.x);
    int at[CVY_PASS_OPERANDS] = {};
    locate(at, r.outputs, own.output);
    const int count = (r.items - own.rank + (1 << r.member_bits) - 1) >> r.member_bits;
    int done = 0;
    const auto item = [&](int i) { return own.rank + (min(done + i, count - 1) << r.member_bits); };
    const auto in_x = [&](int i) { return at[CVY_PASS_X] + item(i) * p.x_step; };
    cvy_await_previous();

    typename sums::batch x = {};
    sums own_sums;
    CVY_NO_UNROLL
    for (; done < count; done += ITEMS) {
        x.template load<false>(p.x, in_x);
        own_sums.add(x, p.x.dtype, count - done);
    }
    double mean[OUTPUTS];
    float variance[OUTPUTS], centre[OUTPUTS], gain[OUTPUTS], rest[OUTPUTS];
    own_sums.join(own, r.items, mean, variance);
    CVY_UNROLL
    for (int o = 0; o < OUTPUTS; o++) {
        const float rounded = (float)mean[o];
        gain[o] = rsqrtf(variance[o] + (p.centred ? 0 : rounded * rounded) + p.epsilon);
        centre[o] = p.centred ? rounded : 0;
        rest[o] = p.centred ? (float)(rounded - mean[o]) * gain[o] : 0;
    }

    CVY_NO_UNROLL
    for (bool loaded = true; (done -= ITEMS) >= 0 && own.stores; loaded = false) {
        if (!loaded)
            x.template load<false>(p.x, in_x);
        float v[WIDTH * ITEMS];
        x.for_each(p.x.dtype, [&](int i, float value) {
            v[i] = fmaf(value - centre[i % OUTPUTS], gain[i % OUTPUTS], rest[i % OUTPUTS]);
        });
        apply_epilogue<WIDTH, ITEMS, 1>(v, p, item);
        store<WIDTH>(p.y, v, count - done,
                     [&](int i) { return at[CVY_PASS_Y] + item(i) * p.y_step; });
    }
}

CVY_KERNEL("channel_norm.along4x3", CVY_SM_ANY, normalise_in_registers<4, 3>);
CVY_KERNEL("channel_norm.along4x4", CVY_SM_ANY, normalise_in_registers<4, 4>);
CVY_KERNEL("channel_norm.along8x3", CVY_SM_ANY, normalise_in_registers<8, 3>);
CVY_KERNEL("channel_norm.along8x4", CVY_SM_ANY, normalise_in_registers<8, 4>);
CVY_KERNEL("channel_norm.1", CVY_SM_ANY, normalise<1>);
CVY_KERNEL("channel_norm.across4", CVY_SM_ANY, normalise<4>);
CVY_KERNEL("channel_norm.across8", CVY_SM_ANY, normalise<8>);

} // namespace pass
