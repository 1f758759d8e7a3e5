/* The mean and variance of inputs that several threads share. Each thread sums in f32, about a
 * pivot near its own mean, so nothing cancels. The threads' means are then joined in f64, in a
 * fixed order. */
#ifndef CVY_GPU_NORM_KERNELS_REDUCE_CUH
#define CVY_GPU_NORM_KERNELS_REDUCE_CUH

#include "gpu/norm/kernels/vectors.cuh"

namespace pass
{

constexpr int WARP_BITS = 5, WARP = 1 << WARP_BITS;

CVY_DEVICE double lane_sum(double value)
{
    for (int other = 1; other < WARP; other *= 2)
        value += __shfl_xor_sync(~0u, value, other);
    return value;
}

/* A thread's place among the threads that share its output. Bits [low, high) of its number tell
 * those members apart. A thread past the last output takes that one again, and stores nothing. */
struct member {
    int low, high, rank, output;
    bool stores;

    CVY_DEVICE member(const cvy_reduction &r, int block)
    {
        const int output_bits = CVY_PASS_THREAD_BITS - r.member_bits;
        low = r.outputs_inner ? output_bits : 0;
        high = low + r.member_bits;
        rank = threadIdx.x >> low & (1 << r.member_bits) - 1;
        output = (block << output_bits) +
                 (r.outputs_inner ? threadIdx.x & (1 << low) - 1 : threadIdx.x >> high);
        stores = output < r.outputs.count;
        output = min(output, r.outputs.count - 1);
    }

    /* Gives all members the same sums. The whole block must call it. */
    template <typename T, int N> CVY_DEVICE void add_up(T (&v)[N]) const
    {
        __shared__ T of_threads[N][CVY_PASS_THREADS];
        CVY_NO_UNROLL
        for (int bit = low; bit < min(high, WARP_BITS); bit++) {
            CVY_UNROLL
            for (T &value : v)
                value += __shfl_xor_sync(~0u, value, 1 << bit);
        }
        const int first_bit = max(low, WARP_BITS);
        if (high <= first_bit)
            return;
        CVY_UNROLL
        for (int i = 0; i < N; i++) {
            of_threads[i][threadIdx.x] = v[i];
            v[i] = 0;
        }
        __syncthreads();
        const int first = threadIdx.x & ~((1 << high) - (1 << first_bit));
        CVY_NO_UNROLL
        for (int other = 0; other < 1 << high; other += 1 << first_bit) {
            CVY_UNROLL
            for (int i = 0; i < N; i++)
                v[i] += of_threads[i][first + other];
        }
    }
};

/* ACROSS: a vector's elements belong to different outputs. */
template <int WIDTH, bool ACROSS> struct moments {
    static constexpr int ITEMS = CVY_REDUCTION_ITEMS(WIDTH), OUTPUTS = ACROSS ? WIDTH : 1;
    static constexpr int IN_ITEM = WIDTH / OUTPUTS; /* inputs of one output */
    using batch = vectors<WIDTH, ITEMS>;

    float pivot[OUTPUTS] = {}, sum[OUTPUTS] = {}, squares[OUTPUTS] = {};
    int count = 0; /* of each output's inputs */

    /* Takes the first `items` vectors; all must hold inputs of this thread's outputs. */
    CVY_DEVICE void add(const batch &x, convoy_dtype dtype, int items)
    {
        if (count == 0)
            x.for_each(dtype, [&](int i, float value) {
                pivot[i % OUTPUTS] = fmaf(value, 1.0f / (ITEMS * IN_ITEM), pivot[i % OUTPUTS]);
            });
        float more[OUTPUTS] = {}, more_squares[OUTPUTS] = {};
        x.for_each(dtype, [&](int i, float value) {
            const float deviation = value - pivot[i % OUTPUTS];
            float &first = (ACROSS ? sum : more)[i % OUTPUTS];
            float &second = (ACROSS ? squares : more_squares)[i % OUTPUTS];
            if (i / WIDTH < items) {
                first += deviation;
                second = fmaf(deviation, deviation, second);
            }
        });
        if (!ACROSS)
            sum[0] += more[0], squares[0] += more_squares[0];
        count += min(items, ITEMS) * IN_ITEM;
    }

    /* Of all members' inputs, of which each output has `total`. */
    CVY_DEVICE void join(const member &own, int total, double (&mean)[OUTPUTS],
                         float (&variance)[OUTPUTS]) const
    {
        const float inverse = __frcp_rn(max(count, 1)), share = __frcp_rn(total);
        const double exact_share = 1.0 / total;
        CVY_UNROLL
        for (int o = 0; o < OUTPUTS; o++)
            mean[o] = fma((double)pivot[o], (double)count, (double)sum[o]);
        own.add_up(mean);
        CVY_UNROLL
        for (int o = 0; o < OUTPUTS; o++) {
            /* The second step makes the quotient exact where it can be, as for constant data. */
            const double rough = mean[o] * exact_share;
            mean[o] = fma(fma(-rough, (double)total, mean[o]), exact_share, rough);
            const float shift = sum[o] * inverse, apart = (float)(pivot[o] - mean[o]) + shift;
            const float spread = cvy_max_nan(fmaf(-shift, sum[o], squares[o]), 0);
            variance[o] = count > 0 ? fmaf(apart * share, apart * count, spread * share) : 0;
        }
        own.add_up(variance);
    }
};

} // namespace pass

#endif
