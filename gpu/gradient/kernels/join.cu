/* Adds the slices' partial sums in a fixed order, and writes dw and dbias. */
#include "gpu/gradient/kernels/term.cuh"

namespace gradient
{
namespace
{

constexpr int THREADS = CVY_DW_JOIN_THREADS;

CVY_DEVICE uint32_t index_of(const cvy_dw_digits &digits, int i)
{
    uint32_t index = 0;
    CVY_UNROLL
    for (int d = 0; d < 3; d++)
        index += cvy_take(i, digits.radix[d]) * digits.stride[d];
    return index + i * digits.stride[3];
}

/* A thread of a tensor-core kernel stores its four sums of 16 columns together. */
CVY_DEVICE uint32_t place_of(uint32_t index, int n)
{
    const uint32_t column = index % CVY_DW_ROW;
    return index / CVY_DW_ROW * n + ((column & ~14) | (column & 6) << 1 | (column & 8) >> 2);
}

/* One slice of one weight in plain fp32, by a whole warp. A c of -1 stands for the bias. */
CVY_DEVICE float sum_slice(const cvy_dw_join_run &p, const weight &w, int slice)
{
    const cvy_dw_walk &walk = p.walk;
    const cvy_dw_tensor &a = p.layer.tensor[A];
    const cvy_dw_digits &digits = p.tap[walk.shift_axis];
    const int axis = walk.shift_axis;
    int tap = cvy_divide(axis == 1 ? w.tap[1] : axis == 2 ? w.tap[2] : w.tap[3], digits.radix[0]);
    const int shift = w.c < 0 ? walk.bias_shift : cvy_take(tap, digits.radix[1]) * walk.shift;
    const int volume =
        walk.box[0].value * walk.box[1].value * walk.box[2].value * walk.box[3].value;
    const int end = min(walk.count, (slice + 1) * walk.per_slice);
    float total = 0;
    for (int box = slice * walk.per_slice; box < end && !isnan(total); box++) {
        float sum = 0;
        for (int i = threadIdx.x % 32; i < volume; i += 32) {
            position q;
            bool inside = true;
            int outer = box, inner = i;
            CVY_UNROLL
            for (int d = INNER; d >= 0; d--) {
                q.at[d] = walk.first[d] + cvy_take(outer, walk.boxes[d]) * (int)walk.box[d].value +
                          cvy_take(inner, walk.box[d]) - (d == axis ? shift : 0);
                inside &= q.at[d] >= 0 && q.at[d] < a.size[d];
            }
            if (inside && w.c < 0)
                sum += cvy_load_as(p.buffers.tensor[A], p.layer.dtype,
                                   w.channel_offset(p.layer, A) + q.offset(a.stride));
            else if (inside)
                sum = add_term(p.layer, p.buffers, w, q, sum);
        }
        total += warp_sum(sum);
    }
    return total;
}

/* A thread adds every `ways`-th slice, from slice `way` on, of `rows` neighbouring k. */
struct task {
    weight w;
    const float *first;
    int64_t stride; /* between slices */
    int apart;      /* between rows */
    int rows, way, ways, slices;
    bool live;
};

CVY_DEVICE bool joins_bias(const cvy_dw_join_run &p)
{
    return blockIdx.x >= p.weight_blocks;
}

CVY_DEVICE task bias_task(const cvy_dw_join_run &p)
{
    constexpr int LANES = THREADS / CVY_DW_JOIN_WAYS;
    const int channels = (int)(p.layer.groups * p.layer.tensor[p.layer.transposed].channels);
    const int channel = (blockIdx.x - p.weight_blocks) * LANES + threadIdx.x % LANES;
    return {{0, channel, -1, {}},
            p.bias_sums + channel,
            channels,
            0,
            1,
            (int)threadIdx.x / LANES,
            CVY_DW_JOIN_WAYS,
            p.bias_slices,
            channel < channels};
}

CVY_DEVICE task task_of(const cvy_dw_join_run &p, int rows)
{
    if (joins_bias(p))
        return bias_task(p);
    const int lane_bits = __ffs(THREADS) - __ffs(p.ways);
    int item = (blockIdx.x << lane_bits) + (threadIdx.x & ((1 << lane_bits) - 1));
    const bool live = item < p.items;
    weight w = {};
    if (!p.taps_first)
        w.c = cvy_take(item, p.c_count);
    CVY_UNROLL
    for (int a = INNER; a > 0; a--)
        w.tap[a] = cvy_take(item, p.kernel[a]);
    if (p.taps_first)
        w.c = cvy_take(item, p.c_count);
    w.group = p.first_row + item * rows;
    w.k = cvy_take(w.group, p.k_count);

    const int folded = p.fold > 1 ? w.tap[INNER] : 0;
    const uint32_t index = p.origin + index_of(p.group, w.group) + index_of(p.k, w.k) +
                           index_of(p.c, w.c * p.fold + folded) + index_of(p.tap[1], w.tap[1]) +
                           index_of(p.tap[2], w.tap[2]) +
                           index_of(p.tap[INNER], w.tap[INNER] - folded);
    return {w,
            p.sums + (p.n ? place_of(index, p.n) : index),
            p.slice_floats,
            p.n ? p.n : (int)p.k.stride[3],
            rows,
            (int)threadIdx.x >> lane_bits,
            p.ways,
            p.slices,
            live};
}

/* Tensor cores multiply padding too, and the parts of an infinity hold a NaN. So the slices of a
 * sum that is not finite, where they are not finite themselves, are summed again. Called by whole
 * warps, whose sums are in `parts`. */
static __device__ __noinline__ void mend(const cvy_dw_join_run &p, int rows,
                                         float (*parts)[THREADS])
{
    task own = task_of(p, rows);
    for (int r = 0; r < own.rows; r++, own.w.k++, own.first += own.apart) {
        float &sum = parts[r][threadIdx.x];
        for (uint32_t lanes = __ballot_sync(~0u, !isfinite(sum)); lanes; lanes &= lanes - 1) {
            const int lane = __ffs(lanes) - 1;
            const auto of_lane = [lane](auto value) { return __shfl_sync(~0u, value, lane); };
            const weight w = {
                of_lane(own.w.group),
                of_lane(own.w.k),
                of_lane(own.w.c),
                {0, of_lane(own.w.tap[1]), of_lane(own.w.tap[2]), of_lane(own.w.tap[3])}};
            const float *first = (const float *)of_lane((uint64_t)own.first);
            float total = 0;
            CVY_NO_UNROLL
            for (int s = own.way; s < own.slices && !isnan(total); s += own.ways) {
                const float partial = first[s * own.stride];
                total += isfinite(partial) ? partial : sum_slice(p, w, s);
            }
            sum = threadIdx.x % 32 == lane ? total : sum;
        }
    }
}

template <typename T, int ROWS>
CVY_DEVICE void store(const cvy_dw_join_run &p, int64_t offset, const float (&sum)[ROWS])
{
    T *to = (T *)p.buffers.dw + offset;
    CVY_UNROLL
    for (int r = 0; r < ROWS; r++, to += p.layer.w.k)
        *to = cvy_narrow<T>(sum[r]);
}

template <int ROWS>
__global__ void __launch_bounds__(THREADS, 2) join(CVY_PARAMETER cvy_dw_join_run p)
{
    constexpr int AT_ONCE =
        ROWS < 4 ? 8 : 24 / ROWS; /* slices whose loads are in flight together */
    __shared__ float parts[ROWS][THREADS];
    const task own = task_of(p, ROWS);
    const int64_t offset = own.way > 0 || !own.live ? -1
                           : joins_bias(p)          ? own.w.k
                                                    : own.w.offset(p.layer);
    cvy_await_previous();
    cvy_admit_next();

    float sum[ROWS] = {};
    const float *from = own.first + own.way * own.stride;
    CVY_NO_UNROLL
    for (int s = own.way; own.live && s < own.slices;) {
        float partial[AT_ONCE][ROWS] = {};
        CVY_UNROLL
        for (int i = 0; i < AT_ONCE; i++, s += own.ways, from += own.ways * own.stride) {
            CVY_UNROLL
            for (int r = 0; r < ROWS; r++)
                if (s < own.slices)
                    partial[i][r] = from[r * own.apart];
        }
        CVY_UNROLL
        for (int i = 0; i < AT_ONCE * ROWS; i++)
            sum[i % ROWS] += partial[i / ROWS][i % ROWS];
    }
    bool finite = true;
    CVY_UNROLL
    for (int r = 0; r < ROWS; r++) {
        finite &= isfinite(sum[r]);
        parts[r][threadIdx.x] = sum[r];
    }
    if ((joins_bias(p) ? p.fused_bias : p.n != 0) && !__all_sync(~0u, finite))
        mend(p, ROWS, parts);

    const int ways = joins_bias(p) ? CVY_DW_JOIN_WAYS : p.ways,
              lanes = THREADS >> (__ffs(ways) - 1);
    if (ways > 1)
        __syncthreads();
    if (offset < 0)
        return;
    float total[ROWS] = {};
    for (int t = threadIdx.x; t < THREADS; t += lanes) {
        CVY_UNROLL
        for (int r = 0; r < ROWS; r++)
            total[r] += parts[r][t];
    }
    if (joins_bias(p))
        p.buffers.dbias[offset] = total[0];
    else if (p.layer.dtype == CONVOY_F32)
        store<float>(p, offset, total);
    else if (p.layer.dtype == CONVOY_F16)
        store<cvy_f16>(p, offset, total);
    else
        store<cvy_bf16>(p, offset, total);
}

} // namespace

CVY_KERNEL("dw.join.1", CVY_SM_ANY, join<1>);
CVY_KERNEL("dw.join.4", CVY_SM_ANY, join<4>);
CVY_KERNEL("dw.join.8", CVY_SM_ANY, join<8>);

} // namespace gradient
