/* Weight and bias gradients in plain fp32, for any GPU and any size. */
#include "gpu/gradient/kernels/term.cuh"

namespace gradient
{
namespace
{

constexpr int THREADS = CVY_DW_THREADS, TILE = CVY_DW_PLAIN_TILE, STAGE = CVY_DW_PLAIN_STAGE;
constexpr int EACH = 4; /* a thread's rows, and its columns */
static_assert(TILE * TILE == THREADS * EACH * EACH && TILE * STAGE == THREADS * EACH, "");

struct slice {
    int64_t index, first, end;

    CVY_DEVICE slice(const cvy_dw_plain_run &p)
        : index(blockIdx.y), first(index * p.slice_positions),
          end(min(first + p.slice_positions, p.positions))
    {
    }
};

static __device__ __noinline__ void store(const cvy_dw_plain_run &p, weight w, float sum)
{
    if (!p.sums)
        return cvy_store_as(p.buffers.dw, p.layer.dtype, w.offset(p.layer), sum);
    const weight end = {(int)p.layer.groups, 0, 0, {}};
    p.sums[blockIdx.y * end.index(p.layer) + w.index(p.layer)] = sum;
}

/* A NaN may have come from an infinity times the padding's zero. */
static __device__ __noinline__ float sum_again(const cvy_dw_plain_run &p, weight w)
{
    const slice s(p);
    const position one(p.layer.tensor[A].size, 1);
    position q(p.layer.tensor[A].size, s.first);
    float total = 0, sum = 0;
    for (int64_t i = s.first; i < s.end && !isnan(sum); i++) {
        if ((i - s.first) % CVY_DW_PLAIN_CHUNK == 0) {
            total += sum;
            sum = 0;
        }
        sum = add_term(p.layer, p.buffers, w, q, sum);
        q.advance(p.layer.tensor[A].size, one);
    }
    return total + sum;
}

/* One operand's share of a stage for one thread: a position, and EACH rows or columns. */
struct share {
    int position, first;

    CVY_DEVICE share(bool channels_last)
        : position(channels_last ? threadIdx.x / (TILE / EACH) : threadIdx.x % STAGE),
          first(channels_last ? threadIdx.x % (TILE / EACH) : threadIdx.x / STAGE)
    {
    }

    CVY_DEVICE int line(int i) const { return first + i * (TILE / EACH); }
};

/* A block has TILE channels of a by TILE columns, each a tap and a channel of b. */
__global__ void __launch_bounds__(THREADS, 2) dense(CVY_PARAMETER cvy_dw_plain_run p)
{
    __shared__ alignas(16) float staged[CVY_DW_OPERANDS][STAGE][TILE + 4];
    __shared__ weight columns[TILE]; /* with a group of -1 past the last */
    const cvy_dw_layer &layer = p.layer;
    const cvy_dw_tensor &a = layer.tensor[A];
    const slice s(p);
    const share of_a(p.channels_last[A]), of_b(p.channels_last[B]);
    const position step(a.size, STAGE);
    const int row = threadIdx.x / (TILE / EACH) * EACH, column = threadIdx.x % (TILE / EACH) * EACH;
    const int64_t column_count =
        layer.tensor[B].channels * layer.kernel[1] * layer.kernel[2] * layer.kernel[3];

    for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        int64_t group = tile;
        const int64_t first_column = take(group, (column_count + TILE - 1) / TILE) * TILE;
        const int first_k = (int)take(group, (a.channels + TILE - 1) / TILE) * TILE;
        __syncthreads();
        if (threadIdx.x < TILE) {
            int64_t rest = first_column + threadIdx.x;
            weight w = {rest < column_count ? (int)group : -1, 0, 0, {}};
            w.c = (int)take(rest, layer.tensor[B].channels);
            CVY_UNROLL
            for (int axis = INNER; axis > 0; axis--)
                w.tap[axis] = (int)take(rest, layer.kernel[axis]);
            columns[threadIdx.x] = w;
        }
        position in_a(a.size, s.first + of_a.position), in_b(a.size, s.first + of_b.position);
        float total[EACH][EACH] = {}, sum[EACH][EACH] = {};
        for (int64_t at = s.first; at < s.end; at += STAGE) {
            __syncthreads();
            float u[EACH] = {}, v[EACH] = {};
            const int64_t pixel = in_a.offset(a.stride);
            CVY_UNROLL
            for (int i = 0; i < EACH; i++) {
                const int k = first_k + of_a.line(i);
                if (at + of_a.position < s.end && k < a.channels)
                    u[i] = cvy_load_as(p.buffers.tensor[A], layer.dtype,
                                       pixel + (group * a.channels + k) * a.channel_stride);
                const weight &w = columns[of_b.line(i)];
                int64_t offset;
                if (at + of_b.position < s.end && w.group >= 0 && w.find(layer, in_b, offset))
                    v[i] = cvy_load_as(p.buffers.tensor[B], layer.dtype, offset);
            }
            CVY_UNROLL
            for (int i = 0; i < EACH; i++) {
                staged[A][of_a.position][of_a.line(i)] = u[i];
                staged[B][of_b.position][of_b.line(i)] = v[i];
            }
            in_a.advance(a.size, step);
            in_b.advance(a.size, step);
            __syncthreads();
            CVY_UNROLL
            for (int q = 0; q < STAGE; q++) {
                cvy_load_vector(u, &staged[A][q][row]);
                cvy_load_vector(v, &staged[B][q][column]);
                CVY_UNROLL
                for (int i = 0; i < EACH * EACH; i++)
                    sum[i / EACH][i % EACH] =
                        fmaf(u[i / EACH], v[i % EACH], sum[i / EACH][i % EACH]);
            }
            if ((at - s.first + STAGE) % CVY_DW_PLAIN_CHUNK == 0 || at + STAGE >= s.end) {
                CVY_UNROLL
                for (int i = 0; i < EACH * EACH; i++) {
                    total[i / EACH][i % EACH] += sum[i / EACH][i % EACH];
                    sum[i / EACH][i % EACH] = 0;
                }
            }
        }
        CVY_UNROLL
        for (int i = 0; i < EACH * EACH; i++) {
            weight w = columns[column + i % EACH];
            w.k = first_k + row + i / EACH;
            const float result = total[i / EACH][i % EACH];
            if (w.group >= 0 && w.k < a.channels)
                store(p, w, isnan(result) ? sum_again(p, w) : result);
        }
    }
}

/* Adds, as a tree, the values of the threads that lie `across` apart. The first `across` threads
 * get the sums. */
template <int COUNT> CVY_DEVICE void add_block(float (&sum)[COUNT], int across)
{
    __shared__ float parts[COUNT][THREADS];
    for (int half = THREADS / 2; half >= across; half /= 2) {
        __syncthreads();
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++)
            parts[i][threadIdx.x] = sum[i];
        __syncthreads();
        CVY_UNROLL
        for (int i = 0; i < COUNT; i++)
            sum[i] += parts[i][threadIdx.x ^ half];
    }
}

/* For groups of few channels. A thread has a few neighbouring taps of one pair of channels, and
 * the threads of a block that have the same ones share the positions. */
template <typename T>
__global__ void __launch_bounds__(THREADS) thin(CVY_PARAMETER cvy_dw_plain_run p)
{
    constexpr int TAPS = CVY_DW_THIN_TAPS;
    const cvy_dw_layer &layer = p.layer;
    const cvy_dw_tensor &a = layer.tensor[A], &b = layer.tensor[B];
    const slice s(p);
    const int lanes = THREADS / p.across, lane = threadIdx.x / p.across;
    const position step(a.size, lanes);

    for (int64_t tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        int64_t rest = tile;
        weight w = {};
        w.tap[INNER] = (int)take(rest, (layer.kernel[INNER] + TAPS - 1) / TAPS) * TAPS;
        w.tap[2] = (int)take(rest, layer.kernel[2]);
        w.tap[1] = (int)take(rest, layer.kernel[1]);
        rest = rest * p.across + threadIdx.x % p.across;
        w.c = (int)take(rest, b.channels);
        w.k = (int)take(rest, a.channels);
        w.group = (int)rest;
        const int taps = min(TAPS, layer.kernel[INNER] - w.tap[INNER]);
        const bool live = w.group < layer.groups;
        const T *from_a = (const T *)p.buffers.tensor[A] + w.channel_offset(layer, A);
        const T *from_b = (const T *)p.buffers.tensor[B] + w.channel_offset(layer, B);
        const int64_t tap_stride = layer.dilation[INNER] * b.stride[INNER];
        const int64_t inside_below = b.size[INNER] - (taps - 1) * layer.dilation[INNER];

        float total[TAPS] = {};
        position q(a.size, s.first + lane);
        for (int64_t at = s.first + lane; live && at < s.end;) {
            float sum[TAPS] = {};
            for (int i = 0; i < CVY_DW_PLAIN_CHUNK && at < s.end;
                 i++, at += lanes, q.advance(a.size, step)) {
                int64_t line = q.at[0] * b.stride[0];
                if (!reach(layer, 1, q.at[1], w.tap[1], line) ||
                    !reach(layer, 2, q.at[2], w.tap[2], line))
                    continue;
                const float factor = cvy_widen(from_a[q.offset(a.stride)]);
                const int64_t first = q.at[INNER] * layer.stride[INNER] +
                                      (w.tap[INNER] * layer.dilation[INNER] - layer.pad[INNER]);
                const bool inside = first >= 0 && first < inside_below;
                CVY_UNROLL
                for (int t = 0; t < TAPS; t++) {
                    int64_t offset = line + (inside ? first * b.stride[INNER] + t * tap_stride : 0);
                    if (t < taps &&
                        (inside || reach(layer, INNER, q.at[INNER], w.tap[INNER] + t, offset)))
                        sum[t] = fmaf(factor, cvy_widen(from_b[offset]), sum[t]);
                }
            }
            CVY_UNROLL
            for (int t = 0; t < TAPS; t++)
                total[t] += sum[t];
        }
        add_block(total, p.across);
        CVY_UNROLL
        for (int t = 0; t < TAPS; t++, w.tap[INNER]++)
            if (live && lane == 0 && t < taps)
                store(p, w, total[t]);
    }
}

/* Sums tensor a of the layer for each channel. It comes in runs of RUN elements: along the channels
 * if it is channels-last, and else along the innermost axis, whose size then counts runs. */
template <typename T, int RUN>
__global__ void __launch_bounds__(THREADS) bias(CVY_PARAMETER cvy_dw_plain_run p)
{
    constexpr int IN_FLIGHT = 4;
    const cvy_dw_tensor &a = p.layer.tensor[A];
    const slice s(p);
    const int lanes = THREADS / p.across, lane = threadIdx.x / p.across;
    const int each = p.channels_last[A] ? RUN : 1;
    const int64_t channel = ((int64_t)blockIdx.x * p.across + threadIdx.x % p.across) * each;
    const T *from = (const T *)p.buffers.tensor[A] + channel * a.channel_stride;
    const position step(a.size, lanes);
    position q(a.size, s.first + lane);
    float total[RUN] = {};
    for (int64_t at = s.first + lane; channel < a.channels && at < s.end;) {
        float sum[RUN] = {};
        for (int i = 0; i < CVY_DW_PLAIN_CHUNK && at < s.end; i += IN_FLIGHT) {
            alignas(16) T run[IN_FLIGHT][RUN] = {};
            CVY_UNROLL
            for (int j = 0; j < IN_FLIGHT; j++, at += lanes, q.advance(a.size, step)) {
                const T *first = from + q.offset(a.stride);
                if (at < s.end && RUN > 1 && p.aligned) {
                    *(uint4 *)run[j] = *(const uint4 *)first;
                } else if (at < s.end) {
                    CVY_UNROLL
                    for (int e = 0; e < RUN; e++)
                        run[j][e] = first[e];
                }
            }
            CVY_UNROLL
            for (int j = 0; j < IN_FLIGHT * RUN; j++)
                sum[j % RUN] += cvy_widen(run[j / RUN][j % RUN]);
        }
        CVY_UNROLL
        for (int e = 0; e < RUN; e++)
            total[e] += sum[e];
    }
    add_block(total, p.across);
    float *to = p.sums ? p.sums + s.index * a.channels : p.buffers.dbias;
    CVY_UNROLL
    for (int e = RUN - 1; e >= 0; e--) {
        if (e >= each)
            total[0] += total[e];
        else if (lane == 0 && channel < a.channels)
            to[channel + e] = total[e];
    }
}

} // namespace

CVY_KERNEL("dw.plain", CVY_SM_ANY, dense);
CVY_KERNEL("dw.thin.f32", CVY_SM_ANY, thin<float>);
CVY_KERNEL("dw.thin.f16", CVY_SM_ANY, thin<cvy_f16>);
CVY_KERNEL("dw.thin.bf16", CVY_SM_ANY, thin<cvy_bf16>);
CVY_KERNEL("dbias.f32.1", CVY_SM_ANY, bias<float, 1>);
CVY_KERNEL("dbias.f32.4", CVY_SM_ANY, bias<float, 4>);
CVY_KERNEL("dbias.f16.1", CVY_SM_ANY, bias<cvy_f16, 1>);
CVY_KERNEL("dbias.f16.8", CVY_SM_ANY, bias<cvy_f16, 8>);
CVY_KERNEL("dbias.bf16.1", CVY_SM_ANY, bias<cvy_bf16, 1>);
CVY_KERNEL("dbias.bf16.8", CVY_SM_ANY, bias<cvy_bf16, 8>);

} // namespace gradient
