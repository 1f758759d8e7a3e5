/* The tile cores that convolve on tensor cores. A product takes one unit from each of two lines in
 * 16 places, and a matrix of weights that is mostly zeros: a band of shifted filter rows where
 * units are of columns, and blocks on the diagonal where they are of channels. */
#include "gpu/kernels/mma.cuh"
#include "gpu/kernels/window/tile.cuh"

#if __CUDA_ARCH__ >= 800
namespace
{

constexpr int WARP = 32, QUAD = 4;

struct fragment {
    uint32_t word[4];
};

template <typename T> CVY_DEVICE fragment load_inputs(int at)
{
    fragment a;
    cvy_load_matrices<false>(a.word, at);
    if constexpr (sizeof(T) == 4) {
        CVY_UNROLL
        for (uint32_t &word : a.word)
            word = cvy_round_to_tf32(word);
    }
    return a;
}

/* This thread's word of a matrix of weights, counted from the first tap of a line. */
CVY_DEVICE int own_word(const cvy_tile_parameter &p)
{
    const int output = threadIdx.x % WARP / QUAD, input = threadIdx.x % QUAD;
    const int pair = p.dtype != CONVOY_F32;
    if (!p.tasks.across)
        return (input << pair) - output * p.tasks.hop;
    if (!p.tasks.diagonal)
        return output * QUAD + input;
    return input == (output >> pair) % QUAD ? output : CVY_NO_TAP;
}

/* Where a thread reads: its place in the input box, its lane's weights, and its word's byte in
 * those. */
struct sources {
    int x, w, word;
};

template <int CHANNELS, int PRODUCTS> struct band_sums {
    float value[CHANNELS][PRODUCTS][4];

    template <typename T, int TAPS>
    CVY_DEVICE void slide(const cvy_tasks &tasks, const sources &from, const cvy_line (&line)[2])
    {
        uint32_t b[CHANNELS][TAPS][2];
        CVY_UNROLL
        for (int i = 0; i < 2 * TAPS; i++) {
            const int tap = line[i % 2].taps + from.word, ahead = i / 2 * tasks.tap_step;
            const int at = from.w + line[i % 2].w * sizeof(uint32_t) + tap + ahead;
            CVY_UNROLL
            for (int k = 0; k < CHANNELS; k++)
                b[k][i / 2][i % 2] = (unsigned)(tap + ahead) < (unsigned)tasks.band_row_bytes
                                         ? cvy_shared<uint32_t>(at + k * tasks.w_channel)
                                         : 0;
        }
        const int x =
            from.x + (threadIdx.x & CVY_BAND_ROWS ? line[1].x : line[0].x) * CVY_UNIT_BYTES;
        CVY_UNROLL
        for (int u = 0; u < PRODUCTS + TAPS - 1; u++) {
            const fragment a = load_inputs<T>(x + u * tasks.x_unit);
            CVY_UNROLL
            for (int i = 0; i < CHANNELS * TAPS; i++) {
                const int k = i / TAPS, t = TAPS - 1 - i % TAPS;
                if (u >= t && u - t < PRODUCTS)
                    cvy_mma<T>(value[k][u - t], a.word, b[k][t][0], b[k][t][1]);
            }
        }
    }

    template <typename T, int TAPS>
    CVY_DEVICE void convolve(const cvy_tile_parameter &p, int planes, sources from)
    {
        const cvy_tasks &tasks = p.tasks;
        CVY_NO_UNROLL
        for (int c = 0; c < planes; c += tasks.line_planes) {
            CVY_NO_UNROLL
            for (int l = 0; l < tasks.lines; l += 2)
                slide<T, TAPS>(tasks, from, {p.line[l], p.line[l + 1]});
            from.x += tasks.line_planes * tasks.x_plane;
            from.w += tasks.line_planes * tasks.filter_bytes;
        }
    }

    /* NaN if an input was not finite, since that shows in every column of a product. */
    CVY_DEVICE float probe(float so_far) const
    {
        CVY_UNROLL
        for (int j = 0; j < PRODUCTS; j++)
            so_far = fmaf(value[0][j][0], 0, fmaf(value[0][j][2], 0, so_far));
        return so_far;
    }

    /* `half` picks the first or the last 8 places. */
    CVY_DEVICE void deposit(const cvy_tile_parameter &p, int half, int at, bool adds) const
    {
        const int pitch = p.tasks.across ? p.out.column_pitch : CVY_BAND_COLUMNS * sizeof(float);
        CVY_UNROLL
        for (int i = 0; i < CHANNELS * PRODUCTS; i++) {
            const int k = i / PRODUCTS, j = i % PRODUCTS;
            float2 &to = cvy_shared<float2>(at + k * p.out.channel_pitch + j * pitch);
            float2 v = {value[k][j][2 * half], value[k][j][2 * half + 1]};
            if (adds)
                v = {v.x + to.x, v.y + to.y};
            to = v;
        }
    }
};

template <typename Shape>
CVY_DEVICE void band(const cvy_tile_parameter &p, const cvy_tile_step &step, float &probe)
{
    const cvy_tasks &tasks = p.tasks;
    const int member = threadIdx.x % WARP, word = own_word(p) * sizeof(uint32_t);
    CVY_NO_UNROLL
    for (int task = __shfl_sync(~0u, threadIdx.x / WARP, 0);
         task < step.lanes * (int)tasks.per_lane.value; task += blockDim.x / WARP) {
        int lane = task;
        const int first = cvy_take(lane, tasks.per_lane) * CVY_BAND_ROWS;
        const cvy_task own =
            cvy_task_at(p, step.base, lane, min(first + member % CVY_BAND_ROWS, tasks.places - 1));
        const sources from = {own.x, step.base + p.weights.at + lane * tasks.w_lane, word};

        band_sums<Shape::CHANNELS, Shape::COLUMNS / CVY_BAND_COLUMNS> sums = {};
        cvy_with_type(p.dtype, [&](auto element) CVY_INLINE {
            cvy_with_count<Shape::TAPS>(tasks.band_taps, [&](auto taps) CVY_INLINE {
                sums.template convolve<decltype(element), taps.value>(p, step.planes, from);
            });
        });
        probe = sums.probe(probe);
        CVY_UNROLL
        for (int half = 0; half < 2; half++) {
            const int place = half * CVY_BAND_ROWS / 2 + member / QUAD;
            const int at = __shfl_sync(~0u, own.out, place) + member % QUAD * sizeof(float2);
            if (first + place >= tasks.places)
                continue;
            if (step.adds)
                sums.deposit(p, half, at, true);
            else
                sums.deposit(p, half, at, false);
        }
    }
}

} // namespace
#endif

template <bool WIDE>
static __global__ __launch_bounds__(WIDE ? CVY_WIDE_THREADS : CVY_NARROW_BAND_THREADS,
                                    1) void tile_band(CVY_PARAMETER cvy_tile_parameter p)
{
#if __CUDA_ARCH__ >= 800
    cvy_run_tiles<CVY_TILE_BAND, CVY_FOLD_WEIGHTED>(p, [&](const cvy_tile_step &step) CVY_INLINE {
        float probe = 0;
        const auto run = [&](auto shape) CVY_INLINE {
            band<decltype(shape)>(p, step, probe);
            return isnan(probe);
        };
        int core = p.tasks.core;
        if constexpr (WIDE) {
            CVY_WIDE_BAND_CORES(CVY_RUN_IF_CHOSEN)
        } else {
            CVY_NARROW_BAND_CORES(CVY_RUN_IF_CHOSEN)
        }
        return false;
    });
#else
    (void)p;
#endif
}

CVY_KERNEL("tile.band", CVY_SM_80, tile_band<false>);
CVY_KERNEL("tile.band.wide", CVY_SM_80, tile_band<true>);
