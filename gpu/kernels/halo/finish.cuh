/* Deals a parked tile out to the warps that store it. A unit of work is 32 output pixels, each
 * located by one lane, and a run of channels. */
#ifndef CVY_GPU_KERNELS_HALO_FINISH_CUH
#define CVY_GPU_KERNELS_HALO_FINISH_CUH

#include "gpu/kernels/halo/round.cuh"

namespace halo
{

/* The positions of a tile that one block of a cluster adds up and stores. */
struct share {
    int first, end;

    CVY_DEVICE share(const parameter &p, const item &it)
        : first(cvy_divide(it.split * p.tile_positions, p.splits)),
          end(cvy_divide((it.split + 1) * p.tile_positions, p.splits))
    {
    }
};

/* Whether this lane and its neighbour have pixels that make an aligned pair, or both have none. */
CVY_DEVICE bool makes_pair(int offset, bool inside)
{
    const int other = __shfl_xor_sync(~0u, inside ? offset : -1, 1);
    return inside ? other == (offset ^ 1) && (offset ^ lane()) % 2 == 0 : other < 0;
}

template <typename T> CVY_DEVICE unit<T> locate(const parameter &p, int item_number, int n)
{
    /* Nothing is carried from one unit to the next: a register spilled here would come back from
     * the L2 cache, behind all the stores. */
    item_number = cvy_uniform(item_number);
    const item it(p, item_number);
    const share mine(p, it);
    const int run = cvy_take(n, p.runs), first = mine.first + n * (WARP >> p.weave_shift);
    unit<T> u;
    const int weave = lane() & ((1 << p.weave_shift) - 1);
    u.position = first + (lane() >> p.weave_shift);
    u.last_position = mine.end - 1;
    u.row = ((run << p.weave_shift) + weave) << p.run_shift;
    const row_place place(p.rows, p.axis[CVY_H].up, p.axis[CVY_W].up, it.first_row + u.row);
    const int channel =
        cvy_uniform(it.first_row + u.row < p.rows.count ? place.channel : p.out_channels);
    u.channels = max(min(1 << p.run_shift, p.out_channels - channel), 0);

    const position where(p, it, u.position);
    bool inside = where.exists & (u.position < mine.end) & (where.band_column < p.band_width);
    int out[CVY_AXES];
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++) {
        out[a] = where.at[a] * (int)p.axis[a].up.value + place.phase[a] - p.axis[a].crop;
        inside &= (unsigned)out[a] < (unsigned)p.axis[a].out;
    }
    const int64_t k = it.group * p.out_channels + channel;
    u.y = (T *)p.y + it.image * p.y_strides.image + k * p.y_strides.channel;
    u.y_offset = inside ? pixel_offset(p.y_strides, where.image, out) : -1;
    u.residual = (const T *)p.residual + it.image * p.residual_strides.image +
                 k * p.residual_strides.channel;
    u.residual_offset = inside ? pixel_offset(p.residual_strides, where.image, out) : 0;
    u.paired = p.may_pair;
    if (p.may_pair) {
        bool pairs = makes_pair(u.y_offset, inside);
        if (p.residual)
            pairs &= makes_pair(u.residual_offset, inside);
        u.paired = __all_sync(~0u, pairs);
    }
    return u;
}

/* The blocks of a cluster hold splits of one tile's sum. Each adds up its share of the positions,
 * in a fixed order. All threads of the block take part. */
CVY_DEVICE void add_splits(const parameter &p)
{
    const share mine(p, item(p, blockIdx.x));
    const int pitch = (p.tile_rows + CVY_HALO_PARK_PADDING) / 4;
    float4 *park = shared_at<float4>(p.park_at);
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
                v[s] = cvy_load_from_peer(cvy_shared_address(park + i), s);
        }
        CVY_UNROLL
        for (const float4 &part : v)
            total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        park[i] = total;
    }
    cvy_cluster_arrive(); /* the matching wait keeps this block alive while its peers read */
}

CVY_DEVICE void await_sums(const parameter &p, bool last, int parity)
{
    if (p.splits.value > 1)
        add_splits(p);
    if (last)
        cvy_sync_threads(AMONG_ALL, CVY_HALO_THREADS);
    else
        cvy_barrier_wait(address_of(control().park_full), parity);
}

/* Items from n on. Finishers take each tile while the next is multiplied; nothing follows the
 * block's last tile, so all warps take that one. */
template <typename T> CVY_DEVICE void finish_items(const parameter &p, int n, int warp)
{
    cvy_await_previous();
    CVY_NO_UNROLL
    for (int parity = 0; n < p.items; n += gridDim.x, parity ^= 1) {
        const bool last = is_last_item(p, n);
        const int rank = last ? warp ^ CONSUMER_WARPS : warp - CONSUMER_WARPS - p.stagers;
        const int count = last ? (p.rounds + WARPS - 1) / WARPS : p.rounds_per_finisher;
        const int end = min((rank + 1) * count, p.rounds), within = (1 << p.round_shift) - 1;
        bool waits = true;
        int round = rank * count;
        do {
            const unit<T> u = locate<T>(p, n, round >> p.round_shift);
            if (waits)
                await_sums(p, last, parity);
            waits = false;
            CVY_NO_UNROLL
            for (const int stop = min(end, (round | within) + 1); round < stop; round++)
                store_round(p, u, (round & within) * ROUND);
        } while (round < end);
        if (!last)
            warp_arrive(control().park_empty);
    }
    if (p.splits.value > 1)
        cvy_cluster_wait();
}

} // namespace halo

#endif
