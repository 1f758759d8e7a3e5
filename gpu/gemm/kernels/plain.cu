/* An implicit GEMM of fp32 multiply-adds for any convolution, with 64-bit offsets. It multiplies
 * no tap that the problem lacks, so a NaN goes only where it belongs. */
#include "gpu/common/epilogue.cuh"
#include "gpu/common/padding.cuh"
#include "gpu/gemm/plain.h"

namespace
{

constexpr int PIXELS = CVY_PLAIN_PIXELS, STAGE = 8; /* channels of one tap */
constexpr int PIXEL_THREADS = 16, OWN_PIXELS = PIXELS / PIXEL_THREADS;
constexpr int N_THREADS = PIXELS / PIXEL_THREADS;
constexpr int PASS = 2 * N_THREADS; /* the epilogue takes this much of N at a time */

CVY_DEVICE int64_t take(int64_t &n, int64_t radix)
{
    const int64_t digit = n % radix;
    n /= radix;
    return digit;
}

__device__ __noinline__ int64_t beyond_edge(int64_t i, int64_t size, convoy_pad_mode mode)
{
    return cvy_padded_source(i, size, mode);
}

/* One thread's pixel, and its way through the taps of the tile's phase. */
struct window {
    int64_t x, y, residual; /* y is negative for a pixel past the end */
    int64_t first_input[CVY_AXES];
    int first_tap[CVY_AXES], taps[CVY_AXES], at[CVY_AXES];

    CVY_DEVICE window(const cvy_plain_run &run, int64_t pixel, int64_t phase, int64_t group)
        : x(group * run.problem.in_channels * run.problem.x.channel), y(0), residual(0)
    {
        const cvy_problem &p = run.problem;
        bool present = true;
        CVY_UNROLL
        for (int a = CVY_W; a >= 0; a--) {
            int64_t o = take(pixel, run.grid[a]);
            int tap = 0;
            first_input[a] = o * p.stride[a] - p.pad[a];
            if (p.op == CONVOY_OP_TRANSPOSED) {
                const int r = (int)take(phase, run.phases[a]), stride = (int)p.stride[a];
                int distance = r + (int)p.pad[a];
                for (; tap < p.kernel[a] && distance % stride != 0; tap++)
                    distance -= (int)p.dilation[a];
                first_input[a] = o + distance / stride;
                o = o * stride + r;
            }
            first_tap[a] = tap;
            taps[a] = ((int)p.kernel[a] - tap + run.tap_step[a] - 1) / run.tap_step[a];
            at[a] = 0;
            present &= o < p.out[a];
            y += o * p.y.axis[a];
            residual += o * p.residual.axis[a];
        }
        x += pixel * p.x.image;
        residual += pixel * p.residual.image;
        y = present && pixel < p.batch ? y + pixel * p.y.image : -1;
    }

    /* The current tap's offset in x, or -1 for a zero, and its number among all taps. */
    CVY_DEVICE int64_t source(const cvy_plain_run &run, int &tap) const
    {
        const cvy_problem &p = run.problem;
        int64_t offset = x;
        bool inside = y >= 0;
        tap = 0;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++) {
            int64_t i = first_input[a] + at[a] * run.input_step[a];
            if (i < 0 || i >= p.in[a]) {
                if (p.pad_mode == CONVOY_PAD_ZEROS)
                    inside = false;
                else
                    i = beyond_edge(i, p.in[a], p.pad_mode);
            }
            offset += i * p.x.axis[a];
            tap = tap * (int)p.kernel[a] + first_tap[a] + at[a] * run.tap_step[a];
        }
        return inside ? offset : -1;
    }

    CVY_DEVICE bool next_tap()
    {
        CVY_UNROLL
        for (int a = CVY_W; a >= 0; a--) {
            if (++at[a] < taps[a])
                return true;
            at[a] = 0;
        }
        return false;
    }
};

template <int TILE_N> struct tile_memory {
    union {
        struct {
            alignas(16) float x[2][STAGE][PIXELS];
            alignas(16) float w[2][STAGE][TILE_N];
        };
        float sums[PASS][PIXELS + 1];
    };
    int64_t y[PIXELS], residual[PIXELS];
};

/* Holds the next stage in registers while the current one is multiplied. */
template <int TILE_N> struct loader {
    static constexpr int ROW_THREADS = TILE_N / CVY_PLAIN_ROW_UNIT;
    uint32_t x[STAGE]; /* a 16-bit element is in the low half */
    float4 w;
    int64_t source;
    int tap, channel = 0, count = 0;

    template <typename Bits> CVY_DEVICE void fetch_x(const cvy_plain_run &run)
    {
        const int64_t step = run.problem.x.channel;
        const Bits *from = (const Bits *)run.x + source + channel * step;
        if (step == 1 && count == STAGE && source >= 0 && (uintptr_t)from % 16 == 0) {
            constexpr int IN_WORD = 4 / sizeof(Bits);
            const auto raw = *(const cvy_words<STAGE / IN_WORD> *)from;
            CVY_UNROLL
            for (int i = 0; i < STAGE; i++)
                x[i] = raw.word[i / IN_WORD] >> i % IN_WORD * 16;
            return;
        }
        CVY_UNROLL
        for (int i = 0; i < STAGE; i++, from += step)
            x[i] = source >= 0 && i < count ? __ldg(from) : 0;
    }

    /* Leaves count at 0 after the last stage. */
    CVY_DEVICE void fetch(const cvy_plain_run &run, window &win, const float *weights, int n_count)
    {
        const int channels = (int)run.problem.in_channels;
        channel += count;
        count = 0;
        if (channel == channels) {
            if (!win.next_tap())
                return;
            channel = 0;
        }
        if (channel == 0)
            source = win.source(run, tap);
        count = min(STAGE, channels - channel);
        if (run.problem.dtype == CONVOY_F32)
            fetch_x<uint32_t>(run);
        else
            fetch_x<uint16_t>(run);
        const int row = threadIdx.x / ROW_THREADS;
        const int n_index = threadIdx.x % ROW_THREADS * CVY_PLAIN_ROW_UNIT;
        const float *from = weights + ((int64_t)tap * channels + channel + row) * run.row + n_index;
        w = row < count && n_index < n_count ? __ldg((const float4 *)from) : float4{};
    }

    CVY_DEVICE void put(tile_memory<TILE_N> &m, int buffer, convoy_dtype dtype) const
    {
        CVY_UNROLL
        for (int i = 0; i < STAGE; i++)
            m.x[buffer][i][threadIdx.x] =
                dtype == CONVOY_F16 ? cvy_widen(cvy_f16{(uint16_t)x[i]})
                                    : __uint_as_float(x[i] << (dtype == CONVOY_BF16 ? 16 : 0));
        if (threadIdx.x < STAGE * ROW_THREADS)
            ((float4 *)m.w[buffer])[threadIdx.x] = w;
    }
};

/* A thread's pixels are two runs of four, half a tile apart, so that its reads do not conflict. */
CVY_DEVICE int own_pixel(int i)
{
    return i / 4 * (PIXELS / 2) + threadIdx.x % PIXEL_THREADS * 4 + i % 4;
}

template <int TILE_N, int OWN>
CVY_DEVICE void multiply(float (&sum)[OWN][OWN_PIXELS], const tile_memory<TILE_N> &m, int buffer,
                         int k_index)
{
    float x[2][4], w[OWN];
    cvy_load_vector(x[0], &m.x[buffer][k_index][own_pixel(0)]);
    cvy_load_vector(x[1], &m.x[buffer][k_index][own_pixel(4)]);
    cvy_load_vector(w, &m.w[buffer][k_index][threadIdx.x / PIXEL_THREADS * OWN]);
    CVY_UNROLL
    for (int c = 0; c < OWN; c++) {
        CVY_UNROLL
        for (int i = 0; i < OWN_PIXELS; i++)
            sum[c][i] = fmaf(x[i / 4][i % 4], w[c], sum[c][i]);
    }
}

/* Neighbouring threads take whichever of channels and pixels is closer in y. */
template <int TILE_N>
CVY_DEVICE void store_pass(const cvy_plain_run &run, const tile_memory<TILE_N> &m, int64_t channel,
                           int n_count)
{
    const cvy_problem &p = run.problem;
    CVY_NO_UNROLL
    for (int i = threadIdx.x; i < PASS * PIXELS; i += PIXELS) {
        const int row = p.y.channel == 1 ? i % PASS : i / PIXELS;
        const int pixel = p.y.channel == 1 ? i / PASS : i % PIXELS;
        if (row >= n_count || m.y[pixel] < 0)
            continue;
        const int64_t k = channel + row;
        float v[1] = {m.sums[row][pixel]};
        cvy_apply_epilogue(
            v, run.epilogue, [&](int) { return k; },
            [&](float *sum) {
                *sum += cvy_load_as(run.epilogue.residual, p.dtype,
                                    m.residual[pixel] + k * p.residual.channel);
            });
        cvy_store_as(run.y, p.dtype, m.y[pixel] + k * p.y.channel, v[0]);
    }
}

template <int TILE_N>
CVY_DEVICE void compute_tile(const cvy_plain_run &run, tile_memory<TILE_N> &m, int64_t tile)
{
    constexpr int OWN = TILE_N / N_THREADS;
    const cvy_problem &p = run.problem;
    const int n_index = (int)take(tile, run.n_tiles) * TILE_N;
    const int64_t phase = take(tile, run.phases[CVY_D] * run.phases[CVY_H] * run.phases[CVY_W]);
    const int64_t pixel = take(tile, run.pixel_tiles) * PIXELS + threadIdx.x, group = tile;
    const int64_t rows = p.kernel[CVY_D] * p.kernel[CVY_H] * p.kernel[CVY_W] * p.in_channels;
    const float *weights = run.packed + group * rows * run.row + n_index;
    const int n_count = (int)p.out_channels - n_index;

    window win(run, pixel, phase, group);
    m.y[threadIdx.x] = win.y;
    m.residual[threadIdx.x] = win.residual;
    float sum[OWN][OWN_PIXELS] = {};
    loader<TILE_N> next;
    if (win.taps[CVY_D] && win.taps[CVY_H] && win.taps[CVY_W])
        next.fetch(run, win, weights, n_count);
    for (int buffer = 0, count; (count = next.count) > 0; buffer ^= 1) {
        next.put(m, buffer, p.dtype);
        __syncthreads();
        next.fetch(run, win, weights, n_count);
        if (count == STAGE) {
            CVY_UNROLL
            for (int k_index = 0; k_index < STAGE; k_index++)
                multiply(sum, m, buffer, k_index);
        } else {
            CVY_NO_UNROLL
            for (int k_index = 0; k_index < count; k_index++)
                multiply(sum, m, buffer, k_index);
        }
    }

    const int own_n = threadIdx.x / PIXEL_THREADS * OWN;
    for (int first = 0; first < min(TILE_N, n_count); first += PASS) {
        __syncthreads();
        if (own_n >= first && own_n < first + PASS) {
            CVY_UNROLL
            for (int i = 0; i < OWN * OWN_PIXELS; i++)
                m.sums[own_n - first + i / OWN_PIXELS][own_pixel(i % OWN_PIXELS)] =
                    sum[i / OWN_PIXELS][i % OWN_PIXELS];
        }
        __syncthreads();
        store_pass(run, m, group * p.out_channels + n_index + first, n_count - first);
    }
    __syncthreads();
}

template <int TILE_N>
__global__ void __launch_bounds__(PIXELS, TILE_N > PASS ? 3 : 4)
    convolve(CVY_PARAMETER cvy_plain_run run)
{
    __shared__ tile_memory<TILE_N> m;
    for (int64_t tile = blockIdx.x; tile < run.tiles; tile += gridDim.x)
        compute_tile(run, m, tile);
}

__global__ void pack(CVY_PARAMETER cvy_plain_pack job)
{
    const cvy_problem &p = job.problem;
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < job.floats;
         i += (int64_t)gridDim.x * blockDim.x) {
        int64_t rest = i;
        const int64_t k = take(rest, job.row);
        int64_t at = p.w.origin + k * p.w.out + take(rest, p.in_channels) * p.w.in;
        for (int a = CVY_W; a >= 0; a--)
            at += take(rest, p.kernel[a]) * p.w.axis[a];
        job.packed[i] = k < p.out_channels ? cvy_load_as(job.w, p.dtype, at + rest * p.w.group) : 0;
    }
}

} // namespace

CVY_KERNEL("plain.16", CVY_SM_ANY, convolve<16>);
CVY_KERNEL("plain.64", CVY_SM_ANY, convolve<64>);
CVY_KERNEL("plain.pack", CVY_SM_ANY, pack);
