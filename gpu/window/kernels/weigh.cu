/* The tile cores that convolve in plain fp32. A tap that does not count is skipped, and not given a
 * weight of zero, so a NaN reaches only the outputs that depend on it. */
#include "gpu/window/kernels/tile.cuh"

namespace
{

constexpr int UNIT = CVY_UNIT_BYTES / sizeof(float);

CVY_DEVICE void load_unit(float *to, int at)
{
    const float4 v = cvy_shared<float4>(at);
    to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
}

/* The weights were staged so that they are aligned as the inputs are. */
template <typename Shape>
CVY_DEVICE void slide_planar(float (&sum)[Shape::CHANNELS][Shape::COLUMNS], int x, int w,
                             int w_channel, int taps)
{
    constexpr int SPAN = (Shape::COLUMNS - 1) * Shape::HOP;
    constexpr int UNITS = (SPAN + Shape::TAPS + UNIT - 1) / UNIT;
    float window[UNITS * UNIT], weight[Shape::CHANNELS][Shape::TAPS];
    CVY_UNROLL
    for (int i = 0; i < UNITS * UNIT; i += UNIT)
        load_unit(window + i, x + i * sizeof(float));
    CVY_UNROLL
    for (int t = 0; t < Shape::TAPS; t += UNIT) {
        CVY_UNROLL
        for (int k = 0; k < Shape::CHANNELS; k++)
            load_unit(weight[k] + t, w + k * w_channel + t * sizeof(float));
    }
    CVY_UNROLL
    for (int t = 0; t < Shape::TAPS; t++) {
        if (!(taps >> t & 1))
            continue;
        CVY_UNROLL
        for (int k = 0; k < Shape::CHANNELS; k++) {
            CVY_UNROLL
            for (int i = 0; i < Shape::COLUMNS; i++)
                sum[k][i] = fmaf(window[i * Shape::HOP + t], weight[k][t], sum[k][i]);
        }
    }
}

/* Values that move as a unit are tied to register banks, so a sum stored as it stands would share
 * its bank with both of its factors. A store that never happens ties it to the other bank. */
template <int N> CVY_DEVICE void swap_banks(const float (&sum)[N], int at)
{
    CVY_UNROLL
    for (int i = 0; i < N; i += UNIT)
        asm volatile("{.reg .pred p; setp.lt.s32 p, %0, 0;"
                     "@p st.shared.v4.f32 [%0], {%1, %2, %3, %4};}" ::"r"(at),
                     "f"(sum[i + 1]), "f"(sum[i]), "f"(sum[i + 3]), "f"(sum[i + 2]));
}

/* Each tap loads the column that it adds, and the next tap's weights. */
template <typename Shape>
CVY_DEVICE void slide_across(float (&sum)[Shape::COLUMNS * UNIT], const cvy_tasks &tasks, int x,
                             int w, int taps)
{
    float window[(Shape::COLUMNS + Shape::TAPS) * UNIT], weight[(Shape::TAPS + 1) * UNIT];
    CVY_UNROLL
    for (int j = 0; j < Shape::COLUMNS - 1; j++)
        load_unit(window + j * UNIT, x + j * tasks.x_unit);
    load_unit(weight, w);
    CVY_UNROLL
    for (int t = 0; t < Shape::TAPS; t++) {
        const bool more = t + 1 < Shape::TAPS && taps >> (t + 1);
        const int last = Shape::COLUMNS - 1 + t;
        w += more ? tasks.tap_step : 0;
        load_unit(window + last * UNIT, x + last * tasks.x_unit);
        load_unit(weight + (t + 1) * UNIT, w);
        CVY_UNROLL
        for (int c = 0; c < UNIT; c++) {
            CVY_UNROLL
            for (int i = c; i < Shape::COLUMNS * UNIT; i += UNIT)
                sum[i] = fmaf(window[i + t * UNIT], weight[t * UNIT + c], sum[i]);
        }
        if (!more)
            break;
    }
}

/* A unit holds four terms of each sum, and a tap has a unit of weights for each output channel. */
template <typename Shape>
CVY_DEVICE void slide_dotted(float (&sum)[Shape::COLUMNS * UNIT], const cvy_tasks &tasks, int x,
                             int w, int taps)
{
    float window[Shape::COLUMNS + Shape::TAPS][UNIT];
    CVY_UNROLL
    for (int j = 0; j < Shape::COLUMNS - 1; j++)
        load_unit(window[j], x + j * tasks.x_unit);
    CVY_UNROLL
    for (int t = 0; t < Shape::TAPS && (t == 0 || taps >> t); t++) {
        float weight[Shape::CHANNELS][UNIT];
        CVY_UNROLL
        for (int k = 0; k < Shape::CHANNELS; k++)
            load_unit(weight[k], w + t * tasks.tap_step + k * CVY_UNIT_BYTES);
        load_unit(window[Shape::COLUMNS - 1 + t], x + (Shape::COLUMNS - 1 + t) * tasks.x_unit);
        CVY_UNROLL
        for (int term = 0; term < Shape::CHANNELS * UNIT; term++) {
            const int k = term / UNIT, c = term % UNIT;
            CVY_UNROLL
            for (int j = 0; j < Shape::COLUMNS; j++)
                sum[j * UNIT + k] = fmaf(window[j + t][c], weight[k][c], sum[j * UNIT + k]);
        }
    }
}

/* Calls f(x, w, taps) for each line of each plane. */
template <typename F>
CVY_DEVICE void for_lines(const cvy_tile_parameter &p, int planes, int x, int w, F f)
{
    CVY_NO_UNROLL
    for (int c = 0; c < planes; c++, x += p.tasks.x_plane, w += p.tasks.filter_bytes) {
        CVY_NO_UNROLL
        for (int l = 0; l < p.tasks.lines; l++) {
            const cvy_line line = p.line[l];
            f(x + line.x * CVY_UNIT_BYTES, w + line.w * (int)sizeof(float), line.taps);
        }
    }
}

template <typename Shape>
CVY_DEVICE void weigh(const cvy_tile_parameter &p, const cvy_tile_step &step)
{
    cvy_for_tasks(p, step, [&](const cvy_task &task, int weights) CVY_INLINE {
        if constexpr (Shape::ACROSS) {
            float sum[Shape::COLUMNS * UNIT] = {};
            for_lines(p, 1, task.x, weights, [&](int x, int w, int taps) CVY_INLINE {
                slide_across<Shape>(sum, p.tasks, x, w, taps);
            });
            swap_banks(sum, task.out);
            cvy_map(sum, [](float value) { return value + 0.0f; }); /* a copy that ptxas keeps */
            cvy_deposit<UNIT>(sum, task.out, p.out.column_pitch, false);
        } else {
            float sum[Shape::CHANNELS][Shape::COLUMNS] = {};
            for_lines(p, step.planes, task.x, weights, [&](int x, int w, int taps) CVY_INLINE {
                slide_planar<Shape>(sum, x, w, p.tasks.w_channel, taps);
            });
            CVY_UNROLL
            for (int k = 0; k < Shape::CHANNELS; k++)
                cvy_deposit<Shape::COLUMNS>(sum[k], task.out + k * p.out.channel_pitch, 0,
                                            step.adds);
        }
    });
}

template <typename Shape>
CVY_DEVICE void dot(const cvy_tile_parameter &p, const cvy_tile_step &step)
{
    cvy_for_tasks(p, step, [&](const cvy_task &task, int weights) CVY_INLINE {
        float sum[Shape::COLUMNS * UNIT] = {};
        for_lines(p, step.planes, task.x, weights, [&](int x, int w, int taps) CVY_INLINE {
            slide_dotted<Shape>(sum, p.tasks, x, w, taps);
        });
        cvy_map(sum, [](float value) { return value + 0.0f; });
        cvy_deposit<UNIT>(sum, task.out, p.out.column_pitch, step.adds);
    });
}

template <bool WIDE>
__global__ __launch_bounds__(WIDE ? CVY_WIDE_THREADS : CVY_NARROW_WEIGH_THREADS,
                             1) void tile_weigh(CVY_PARAMETER cvy_tile_parameter p)
{
    cvy_run_tiles<CVY_TILE_WEIGH, CVY_FOLD_WEIGHTED>(p, [&](const cvy_tile_step &step) CVY_INLINE {
        const auto run = [&](auto shape) CVY_INLINE {
            if constexpr (WIDE && shape.ACROSS)
                dot<decltype(shape)>(p, step);
            else
                weigh<decltype(shape)>(p, step);
        };
        int core = p.tasks.core;
        if constexpr (WIDE) {
            CVY_WIDE_WEIGH_CORES(CVY_RUN_IF_CHOSEN)
        } else {
            CVY_NARROW_WEIGH_CORES(CVY_RUN_IF_CHOSEN)
        }
    });
}

} // namespace

CVY_KERNEL("tile.weigh", CVY_SM_ANY, tile_weigh<false>);
CVY_KERNEL("tile.weigh.wide", CVY_SM_ANY, tile_weigh<true>);
