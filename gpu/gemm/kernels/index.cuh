/* From the GEMM's indices (pixel, k and n) to offsets and bounds. */
#ifndef CVY_GPU_GEMM_KERNELS_INDEX_CUH
#define CVY_GPU_GEMM_KERNELS_INDEX_CUH

#include "gpu/common/epilogue.cuh"
#include "gpu/gemm/product.h"

namespace gemm
{

/* The four kinds of arithmetic. A split value is the sum of a high and a low TF32 part. */
template <typename T, int PART_COUNT = 1> struct arithmetic {
    using element = T;
    static constexpr int PARTS = PART_COUNT, CHUNK = CVY_CHUNK_BYTES / sizeof(T);
    static constexpr bool WIDE = sizeof(T) == 4, SPLIT = PARTS == 2;
    static constexpr int EIGHT_N_BYTES = 8 * CVY_CHUNK_BYTES * PARTS; /* in one chunk */
};
using f16 = arithmetic<cvy_f16>;
using bf16 = arithmetic<cvy_bf16>;
using tf32 = arithmetic<float>;
using split = arithmetic<float, 2>;

/* Always finite. NaN and infinities go to the low part, which meets only the other operand's high
 * part: its low part may be zero or have the other sign. */
CVY_DEVICE uint32_t high_part(uint32_t whole)
{
    float finite = __uint_as_float(whole);
#if __CUDA_ARCH__ >= 860
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(finite) : "f"(CVY_LARGEST_TF32));
#else
    finite = fminf(fmaxf(finite, -CVY_LARGEST_TF32), CVY_LARGEST_TF32);
#endif
    return cvy_round_to_tf32(__float_as_uint(finite));
}

CVY_DEVICE uint32_t low_part(uint32_t whole, uint32_t high)
{
    return __float_as_uint(__uint_as_float(whole) - __uint_as_float(high));
}

/* Packed weights hold -0 where there is no weight, as at a tap that a phase lacks, and only there.
 */
template <typename T> constexpr uint32_t NO_TAP = 1u << (8 * sizeof(T) - 1);

CVY_DEVICE int lane()
{
    return threadIdx.x % 32;
}

/* Within its warpgroup. */
CVY_DEVICE int member()
{
    return threadIdx.x % CVY_WARPGROUP_THREADS;
}

/* The shuffle tells the compiler that all lanes agree. */
CVY_DEVICE int warpgroup()
{
    return __shfl_sync(~0u, threadIdx.x / CVY_WARPGROUP_THREADS, 0);
}

CVY_DEVICE int warpgroups()
{
    return blockDim.x / CVY_WARPGROUP_THREADS;
}

/* Of a stage. */
constexpr int THREAD_BYTES = CVY_TILE_PIXELS * CVY_CHUNK_BYTES / CVY_WARPGROUP_THREADS;

CVY_DEVICE int dealt(const cvy_stage_layout &s, const cvy_deal &d)
{
    return (member() >> s.piece_shift) * d.high + (member() & d.mask) * d.low;
}

/* The part that a pixel or an index has in an element's offset and bounds. */
struct place {
    int offset;
    uint32_t word;
};

struct position {
    int at[CVY_AXES], image;
    bool present;

    CVY_DEVICE position(const cvy_product &p, int number) : present(number < p.pixels)
    {
        at[CVY_W] = cvy_take(number, p.grid[CVY_W]);
        at[CVY_H] = at[CVY_D] = 0;
        if (!p.one_row) {
            at[CVY_H] = cvy_take(number, p.grid[CVY_H]);
            at[CVY_D] = cvy_take(number, p.grid[CVY_D]);
        }
        image = number;
    }

    CVY_DEVICE int offset(const cvy_offsets &o, int group) const
    {
        uint32_t sum = o.origin + group * o.group + (uint32_t)image * o.image;
        CVY_UNROLL
        for (int a = 0; a < CVY_AXES; a++)
            sum += at[a] * o.pixel[a];
        return (int)sum;
    }

    CVY_DEVICE uint32_t word(const cvy_side &side) const
    {
        uint32_t sum = CVY_PRESENT;
        if (side.guards != 2 * CVY_PRESENT) {
            CVY_UNROLL
            for (int a = 0; a < CVY_AXES; a++) {
                const cvy_bound &b = side.bound[a];
                const int first = b.start + at[a] * b.step;
                sum += (b.reach - min(max(-first, 0), b.reach)) * b.low;
                sum += (b.reach - 1 + min(max(b.size - first, 0), b.reach)) * b.high;
            }
        }
        return present ? sum : 0;
    }
};

/* Less the origin and the group's offset. */
CVY_DEVICE int offset_of_pixel(const cvy_product &p, const cvy_offsets &o, int number)
{
    if (!o.flat)
        return position(p, number).offset(o, 0) - o.origin;
    const uint32_t within = cvy_take(number, o.run);
    return (int)((uint32_t)number * o.across + within * o.along);
}

/* A value of k or n. */
struct digits {
    int digit[CVY_DIGITS];
    bool present;

    CVY_DEVICE digits(const cvy_side &side, int number) : present(number < side.count)
    {
        CVY_UNROLL
        for (int i = 0; i < CVY_DIGITS - 1; i++)
            digit[i] = cvy_take(number, side.radix[i]);
        digit[CVY_DIGITS - 1] = number;
    }

    template <typename T> CVY_DEVICE T dot(const T (&weight)[CVY_DIGITS]) const
    {
        uint32_t sum = 0;
        CVY_UNROLL
        for (int i = 0; i < CVY_DIGITS; i++)
            sum += (uint32_t)digit[i] * weight[i];
        return (T)sum;
    }

    CVY_DEVICE int channel(const cvy_side &side) const
    {
        return side.channel_digit == 0 ? digit[0] : digit[CVY_DIGITS - 1];
    }

    /* The tap or the phase. */
    CVY_DEVICE int along(const cvy_side &side, int axis) const
    {
        return side.channel_digit == 0 ? digit[CVY_W - axis + 1] : digit[CVY_W - axis];
    }
};

/* Zero where the element exists. */
CVY_DEVICE uint32_t missing(uint32_t pixel_word, uint32_t other_word, const cvy_side &side)
{
    return ~(pixel_word + other_word) & side.guards;
}

/* Indices from `end` on are absent. */
CVY_DEVICE place place_of_index(const cvy_side &side, const cvy_offsets &o, int number, int end)
{
    place own = {(int)((uint32_t)number * o.digit[0]), CVY_PRESENT};
    if (!side.one_digit) {
        const digits index(side, number);
        own = {index.dot(o.digit), CVY_PRESENT + index.dot(side.word)};
    }
    return {own.offset, number < end ? own.word : 0};
}

/* What a block works on. */
struct block_tile {
    int rank, first_n, group, peer;

    CVY_DEVICE block_tile(const cvy_product_run &run, int tile_n) : peer(blockIdx.x)
    {
        rank = cvy_take(peer, run.cluster);
        first_n = cvy_take(peer, run.n_tiles) * tile_n;
        group = cvy_take(peer, run.groups);
    }

    template <typename Math>
    CVY_DEVICE const char *weights(const cvy_product_run &run, int chunk) const
    {
        const int eights = ((group * run.product.chunks + chunk) * run.product.width + first_n) / 8;
        return (const char *)run.packed + (int64_t)eights * Math::EIGHT_N_BYTES;
    }

    CVY_DEVICE const float *k_scales(const cvy_product_run &run, int chunk) const
    {
        return run.k_scales->scale + (group * run.product.chunks + chunk) * split::CHUNK;
    }
};

} // namespace gemm

#endif
