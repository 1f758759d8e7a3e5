/* The tile cores that pool. They fold all the rows of a window first, and then slide along the
 * result, so W adds its taps to the cost and does not multiply it. */
#include "gpu/window/kernels/tile.cuh"

namespace
{

/* The fold of one unit over rows. */
template <typename T, cvy_fold FOLD, typename = void> struct folded_unit {
    static constexpr int ELEMENTS = CVY_UNIT_BYTES / sizeof(T);
    float value[ELEMENTS];

    CVY_DEVICE void start(const cvy_stored<T, ELEMENTS> &unit)
    {
        CVY_UNROLL
        for (int e = 0; e < ELEMENTS; e++)
            value[e] = unit[e];
    }

    CVY_DEVICE void add(const cvy_stored<T, ELEMENTS> &unit)
    {
        CVY_UNROLL
        for (int e = 0; e < ELEMENTS; e++)
            value[e] = cvy_combine<FOLD>(value[e], unit[e]);
    }
};

#if __CUDA_ARCH__ >= 800
/* A maximum of 16-bit values is taken two at a time. */
template <typename T> struct folded_unit<T, CVY_FOLD_MAX, std::enable_if_t<sizeof(T) == 2>> {
    cvy_stored<T, 8> value;

    CVY_DEVICE void start(const cvy_stored<T, 8> &unit) { value = unit; }

    CVY_DEVICE void add(const cvy_stored<T, 8> &unit)
    {
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            value.bits.word[i] = cvy_max_pair<T>(value.bits.word[i], unit.bits.word[i]);
    }
};
#endif

template <typename T, cvy_fold FOLD, typename Shape> struct pool_core {
    static constexpr int UNIT = CVY_UNIT_BYTES / sizeof(T);
    static constexpr int COLUMN = Shape::CHANNELS; /* elements from one tap to the next */
    static constexpr int OUTPUTS = Shape::COLUMNS * COLUMN;
    static constexpr int SPAN = (Shape::COLUMNS - 1) * Shape::HOP * COLUMN;
    static constexpr int UNITS = (SPAN + Shape::TAPS * COLUMN + UNIT - 1) / UNIT;

    static CVY_DEVICE cvy_stored<T, UNIT> unit_at(const cvy_tile_parameter &p, int x, int line,
                                                  int u)
    {
        const int pitch = Shape::ACROSS ? p.tasks.x_unit : CVY_UNIT_BYTES;
        cvy_stored<T, UNIT> unit;
        unit.load(&cvy_shared<T>(x + p.line[line].x * CVY_UNIT_BYTES + u * pitch));
        return unit;
    }

    static CVY_DEVICE void pass(float (&sum)[OUTPUTS], const cvy_tile_parameter &p, int x,
                                int first)
    {
        const int taps = p.line[first].taps;
        folded_unit<T, FOLD> window[UNITS];
        CVY_UNROLL
        for (int u = 0; u < UNITS; u++)
            window[u].start(unit_at(p, x, first, u));
        CVY_NO_UNROLL
        for (int line = first + 1; line < first + p.tasks.pass_lines; line++) {
            CVY_UNROLL
            for (int u = 0; u < UNITS; u++)
                window[u].add(unit_at(p, x, line, u));
        }

        float value[UNITS * UNIT];
        CVY_UNROLL
        for (int i = 0; i < UNITS * UNIT; i++)
            value[i] = window[i / UNIT].value[i % UNIT];
        CVY_UNROLL
        for (int t = 0; t < Shape::TAPS; t++) {
            if (!(taps >> t & 1))
                continue;
            CVY_UNROLL
            for (int i = 0; i < OUTPUTS; i++)
                sum[i] = cvy_combine<FOLD>(sum[i], value[i * Shape::HOP + t * COLUMN]);
        }
    }

    static CVY_DEVICE void run(const cvy_tile_parameter &p, const cvy_tile_step &step)
    {
        cvy_for_tasks(p, step, [&](const cvy_task &task, int) CVY_INLINE {
            float sum[OUTPUTS];
            CVY_UNROLL
            for (int i = 0; i < OUTPUTS; i++)
                sum[i] = cvy_neutral<FOLD>();
            CVY_NO_UNROLL
            for (int first = 0; first < p.tasks.lines; first += p.tasks.pass_lines)
                pass(sum, p, task.x, first);
            cvy_deposit<Shape::ACROSS ? COLUMN : OUTPUTS>(sum, task.out, p.out.column_pitch, false);
        });
    }
};

template <typename T, cvy_fold FOLD>
CVY_DEVICE void pool(const cvy_tile_parameter &p, const cvy_tile_step &step)
{
    const auto run = [&](auto shape)
                         CVY_INLINE { pool_core<T, FOLD, decltype(shape)>::run(p, step); };
    int core = p.tasks.core;
    if constexpr (sizeof(T) == 4) {
        CVY_POOL32_CORES(CVY_RUN_IF_CHOSEN)
    } else {
        CVY_POOL16_CORES(CVY_RUN_IF_CHOSEN)
    }
}

template <cvy_fold FOLD>
__global__ __launch_bounds__(FOLD == CVY_FOLD_MAX ? CVY_POOL_THREADS : CVY_WIDE_THREADS,
                             1) void tile_pool(CVY_PARAMETER cvy_tile_parameter p)
{
    cvy_run_tiles<CVY_TILE_POOL, FOLD>(p, [&](const cvy_tile_step &step) CVY_INLINE {
        cvy_with_type(p.dtype,
                      [&](auto element) CVY_INLINE { pool<decltype(element), FOLD>(p, step); });
    });
}

} // namespace

CVY_KERNEL("tile.max", CVY_SM_ANY, tile_pool<CVY_FOLD_MAX>);
CVY_KERNEL("tile.sum", CVY_SM_ANY, tile_pool<CVY_FOLD_SUM>);
