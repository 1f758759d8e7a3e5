/* The mean and variance of each image and channel. */
#include "gpu/norm/kernels/reduce.cuh"

namespace pass
{

/* For a view with gaps between its rows. */
__device__ __noinline__ int64_t offset_in_view(const cvy_index_space &pixels, int index)
{
    int64_t at[CVY_PASS_OPERANDS] = {};
    locate(at, pixels, index);
    return at[CVY_PASS_X];
}

/* The blocks that share an output take its pixels in turn. All go from x's end to its start, since
 * the L2 cache holds the end of a tensor that was just written, and its next reader begins at the
 * start. */
template <int WIDTH, bool ACROSS>
__global__ void __launch_bounds__(CVY_PASS_THREADS, 4)
    find_moments(CVY_PARAMETER cvy_moments_parameter p)
{
    using sums = moments<WIDTH, ACROSS>;
    const cvy_reduction &r = p.reduction;
    cvy_admit_next();
    int block = gridDim.x - 1 - blockIdx.x;
    const int split = cvy_take(block, p.splits), members = 1 << r.member_bits;
    const member own(r, block);
    int64_t at[CVY_PASS_OPERANDS] = {};
    locate(at, r.outputs, own.output);
    const int stride = members * p.splits.value, first = split * members + own.rank;
    const int rounds = r.items / stride, rest = r.items - rounds * stride;
    const int block_items = rounds * members + min(max(rest - split * members, 0), members);
    cvy_await_previous();

    sums own_sums;
    CVY_NO_UNROLL
    for (int left = rounds + (first < rest); left > 0; left -= sums::ITEMS) {
        const auto item = [&](int i) { return first + max(left - 1 - i, 0) * stride; };
        const int64_t step = p.pixels.axis[0].stride[CVY_PASS_X];
        typename sums::batch x;
        if (__builtin_expect(p.pixels.axes == 1, 1))
            x.template load<false>(p.x, [&](int i) { return at[CVY_PASS_X] + item(i) * step; });
        else
            x.template load<false>(
                p.x, [&](int i) { return at[CVY_PASS_X] + offset_in_view(p.pixels, item(i)); });
        own_sums.add(x, p.x.dtype, left);
    }

    const int count = block_items * sums::IN_ITEM;
    double mean[sums::OUTPUTS];
    float variance[sums::OUTPUTS];
    own_sums.join(own, count, mean, variance);
    if (!own.stores || own.rank > 0)
        return;
    CVY_UNROLL
    for (int o = 0; o < sums::OUTPUTS; o++) {
        const int64_t output = at[CVY_PASS_Y] + o;
        if (p.splits.value > 1) {
            p.partial[output * p.splits.value + split] = {mean[o], variance[o], count};
        } else {
            p.statistics[2 * output] = (float)mean[o];
            p.statistics[2 * output + 1] = variance[o];
        }
    }
}

/* Sums in f64 about the first part's mean. */
__global__ void merge_moments(CVY_PARAMETER cvy_merge_parameter p)
{
    enum { COUNT, SUM, SQUARES };
    const cvy_reduction &r = p.reduction;
    cvy_admit_next();
    const member own(r, blockIdx.x);
    const cvy_partial_moments *partial = p.partial + (int64_t)own.output * r.items;
    cvy_await_previous();
    const double pivot = partial->mean;
    double total[3] = {};
#pragma unroll 8
    for (int i = own.rank; i < r.items; i += 1 << r.member_bits) {
        const cvy_partial_moments part = partial[i];
        const double apart = part.count > 0 ? part.mean - pivot : 0;
        total[COUNT] += part.count;
        total[SUM] += part.count * apart;
        total[SQUARES] += part.count * (apart * apart + part.variance);
    }
    own.add_up(total);
    const double shift = total[SUM] / total[COUNT];
    const double variance = total[SQUARES] / total[COUNT] - shift * shift;
    if (own.stores && own.rank == 0) {
        p.statistics[2 * (int64_t)own.output] = (float)(pivot + shift);
        p.statistics[2 * (int64_t)own.output + 1] = cvy_max_nan((float)variance, 0);
    }
}

CVY_KERNEL("moments.1", CVY_SM_ANY, find_moments<1, false>);
CVY_KERNEL("moments.along4", CVY_SM_ANY, find_moments<4, false>);
CVY_KERNEL("moments.along8", CVY_SM_ANY, find_moments<8, false>);
CVY_KERNEL("moments.across4", CVY_SM_ANY, find_moments<4, true>);
CVY_KERNEL("moments.across8", CVY_SM_ANY, find_moments<8, true>);
CVY_KERNEL("moments.merge", CVY_SM_ANY, merge_moments);

} // namespace pass
