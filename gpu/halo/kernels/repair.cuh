/* Recomputes buffered sums that a tensor core may have spoiled. Where an output phase lacks a tap,
 * the packed weights hold zeros, which turn a NaN or an infinity outside the window into NaN. And
 * the largest floats round to an infinite TF32. */
#ifndef CVY_GPU_HALO_KERNELS_REPAIR_CUH
#define CVY_GPU_HALO_KERNELS_REPAIR_CUH

#include "gpu/common/padding.cuh"
#include "gpu/common/prologue.cuh"
#include "gpu/halo/kernels/block.cuh"
#include "gpu/halo/kernels/split.cuh"

namespace halo
{

/* The sums of one position and PATCH_ROWS rows, which always belong to one phase. */
constexpr int PATCH_ROWS = 16;

template <typename A> class patch
{
    using T = typename A::element;
    static constexpr int HALF = A::STEP_CHANNELS / 2, ROW_LANES = PATCH_ROWS / 2;

    const parameter &p;
    const item &it;
    const int row, steps; /* the latter of the item, with those that its last stages lack */
    const position where;
    const row_place place;
    float *const buffered;

    struct step {
        const T *x; /* at its first channel; NULL where the step adds nothing */
        int channel_step, tap;
    };

    CVY_DEVICE step step_at(int n) const
    {
        bool adds = n < steps;
        const int inner_tap = cvy_take(n, p.inner_taps);
        const stage st(p, it.first_stage + (n >> __ffs(p.stage_channel_steps) - 1));
        const int channel_step = st.first_channel_step + (n & p.stage_channel_steps - 1);
        const int tap = st.outer_tap * p.inner_taps.value + inner_tap;
        int at[CVY_AXES], rest = tap;
        CVY_UNROLL
        for (int a = CVY_W; a >= CVY_D; a--) {
            const cvy_halo_taps &taps = p.taps[a];
            const int j = cvy_take(rest, taps.count);
            at[a] = where.at[a] * p.axis[a].stride + j * taps.input_step - taps.pad;
            if (p.pad_mode != CONVOY_PAD_ZEROS)
                at[a] = cvy_padded_source(at[a], p.axis[a].in, p.pad_mode);
            adds &= filter_tap(taps, j, place.phase[a]) >= 0 &&
                    (unsigned)at[a] < (unsigned)p.axis[a].in;
        }
        if (!adds || channel_step >= p.channel_steps)
            return {};
        const int64_t channel = it.group * p.in_channels + channel_step * A::STEP_CHANNELS;
        return {(const T *)p.x + it.image * p.x_strides.image + channel * p.x_strides.channel +
                    pixel_offset(p.x_strides, where.image, at),
                channel_step, tap};
    }

    /* Half a step of one row's weights. Those of f32 tensors still lack the row's scale. */
    CVY_DEVICE void load_weights(float (&w)[HALF], const step &s, int of_row, int half) const
    {
        using operand = typename A::operand;
        const int64_t taps =
            p.taps[CVY_D].count.value * p.taps[CVY_H].count.value * p.taps[CVY_W].count.value;
        const int64_t step_size = (int64_t)p.rows.count * A::STEP_CHANNELS;
        const int64_t plane_size = p.channel_steps * taps * step_size;
        const operand *high = (const operand *)p.weights + it.group * A::PLANES * plane_size +
                              (s.channel_step * taps + s.tap) * step_size +
                              (of_row / 8 * 16 + half * 8 + of_row % 8) * HALF;
        cvy_load_vector(w, high);
        if constexpr (A::SCALED) {
            float low[HALF] = {}, scale[HALF];
            if constexpr (A::SPLIT)
                cvy_load_vector(low, high + plane_size);
            cvy_load_vector(scale, channel_scales<A>(p, it, s.channel_step) + half * HALF);
            CVY_UNROLL
            for (int i = 0; i < HALF; i++)
                w[i] = fmaf(low[i], 1 / LOW_GAIN, w[i]) * power_of_two(-TOP_EXPONENT) * scale[i];
        }
    }

    CVY_DEVICE void add_step(float (&sum)[2], const float (&row_scale)[2], const step &s) const
    {
        const int channels = p.in_channels - s.channel_step * A::STEP_CHANNELS;
        T x[A::STEP_CHANNELS];
        CVY_UNROLL
        for (int i = 0; i < A::STEP_CHANNELS; i++)
            x[i] = i < channels ? s.x[i * (int64_t)p.x_strides.channel] : T{};
        if (!A::TF32 && p.has_prologue) {
            const int first = it.group * p.in_channels + s.channel_step * A::STEP_CHANNELS;
            float v[A::STEP_CHANNELS];
            CVY_UNROLL
            for (int i = 0; i < A::STEP_CHANNELS; i++)
                v[i] = cvy_widen(x[i]);
            cvy_apply_prologue(v, p.prologue, [&](int i) {
                return cvy_factors_of(p.prologue, it.image, first + i, i < channels);
            });
            CVY_UNROLL
            for (int i = 0; i < A::STEP_CHANNELS; i++)
                x[i] = cvy_narrow<T>(v[i]);
        }
        CVY_UNROLL
        for (int i = 0; i < 4; i++) {
            const int r = i / 2, half = i % 2;
            float w[HALF];
            load_weights(w, s, row + r * ROW_LANES + lane() % ROW_LANES, half);
            CVY_UNROLL
            for (int c = 0; c < HALF; c++)
                sum[r] = fmaf(cvy_widen(x[half * HALF + c]), w[c] * row_scale[r], sum[r]);
        }
    }

    /* In y, of the lane's r-th row. */
    CVY_DEVICE int channel(int r) const
    {
        return it.group * p.out_channels +
               min(place.channel + r * ROW_LANES + lane() % ROW_LANES, p.out_channels - 1);
    }

  public:
    CVY_DEVICE patch(const parameter &parameters, const item &of, int tile_position, int tile_row)
        : p(parameters), it(of), row(of.first_row + tile_row),
          steps((of.end_stage - of.first_stage) * p.stage_channel_steps * p.inner_taps.value),
          where(p, of, tile_position), place(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up, row),
          buffered(shared_at<float>(p.buffer_at) +
                   tile_position * (p.tile_rows + CVY_HALO_BUFFER_PADDING) + tile_row)
    {
    }

    /* For one thread. A look at one input spares the rest where x is NaN over a large area. */
    CVY_DEVICE bool is_suspect() const
    {
        if (!where.has_output(p, place.phase) || row >= p.rows.count)
            return false;
        float sums[PATCH_ROWS];
        cvy_load_vector(sums, buffered);
        bool suspect = false;
        CVY_UNROLL
        for (int i = 0; i < PATCH_ROWS; i++)
            suspect |= (A::TF32 ? !isfinite(sums[i]) : isnan(sums[i])) &&
                       place.channel + i < p.out_channels;
        const T *first = nullptr;
        CVY_NO_UNROLL
        for (int n = 0; suspect && !first && n < steps; n++)
            first = step_at(n).x;
        return suspect && !(first && isnan(cvy_widen(*first)));
    }

    /* For a whole warp: a lane has two rows, and every fourth step. */
    CVY_DEVICE void recompute() const
    {
        float sum[2] = {}, row_scale[2];
        CVY_UNROLL
        for (int r = 0; r < 2; r++)
            row_scale[r] = A::SCALED ? p.row_scale[channel(r)] : 1;
        CVY_NO_UNROLL
        for (int n = 0; n < steps; n += WARP / ROW_LANES) {
            const step s = step_at(n + lane() / ROW_LANES);
            if (s.x)
                add_step(sum, row_scale, s);
            uint32_t settled = __ballot_sync(~0u, isnan(sum[0]) && isnan(sum[1]));
            settled |= settled >> 2 * ROW_LANES;
            if ((uint8_t)(settled | settled >> ROW_LANES) == UINT8_MAX)
                break;
        }
        CVY_UNROLL
        for (int r = 0; r < 2; r++) {
            sum[r] += __shfl_xor_sync(~0u, sum[r], ROW_LANES);
            sum[r] += __shfl_xor_sync(~0u, sum[r], 2 * ROW_LANES);
            if (lane() < ROW_LANES)
                buffered[r * ROW_LANES + lane()] =
                    fmaf(sum[r], p.epilogue.scale ? p.epilogue.scale[channel(r)] : 1,
                         p.epilogue.bias && it.split == 0 ? p.epilogue.bias[channel(r)] : 0);
        }
    }
};

/* A consumer warpgroup goes through the sums that it has buffered. Its warps take the patches in
 * turn, since those that need work lie together. */
template <typename A> CVY_DEVICE void repair(const parameter &p, const item &it, int consumer)
{
    constexpr int OWN_WARPS = WARPGROUP / WARP;
    const int rows = p.tile_rows >> p.side_by_side, positions = p.tile_positions >> !p.side_by_side;
    const int first_row = p.side_by_side ? consumer * rows : 0;
    const int first_position = p.side_by_side ? 0 : consumer * positions;
    const int patches = rows / PATCH_ROWS * positions;
    CVY_NO_UNROLL
    for (int first = cvy_uniform(threadIdx.x / WARP % OWN_WARPS); first < patches;
         first += WARPGROUP) {
        const int n = first + lane() * OWN_WARPS;
        const int at = first_position + n % positions, row = first_row + n / positions * PATCH_ROWS;
        uint32_t suspects =
            __ballot_sync(~0u, n < patches && patch<A>(p, it, at, row).is_suspect());
        CVY_NO_UNROLL
        for (; suspects; suspects &= suspects - 1) {
            const int owner = __ffs(suspects) - 1;
            patch<A>(p, it, __shfl_sync(~0u, at, owner), __shfl_sync(~0u, row, owner)).recompute();
        }
    }
}

} // namespace halo

#endif
