/* The producer warps, which bring a and b into a stage. Layout, views, padding and type end here.
 * An f32 becomes two or three bf16 parts, which have its range: nothing is scaled. */
#ifndef CVY_GPU_GRADIENT_KERNELS_STAGE_CUH
#define CVY_GPU_GRADIENT_KERNELS_STAGE_CUH

#include "gpu/gradient/kernels/items.cuh"

namespace gradient
{

template <int BYTES> CVY_DEVICE void load(uint32_t *to, const void *from)
{
    if constexpr (BYTES == 2)
        asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(to[0]) : "l"(from));
    else if constexpr (BYTES == 4)
        asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(to[0]) : "l"(from));
    else
        asm volatile("ld.global.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
}

template <int WORDS> CVY_DEVICE void store(uint32_t to, const uint32_t *v)
{
    if constexpr (WORDS == 2)
        asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(v[0]), "r"(v[1]) : "memory");
    else
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v[0]), "r"(v[1]),
                     "r"(v[2]), "r"(v[3])
                     : "memory");
}

/* Loads one unit of an operand: a run of UNIT items, by UNIT slots from `first` on. T is the
 * tensors' type. */
template <typename T, int PARTS> struct unit_loader {
    const cvy_dw_operand &of;
    const slot *slots; /* from `first` on */
    uint32_t stage, part_bytes;
    int first;
    float &largest;
    bool third_part; /* follows two, for the bias gradient's sake */

    /* Where slot first + i of a row lies. A swizzle moves it only within the row. */
    CVY_DEVICE uint32_t place(uint32_t row, int i) const
    {
        return (16 * row ^ (2 * (first + i) & (row_bytes(of) - 1))) +
               (stage + ((first + i) >> of.width_bits) * of.block_bytes);
    }

    /* COUNT neighbouring slots, from a word each. `halves` picks the 16-bit values of two words. */
    template <int COUNT>
    CVY_DEVICE void put(uint32_t to, const uint32_t *v, uint32_t halves = 0x5410) const
    {
        uint32_t words[COUNT / 2];
        if constexpr (PARTS == 1) {
            CVY_UNROLL
            for (int i = 0; i < COUNT / 2; i++)
                words[i] = __byte_perm(v[2 * i], v[2 * i + 1], halves);
            store<COUNT / 2>(to, words);
        } else {
            float rest[COUNT];
            CVY_UNROLL
            for (int i = 0; i < COUNT; i++) {
                rest[i] = __uint_as_float(v[i]);
                if constexpr (PARTS == 2)
                    largest = fmaxf(largest, fabsf(rest[i]));
            }
            CVY_UNROLL
            for (int part = 0; part < 3; part++) {
                if (part == PARTS && !third_part)
                    break;
                CVY_UNROLL
                for (int i = 0; i < COUNT / 2; i++) {
                    words[i] = cvy_narrow_pair<cvy_bf16>(rest[2 * i], rest[2 * i + 1]);
                    const float2 kept = cvy_widen_pair<cvy_bf16>(words[i]);
                    rest[2 * i] -= kept.x;
                    rest[2 * i + 1] -= kept.y;
                }
                store<COUNT / 2>(to + part * part_bytes, words);
            }
        }
    }

    /* BYTES of each of `count` neighbouring channels. A whole unit needs no tests. */
    template <int BYTES, bool WHOLE>
    CVY_DEVICE void by_channels(uint32_t rows, uint32_t offset, int count) const
    {
        constexpr bool PAIRS = BYTES > sizeof(T);
        constexpr int CHAINS = 4; /* of additions, which are quicker than a product for each load */
        uint32_t v[UNIT] = {};
        if (offset != NOWHERE) {
            const size_t stride = of.channel_stride;
            const T *from[CHAINS] = {(const T *)of.data + (offset + slots[0].offset)};
            CVY_UNROLL
            for (int i = 0; i < UNIT; i++) {
                if (!WHOLE && i % 8 == 0 && i >= count)
                    break;
                const T *&at = from[i % CHAINS];
                if (i > 0)
                    at = i < CHAINS ? from[i - 1] + stride : at + CHAINS * stride;
                asm volatile("" : "+l"(at));
                if (WHOLE || i < count)
                    load<BYTES>(&v[i], at);
            }
        }
        CVY_UNROLL
        for (int turn = 0; turn <= PAIRS; turn++) {
            const uint32_t row = turn ? rows >> 16 : rows & 0xffff;
            const uint32_t halves = PAIRS && turn != swaps_pair(threadIdx.x) ? 0x7632 : 0x5410;
            if (row == NO_ROW)
                continue;
            CVY_UNROLL
            for (int i = 0; i < UNIT; i += 8)
                if (WHOLE || i < count)
                    put<8>(place(row, i), v + i, halves);
        }
    }

    template <int BYTES>
    CVY_DEVICE void by_channels(uint32_t rows, uint32_t offset, int count) const
    {
        if (count >= UNIT)
            by_channels<BYTES, true>(rows, offset, count);
        else if (count > 0)
            by_channels<BYTES, false>(rows, offset, count);
    }

    /* Each lane knows one pixel, and takes its turn at loading several. */
    CVY_DEVICE void by_vectors(uint32_t row, uint32_t offset) const
    {
        constexpr int EACH = 16 / sizeof(T), ACROSS = UNIT / EACH;
        const int lane = threadIdx.x % 32, own = lane % ACROSS * EACH;
        /* f32 rows that are stored together differ in bits 0 and 2, for the banks' sake. */
        const auto pixel = [lane](int i) {
            return ACROSS == 4 ? 8 * i + lane / 4
                               : i / 4 * 16 + lane / 16 * 8 + (i % 4 ^ (lane & 8 ? 5 : 0));
        };
        const slot s = slots[own];
        uint32_t v[ACROSS][4] = {}, rows[ACROSS];
        CVY_UNROLL
        for (int i = 0; i < ACROSS; i++) {
            const uint32_t at = __shfl_sync(~0u, offset, pixel(i));
            if (at != NOWHERE && s.tap)
                load<16>(v[i], (const T *)of.data + (at + s.offset));
        }
        CVY_UNROLL
        for (int i = 0; i < ACROSS; i++)
            rows[i] = __shfl_sync(~0u, row, pixel(i));
        CVY_UNROLL
        for (int i = 0; i < ACROSS; i++) {
            if (rows[i] == NO_ROW || !s.tap)
                continue;
            if constexpr (PARTS == 1)
                store<4>(place(rows[i], own), v[i]);
            else
                put<4>(place(rows[i], own), v[i]);
        }
    }

    /* `taps` has a bit for each folded tap of this lane's pixel that lies within the tensor. */
    CVY_DEVICE void by_table(uint32_t row, uint32_t offset, uint32_t taps) const
    {
        const int lane = threadIdx.x % 32, count = of.slots - first;
        const auto pixel = [&](int i) { return of.channels_last ? 8 * i + lane / 4 : lane; };
        const auto own = [&](int i) { return 8 * (of.channels_last ? lane % 4 : i); };
        uint32_t v[UNIT] = {}, rows[4];
        CVY_UNROLL
        for (int i = 0; i < 4; i++) {
            const uint32_t at = __shfl_sync(~0u, offset, pixel(i));
            const uint32_t within = __shfl_sync(~0u, taps, pixel(i));
            rows[i] = __shfl_sync(~0u, row, pixel(i));
            if (own(i) >= count)
                continue;
            uint4 two[4];
            CVY_UNROLL
            for (int j = 0; j < 4; j++)
                two[j] = *(const uint4 *)&slots[own(i) + 2 * j];
            CVY_UNROLL
            for (int j = 0; j < 4; j++) {
                if (two[j].y & within)
                    load<sizeof(T)>(&v[8 * i + 2 * j], (const T *)of.data + (at + two[j].x));
                if (two[j].w & within)
                    load<sizeof(T)>(&v[8 * i + 2 * j + 1], (const T *)of.data + (at + two[j].z));
            }
        }
        CVY_UNROLL
        for (int i = 0; i < 4; i++)
            if (rows[i] != NO_ROW && own(i) < count)
                put<8>(place(rows[i], own(i)), v + 8 * i);
    }
};

/* One of WARPS producer warps. They take units in turn, from stage to stage too. */
template <typename T, int PARTS, int WARPS> struct producer {
    const cvy_dw_product_run &p;
    const block &b;
    int unit; /* this warp's next, counted from the start of an operand */

    CVY_DEVICE producer(const cvy_dw_product_run &run, const block &place, int warp)
        : p(run), b(place), unit(warp)
    {
    }

    CVY_DEVICE static int warp() { return threadIdx.x / 32 - CONSUMER_WARPS; }

    /* Before the stream's previous kernel has ended. `sync` is a barrier of the producers. */
    template <typename Sync> CVY_DEVICE void prepare(Sync sync)
    {
        CVY_NO_UNROLL
        for (int o = 0; o < CVY_DW_OPERANDS; o++)
            list_items(p, o, 32 * unit + threadIdx.x % 32, 32 * WARPS);
        sync();
    }

    template <int OPERAND> CVY_DEVICE void fill_operand(int stage, int box)
    {
        const cvy_dw_operand &of = p.operand[OPERAND];
        control &c = shared_control();
        const int units = of.runs * of.channel_units.value;
        if (unit < units) {
            const bounds in =
                bounds::kept(warp(), (box - b.first_box) % BOXES_AHEAD * CVY_DW_OPERANDS + OPERAND);
            const int channels = min(of.slots, of.channels - b.first_channel[OPERAND]);
            const bool folded = OPERAND == B && of.fold.value > 1;
            float largest = 0;
            CVY_NO_UNROLL
            for (; unit < units; unit += WARPS) {
                int run = unit;
                const int first = cvy_take(run, of.channel_units) * UNIT;
                const item own = items_of(of)[run * UNIT + threadIdx.x % 32];
                const unit_loader<T, PARTS> loader = {of,
                                                      c.slots[OPERAND] + first,
                                                      b.stages + stage * p.stage_bytes,
                                                      p.part_bytes,
                                                      first,
                                                      largest,
                                                      OPERAND == A && b.sums_bias};
                uint32_t offset = in.hold(own.at) ? in.offset + own.offset : NOWHERE;
                if (OPERAND == B && of.pad_mode != CONVOY_PAD_ZEROS && offset == NOWHERE)
                    offset = mapped_offset(p, box, own.at);
                if (PARTS == 1 && of.loader == CVY_DW_BY_PAIRS)
                    loader.template by_channels<4>(own.rows, offset, channels - first);
                else if (of.loader == CVY_DW_BY_PIXELS)
                    loader.template by_channels<sizeof(T)>(own.rows, offset, channels - first);
                else if (of.loader == CVY_DW_BY_VECTORS)
                    loader.by_vectors(own.rows, offset);
                else
                    loader.by_table(own.rows, folded ? in.offset + own.offset : offset,
                                    folded ? in.taps_within(own.at) : offset != NOWHERE);
            }
            if (PARTS == 2 && largest >= LARGE)
                c.large[stage][OPERAND] = box;
        }
        unit -= units;
    }

    CVY_DEVICE void fill(int stage, int box)
    {
        const int lane = threadIdx.x % 32;
        if ((box - b.first_box) % BOXES_AHEAD == 0) {
            __syncwarp();
            if (lane < BOXES_AHEAD * CVY_DW_OPERANDS)
                bounds::of_box(p, lane % CVY_DW_OPERANDS, box + lane / CVY_DW_OPERANDS)
                    .keep(warp(), lane);
            __syncwarp();
        }
        fill_operand<A>(stage, box);
        fill_operand<B>(stage, box);
    }
};

} // namespace gradient

#endif
