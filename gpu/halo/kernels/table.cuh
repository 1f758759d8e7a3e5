/* Padding, stride phases, bands, outer taps and layout all end in one table: where each slot comes
 * from in x, and where it goes in a stage. Slots are numbered [H phase][position][W phase], which
 * keeps neighbours in memory together. */
#ifndef CVY_GPU_HALO_KERNELS_TABLE_CUH
#define CVY_GPU_HALO_KERNELS_TABLE_CUH

#include "gpu/common/padding.cuh"
#include "gpu/halo/kernels/block.cuh"

namespace halo
{

/* The threads that stage pixels. */
struct crew {
    int thread, threads;

    CVY_DEVICE void sync() const { cvy_sync_threads(AMONG_PRODUCERS, threads); }
};

/* A slot's first chunk in a stage, in chunks. XOR with a chunk's number gives the others. */
CVY_DEVICE uint32_t target_of(const parameter &p, int phase, int at)
{
    const uint32_t chunk = (phase * p.phase_bytes + at * p.slot_bytes) >> 4;
    return chunk ^ (chunk >> 3 & (p.slot_bytes >> 4) - 1);
}

/* Where x is scaled, the table also keeps each slot's largest magnitude, its peak, cut to the upper
 * half of a word. A single slot has that half of its targets to spare. Pairs fill only half of the
 * table, and have a word for each slot in the rest. This is the 8 bytes that hold an entry's. */
template <bool PAIRS> CVY_DEVICE int peaks_at(const parameter &p, int entry)
{
    return p.table_at + (PAIRS * p.entries + entry) * (int)sizeof(cvy_halo_entry);
}

/* Magnitudes are ordered as their bits are. A branch around this would cost more than it saves. */
CVY_DEVICE void raise_peak(uint32_t address, uint32_t word)
{
    asm volatile("red.shared.max.u32 [%0], %1;" ::"r"(address), "r"(word));
}

/* The least of `least` and the peaks that are not zero, in the entries that this thread filled. */
template <bool PAIRS> CVY_DEVICE float least_peak(const parameter &p, const crew &c, float least)
{
    constexpr int AT_ONCE = 4;
    CVY_NO_UNROLL
    for (int first = 0; first < p.entries; first += AT_ONCE * c.threads) {
        CVY_UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int entry = first + i * c.threads + c.thread;
            const uint2 words =
                entry < p.entries ? *shared_at<uint2>(peaks_at<PAIRS>(p, entry)) : uint2{};
            CVY_UNROLL
            for (int slot = !PAIRS; slot < 2; slot++) {
                const float peak = __uint_as_float((slot ? words.y : words.x) & 0xffff0000);
                least = peak > 0 ? fminf(least, peak) : least;
            }
        }
    }
    return least;
}

/* A pair is two W phases, or without those two positions. */
template <bool PAIRS, bool PEAKS>
CVY_DEVICE void fill_table(const parameter &p, const crew &c, const item &it, int outer_tap)
{
    const tap_shift shift(p, outer_tap);
    CVY_NO_UNROLL
    for (int first = 0; first < p.entries; first += c.threads) {
        const int entry = first + c.thread;
        int n = entry << PAIRS;
        const int phase_w = cvy_take(n, p.axis[CVY_W].phases);
        const int i = cvy_take(n, p.span), phase = n * p.axis[CVY_W].phases.value + phase_w;
        const int strided = p.axis[CVY_W].phases.value > 1;
        uint32_t targets = target_of(p, phase, i);
        if constexpr (PAIRS)
            targets |= target_of(p, phase + strided, i + !strided) << 16;
        const position where(p, it, i);
        int at[CVY_AXES] = {0, n, phase_w};
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            at[a] += where.at[a] * p.axis[a].stride + shift.along[a] - p.axis[a].pad;
        if (p.pad_mode != CONVOY_PAD_ZEROS) {
            CVY_UNROLL
            for (int a = 0; a < CVY_AXES; a++)
                at[a] = cvy_padded_source(at[a], p.axis[a].in, p.pad_mode);
        }
        bool inside = where.exists;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            inside &= (unsigned)at[a] < (unsigned)p.axis[a].in;
        if (entry < p.entries)
            shared_at<cvy_halo_entry>(p.table_at)[entry] = {
                inside ? pixel_offset(p.x_strides, where.image, at) : -1, targets};
        if (PAIRS && PEAKS && entry < p.entries)
            *shared_at<uint2>(peaks_at<PAIRS>(p, entry)) = {};
    }
}

CVY_DEVICE cvy_halo_entry read_entry(uint32_t table, int index)
{
    cvy_halo_entry entry;
    asm volatile("ld.volatile.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(entry.source), "=r"(entry.targets)
                 : "r"(table + index * (uint32_t)sizeof entry));
    return entry;
}

} // namespace halo

#endif
