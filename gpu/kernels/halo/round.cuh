/* A round of finishing: a lane takes 32 parked sums through the epilogue into y, in the order that
 * suits y's layout. */
#ifndef CVY_GPU_KERNELS_HALO_ROUND_CUH
#define CVY_GPU_KERNELS_HALO_ROUND_CUH

#include "gpu/kernels/epilogue.cuh"
#include "gpu/kernels/halo/block.cuh"

namespace halo
{

/* N neighbouring elements as they lie in memory. A store does nothing unless `guard` >= 0;
 * written in C++ it would become a branch. */
template <typename T, int N> struct raw_elements {
    static constexpr int BYTES = N * sizeof(T);
    uint32_t word[(BYTES + 3) / 4];

    CVY_DEVICE void load(const T *from)
    {
        if constexpr (BYTES == 2)
            asm volatile("ld.global.u16 %0, [%1];" : "=r"(word[0]) : "l"(from));
        else if constexpr (BYTES == 4)
            asm volatile("ld.global.u32 %0, [%1];" : "=r"(word[0]) : "l"(from));
        else if constexpr (BYTES == 8)
            asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                         : "=r"(word[0]), "=r"(word[1])
                         : "l"(from));
        else
            asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                         : "l"(from));
    }

    CVY_DEVICE void store(T *to, int guard) const
    {
        if constexpr (BYTES == 2)
            asm volatile(
                "{.reg .pred p; setp.ge.s32 p, %1, 0; @p st.global.u16 [%0], %2;}" ::"l"(to),
                "r"(guard), "r"(word[0]));
        else if constexpr (BYTES == 4)
            asm volatile(
                "{.reg .pred p; setp.ge.s32 p, %1, 0; @p st.global.u32 [%0], %2;}" ::"l"(to),
                "r"(guard), "r"(word[0]));
        else if constexpr (BYTES == 8)
            asm volatile("{.reg .pred p; setp.ge.s32 p, %1, 0;"
                         "@p st.global.v2.u32 [%0], {%2, %3};}" ::"l"(to),
                         "r"(guard), "r"(word[0]), "r"(word[1]));
        else
            asm volatile("{.reg .pred p; setp.ge.s32 p, %1, 0;"
                         "@p st.global.v4.u32 [%0], {%2, %3, %4, %5};}" ::"l"(to),
                         "r"(guard), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
    }

    CVY_DEVICE float operator[](int i) const
    {
        if constexpr (sizeof(T) == 4) {
            return __uint_as_float(word[i]);
        } else {
            const float2 pair = cvy_widen_pair<T>(word[i / 2]);
            return i % 2 ? pair.y : pair.x;
        }
    }

    CVY_DEVICE static raw_elements of(const float *v)
    {
        raw_elements raw;
        CVY_UNROLL
        for (int i = 0; i < (BYTES + 3) / 4; i++) {
            if constexpr (sizeof(T) == 4)
                raw.word[i] = __float_as_uint(v[i]);
            else
                raw.word[i] = cvy_narrow_pair<T>(v[2 * i], N > 1 ? v[2 * i + (N > 1)] : 0.0f);
        }
        return raw;
    }
};

/* Shared memory answers slowly while wgmma runs, so a lane asks for this many sums at once. */
constexpr int ROUND = 32;

/* Where a warp's unit lies. The offsets are those of this lane's pixel. Without one, y's is -1,
 * and the residual's is 0: loads need no guard where they fall on some element that exists. */
template <typename T> struct unit {
    T *y;              /* at the run's first channel */
    const T *residual; /* likewise */
    int channels;      /* of the run; 0 for a unit outside y */
    int y_offset, residual_offset;
    bool paired; /* each two lanes have neighbours in memory, aligned as a pair, or no pixels */
    int lane;
    int position, row, last_position; /* in the park */

    CVY_DEVICE const float *parked(const parameter &p, int at) const
    {
        return shared_at<float>(p.park_at) +
               min(at, last_position) * (p.tile_rows + CVY_HALO_PARK_PADDING) + row;
    }
};

/* A round in which a lane keeps its own pixel, and takes the channels from `first` on. */
template <typename T, bool RAGGED> struct pixel_round {
    static constexpr int VECTOR = 1;
    const parameter &p;
    const unit<T> &u;
    int first;

    template <int COUNT> CVY_DEVICE void gather(float (&v)[COUNT], int from) const
    {
        cvy_load_vector(v, u.parked(p, u.position) + first + from);
    }

    CVY_DEVICE void load(raw_elements<T, 1> (&extra)[ROUND]) const
    {
        const T *start =
            stepped(stepped(u.residual, u.residual_offset, 1), p.residual_strides.channel, first);
        CVY_UNROLL
        for (int i = 0; i < ROUND; i++)
            extra[i].load(stepped(start, p.residual_strides.channel,
                                  RAGGED ? min(i, u.channels - 1 - first) : i));
    }

    CVY_DEVICE void store(const float (&v)[ROUND]) const
    {
        T *start = stepped(stepped(u.y, u.y_offset, 1), p.y_strides.channel, first);
        CVY_UNROLL
        for (int i = 0; i < ROUND; i++)
            raw_elements<T, 1>::of(v + i).store(stepped(start, p.y_strides.channel, i),
                                                !RAGGED || first + i < u.channels ? u.y_offset
                                                                                  : -1);
    }
};

/* A round in which a lane takes two neighbouring pixels, for half of the channels. */
template <typename T> struct pair_round {
    static constexpr int VECTOR = 2, CHANNELS = ROUND / 2;
    const parameter &p;
    const unit<T> &u;
    int first;

    CVY_DEVICE int channel() const { return first + u.lane / (WARP / 2) * CHANNELS; }
    CVY_DEVICE int of_pixel(int value, int second) const
    {
        return __shfl_sync(~0u, value, 2 * u.lane + second);
    }

    template <int COUNT> CVY_DEVICE void gather(float (&v)[COUNT], int from) const
    {
        const int mine = u.parked(p, u.position) - shared_at<float>(0);
        CVY_UNROLL
        for (int second = 0; second < 2; second++) {
            float sums[COUNT / 2];
            cvy_load_vector(sums,
                            shared_at<float>(0) + of_pixel(mine, second) + channel() + from / 2);
            CVY_UNROLL
            for (int i = 0; i < COUNT / 2; i++)
                v[2 * i + second] = sums[i];
        }
    }

    CVY_DEVICE void load(raw_elements<T, 2> (&extra)[CHANNELS]) const
    {
        const int stride = p.residual_strides.channel;
        const T *start =
            stepped(stepped(u.residual, of_pixel(u.residual_offset, 0), 1), stride, channel());
        CVY_UNROLL
        for (int i = 0; i < CHANNELS; i++)
            extra[i].load(stepped(start, stride, i));
    }

    CVY_DEVICE void store(const float (&v)[ROUND]) const
    {
        const int offset = of_pixel(u.y_offset, 0);
        T *start = stepped(stepped(u.y, offset, 1), p.y_strides.channel, channel());
        CVY_UNROLL
        for (int i = 0; i < CHANNELS; i++)
            raw_elements<T, 2>::of(v + 2 * i).store(stepped(start, p.y_strides.channel, i), offset);
    }
};

/* A round in which a lane keeps N channels, and takes pixels that other lanes located. */
template <typename T, int N> struct channel_round {
    static constexpr int VECTOR = N;
    const parameter &p;
    const unit<T> &u;
    int first;

    CVY_DEVICE int lane_shift() const { return p.run_shift - (N == 4 ? 2 : 0); }
    CVY_DEVICE int channel() const { return (u.lane & ((1 << lane_shift()) - 1)) * N; }
    CVY_DEVICE int pixel(int i) const { return ((first / N + i) * WARP + u.lane) >> lane_shift(); }

    template <int COUNT> CVY_DEVICE void gather(float (&v)[COUNT], int from) const
    {
        CVY_UNROLL
        for (int i = 0; i < COUNT / N; i++)
            cvy_load_vector(*(float(*)[N])(v + i * N),
                            u.parked(p, u.position - u.lane + pixel(from / N + i)) + channel());
    }

    CVY_DEVICE void load(raw_elements<T, N> (&extra)[ROUND / N]) const
    {
        const T *start =
            stepped(u.residual, p.residual_strides.channel, min(channel(), u.channels - N));
        CVY_UNROLL
        for (int i = 0; i < ROUND / N; i++)
            extra[i].load(stepped(start, __shfl_sync(~0u, u.residual_offset, pixel(i)), 1));
    }

    CVY_DEVICE void store(const float (&v)[ROUND]) const
    {
        constexpr int AT_ONCE = 8;
        T *start = stepped(u.y, channel(), 1);
        CVY_UNROLL
        for (int i = 0; i < ROUND / N; i += AT_ONCE) {
            int offsets[AT_ONCE];
            CVY_UNROLL
            for (int j = 0; j < AT_ONCE; j++) {
                const bool absent = (channel() >= u.channels) | (pixel(i + j) >= WARP);
                offsets[j] = __shfl_sync(~0u, u.y_offset, pixel(i + j)) | -absent;
            }
            CVY_UNROLL
            for (int j = 0; j < AT_ONCE; j++)
                raw_elements<T, N>::of(v + (i + j) * N)
                    .store(stepped(start, offsets[j], 1), offsets[j]);
        }
    }
};

/* Calls body(round) with the kind of round that suits y. */
template <typename T, typename F>
CVY_DEVICE void with_round(const parameter &p, const unit<T> &u, int first, F body)
{
    if (p.storer == CVY_HALO_BY_QUAD)
        body(channel_round<T, 4>{p, u, first});
    else if (p.storer == CVY_HALO_BY_CHANNEL)
        body(channel_round<T, 1>{p, u, first});
    else if (first + ROUND > u.channels)
        body(pixel_round<T, true>{p, u, first});
    else if (u.paired)
        body(pair_round<T>{p, u, first});
    else
        body(pixel_round<T, false>{p, u, first});
}

/* The sums come in parts, since there are no registers for all of both. */
template <typename T, typename Round>
CVY_DEVICE void gather_with_residual(const Round &round, float (&v)[ROUND])
{
    constexpr int N = Round::VECTOR, PART = 16;
    raw_elements<T, N> extra[ROUND / N];
    round.load(extra);
    CVY_UNROLL
    for (int first = 0; first < ROUND; first += PART) {
        float sums[PART];
        round.gather(sums, first);
        CVY_UNROLL
        for (int i = 0; i < PART; i++)
            v[first + i] = sums[i] + extra[(first + i) / N][i % N];
        __syncwarp();
    }
}

template <typename T> CVY_DEVICE void store_round(const parameter &p, unit<T> u, int first)
{
    /* Keeps ptxas from hoisting every kind of round's addresses out of the loop. */
    u.lane = __shfl_sync(~0u, lane(), lane());
    if (u.channels <= (p.storer == CVY_HALO_BY_PIXEL ? first : 0))
        return;
    float v[ROUND];
    with_round(p, u, first, [&](auto round) {
        if (p.residual)
            gather_with_residual<T>(round, v);
        else
            round.gather(v, 0);
    });
    if (p.relu)
        cvy_activate(v, CONVOY_ACT_RELU, 0);
    else
        cvy_activate(v, p.act, p.alpha);
    with_round(p, u, first, [&](auto round) { round.store(v); });
}

} // namespace halo

#endif
