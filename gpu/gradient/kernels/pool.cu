/* A pooling's dx. Each input gathers from the windows that hold it, so nothing needs atomics. A
 * thread has one pixel of a run of channels, which share the work of finding those windows. */
#include "gpu/common/element.cuh"
#include "gpu/gradient/pool.h"

namespace
{

/* How a kernel reaches the tensors: by vectors, by single elements, or with 64-bit offsets and a
 * type that it learns at run time. */
template <typename T, bool VECTORS> struct small {
    using Int = int;
    static constexpr int RUN = CVY_POOL_DX_RUN;

    CVY_DEVICE static void load(float (&v)[RUN], convoy_dtype, const void *tensor, int offset,
                                int stride, int count)
    {
        const T *from = (const T *)tensor + offset;
        if constexpr (VECTORS) {
            cvy_load_vector(v, from);
        } else {
            CVY_UNROLL
            for (int c = 0; c < RUN; c++, from += stride)
                v[c] = c < count ? cvy_widen(*from) : 0;
        }
    }

    CVY_DEVICE static void store(const float (&v)[RUN], convoy_dtype, void *tensor, int offset,
                                 int stride, int count)
    {
        T *to = (T *)tensor + offset;
        if constexpr (VECTORS) {
            cvy_store_vector(to, v);
        } else {
            CVY_UNROLL
            for (int c = 0; c < RUN; c++, to += stride)
                if (c < count)
                    *to = cvy_narrow<T>(v[c]);
        }
    }
};

struct large {
    using Int = int64_t;
    static constexpr int RUN = 1;

    CVY_DEVICE static void load(float (&v)[1], convoy_dtype dtype, const void *tensor, Int offset,
                                Int, int)
    {
        v[0] = cvy_load_as(tensor, dtype, offset);
    }

    CVY_DEVICE static void store(const float (&v)[1], convoy_dtype dtype, void *tensor, Int offset,
                                 Int, int)
    {
        cvy_store_as(tensor, dtype, offset, v[0]);
    }
};

template <typename Int> struct item {
    Int image, run, at[CVY_AXES];
};

template <typename Int>
CVY_DEVICE item<Int> item_at(const cvy_pool_dx_run &p, const cvy_pool_items &items, Int index)
{
    Int digit[4];
    CVY_UNROLL
    for (int i = 0; i < 4; i++) {
        if constexpr (sizeof(Int) == 4) {
            digit[i] = cvy_take(index, items.by[i]);
        } else {
            digit[i] = index % items.size[i];
            index /= items.size[i];
        }
    }
    if (p.channels_last)
        return {index, digit[0], {digit[3], digit[2], digit[1]}};
    return {index, digit[3], {digit[2], digit[1], digit[0]}};
}

template <int RUN, typename Int> CVY_DEVICE Int offset_of(const cvy_strides &s, const item<Int> &i)
{
    return i.image * (Int)s.image + i.run * RUN * (Int)s.channel + i.at[0] * (Int)s.axis[0] +
           i.at[1] * (Int)s.axis[1] + i.at[2] * (Int)s.axis[2];
}

template <int RUN, typename Int>
CVY_DEVICE int channels_of(const cvy_problem &q, const item<Int> &i)
{
    return (int)q.groups - (int)i.run * RUN;
}

struct alignas(CVY_POOL_DX_RUN) marks {
    uint8_t tap[CVY_POOL_DX_RUN];
};

/* As in PyTorch, the first of equal inputs wins, and the last NaN. */
template <typename Way, typename Int>
CVY_DEVICE void find_winners(const cvy_pool_dx_run &p, const item<Int> &o, int (&winner)[Way::RUN])
{
    const cvy_problem &q = p.problem;
    item<Int> corner = o;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++)
        corner.at[a] = o.at[a] * (Int)q.stride[a] - (Int)q.pad[a];
    const auto inside = [&](int a, int t) {
        const Int i = corner.at[a] + t * (Int)q.dilation[a];
        return i >= 0 && i < (Int)q.in[a];
    };
    const auto apart = [&](int a) { return (Int)q.dilation[a] * (Int)q.x.axis[a]; };
    const Int first = offset_of<Way::RUN>(q.x, corner);
    float best[Way::RUN] = {};
    bool empty = true;
    CVY_NO_UNROLL
    for (int d = 0, tap = 0; d < (int)q.kernel[0]; d++) {
        CVY_NO_UNROLL
        for (int h = 0; h < (int)q.kernel[1]; h++) {
            CVY_NO_UNROLL
            for (int w = 0; w < (int)q.kernel[2]; w++, tap++) {
                if (!inside(0, d) || !inside(1, h) || !inside(2, w))
                    continue;
                float v[Way::RUN];
                Way::load(v, q.dtype, p.x, first + d * apart(0) + h * apart(1) + w * apart(2),
                          (Int)q.x.channel, channels_of<Way::RUN>(q, o));
                CVY_UNROLL
                for (int c = 0; c < Way::RUN; c++) {
                    const bool wins = empty || v[c] > best[c] || isnan(v[c]);
                    best[c] = wins ? v[c] : best[c];
                    winner[c] = wins ? tap : winner[c];
                }
                empty = false;
            }
        }
    }
}

template <typename Way> __global__ void mark(CVY_PARAMETER cvy_pool_dx_run p)
{
    const int64_t index = (int64_t)blockIdx.x * CVY_POOL_DX_THREADS + threadIdx.x;
    if (index >= p.outputs.count)
        return;
    int winner[Way::RUN] = {};
    find_winners<Way>(p, item_at(p, p.outputs, (int)index), winner);
    marks narrow;
    CVY_UNROLL
    for (int c = 0; c < Way::RUN; c++)
        narrow.tap[c] = (uint8_t)winner[c];
    ((marks *)p.winners)[index] = narrow;
}

/* The taps of a window that an average divides by, along one axis. */
template <typename Int> CVY_DEVICE int counted_taps(const cvy_problem &q, int a, Int o)
{
    const Int start = o * (Int)q.stride[a] - (Int)q.pad[a], dilation = (Int)q.dilation[a];
    const Int low = q.count_pad ? -(Int)q.pad[a] : 0;
    const Int high = (Int)q.in[a] + (q.count_pad ? (Int)q.pad_end[a] : 0);
    Int before = max(low - start, (Int)0), within = max(high - start, (Int)0);
    if (dilation > 1) {
        before = (before + dilation - 1) / dilation;
        within = (within + dilation - 1) / dilation;
    }
    return (int)(min(within, (Int)q.kernel[a]) - before);
}

/* Calls visit(tap) for each output o, along one axis, whose window holds input i. */
template <typename Int, typename Visit>
CVY_DEVICE void for_windows(const cvy_pool_dx_run &p, int a, Int i, Int &o, Visit visit)
{
    const cvy_problem &q = p.problem;
    const Int padded = i + (Int)q.pad[a], stride = (Int)q.stride[a];
    if constexpr (sizeof(Int) == 4)
        o = cvy_divide(padded, p.stride[a]);
    else
        o = padded / stride;
    o = min(o, (Int)q.out[a] - 1);
    const Int reach = ((Int)q.kernel[a] - 1) * (Int)q.dilation[a];
    CVY_NO_UNROLL
    for (Int distance = padded - o * stride; o >= 0 && distance <= reach; o--, distance += stride) {
        int tap = (int)distance;
        if (cvy_take(tap, p.dilation[a]) == 0)
            visit(tap);
    }
}

template <typename Way, cvy_pool_dx_kind KIND, typename Int>
CVY_DEVICE void gather_one(const cvy_pool_dx_run &p, Int index)
{
    constexpr int RUN = Way::RUN;
    const cvy_problem &q = p.problem;
    const item<Int> i = item_at(p, p.inputs, index);
    item<Int> o = i;
    float sum[RUN] = {};
    const auto add_window = [&](int tap) {
        float dy[RUN];
        int winner[RUN] = {};
        Way::load(dy, q.dtype, p.dy, offset_of<RUN>(q.y, o), (Int)q.y.channel,
                  channels_of<RUN>(q, o));
        if constexpr (KIND == CVY_POOL_DX_AVERAGE) {
            const float share =
                1 / (float)(counted_taps(q, 0, o.at[0]) * counted_taps(q, 1, o.at[1]) *
                            counted_taps(q, 2, o.at[2]));
            CVY_UNROLL
            for (int c = 0; c < RUN; c++)
                sum[c] = fmaf(dy[c], share, sum[c]);
        } else {
            if constexpr (KIND == CVY_POOL_DX_MARKED) {
                const marks narrow = ((const marks *)p.winners)[offset_of<1>(p.marks, o)];
                CVY_UNROLL
                for (int c = 0; c < RUN; c++)
                    winner[c] = narrow.tap[c];
            } else {
                find_winners<Way>(p, o, winner);
            }
            CVY_UNROLL
            for (int c = 0; c < RUN; c++)
                if (winner[c] == tap)
                    sum[c] += dy[c];
        }
    };
    for_windows(p, 0, i.at[0], o.at[0], [&](int d) {
        for_windows(p, 1, i.at[1], o.at[1], [&](int h) {
            for_windows(p, 2, i.at[2], o.at[2], [&](int w) {
                add_window((d * (int)q.kernel[1] + h) * (int)q.kernel[2] + w);
            });
        });
    });
    Way::store(sum, q.dtype, p.dx, offset_of<RUN>(q.x, i), (Int)q.x.channel,
               channels_of<RUN>(q, i));
}

template <typename Way, cvy_pool_dx_kind KIND>
__global__ void gather(CVY_PARAMETER cvy_pool_dx_run p)
{
    CVY_NO_UNROLL
    for (int64_t index = (int64_t)blockIdx.x * CVY_POOL_DX_THREADS + threadIdx.x;
         index < p.inputs.count; index += (int64_t)gridDim.x * CVY_POOL_DX_THREADS)
        gather_one<Way, KIND>(p, (typename Way::Int)index);
}

} // namespace

#define GATHERING_KERNELS(name, ...)                                                               \
    CVY_KERNEL("dx.average." name, CVY_SM_ANY, gather<__VA_ARGS__, CVY_POOL_DX_AVERAGE>);          \
    CVY_KERNEL("dx.search." name, CVY_SM_ANY, gather<__VA_ARGS__, CVY_POOL_DX_SEARCH>)
#define SMALL_KERNELS(name, ...)                                                                   \
    GATHERING_KERNELS(name, __VA_ARGS__);                                                          \
    CVY_KERNEL("dx.mark." name, CVY_SM_ANY, mark<__VA_ARGS__>);                                    \
    CVY_KERNEL("dx.marked." name, CVY_SM_ANY, gather<__VA_ARGS__, CVY_POOL_DX_MARKED>)

SMALL_KERNELS("f32", small<float, false>);
SMALL_KERNELS("f32.vectors", small<float, true>);
SMALL_KERNELS("f16", small<cvy_f16, false>);
SMALL_KERNELS("f16.vectors", small<cvy_f16, true>);
SMALL_KERNELS("bf16", small<cvy_bf16, false>);
SMALL_KERNELS("bf16.vectors", small<cvy_bf16, true>);
GATHERING_KERNELS("large", large);
