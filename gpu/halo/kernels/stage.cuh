/* The warps that stage pixels: their loop over items, passes and stages. */
#ifndef CVY_GPU_HALO_KERNELS_STAGE_CUH
#define CVY_GPU_HALO_KERNELS_STAGE_CUH

#include "gpu/halo/kernels/loader.cuh"

namespace halo
{

/* The largest of all producers' magnitudes. Successive calls take turns with two buffers. */
CVY_DEVICE float largest_of_crew(const parameter &p, const crew &c, float own, int turn)
{
    uint32_t *of_warps = control().largest[turn];
    const uint32_t largest = __reduce_max_sync(~0u, __float_as_uint(own));
    if (lane() == 0)
        of_warps[c.thread / WARP] = largest;
    c.sync();
    return __uint_as_float(__reduce_max_sync(~0u, of_warps[min(lane(), p.producers - 1)]));
}

/* Gives the least peak of this thread's slots. */
template <typename A, cvy_halo_loader LOADER, bool PROLOGUE>
CVY_DEVICE float stage_pass(loader<A, LOADER, PROLOGUE> &l, const crew &c, const item &it,
                            tile_scale &scale, int &turn)
{
    const parameter &p = l.p;
    float least = INFINITY;
    for (int s = it.first_stage; s < it.end_stage; s++) {
        const stage st(p, s);
        if (s == it.first_stage || st.first_channel_step == 0) {
            if constexpr (!A::SCALED) /* else largest_of_crew() has had a barrier */
                c.sync();
            fill_table<LOADER == CVY_HALO_PAIRS, A::SCALED>(p, c, it, st.outer_tap);
            c.sync();
            cvy_await_previous();
        }
        float largest;
        do {
            largest = l.load_stage(it, st, scale);
        } while (A::SCALED && !scale.holds(largest_of_crew(p, c, largest, turn ^= 1)));
        if (A::SCALED && c.thread == 0)
            control().stage_exponent[l.ring.index] = scale.stage_exponent();
        l.publish();
        if (A::SCALED && (s + 1 == it.end_stage ||
                          st.first_channel_step + p.stage_channel_steps >= p.channel_steps))
            least = least_peak<LOADER == CVY_HALO_PAIRS>(p, c, least);
    }
    return least;
}

template <typename A, cvy_halo_loader LOADER, bool PROLOGUE>
CVY_DEVICE void stage_items(const parameter &p)
{
    const crew c = {(int)threadIdx.x - CONSUMER_THREADS, p.producers * WARP};
    loader<A, LOADER, PROLOGUE> l(p, c);
    tile_scale scale;
    cvy_ring verdicts;
    int turn = 0;

    for (int n = blockIdx.x; n < p.items;) {
        const float least = stage_pass(l, c, item(p, n), scale, turn);
        if constexpr (A::SCALED) {
            const verdict v =
                scale.conclude(cvy_sync_any(AMONG_PRODUCERS, c.threads, scale.starves(least)));
            publish_verdict(verdicts, v, c.thread == 0);
            if (!v.ends_item())
                continue;
            scale.start_tile(p.invariant);
        }
        n += gridDim.x;
    }
}

template <typename A, bool PROLOGUE> CVY_DEVICE void stage_by_loader(const parameter &p)
{
    if (p.loader == CVY_HALO_PAIRS)
        stage_items<A, CVY_HALO_PAIRS, PROLOGUE>(p);
    else if (p.loader == CVY_HALO_VECTORS)
        stage_items<A, CVY_HALO_VECTORS, PROLOGUE>(p);
    else
        stage_items<A, CVY_HALO_ELEMENTS, PROLOGUE>(p);
}

template <typename A> CVY_DEVICE void stage_pixels(const parameter &p)
{
    if constexpr (!A::TF32) {
        if (__builtin_expect(p.has_prologue, 0))
            return stage_by_loader<A, true>(p);
    }
    stage_by_loader<A, false>(p);
}

} // namespace halo

#endif
