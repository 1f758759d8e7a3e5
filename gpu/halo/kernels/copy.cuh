/* The two warps that drive TMA: one for weights, and one for channels-last pixels. */
#ifndef CVY_GPU_HALO_KERNELS_COPY_CUH
#define CVY_GPU_HALO_KERNELS_COPY_CUH

#include "gpu/halo/kernels/range.cuh"

namespace halo
{

/* A piece is one box of the packed weights, low parts before high. */
template <typename A>
CVY_DEVICE void copy_pieces(const parameter &p, const item &it, cvy_ring &ring)
{
    const uint32_t target = cvy_shared_address(shared) + p.weights_at;
    for (int s = it.first_stage; s < it.end_stage; s++) {
        const stage st(p, s);
        for (int first = 0; first < st.steps; first = p.piece_end[first]) {
            int channel_step = first;
            const int tap = cvy_take(channel_step, p.inner_taps);
            CVY_UNROLL
            for (int plane = A::PLANES - 1; plane >= 0; plane--) {
                const uint32_t full = address_of(control().weights_full[ring.index]);
                const int before = (it.group * A::PLANES + plane) * p.channel_steps;
                cvy_barrier_wait(address_of(control().weights_empty[ring.index]), ring.parity ^ 1);
                if (cvy_elect()) {
                    cvy_barrier_expect(full, p.piece_bytes);
                    cvy_box_copy(target + ring.index * p.piece_bytes, &p.weights_map,
                                 it.first_row / 8, tap, st.outer_tap,
                                 before + st.first_channel_step + channel_step, full);
                }
                ring.advance(p.weight_ring);
            }
        }
    }
}

template <typename A> CVY_DEVICE void copy_weights(const parameter &p)
{
    cvy_ring ring, verdicts;
    for (int n = blockIdx.x; n < p.items;) {
        copy_pieces<A>(p, item(p, n), ring);
        if (p.weights_stay)
            return;
        if (!A::SCALED || await_verdict(verdicts).ends_item())
            n += gridDim.x;
    }
}

/* With one band, TMA's im2col mode walks the same flat run as the tiles do. It is asked once
 * for each stage and stride phase, not once for each tap. */
template <typename A> CVY_DEVICE void copy_pixels(const parameter &p)
{
    cvy_ring ring;

    for (int n = blockIdx.x; n < p.items; n += gridDim.x) {
        const item it(p, n);
        const position first(p, it, 0);
        cvy_pixel_run run;
        run.image = it.image;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            run.start[CVY_W - a] = first.at[a] * p.axis[a].stride - p.axis[a].pad;

        for (int s = it.first_stage; s < it.end_stage; s++) {
            const stage st(p, s);
            const tap_shift shift(p, st.outer_tap);
            const uint32_t full = address_of(control().pixels_full[ring.index]);
            uint32_t to = cvy_shared_address(shared) + p.pixels_at + ring.index * p.stage_bytes;
            run.channel = it.group * p.in_channels + st.first_channel_step * A::STEP_CHANNELS;
            run.shift[2] = shift.along[CVY_D];
            cvy_barrier_wait(address_of(control().pixels_empty[ring.index]), ring.parity ^ 1);
            if (cvy_elect())
                cvy_barrier_expect(full, p.slots * p.slot_bytes);
            CVY_NO_UNROLL
            for (uint32_t y = 0; y < p.axis[CVY_H].phases.value; y++) {
                CVY_NO_UNROLL
                for (uint32_t x = 0; x < p.axis[CVY_W].phases.value; x++, to += p.phase_bytes) {
                    run.shift[0] = shift.along[CVY_W] + x;
                    run.shift[1] = shift.along[CVY_H] + y;
                    if (cvy_elect())
                        cvy_im2col_copy(to, &p.x_map, p.map_dims, run, full);
                }
            }
            ring.advance(p.pixel_ring);
        }
    }
}

} // namespace halo

#endif
