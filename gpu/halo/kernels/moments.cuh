/* The means and variances of a tile's outputs, taken from the epilogue buffer. A warp takes 16 rows
 * at a time: eight lanes share each four of them, and take the positions in turn. */
#ifndef CVY_GPU_HALO_KERNELS_MOMENTS_CUH
#define CVY_GPU_HALO_KERNELS_MOMENTS_CUH

#include "gpu/common/activation.cuh"
#include "gpu/halo/kernels/block.cuh"

namespace halo
{

constexpr int QUAD = 4, SHARERS = 8, PER_COLUMN = WARP / SHARERS;
static_assert(WARP / SHARERS * QUAD == CVY_HALO_MOMENT_ROWS, "the lanes cover the rows");

template <typename T> CVY_DEVICE T sum_of_sharers(T value)
{
    CVY_UNROLL
    for (int other = 1; other < SHARERS; other *= 2)
        value += __shfl_xor_sync(~0u, value, other);
    return value;
}

/* Which of a lane's positions hold an output in one phase. Bit i stands for position first +
 * SHARERS * i + the lane's rank, and a tile has at most 512. */
CVY_DEVICE uint64_t outputs_among(const parameter &p, const item &it, const row_place &place,
                                  int first, int end)
{
    uint64_t outputs = 0;
    CVY_NO_UNROLL
    for (int column = 0; first + column < end; column += WARP) {
        const int i = first + column + lane() % PER_COLUMN * SHARERS + lane() / PER_COLUMN;
        const uint32_t all =
            __ballot_sync(~0u, (i < end) & position(p, it, i).has_output(p, place.phase));
        const uint32_t own = all >> lane() % SHARERS * PER_COLUMN & (1 << PER_COLUMN) - 1;
        outputs |= (uint64_t)own << column / SHARERS;
    }
    return outputs;
}

/* Four rows' sums about a pivot near their mean, so that nothing cancels. */
struct quad_moments {
    float pivot[QUAD] = {}, sum[QUAD] = {}, squares[QUAD] = {};

    /* The pivot is the mean of up to 32 outputs: one outlier moves it little. */
    CVY_DEVICE void choose_pivot(const float *from, int step, uint64_t outputs)
    {
        constexpr int SAMPLES = 4;
        const float weight = __frcp_rn(max(sum_of_sharers(min(__popcll(outputs), SAMPLES)), 1));
        CVY_UNROLL
        for (int i = 0; i < SAMPLES; i++, outputs &= outputs - 1) {
            float v[QUAD] = {};
            if (outputs)
                cvy_load_vector(v, from + (__ffsll(outputs) - 1) * step);
            CVY_UNROLL
            for (int r = 0; r < QUAD; r++)
                pivot[r] = fmaf(v[r], weight, pivot[r]);
        }
        CVY_UNROLL
        for (float &value : pivot)
            value = sum_of_sharers(value);
    }

    CVY_DEVICE void add(const float *from, int step, uint64_t outputs)
    {
        constexpr int AT_ONCE = 8;
        CVY_NO_UNROLL
        for (; __any_sync(~0u, outputs != 0); outputs >>= AT_ONCE, from += AT_ONCE * step) {
            float v[AT_ONCE][QUAD] = {}; /* or ptxas keeps them live throughout, and spills */
            CVY_UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                if (outputs >> i & 1)
                    cvy_load_vector(v[i], from + i * step);
            }
            CVY_UNROLL
            for (int i = 0; i < AT_ONCE * QUAD; i++) {
                if (outputs >> i / QUAD & 1) {
                    const float deviation = v[i / QUAD][i % QUAD] - pivot[i % QUAD];
                    sum[i % QUAD] += deviation;
                    squares[i % QUAD] = fmaf(deviation, deviation, squares[i % QUAD]);
                }
            }
        }
    }

    /* Each sharer gets the row whose number is its rank, modulo four. */
    CVY_DEVICE cvy_partial_moments join(int count) const
    {
        float centre = 0, first = 0, second = 0;
        CVY_UNROLL
        for (int r = 0; r < QUAD; r++) {
            const float all = sum_of_sharers(sum[r]), all_squares = sum_of_sharers(squares[r]);
            if (lane() % QUAD == r)
                centre = pivot[r], first = all, second = all_squares;
        }
        const float inverse = __frcp_rn(max(count, 1)), shift = first * inverse;
        return {(double)centre + shift, cvy_max_nan(fmaf(-shift, first, second), 0) * inverse,
                count};
    }
};

/* The part of a tile that lies in one image, which counts from the item's. */
CVY_DEVICE void measure_image(const parameter &p, const item &it, int image, int rank, int warps)
{
    const split_range mine(p, it);
    const int start = image * (int)p.image_period.value - it.first_position;
    const int next = start + (int)p.image_period.value;
    const int first = max(start, mine.first), end = min(next, mine.end);
    const int tile = image > 0 ? 0 : (it.first_position + p.tile_positions - 1) / p.tile_positions;
    const int part = tile * (int)p.splits.value + it.split;
    /* An image may meet fewer tiles than it has room for. Its last one marks the rest as empty. */
    const bool is_last = next <= p.tile_positions || it.tile == p.tiles - 1;
    const int pitch = p.tile_rows + CVY_HALO_BUFFER_PADDING;
    const int own_row = lane() / SHARERS * QUAD;

    uint64_t outputs = 0;
    CVY_NO_UNROLL
    for (int row = rank * CVY_HALO_MOMENT_ROWS, known_phase = -1;
         row < min(p.tile_rows, p.rows.count - it.first_row); row += warps * CVY_HALO_MOMENT_ROWS) {
        const row_place place(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up, it.first_row + row);
        int phase = 0;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            phase = phase * (int)p.axis[a].up.value + place.phase[a];
        if (phase != known_phase)
            outputs = outputs_among(p, it, place, first, end);
        known_phase = phase;

        const float *from =
            shared_at<float>(p.buffer_at) + (first + lane() % SHARERS) * pitch + row + own_row;
        quad_moments moments;
        moments.choose_pivot(from, SHARERS * pitch, outputs);
        moments.add(from, SHARERS * pitch, outputs);
        const cvy_partial_moments joined = moments.join(sum_of_sharers(__popcll(outputs)));

        const int channel = place.channel + own_row + lane() % QUAD;
        if (lane() % SHARERS >= QUAD || channel >= p.out_channels)
            continue;
        const int64_t output =
            ((int64_t)(it.image + image) * p.groups.value + it.group) * p.out_channels + channel;
        cvy_partial_moments *to = p.moments + (output * p.phases + phase) * p.moment_parts;
        to[part] = joined;
        CVY_NO_UNROLL
        for (int i = part + p.splits.value; is_last && i < p.moment_parts; i += p.splits.value)
            to[i] = {};
    }
}

/* `warps` warps call this once the buffer holds the tile's outputs. */
CVY_DEVICE void measure_tile(const parameter &p, const item &it, int rank, int warps)
{
    const int touched = cvy_divide(it.first_position + p.tile_positions - 1, p.image_period) + 1;
    CVY_NO_UNROLL
    for (int image = 0; image < min(touched, p.images - it.image); image++)
        measure_image(p, it, image, rank, warps);
}

} // namespace halo

#endif
