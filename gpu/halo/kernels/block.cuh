/* What all warps of a halo block share: its memory, its items and the flat run of positions. */
#ifndef CVY_GPU_HALO_KERNELS_BLOCK_CUH
#define CVY_GPU_HALO_KERNELS_BLOCK_CUH

#include <stddef.h>

#include "gpu/common/element.cuh"
#include "gpu/common/hopper.cuh"
#include "gpu/halo/kernels/parameters.h"

namespace halo
{

using parameter = cvy_halo_parameter;

constexpr int WARP = 32, WARPGROUP = 128, WARPS = CVY_HALO_THREADS / WARP;
constexpr int CONSUMER_THREADS = CVY_HALO_CONSUMERS * WARPGROUP;
constexpr int CONSUMER_WARPS = CONSUMER_THREADS / WARP;
enum named_barrier {
    AMONG_ALL = 1,
    AMONG_CONSUMERS,
    AMONG_PRODUCERS,
    AMONG_EPILOGUE_WARPS,
    WITHIN_CONSUMER
};

/* `element` is what tensors hold, and `operand` what the tensor cores multiply. */
template <typename Element, typename Operand, int PARTS = 1> struct arithmetic {
    using element = Element;
    using operand = Operand;
    static constexpr bool SCALED = sizeof(Element) != sizeof(Operand), SPLIT = PARTS == 2;
    static constexpr bool TF32 = sizeof(Operand) == 4;
    static constexpr int PLANES = PARTS;
    static constexpr int STEP_CHANNELS = CVY_HALO_STEP_BYTES / sizeof(Operand);
};

extern __shared__ __align__(1024) char shared[];

template <typename T> CVY_DEVICE T *shared_at(int offset)
{
    return reinterpret_cast<T *>(shared + offset);
}

CVY_DEVICE cvy_halo_control &control()
{
    return *shared_at<cvy_halo_control>(0);
}

CVY_DEVICE uint32_t address_of(const uint64_t &barrier)
{
    return cvy_shared_address(&barrier);
}

CVY_DEVICE int lane()
{
    return threadIdx.x % WARP;
}

/* One lane arrives for its warp. compute-sanitizer's racecheck credits that to the one lane alone,
 * so a build for it lets all arrive. */
#ifdef CVY_RACECHECK
constexpr int ARRIVING_LANES = WARP;
#else
constexpr int ARRIVING_LANES = 1;
#endif

/* One arrival for the whole warp, after all that its lanes did. */
CVY_DEVICE void warp_arrive(uint32_t barrier)
{
    __syncwarp();
    cvy_barrier_arrive(barrier, lane() < ARRIVING_LANES);
}

struct item {
    int split, first_row, group, tile;
    int image, first_position; /* the position counts from the start of that image */
    int first_stage, end_stage;

    CVY_DEVICE item(const parameter &p, int n)
    {
        split = cvy_take(n, p.splits);
        first_row = cvy_take(n, p.row_tiles) * p.tile_rows;
        group = cvy_take(n, p.groups);
        tile = n;
        image = n * p.tile_positions;
        first_position = cvy_take(image, p.image_period);
        first_stage = split * p.stages_per_split;
        end_stage = min(first_stage + p.stages_per_split, p.stages);
    }
};

CVY_DEVICE bool is_last_item(const parameter &p, int n)
{
    return n + (int)gridDim.x >= p.items;
}

/* The positions of a tile that one block of a cluster adds up and stores. It cuts no pair. */
struct split_range {
    int first, end;

    CVY_DEVICE split_range(const parameter &p, const item &it)
        : first(2 * cvy_divide(it.split * (p.tile_positions / 2), p.splits)),
          end(2 * cvy_divide((it.split + 1) * (p.tile_positions / 2), p.splits))
    {
    }
};

struct stage {
    int outer_tap, first_channel_step, steps;

    CVY_DEVICE stage(const parameter &p, int n)
    {
        first_channel_step = cvy_take(n, p.stages_per_tap) * p.stage_channel_steps;
        outer_tap = n;
        steps = min(p.stage_channel_steps, p.channel_steps - first_channel_step) *
                (int)p.inner_taps.value;
    }
};

/* How far an outer tap lies from the first tap, in inputs. */
struct tap_shift {
    int along[CVY_AXES];

    CVY_DEVICE tap_shift(const parameter &p, int outer_tap)
    {
        CVY_UNROLL
        for (int a = CVY_W; a >= CVY_D; a--)
            along[a] = cvy_take(outer_tap, p.axis[a].outer_taps) * p.axis[a].outer_step;
    }
};

/* The i-th position of an item's tile. `image` counts from the item's. */
struct position {
    int image, at[CVY_AXES], band_column;
    bool exists;

    CVY_DEVICE position(const parameter &p, const item &it, int i)
    {
        image = it.first_position + i;
        int n = cvy_take(image, p.image_period);
        band_column = cvy_take(n, p.axis[CVY_W].period);
        at[CVY_H] = cvy_take(n, p.axis[CVY_H].period);
        at[CVY_W] = cvy_take(n, p.bands) * p.band_width + band_column;
        at[CVY_D] = n;
        exists = (image < min(p.images - it.image, p.images_per_tile)) & (n < p.depth);
    }

    /* Whether its sums in that phase go to y. */
    CVY_DEVICE bool has_output(const parameter &p, const int (&phase)[CVY_AXES]) const
    {
        bool stored = exists & (band_column < p.band_width);
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            stored &= (unsigned)(at[a] * (int)p.axis[a].up.value + phase[a] - p.axis[a].crop) <
                      (unsigned)p.axis[a].out;
        return stored;
    }
};

/* Wraps around for a pixel outside the tensor, whose offset is never used. */
CVY_DEVICE int pixel_offset(const cvy_halo_strides &s, int image, const int (&at)[CVY_AXES])
{
    uint32_t offset = (uint32_t)image * (uint32_t)s.image;
    CVY_UNROLL
    for (int a = 0; a < CVY_AXES; a++)
        offset += (uint32_t)at[a] * (uint32_t)s.axis[a];
    return (int)offset;
}

/* Addresses that lie a stride apart. While wgmma runs, a wide multiplication takes as long as three
 * additions, and the compiler would use one for each. */
template <typename T> struct walk {
    T *at;
    int64_t stride_bytes;

    CVY_DEVICE walk(T *first, int64_t stride) : at(first), stride_bytes(stride * sizeof(T)) {}

    CVY_DEVICE T *next()
    {
        T *const now = at;
        asm("add.s64 %0, %0, %1;" : "+l"(at) : "l"(stride_bytes));
        return now;
    }
};

struct row_place {
    int channel, phase[CVY_AXES];

    /* A row past the last has a D phase that does not exist, or a channel that does not. */
    CVY_DEVICE row_place(const cvy_halo_rows &rows, const cvy_divider &up_h,
                         const cvy_divider &up_w, int row)
    {
        channel = cvy_take(row, rows.granule);
        phase[CVY_W] = cvy_take(row, up_w);
        channel += cvy_take(row, rows.granules) * (int)rows.granule.value;
        phase[CVY_H] = cvy_take(row, up_h);
        phase[CVY_D] = row;
    }
};

/* The filter's tap that stands at tap j of an output phase, or -1. */
CVY_DEVICE int filter_tap(const cvy_halo_taps &taps, int j, int phase)
{
    const int64_t reach = taps.origin + j * taps.per_tap + phase * taps.per_phase;
    if (reach < 0 || reach > (taps.kernel - 1) * (int)taps.dilation.value)
        return -1;
    int tap = (int)reach;
    return cvy_take(tap, taps.dilation) == 0 ? tap : -1;
}

template <typename A>
CVY_DEVICE const float *channel_scales(const parameter &p, const item &it, int channel_step)
{
    return p.channel_scale + (it.group * p.channel_steps + channel_step) * A::STEP_CHANNELS;
}

} // namespace halo

#endif
