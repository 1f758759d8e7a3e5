/* Divides the tile in the epilogue buffer among the warps that store it. A unit of work is 32
 * output pixels or pairs of them, each located by one lane, and a run of channels. */
#ifndef CVY_GPU_HALO_KERNELS_EPILOGUE_CUH
#define CVY_GPU_HALO_KERNELS_EPILOGUE_CUH

#include "gpu/halo/kernels/moments.cuh"
#include "gpu/halo/kernels/round.cuh"

namespace halo
{

/* A lane's place in the n-th column of units, which differ only in their rows. */
struct lane_output {
    int position, phase, image;
    int out[CVY_AXES]; /* in the first phase of a unit */
    bool exists;

    CVY_DEVICE lane_output(const parameter &p, const item &it, const split_range &mine, int n)
    {
        const int output = (n * WARP + lane()) << (p.storer == CVY_HALO_BY_PAIR);
        phase = output & ((1 << p.phase_shift) - 1);
        position = mine.first + (output >> p.phase_shift);
        const halo::position where(p, it, position);
        exists = where.exists & (position < mine.end) & (where.band_column < p.band_width);
        image = where.image;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            out[a] = where.at[a] * (int)p.axis[a].up.value - p.axis[a].crop;
        out[CVY_W] += phase;
    }
};

template <typename T>
CVY_DEVICE unit<T> locate(const parameter &p, const item &it, const split_range &mine,
                          const lane_output &s, int run)
{
    const int first_row = run << p.phase_shift << p.run_shift, row = it.first_row + first_row;
    int channel = row, out[CVY_AXES] = {s.out[CVY_D], s.out[CVY_H], s.out[CVY_W]};
    if (p.rows.count > (int)p.rows.granule.value) {
        const row_place place(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up, row);
        channel = row < p.rows.count ? place.channel : p.out_channels;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            out[a] += place.phase[a];
    }
    bool inside = s.exists;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++)
        inside &= (unsigned)out[a] < (unsigned)p.axis[a].out;

    const int64_t k = it.group * p.out_channels + channel;
    unit<T> u = {};
    u.first_channel = (int)k;
    u.channels = max(min(1 << p.run_shift, p.out_channels - channel), 0);
    u.position = s.position;
    u.last_position = mine.end - 1 - (p.storer == CVY_HALO_BY_PAIR && p.phase_shift == 0);
    u.row = first_row + (s.phase << p.run_shift);
    u.y = (T *)p.y + it.image * p.y_strides.image + k * p.y_strides.channel;
    u.y_offset = inside ? pixel_offset(p.y_strides, s.image, out) : -1;
    if (p.epilogue.residual) {
        u.residual = (const T *)p.epilogue.residual + it.image * p.residual_strides.image +
                     k * p.residual_strides.channel;
        u.residual_offset = inside ? pixel_offset(p.residual_strides, s.image, out) : 0;
    }
    return u;
}

/* The blocks of a cluster hold splits of one tile's sum. Each adds up its share of the positions,
 * in a fixed order. All threads of the block take part. */
CVY_DEVICE void add_splits(const parameter &p)
{
    const split_range mine(p, item(p, blockIdx.x));
    const int pitch = (p.tile_rows + CVY_HALO_BUFFER_PADDING) / 4;
    float4 *buffer = shared_at<float4>(p.buffer_at);
    cvy_cluster_arrive();
    cvy_cluster_wait();
    CVY_NO_UNROLL
    for (int first = mine.first * pitch; first < mine.end * pitch; first += CVY_HALO_THREADS) {
        const int i = first + threadIdx.x;
        if (i >= mine.end * pitch)
            continue;
        float4 v[CVY_HALO_MAX_SPLITS] = {}, total = {};
        CVY_UNROLL
        for (int s = 0; s < CVY_HALO_MAX_SPLITS; s++) {
            if (s < (int)p.splits.value)
                v[s] = cvy_load_from_peer(cvy_shared_address(buffer + i), s);
        }
        CVY_UNROLL
        for (const float4 &part : v)
            total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        buffer[i] = total;
    }
    cvy_cluster_arrive(); /* the matching wait keeps this block alive while its peers read */
}

CVY_DEVICE void await_sums(const parameter &p, bool last, int parity)
{
    if (p.splits.value > 1)
        add_splits(p);
    if (last)
        cvy_sync_block(AMONG_ALL, CVY_HALO_THREADS);
    else
        cvy_barrier_wait(address_of(control().buffer_full), parity);
}

/* Items from n on. Epilogue warps take each tile while the next is multiplied; nothing follows the
 * block's last tile, so all warps take that one. */
template <typename T> CVY_DEVICE void store_items(const parameter &p, int n, int warp)
{
    cvy_await_previous();
    CVY_NO_UNROLL
    for (int parity = 0; n < p.items; n += gridDim.x, parity ^= 1) {
        const bool last = is_last_item(p, n);
        const int rank = last ? warp ^ CONSUMER_WARPS : warp - CONSUMER_WARPS - p.producers;
        const bool in_turn = !last && p.columns_in_turn;
        const int count = last ? (p.rounds + WARPS - 1) / WARPS : p.rounds_per_warp;
        int round = in_turn ? 0 : rank * count;
        const int end = min(round + count, p.rounds);
        int column = round >> p.round_shift, run = cvy_take(column, p.runs);
        column = in_turn ? rank : column;
        const item it(p, n);
        const split_range mine(p, it);
        bool waits = true;
        do {
            const lane_output s(p, it, mine, column);
            do {
                const unit<T> u = locate<T>(p, it, mine, s, run);
                if (waits)
                    await_sums(p, last, parity);
                waits = false;
                const int first = round & ((1 << p.round_shift) - 1);
                const int rounds = min(end - round, (1 << p.round_shift) - first);
                store_rounds(p, u, first, first + rounds);
                round += rounds;
            } while (++run < (int)p.runs.value && round < end);
            run = 0;
            column += in_turn ? p.epilogue_warps : 1;
        } while (round < end);
        if (p.moments) {
            const int warps = last ? WARPS : p.epilogue_warps;
            if (p.writes_back)
                cvy_sync_threads(last ? AMONG_ALL : AMONG_EPILOGUE_WARPS, warps * WARP);
            measure_tile(p, it, rank, warps);
        }
        if (!last)
            warp_arrive(address_of(control().buffer_empty));
    }
    if (p.splits.value > 1)
        cvy_cluster_wait();
}

} // namespace halo

#endif
