/* The tile cores that convolve on tensor cores. A product takes one unit from each of two lines in
 * 16 places, and a matrix of weights that is mostly zeros: a band of shifted filter rows where
 * units are of columns, and blocks on the diagonal where they are of channels. */
#include "gpu/common/mma.cuh"
#include "gpu/window/kernels/non_finite.cuh"
#include "gpu/window/kernels/tile.cuh"

#if __CUDA_ARCH__ >= 800
namespace
{

constexpr int WARP = 32, QUAD = 4;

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

    /* Takes `taps` of at most TAPS. */
    template <typename T, int TAPS, typename Operands>
    CVY_DEVICE void slide(const cvy_tasks &tasks, const sources &from, const cvy_line (&line)[2],
                          int taps, Operands &operands)
    {
        uint32_t b[CHANNELS][TAPS][2];
        CVY_UNROLL
        for (int i = 0; i < 2 * TAPS; i++) {
            const int tap = line[i % 2].taps + from.word, ahead = i / 2 * tasks.tap_step;
            const int at = from.w + line[i % 2].w * sizeof(uint32_t) + tap + ahead;
            CVY_UNROLL
            for (int k = 0; k < CHANNELS; k++)
                b[k][i / 2][i % 2] = operands.weight(
                    i / 2 < taps && (unsigned)(tap + ahead) < (unsigned)tasks.band_row_bytes
                        ? cvy_shared<uint32_t>(at + k * tasks.w_channel)
                        : 0);
        }
        const int x =
            from.x + (threadIdx.x & CVY_BAND_ROWS ? line[1].x : line[0].x) * CVY_UNIT_BYTES;
        CVY_UNROLL
        for (int u = 0; u < PRODUCTS + TAPS - 1; u++) {
            if (u >= PRODUCTS + taps - 1)
                break;
            uint32_t a[4];
            cvy_load_matrices<false>(a, x + u * tasks.x_unit);
            CVY_UNROLL
            for (uint32_t &word : a)
                word = operands.input(word);
            CVY_UNROLL
            for (int i = 0; i < CHANNELS * TAPS; i++) {
                const int k = i / TAPS, t = TAPS - 1 - i % TAPS;
                if (u >= t && u - t < PRODUCTS)
                    cvy_mma<T>(value[k][u - t], a, b[k][t][0], b[k][t][1]);
            }
        }
    }

    template <typename T, int TAPS, typename Operands>
    CVY_DEVICE void convolve(const cvy_tile_parameter &p, int planes, sources from, int taps,
                             Operands &&operands)
    {
        const cvy_tasks &tasks = p.tasks;
        CVY_NO_UNROLL
        for (int c = 0; c < planes; c += tasks.line_planes) {
            CVY_NO_UNROLL
            for (int l = 0; l < tasks.lines; l += 2)
                slide<T, TAPS>(tasks, from, {p.line[l], p.line[l + 1]}, taps, operands);
            from.x += tasks.line_planes * tasks.x_plane;
            from.w += tasks.line_planes * tasks.filter_bytes;
        }
    }

    /* For the whole warp. An input that is not finite shows in every column of a product. */
    CVY_DEVICE bool met_non_finite() const
    {
        float probe = 0;
        CVY_UNROLL
        for (int j = 0; j < PRODUCTS; j++)
            probe = fmaf(value[0][j][0], 0, fmaf(value[0][j][2], 0, probe));
        return __any_sync(~0u, isnan(probe));
    }

    /* `half` picks the first or the last 8 places. */
    template <typename F>
    CVY_DEVICE void deposit_half(const cvy_tile_parameter &p, int half, int at, bool adds,
                                 F map) const
    {
        const int pitch = p.tasks.across ? p.out.column_pitch : CVY_BAND_COLUMNS * sizeof(float);
        CVY_UNROLL
        for (int i = 0; i < CHANNELS * PRODUCTS; i++) {
            const int k = i / PRODUCTS, j = i % PRODUCTS;
            float2 &to = cvy_shared<float2>(at + k * p.out.channel_pitch + j * pitch);
            float2 v = {map(value[k][j][2 * half]), map(value[k][j][2 * half + 1])};
            if (adds)
                v = {v.x + to.x, v.y + to.y};
            to = v;
        }
    }

    /* Lane i has the address `out` of place i, and only the first `places` exist. */
    template <typename F>
    CVY_DEVICE void deposit(const cvy_tile_parameter &p, int out, int places, bool adds,
                            F map) const
    {
        const int member = threadIdx.x % WARP;
        CVY_UNROLL
        for (int half = 0; half < 2; half++) {
            const int place = half * CVY_BAND_ROWS / 2 + member / QUAD;
            const int at = __shfl_sync(~0u, out, place) + member % QUAD * sizeof(float2);
            if (place >= places)
                continue;
            if (adds)
                deposit_half(p, half, at, true, map);
            else
                deposit_half(p, half, at, false, map);
        }
    }
};

template <typename Shape>
using sums_of = band_sums<Shape::CHANNELS, Shape::COLUMNS / CVY_BAND_COLUMNS>;

/* A task again, in the rounds of non_finite.cuh. The last two are only for infinities. */
template <typename Shape>
CVY_DEVICE void take_rounds(const cvy_tile_parameter &p, const cvy_tile_step &step,
                            const sources &from, int out, int places)
{
    sums_of<Shape> sums = {};
    CVY_NO_UNROLL
    for (int round = CVY_FINITE_TERMS; round <= CVY_NOT_POSITIVE; round++) {
        bool has_infinities = false;
        cvy_with_type(p.dtype, [&](auto element) CVY_INLINE {
            cvy_round_operands<decltype(element)> operands((cvy_round)round);
            sums.template convolve<decltype(element), Shape::TAPS>(p, step.planes, from,
                                                                   p.tasks.band_taps, operands);
            has_infinities = __any_sync(~0u, operands.infinities);
        });
        if (round == CVY_COUNT && has_infinities)
            continue;
        const bool finite = round == CVY_FINITE_TERMS;
        const float term = round == CVY_COUNT          ? NAN
                           : round == CVY_NOT_NEGATIVE ? INFINITY
                                                       : -INFINITY;
        sums.deposit(p, out, places, step.adds || !finite, [&](float sum) {
            return finite ? sum : sum > 0 ? term : 0;
        });
        if (round == CVY_COUNT)
            return;
        if (finite)
            sums = {};
    }
}

template <typename Shape>
CVY_DEVICE void band(const cvy_tile_parameter &p, const cvy_tile_step &step)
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

        sums_of<Shape> sums = {};
        cvy_with_type(p.dtype, [&](auto element) CVY_INLINE {
            using T = decltype(element);
            cvy_with_count<Shape::TAPS>(tasks.band_taps, [&](auto taps) CVY_INLINE {
                sums.template convolve<T, taps.value>(p, step.planes, from, taps.value,
                                                      cvy_plain_operands<T>{});
            });
        });
        if (__builtin_expect(sums.met_non_finite(), 0))
            take_rounds<Shape>(p, step, from, own.out, tasks.places - first);
        else
            sums.deposit(p, own.out, tasks.places - first, step.adds,
                         [](float sum) { return sum; });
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
        const auto run = [&](auto shape) CVY_INLINE { band<decltype(shape)>(p, step); };
        int core = p.tasks.core;
        if constexpr (WIDE) {
            CVY_WIDE_BAND_CORES(CVY_RUN_IF_CHOSEN)
        } else {
            CVY_NARROW_BAND_CORES(CVY_RUN_IF_CHOSEN)
        }
    });
#else
    (void)p;
#endif
}

CVY_KERNEL("tile.band", CVY_SM_80, tile_band<false>);
CVY_KERNEL("tile.band.wide", CVY_SM_80, tile_band<true>);
