/* Pooling and narrow convolutions with no tile: each output reads its own taps from global memory.
 * This takes any size and stride, and suits tiny layers and windows that barely overlap. */
#include "gpu/window/kernels/fold.cuh"

namespace
{

constexpr int LOADS = 4; /* in flight in one thread */

struct position {
    int64_t image, at[CVY_AXES];
    int channel;
};

/* The taps of one output that meet the input, along one axis. */
struct tap_run {
    int64_t input;
    int tap, count;
};

CVY_DEVICE int64_t take_wide(int64_t &n, int64_t size)
{
    const int64_t quotient = (uint64_t)n / (uint64_t)size, remainder = n - quotient * size;
    n = quotient;
    return remainder;
}

__device__ __noinline__ position locate_wide(const cvy_point_parameter &p, int64_t item)
{
    position o;
    if (p.channels_inner)
        o.channel = take_wide(item, p.channel_items.value);
    CVY_UNROLL
    for (int a = CVY_W; a >= CVY_D; a--)
        o.at[a] = take_wide(item, p.axis[a].out);
    if (!p.channels_inner)
        o.channel = take_wide(item, p.channel_items.value);
    o.image = item;
    return o;
}

CVY_DEVICE position locate(const cvy_point_parameter &p, int item)
{
    position o;
    if (p.channels_inner)
        o.channel = cvy_take(item, p.channel_items);
    CVY_UNROLL
    for (int a = CVY_W; a >= CVY_D; a--)
        o.at[a] = cvy_take(item, p.axis[a].outs);
    if (!p.channels_inner)
        o.channel = cvy_take(item, p.channel_items);
    o.image = item;
    return o;
}

/* Of the positions start + t * step for t < taps, those within [0, size). */
CVY_DEVICE tap_run clip(int64_t start, int64_t size, int taps, const cvy_divider &step)
{
    constexpr int64_t FAR = 1 << 30; /* beyond any window */
    const int round_up = step.value - 1;
    const int before = start < 0 ? (int)-start : 0, room = min(max(size - start, (int64_t)0), FAR);
    const int first = cvy_divide(before + round_up, step);
    const int end = min(taps, cvy_divide(room + round_up, step));
    return {start + first * (int)step.value, first, max(end - first, 0)};
}

/* Here later taps meet earlier inputs. */
CVY_DEVICE tap_run transposed_taps(const cvy_point_axis &a, int output)
{
    int input = output + a.pad;
    const int residue = cvy_take(input, a.stride);
    int multiple = residue;
    if (cvy_take(multiple, a.gcd) != 0)
        return {0, 0, 0};
    multiple *= a.inverse;
    const int tap = cvy_take(multiple, a.tap_step);
    if (tap >= a.kernel)
        return {0, 0, 0};
    input -= cvy_divide(tap * a.dilation - residue, a.stride);
    const int taps = cvy_divide(a.kernel - 1 - tap, a.tap_step) + 1;
    const tap_run mirrored = clip(a.in - 1 - input, a.in, taps, a.step);
    return {a.in - 1 - mirrored.input, tap + mirrored.tap * (int)a.tap_step.value, mirrored.count};
}

CVY_DEVICE int64_t offset_of(const cvy_strides &s, const position &o)
{
    return o.image * s.image + o.channel * s.channel + o.at[CVY_D] * s.axis[CVY_D] +
           o.at[CVY_H] * s.axis[CVY_H] + o.at[CVY_W] * s.axis[CVY_W];
}

template <typename T, cvy_fold FOLD, int V>
CVY_DEVICE void fold_row(float (&sum)[V], const T *x, int64_t x_step, const float *w, int w_step,
                         int count, int splits, bool unaligned)
{
    CVY_NO_UNROLL
    for (; count > 0; count -= LOADS * splits) {
        cvy_stored<T, V> value[LOADS];
        CVY_UNROLL
        for (int u = 0; u < LOADS; u++, x += x_step) {
            if (u * splits < count && FOLD != CVY_FOLD_WEIGHTED && V > 1 && unaligned)
                value[u].load_unaligned(x);
            else if (u * splits < count)
                value[u].load(x);
        }
        CVY_UNROLL
        for (int u = 0; u < LOADS; u++, w += w_step) {
            if (u * splits >= count)
                continue;
            float weight[V];
            if constexpr (FOLD == CVY_FOLD_WEIGHTED)
                cvy_load_vector(weight, w);
            CVY_UNROLL
            for (int e = 0; e < V; e++) {
                if constexpr (FOLD == CVY_FOLD_WEIGHTED)
                    sum[e] = fmaf(value[u][e], weight[e], sum[e]);
                else
                    sum[e] = cvy_combine<FOLD>(sum[e], value[u][e]);
            }
        }
    }
}

/* One member's share of an item's taps. */
template <typename T, cvy_fold FOLD, int V>
CVY_DEVICE void fold_item(float (&sum)[V], const cvy_point_parameter &p, position o, int member)
{
    constexpr bool WEIGHTED = FOLD == CVY_FOLD_WEIGHTED;
    const int row_splits = 1 << p.split_row_bits,
              height_splits = 1 << (p.split_bits - p.split_row_bits);
    const int column = member & (row_splits - 1), first_row = member >> p.split_row_bits;

    const float *w = p.weights + o.channel;
    int64_t x_step[CVY_AXES];
    int w_step[CVY_AXES], count[CVY_AXES], filter = p.weight_pitch;
    CVY_UNROLL
    for (int a = CVY_W; a >= CVY_D; a--) {
        const cvy_point_axis &axis = p.axis[a];
        const bool transposed = WEIGHTED && p.transposed;
        const tap_run run = transposed ? transposed_taps(axis, o.at[a])
                                       : clip(o.at[a] * axis.stride.value - axis.pad, axis.in,
                                              axis.kernel, axis.step);
        o.at[a] = run.input;
        count[a] = run.count;
        x_step[a] =
            p.x_strides.axis[a] * (transposed ? -(int)axis.step.value : (int)axis.step.value);
        if constexpr (WEIGHTED) {
            w += run.tap * filter;
            w_step[a] = filter * axis.tap_step.value;
            filter *= axis.kernel;
        } else {
            w_step[a] = 0;
        }
    }
    if constexpr (WEIGHTED)
        o.channel = cvy_divide(o.channel, p.out_channels) * p.in_channels;

    const T *x = (const T *)p.x + offset_of(p.x_strides, o) + column * x_step[CVY_W];
    w += column * w_step[CVY_W];
    cvy_await_previous(); /* as late as can be: a tiny layer is mostly the arithmetic above */
    CVY_NO_UNROLL
    for (int c = 0; c < (WEIGHTED ? p.in_channels : 1);
         c++, x += p.x_strides.channel, w += filter) {
        CVY_NO_UNROLL
        for (int d = 0; d < count[CVY_D]; d++) {
            CVY_NO_UNROLL
            for (int h = first_row; h < count[CVY_H]; h += height_splits)
                fold_row<T, FOLD>(
                    sum, x + d * x_step[CVY_D] + h * x_step[CVY_H], row_splits * x_step[CVY_W],
                    w + d * w_step[CVY_D] + h * w_step[CVY_H], row_splits * w_step[CVY_W],
                    count[CVY_W] - column, row_splits, p.unaligned);
        }
    }
}

/* Leaves an item's result with member 0. Members lie `spacing` threads apart. */
template <cvy_fold FOLD, int V>
CVY_DEVICE void fold_splits(float (&sum)[V], int splits, int member, int spacing)
{
    __shared__ float partial[V][CVY_POINT_THREADS];
    CVY_NO_UNROLL
    for (int half = splits / 2; half > 0; half /= 2) {
        if (member >= half && member < 2 * half) {
            CVY_UNROLL
            for (int e = 0; e < V; e++)
                partial[e][threadIdx.x] = sum[e];
        }
        __syncthreads();
        if (member < half) {
            CVY_UNROLL
            for (int e = 0; e < V; e++)
                sum[e] = cvy_combine<FOLD>(sum[e], partial[e][threadIdx.x + half * spacing]);
        }
    }
    __syncthreads();
}

CVY_DEVICE float counted_taps(const cvy_point_parameter &p, const position &o)
{
    int count = 1;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++) {
        const cvy_point_axis &axis = p.axis[a];
        const int64_t start = o.at[a] * axis.stride.value - axis.pad + axis.margin;
        count *= clip(start, axis.counted, axis.kernel, axis.step).count;
    }
    return max(count, 1);
}

template <typename T, int V>
CVY_DEVICE void store_output(float (&sum)[V], const cvy_point_parameter &p, const position &o)
{
    const cvy_window_output &out = p.output;
    cvy_apply_epilogue(
        sum, out.epilogue, [&](int e) { return o.channel + e; },
        [&](float *v) {
            cvy_stored<T, V> residual;
            residual.load((const T *)out.epilogue.residual + offset_of(p.residual_strides, o));
            CVY_UNROLL
            for (int e = 0; e < V; e++)
                v[e] += residual[e];
        });
    cvy_store_vector((T *)out.y + offset_of(p.y_strides, o), sum);
}

/* Where channels are not inner, a vector is of V neighbouring taps, which the host has counted as
 * one. Single outputs may be of another type than x, which serves for adding up partial sums. */
template <typename T, cvy_fold FOLD, int V>
__global__ __launch_bounds__(CVY_POINT_THREADS) void point(CVY_PARAMETER cvy_point_parameter p)
{
    const int splits = 1 << p.split_bits, block_items = CVY_POINT_THREADS >> p.split_bits;
    const int member = p.channels_inner ? threadIdx.x / block_items : threadIdx.x & (splits - 1);
    const int own =
        p.channels_inner ? threadIdx.x & (block_items - 1) : threadIdx.x >> p.split_bits;
    const bool channel_vector = V > 1 && (FOLD == CVY_FOLD_WEIGHTED || p.channels_inner);

    cvy_admit_next();
    CVY_NO_UNROLL
    for (int64_t first = (int64_t)blockIdx.x * block_items; first < p.items;
         first += (int64_t)gridDim.x * block_items) {
        const int64_t item = min(first + own, p.items - 1);
        position o = p.items > INT32_MAX ? locate_wide(p, item) : locate(p, (int)item);
        if (channel_vector)
            o.channel *= V;

        float sum[V];
        CVY_UNROLL
        for (int e = 0; e < V; e++)
            sum[e] = cvy_neutral<FOLD>();
        fold_item<T, FOLD>(sum, p, o, member);
        if (splits > 1)
            fold_splits<FOLD>(sum, splits, member, p.channels_inner ? block_items : 1);
        if (member != 0 || first + own >= p.items)
            continue;

        const bool average = FOLD == CVY_FOLD_SUM && p.average;
        const float factor =
            average ? __frcp_rn(counted_taps(p, o) * (channel_vector ? 1 : V)) : 1.0f;
        if (channel_vector) {
            cvy_map(sum, [=](float total) { return total * factor; });
            store_output<T>(sum, p, o);
            continue;
        }
        float single[1] = {sum[0]};
        CVY_UNROLL
        for (int e = 1; e < V; e++)
            single[0] = cvy_combine<FOLD>(single[0], sum[e]);
        single[0] *= factor;
        if constexpr (FOLD == CVY_FOLD_SUM && V == 1 && sizeof(T) == 4)
            cvy_with_type(p.output.dtype, [&](auto y) { store_output<decltype(y)>(single, p, o); });
        else
            store_output<T>(single, p, o);
    }
}

} // namespace

#define POINT_KERNELS(type, T, V)                                                                  \
    CVY_KERNEL("point.max." type, CVY_SM_ANY, point<T, CVY_FOLD_MAX, V>);                          \
    CVY_KERNEL("point.sum." type, CVY_SM_ANY, point<T, CVY_FOLD_SUM, V>);                          \
    CVY_KERNEL("point.conv." type, CVY_SM_ANY, point<T, CVY_FOLD_WEIGHTED, V>)

POINT_KERNELS("f32x1", float, 1);
POINT_KERNELS("f32x4", float, 4);
POINT_KERNELS("f16x1", cvy_f16, 1);
POINT_KERNELS("f16x8", cvy_f16, 8);
POINT_KERNELS("bf16x1", cvy_bf16, 1);
POINT_KERNELS("bf16x8", cvy_bf16, 8);
