/* A layer or RMS norm of each pixel over its channels. */
#include "gpu/norm/kernels/reduce.cuh"

namespace pass
{

/* A thread goes through its channels twice: forwards for the moments, and then backwards. So its
 * last batch is read once, and the others come from a cache the second time. */
template <int WIDTH, bool ACROSS>
__global__ void __launch_bounds__(CVY_PASS_THREADS, WIDTH < 8 ? 4
                                                    : ACROSS  ? 2
                                                              : 3)
    normalise(CVY_PARAMETER cvy_channel_norm_parameter p)
{
    using sums = moments<WIDTH, ACROSS>;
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
    const auto channel = [&](int i) { return item(i) * sums::IN_ITEM; };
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
    own_sums.join(own, r.items * sums::IN_ITEM, mean, variance);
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
        for_each_factor<WIDTH, ITEMS, false>(p.scale, channel, [&](int i, float s) { v[i] *= s; });
        for_each_factor<WIDTH, ITEMS, false>(p.bias, channel, [&](int i, float b) { v[i] += b; });
        cvy_activate(v, p.activation,
                     [&](int i) { return channel(i / WIDTH) + i % sums::IN_ITEM; });
        store<WIDTH>(p.y, v, count - done,
                     [&](int i) { return at[CVY_PASS_Y] + item(i) * p.y_step; });
    }
}

CVY_KERNEL("channel_norm.1", CVY_SM_ANY, normalise<1, false>);
CVY_KERNEL("channel_norm.along4", CVY_SM_ANY, normalise<4, false>);
CVY_KERNEL("channel_norm.along8", CVY_SM_ANY, normalise<8, false>);
CVY_KERNEL("channel_norm.across4", CVY_SM_ANY, normalise<4, true>);
CVY_KERNEL("channel_norm.across8", CVY_SM_ANY, normalise<8, true>);

} // namespace pass
