/* One thread's share of a stage: from x, through a change of type, to shared memory. */
#ifndef CVY_GPU_HALO_KERNELS_LOADER_CUH
#define CVY_GPU_HALO_KERNELS_LOADER_CUH

#include "gpu/common/access.cuh"
#include "gpu/common/prologue.cuh"
#include "gpu/halo/kernels/range.cuh"
#include "gpu/halo/kernels/table.cuh"

namespace halo
{

constexpr int CHUNK_BYTES = 16;
constexpr uint32_t LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632, LOW_THEN_HIGH = 0x7610;

/* Padding is read from here with a stride of 0, so that no load needs a predicate. */
static __device__ uint4 zeros[2];

CVY_DEVICE void store_chunk(uint32_t stage_address, uint32_t chunk, const uint32_t *v, bool enabled)
{
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0;"
        "@p st.shared.v4.b32 [%0], {%1, %2, %3, %4};}" ::"r"(stage_address + chunk * CHUNK_BYTES),
        "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "r"((int)enabled));
}

/* __byte_perm() would spend an instruction on masking the selector. */
CVY_DEVICE uint32_t pick_halves(uint32_t a, uint32_t b, uint32_t selector)
{
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
    return a;
}

/* Brings stages from x. A thread keeps one part of the channels, and walks over the table. */
template <typename A, cvy_halo_loader LOADER, bool PROLOGUE> struct loader {
    using T = typename A::element;
    static constexpr bool VECTORS = LOADER == CVY_HALO_VECTORS, PAIRS = LOADER == CVY_HALO_PAIRS;
    static constexpr int WORDS = VECTORS && !A::SCALED ? 4 : PAIRS ? 4 * sizeof(T) : 8;
    static constexpr int PART_CHANNELS = VECTORS ? 4 * WORDS / sizeof(T) : 8;
    static constexpr int BATCH_WORDS = 16, PASSES = BATCH_WORDS / WORDS;
    /* In flight at once. A prologue needs the registers of one. */
    template <bool RANGE, bool RAGGED>
    static constexpr int BATCHES =
        PROLOGUE &&RANGE ? 1 : CVY_HALO_LOAD_WORDS / BATCH_WORDS - RAGGED - PROLOGUE;

    const parameter &p;
    uint32_t memory = cvy_uniform(cvy_shared_address(shared));
    int part, first_entry;
    cvy_ring ring;

    /* Of the stage in hand. */
    const T *x;   /* at the part's first channel */
    int channels; /* from there to the end of the group */
    uint32_t stage_address;
    /* Where x is scaled. For a range, `channel_scale` holds roots that include the range's.
     * For a whole tile, it is multiplied by `scale` once the first loads are on their way. */
    float channel_scale[8], scale, unscale, floor, largest;
    float2 factors[8]; /* of the prologue */

    CVY_DEVICE loader(const parameter &parameters, const crew &c) : p(parameters)
    {
        part = first_entry = c.thread;
        if (p.lanes_along_channels)
            part = cvy_take(first_entry, p.parts);
        else
            first_entry = cvy_take(part, p.entries_per_pass);
    }

    template <bool RAGGED> CVY_DEVICE void load(uint32_t (&v)[WORDS], int offset) const
    {
        const bool inside = offset >= 0 && channels > 0;
        const T *from = inside ? x + (uint32_t)offset : (const T *)zeros;
        if constexpr (VECTORS) {
            cvy_load_global<CHUNK_BYTES>(v, from);
            if constexpr (WORDS == 8)
                cvy_load_global<CHUNK_BYTES>(v + 4, (channels > 4 ? from : (const T *)zeros) + 4);
        } else {
            walk along(from, inside ? (uint32_t)p.x_strides.channel : 0);
            CVY_UNROLL
            for (int i = 0; i < PART_CHANNELS; i++) {
                uint32_t *to = v + i * (WORDS / PART_CHANNELS);
                const T *const next = along.next();
                *to = 0;
                if (!RAGGED || i < channels)
                    cvy_load_global<sizeof(T) << PAIRS>(to, next);
            }
        }
    }

    /* Padding stays zero. */
    CVY_DEVICE void apply_prologue(uint32_t (&v)[PASSES][WORDS],
                                   const cvy_halo_entry *entries) const
    {
        constexpr int IN_WORD = 4 / sizeof(T), AT_ONCE = 16; /* elements */
        /* Neighbouring elements of one channel: a pair, or a 16-bit element and its word's zeros.
         */
        constexpr int REPEATS = WORDS * IN_WORD / PART_CHANNELS;
        CVY_UNROLL
        for (int first = 0; first < BATCH_WORDS; first += AT_ONCE / IN_WORD)
            cvy_apply_prologue_to_words<T, AT_ONCE>(&v[0][0] + first, p.prologue, [&](int i) {
                return factors[i / REPEATS % PART_CHANNELS];
            });
        if (!p.prologue.affine)
            return;
        CVY_UNROLL
        for (int i = 0; i < BATCH_WORDS; i++)
            v[i / WORDS][i % WORDS] = entries[i / WORDS].source < 0 ? 0 : v[i / WORDS][i % WORDS];
    }

    /* Stores the low or the high halves of eight words, as the selector says. */
    CVY_DEVICE void store_halves(const uint32_t (&v)[WORDS], uint32_t selector, uint32_t chunk,
                                 bool enabled) const
    {
        uint32_t halves[4];
        CVY_UNROLL
        for (int i = 0; i < WORDS / 2; i++)
            halves[i] = pick_halves(v[2 * i], v[2 * i + 1], selector);
        store_chunk(stage_address, chunk, halves, enabled);
    }

    /* The operands of a whole tile. Gives their largest magnitude. */
    CVY_DEVICE float convert_all(const uint32_t (&v)[8], uint32_t (&high)[4], uint32_t (&low)[4])
    {
        float peak;
        CVY_UNROLL
        for (int i = 0; i < 8; i += 2) {
            const float first = __uint_as_float(v[i]) * channel_scale[i];
            const float second = __uint_as_float(v[i + 1]) * channel_scale[i + 1];
            const float both = cvy_max_nan(fabsf(first), fabsf(second));
            peak = i == 0 ? both : cvy_max_nan(peak, both);
            split_pair(first, second, high[i / 2], low[i / 2]);
        }
        peak *= unscale;
        largest = cvy_max_nan(largest, peak);
        return peak;
    }

    /* The operands of one range. NaN and infinities belong to all ranges, since adding them again
     * changes nothing. Split, they are low parts, which meet only the weights' high parts: those
     * have the weights' signs. */
    CVY_DEVICE void convert_range(const uint32_t (&v)[8], uint32_t (&high)[4], uint32_t (&low)[4])
    {
        CVY_UNROLL
        for (int i = 0; i < 8; i += 2) {
            float x[2], taken[2];
            CVY_UNROLL
            for (int j = 0; j < 2; j++) {
                x[j] = __uint_as_float(v[i + j]);
                const float scaled = x[j] * channel_scale[i + j] * channel_scale[i + j];
                const bool later = fabsf(scaled) < floor;
                largest = later ? fmaxf(largest, fabsf(scaled)) : largest;
                taken[j] = !later && fabsf(scaled) < RANGE_CEILING ? scaled : 0;
            }
            if constexpr (A::SPLIT) {
                high[i / 2] = cvy_narrow_pair<cvy_f16>(taken[0], taken[1]);
                const float2 kept = cvy_widen_pair<cvy_f16>(high[i / 2]);
                taken[0] = (taken[0] - kept.x) * LOW_GAIN;
                taken[1] = (taken[1] - kept.y) * LOW_GAIN;
            }
            (A::SPLIT ? low : high)[i / 2] = cvy_narrow_pair<cvy_f16>(
                isfinite(x[0]) ? taken[0] : x[0], isfinite(x[1]) ? taken[1] : x[1]);
        }
    }

    /* One slot's part, where a word is an f32 or two 16-bit channels. Split, a step is two chunks
     * of high parts and then two of low parts. */
    template <bool RANGE, int COUNT>
    CVY_DEVICE void store_words(uint32_t (&v)[COUNT], int peak_at, uint32_t target, bool enabled)
    {
        if constexpr (A::SCALED) {
            uint32_t high[4], low[4];
            if constexpr (RANGE) {
                convert_range(v, high, low);
            } else {
                const uint32_t peak = __float_as_uint(convert_all(v, high, low));
                raise_peak(memory + peak_at, pick_halves(target, peak, LOW_THEN_HIGH));
            }
            const uint32_t chunk = target ^ (A::SPLIT ? part + (part & ~1) : part);
            store_chunk(stage_address, chunk, high, enabled);
            if constexpr (A::SPLIT)
                store_chunk(stage_address, chunk ^ 2, low, enabled);
        } else {
            if constexpr (A::TF32) {
                CVY_UNROLL
                for (uint32_t &word : v)
                    word = cvy_round_to_tf32(word);
            }
            CVY_UNROLL
            for (int i = 0; i < COUNT / 4; i++)
                store_chunk(stage_address, target ^ part * (COUNT / 4) ^ i, v + 4 * i, enabled);
        }
    }

    template <bool RANGE> CVY_DEVICE void store(uint32_t (&v)[WORDS], int entry, uint32_t targets)
    {
        const bool enabled = entry < p.entries;
        const int peaks = peaks_at<PAIRS>(p, min(entry, p.entries - 1)); /* of what was loaded */
        if constexpr (PAIRS && sizeof(T) == 4) {
            CVY_UNROLL
            for (int second = 0; second < 2; second++) {
                uint32_t pixel[PART_CHANNELS];
                CVY_UNROLL
                for (int i = 0; i < PART_CHANNELS; i++)
                    pixel[i] = v[2 * i + second];
                store_words<RANGE>(pixel, peaks + 4 * second, targets >> 16 * second & 0xffff,
                                   enabled);
            }
        } else if constexpr (PAIRS) {
            /* Half of the threads store their second pixel first, which costs nothing and spreads
             * a warp's stores over all banks. */
            const uint32_t first = first_entry & 4 ? HIGH_HALVES : LOW_HALVES;
            const uint32_t second = first ^ LOW_HALVES ^ HIGH_HALVES;
            targets ^= part * 0x10001;
            store_halves(v, first, pick_halves(targets, 0, first), enabled);
            store_halves(v, second, pick_halves(targets, 0, second), enabled);
        } else if constexpr (sizeof(T) == 2 && !VECTORS) {
            store_halves(v, LOW_HALVES, targets ^ part, enabled);
        } else {
            store_words<RANGE>(v, peaks + 4, A::SCALED ? targets & 0xffff : targets, enabled);
        }
    }

    CVY_DEVICE uint32_t barrier(int array) const
    {
        return memory + array + ring.index * sizeof(uint64_t);
    }

    /* Puts up to BATCHES batches in flight before it stores any, and before it waits for the stage
     * to empty. Nesting them keeps ptxas from holding registers for the batches that are skipped.
     */
    template <bool RANGE, bool RAGGED, int BATCH>
    CVY_DEVICE void bring(const cvy_halo_entry *entries, int done)
    {
        const int per_pass = p.entries_per_pass.value, first = done + BATCH * PASSES * per_pass;
        uint32_t v[PASSES][WORDS];
        CVY_UNROLL
        for (int j = 0; j < PASSES; j++)
            load<RAGGED>(v[j], entries[j].source);

        if (BATCH + 1 < BATCHES<RANGE, RAGGED> && first + PASSES * per_pass < p.entries) {
            if constexpr (BATCH + 1 < BATCHES<RANGE, RAGGED>)
                bring<RANGE, RAGGED, BATCH + 1>(entries + PASSES, done);
        } else if (done == 0) {
            cvy_barrier_wait(barrier(offsetof(cvy_halo_control, pixels_empty)), ring.parity ^ 1);
            if constexpr (A::SCALED && !RANGE)
                cvy_map(channel_scale, [&](float factor) { return factor * scale; });
        }
        if constexpr (PROLOGUE)
            apply_prologue(v, entries);
        int entry = first + first_entry;
        asm volatile("" : "+r"(entry)); /* recomputed, not kept */
        CVY_UNROLL
        for (int j = 0; j < PASSES; j++)
            store<RANGE>(v[j], entry + j * per_pass, entries[j].targets);
    }

    /* Shared memory answers slowly while wgmma runs, so a round asks it for all its entries at
     * once. */
    template <bool RANGE, bool RAGGED> CVY_DEVICE void bring_all()
    {
        constexpr int ENTRIES = BATCHES<RANGE, RAGGED> * PASSES;
        const int per_pass = p.entries_per_pass.value;
        int done = 0;
        CVY_NO_UNROLL
        do {
            cvy_halo_entry entries[ENTRIES];
            CVY_UNROLL
            for (int j = 0; j < ENTRIES; j++)
                entries[j] = read_entry(memory + p.table_at,
                                        min(done + j * per_pass + first_entry, p.entries - 1));
            bring<RANGE, RAGGED, 0>(entries, done);
        } while ((done += ENTRIES * per_pass) < p.entries);
    }

    /* A channel's scale is a power of four, so halving its exponent gives its root. */
    CVY_DEVICE void aim_at_range(const tile_scale &range)
    {
        floor = range.floor();
        CVY_UNROLL
        for (float &factor : channel_scale) {
            const float root = factor > 0 ? power_of_two(exponent_of(factor) / 2) : 0;
            factor = fminf(root * range.root(), power_of_two(EXPONENT_BIAS));
        }
    }

    /* Gives this thread's share of what tile_scale::holds() takes. */
    CVY_DEVICE float load_stage(const item &it, const stage &st, const tile_scale &chosen)
    {
        const int channel = st.first_channel_step * A::STEP_CHANNELS,
                  left = p.in_channels - channel;
        const uint32_t own = it.group * p.in_channels + channel + part * PART_CHANNELS;
        x = (const T *)p.x + it.image * p.x_strides.image +
            (uint64_t)own * (uint32_t)p.x_strides.channel;
        asm("" : "+l"(x)); /* keeps the compiler from taking the sum apart for each load */
        channels = left - part * PART_CHANNELS;
        stage_address = memory + p.pixels_at + ring.index * p.stage_bytes;
        largest = 0;
        if (PROLOGUE && p.prologue.affine) {
            CVY_UNROLL
            for (int i = 0; i < PART_CHANNELS; i++)
                factors[i] = cvy_factors_of(p.prologue, it.image, own + i, i < channels);
        }
        if constexpr (A::SCALED) {
            const float *scales =
                channel_scales<A>(p, it, st.first_channel_step) + part * PART_CHANNELS;
            cvy_load_vector(channel_scale, channels > 0 ? scales : p.channel_scale);
            if (__builtin_expect(chosen.mode != tile_scale::WHOLE, 0)) {
                aim_at_range(chosen);
                bring_all<true, LOADER == CVY_HALO_ELEMENTS>();
                return largest;
            }
            scale = chosen.factor();
            unscale = chosen.inverse();
        }
        if (LOADER == CVY_HALO_ELEMENTS &&
            (PROLOGUE ||
             (left % PART_CHANNELS != 0 && left < p.stage_channel_steps * A::STEP_CHANNELS)))
            bring_all<false, LOADER == CVY_HALO_ELEMENTS>();
        else
            bring_all<false, false>();
        return largest;
    }

    CVY_DEVICE void publish()
    {
        cvy_async_fence();
        warp_arrive(barrier(offsetof(cvy_halo_control, pixels_full)));
        ring.advance(p.pixel_ring);
    }
};

} // namespace halo

#endif
