/* The two consumer warpgroups: they multiply stages by pieces and write the epilogue buffer. */
#ifndef CVY_GPU_HALO_KERNELS_MULTIPLY_CUH
#define CVY_GPU_HALO_KERNELS_MULTIPLY_CUH

#include "gpu/common/wgmma.cuh"
#include "gpu/halo/kernels/factors.cuh"
#include "gpu/halo/kernels/range.cuh"
#include "gpu/halo/kernels/repair.cuh"

namespace halo
{

constexpr int MOST_SUMS = 128;

/* How far a consumer has come. */
struct progress {
    int item, buffer_parity;
    cvy_ring pixel_ring, weight_ring, verdicts;

    /* Leaves the block's last tile in the epilogue buffer without announcing it. */
    CVY_DEVICE void hand_over(const parameter &p)
    {
        if (!is_last_item(p, item))
            warp_arrive(address_of(control().buffer_full));
        item += gridDim.x;
        buffer_parity ^= 1;
    }
};

template <typename A, int ROWS, int POSITIONS> struct consumer {
    using operand = typename A::operand;
    static constexpr int SUMS = ROWS * POSITIONS / WARPGROUP;
    static constexpr bool WEIGHTS_ARE_M = ROWS == 64;
    /* Positions of one instruction. */
    static constexpr int WIDTH = !WEIGHTS_ARE_M                 ? 64
                                 : POSITIONS <= CVY_HALO_WIDEST ? POSITIONS
                                                                : POSITIONS / 2;
    static_assert(POSITIONS % WIDTH == 0 && SUMS * A::PLANES <= MOST_SUMS,
                  "the sums fit the registers");

    using factors = row_factors<A, WEIGHTS_ARE_M ? 1 : (ROWS + WARP - 1) / WARP>;

    const parameter &p;
    int index, first_row, first_position; /* in the tile */
    progress &at;
    cvy_ring &pixel_ring = at.pixel_ring, &weight_ring = at.weight_ring;
    /* wgmma counts as reading these. Without a first value they would stay live in other shapes. */
    float sum[SUMS] = {}, part[A::SPLIT ? SUMS : 1] = {};

    CVY_DEVICE consumer(const parameter &parameters, int own_index, progress &so_far)
        : p(parameters), index(own_index), first_row(p.side_by_side ? index * ROWS : 0),
          first_position(p.side_by_side ? 0 : index * POSITIONS), at(so_far)
    {
    }

    CVY_DEVICE cvy_matrix await_stage() const
    {
        cvy_barrier_wait(address_of(control().pixels_full[pixel_ring.index]), pixel_ring.parity);
        return cvy_swizzled_matrix(cvy_shared_address(shared) + p.pixels_at +
                                       pixel_ring.index * p.stage_bytes +
                                       first_position * p.slot_bytes,
                                   p.slot_bytes);
    }

    /* Also gives the barrier at which to release the piece. */
    CVY_DEVICE cvy_matrix await_piece(uint32_t &empty)
    {
        const int slot = weight_ring.index;
        cvy_barrier_wait(address_of(control().weights_full[slot]),
                         p.weights_stay ? 0 : weight_ring.parity);
        weight_ring.advance(p.weight_ring);
        empty = address_of(control().weights_empty[slot]);
        return cvy_tiled_matrix(cvy_shared_address(shared) + p.weights_at + slot * p.piece_bytes +
                                first_row * CVY_HALO_STEP_BYTES);
    }

    CVY_DEVICE static void release(uint32_t barrier)
    {
        cvy_barrier_arrive(barrier, (lane() < ARRIVING_LANES) & (barrier != 0));
    }

    CVY_DEVICE void step(float *d, cvy_matrix weights, cvy_matrix pixels, int accumulate) const
    {
        cvy_wgmma_fence();
        CVY_UNROLL
        for (int first = 0; first < POSITIONS; first += WIDTH) {
            const cvy_matrix these = pixels + first * (p.slot_bytes >> 4);
            float *sums = d + first * ROWS / WARPGROUP;
            if constexpr (WEIGHTS_ARE_M)
                cvy_wgmma<operand, WIDTH>(sums, weights, these, accumulate);
            else
                cvy_wgmma<operand, ROWS>(sums, these, weights, accumulate);
        }
        cvy_wgmma_commit();
    }

    /* Steps [first, end) of a stage, where `weights` holds step `first`. */
    CVY_DEVICE void steps(float *d, cvy_matrix weights, cvy_matrix pixels, int first, int end) const
    {
        CVY_NO_UNROLL
        for (int s = first; s < end; s++, weights = next(weights))
            step(d, weights, pixels + p.step_offset[s], 1);
    }

    CVY_DEVICE cvy_matrix next(cvy_matrix weights) const
    {
        return weights + p.tile_rows * (CVY_HALO_STEP_BYTES / 16);
    }

    CVY_DEVICE int stage_exponent() const
    {
        return cvy_uniform(control().stage_exponent[pixel_ring.index]);
    }

    /* Adds the stages from s on, and gives the first that it left: scaled stages must all have the
     * exponent of the first. A piece and its stage are released as soon as a step of the next piece
     * is queued. */
    CVY_DEVICE int add_stages(const item &it, int s, int &exponent)
    {
        uint32_t held_piece = 0, held_stage = 0;
        bool accumulate = s > it.first_stage;
        CVY_NO_UNROLL
        for (; s < it.end_stage; s++) {
            const int count = stage(p, s).steps;
            const cvy_matrix pixels = await_stage();
            if constexpr (A::SCALED) {
                const int next = stage_exponent();
                if (held_stage && next != exponent)
                    break;
                exponent = next;
            }
            CVY_NO_UNROLL
            for (int first = 0, end; first < count; first = end) {
                end = min((int)p.piece_end[first], count);
                uint32_t piece;
                const cvy_matrix weights = await_piece(piece);
                step(sum, weights, pixels + p.step_offset[first], accumulate);
                cvy_wgmma_wait<1>();
                release(held_piece);
                release(held_stage);
                steps(sum, next(weights), pixels, first + 1, end);
                held_piece = piece;
                held_stage = 0;
                accumulate = true;
            }
            held_stage = address_of(control().pixels_empty[pixel_ring.index]);
            pixel_ring.advance(p.pixel_ring);
        }
        cvy_wgmma_wait<0>();
        cvy_pin(sum);
        release(held_piece);
        release(held_stage);
        return s;
    }

    /* Where the exponent changes, the sums follow. It falls only while all of them are zero. */
    CVY_DEVICE void sum_plain(const item &it)
    {
        int s = it.first_stage, exponent = 0;
        do {
            s = add_stages(it, s, exponent);
            if constexpr (A::SCALED) {
                float factor = product_scale(exponent);
                if (s < it.end_stage)
                    factor =
                        power_of_two(-min(max(stage_exponent() - exponent, 0), EXPONENT_BIAS - 1));
                CVY_UNROLL
                for (int i = 0; i < SUMS; i++)
                    sum[i] *= factor;
                cvy_pin(sum);
            }
        } while (A::SCALED && s < it.end_stage);
    }

    /* Tensor cores truncate their running sum. So the small cross terms go first, and each piece
     * starts from zero and ends in an ordinary addition. */
    CVY_DEVICE void split_piece(cvy_matrix pixels, int first, int end)
    {
        constexpr uint32_t TO_LOW_PIXELS = CVY_HALO_STEP_BYTES / 16;
        uint32_t low_piece, high_piece;
        const cvy_matrix low = await_piece(low_piece);
        step(part, low, pixels + p.step_offset[first], 0);
        steps(part, next(low), pixels, first + 1, end);
        const cvy_matrix high = await_piece(high_piece);
        steps(part, high, pixels + TO_LOW_PIXELS, first, end);
        cvy_wgmma_wait<0>();
        cvy_pin(part);
        release(low_piece);
        CVY_UNROLL
        for (int i = 0; i < SUMS; i++)
            part[i] *= 1 / LOW_GAIN;
        cvy_pin(part);
        steps(part, high, pixels, first, end);
        cvy_wgmma_wait<0>();
        cvy_pin(part);
        release(high_piece);
    }

    CVY_DEVICE void sum_split(const item &it)
    {
        CVY_UNROLL
        for (int i = 0; i < SUMS; i++)
            sum[i] = 0;
        CVY_NO_UNROLL
        for (int s = it.first_stage; s < it.end_stage; s++) {
            const int count = stage(p, s).steps;
            const cvy_matrix pixels = await_stage();
            const float scale = product_scale(stage_exponent());
            CVY_NO_UNROLL
            for (int first = 0, end; first < count; first = end) {
                end = min((int)p.piece_end[first], count);
                split_piece(pixels, first, end);
                if (end == count)
                    warp_arrive(address_of(control().pixels_empty[pixel_ring.index]));
                CVY_UNROLL
                for (int i = 0; i < SUMS; i++)
                    sum[i] = fmaf(part[i], scale, sum[i]);
            }
            pixel_ring.advance(p.pixel_ring);
        }
    }

    /* The epilogue buffer is [position][row]. Of each 8 columns of a wgmma's result, a thread holds
     * two neighbours in line m and the same two in line m + 8. */
    CVY_DEVICE void write_buffer(const float *sums, const factors &f) const
    {
        const int pitch = p.tile_rows + CVY_HALO_BUFFER_PADDING;
        const int m = threadIdx.x % WARPGROUP / WARP * 16 + lane() / 4, n = lane() % 4 * 2;
        float *to = shared_at<float>(p.buffer_at) + first_position * pitch + first_row;
        if constexpr (WEIGHTS_ARE_M) {
            const float2 upper = f.of(0, lane() / 4), lower = f.of(8, lane() / 4);
            to += n * pitch + m;
            CVY_UNROLL
            for (int i = 0; i < SUMS; i += 4, to += 8 * pitch) {
                to[0] = apply(sums[i], upper), to[pitch] = apply(sums[i + 1], upper);
                to[8] = apply(sums[i + 2], lower), to[pitch + 8] = apply(sums[i + 3], lower);
            }
        } else {
            to += m * pitch + n;
            CVY_UNROLL
            for (int row = 0; row < ROWS; row += 8) {
                const float2 left = f.of(row, n), right = f.of(row, n + 1);
                CVY_UNROLL
                for (int line = 0; line < POSITIONS / WARP; line++) {
                    const int i = line / 2 * (ROWS / 2) + row / 2 + line % 2 * 2;
                    *(float2 *)(to + (line / 2 * WIDTH + line % 2 * 8) * pitch +
                                row) = {apply(sums[i], left), apply(sums[i + 1], right)};
                }
            }
        }
    }

    /* Adds a range's sums to the totals. */
    CVY_DEVICE void add_range(float *totals, const factors &halves) const
    {
        const int n = lane() % 4 * 2;
        CVY_UNROLL
        for (int i = 0; i < SUMS; i += 4) {
            const int row = WEIGHTS_ARE_M ? 0 : i % (ROWS / 2) * 2;
            const float2 by[2] = {halves.of(row, WEIGHTS_ARE_M ? lane() / 4 : n),
                                  halves.of(row, WEIGHTS_ARE_M ? lane() / 4 + 8 : n + 1)};
            float total[4];
            cvy_load_vector(total, totals + i);
            CVY_UNROLL
            for (int j = 0; j < 4; j++) {
                const float2 &two = by[WEIGHTS_ARE_M ? j / 2 : j % 2];
                total[j] = fmaf(sum[i + j] * two.x, two.y, total[j]);
            }
            cvy_store_vector(totals + i, total);
        }
    }

    /* An input that is not finite shows in every row, so one row of each position tells. */
    CVY_DEVICE bool met_non_finite() const
    {
        float probe = 0;
        CVY_UNROLL
        for (int i = 0; i < SUMS; i++) {
            if (WEIGHTS_ARE_M ? i % 4 < 2 : i % (ROWS / 2) == 0 || i % (ROWS / 2) == 2)
                probe = fmaf(sum[i], 0, probe);
        }
        return isnan(probe);
    }

    CVY_DEVICE void await_buffer() const
    {
        if (p.buffer_overlays_rings)
            cvy_sync_threads(AMONG_CONSUMERS, CONSUMER_THREADS);
        cvy_barrier_wait(address_of(control().buffer_empty), at.buffer_parity);
    }

    /* Takes passes until one needs more than to be buffered, and tells how that one ended. */
    CVY_DEVICE verdict run(float *totals)
    {
        factors f;
        do {
            const item it(p, at.item);
            f.load(p, it, first_row + WEIGHTS_ARE_M * (threadIdx.x % WARPGROUP / WARP * 16));
            if constexpr (A::SPLIT)
                sum_split(it);
            else
                sum_plain(it);
            if constexpr (A::SCALED) {
                const verdict v = await_verdict(at.verdicts);
                if (__builtin_expect(!v.is(verdict::WHOLE), 0)) {
                    if (!v.is(verdict::FAILED))
                        add_range(totals, f.for_range(v.exponent()));
                    if (v.ends_item()) {
                        await_buffer();
                        write_buffer(totals, f.without_unscaling());
                    }
                    return v;
                }
            }
            await_buffer();
            write_buffer(sum, f);
            if (p.repairs && cvy_sync_any(WITHIN_CONSUMER + index, WARPGROUP, met_non_finite()))
                break;
            at.hand_over(p);
        } while (at.item < p.items);
        return verdict::of(verdict::WHOLE, 0);
    }
};

template <typename A>
CVY_DEVICE verdict run_shape(const parameter &p, int index, progress &at, float *totals)
{
#define CVY_HALO_CASE(rows, positions)                                                             \
    if (p.shape == CVY_HALO_SHAPE_ID(rows, positions))                                             \
        return consumer<A, rows, positions>(p, index, at).run(totals);

    CVY_HALO_SMALL_SHAPES(CVY_HALO_CASE)
    if constexpr (!A::SPLIT) {
        CVY_HALO_LARGE_SHAPES(CVY_HALO_CASE)
    }
#undef CVY_HALO_CASE
    __builtin_unreachable();
}

/* What is rare stands outside the shapes, so that there is one copy of its code. */
template <typename A> CVY_DEVICE void multiply(const parameter &p, int index)
{
    alignas(16) float totals[MOST_SUMS / A::PLANES]; /* of ranges, in local memory */
    progress at = {(int)blockIdx.x, 1, {}, {}, {}};
    CVY_NO_UNROLL
    do {
        /* The shuffle keeps every shape's addresses from being hoisted out of this loop. */
        const verdict v = run_shape<A>(p, cvy_uniform(index), at, totals);
        if (at.item >= p.items)
            return;
        if (A::SCALED && v.is(verdict::FAILED)) {
            CVY_NO_UNROLL
            for (int i = 0; i < p.tile_rows * p.tile_positions / CONSUMER_THREADS; i += 4)
                *(float4 *)(totals + i) = {};
        }
        if (!v.ends_item())
            continue;
        if (p.repairs) {
            cvy_sync_threads(WITHIN_CONSUMER + index, WARPGROUP);
            repair<A>(p, item(p, at.item), index);
        }
        at.hand_over(p);
    } while (at.item < p.items);
}

} // namespace halo

#endif
