/* A round of the epilogue: a lane takes 32 sums from the buffer to y, in the order that
 * suits y's layout. */
#ifndef CVY_GPU_HALO_KERNELS_ROUND_CUH
#define CVY_GPU_HALO_KERNELS_ROUND_CUH

#include "gpu/common/access.cuh"
#include "gpu/common/epilogue.cuh"
#include "gpu/halo/kernels/block.cuh"

namespace halo
{

/* N neighbouring elements as they lie in memory. A store does nothing unless `guard` >= 0. */
template <typename T, int N> struct raw_elements {
    static constexpr int BYTES = N * sizeof(T);
    uint32_t word[(BYTES + 3) / 4];

    CVY_DEVICE void load(const T *from) { cvy_load_global<BYTES>(word, from); }
    CVY_DEVICE void store(T *to, int guard) const { cvy_store_global<BYTES>(to, word, guard < 0); }

    CVY_DEVICE float operator[](int i) const { return cvy_element_of<T>(word, i); }

    CVY_DEVICE static raw_elements of(const float *v)
    {
        raw_elements raw;
        cvy_narrow_into<T, N>(raw.word, v);
        return raw;
    }
};

/* Shared memory answers slowly while wgmma runs, so a lane asks for this many sums at once. */
constexpr int ROUND = 32;

/* Where a warp's unit lies. The offsets are those of this lane's pixel. Without one, y's is -1,
 * and the residual's is 0: loads need no guard where they fall on some element that exists. */
template <typename T> struct unit {
    T *y;                        /* at the run's first channel */
    const T *residual;           /* likewise */
    int first_channel, channels; /* of the run; no channels for a unit outside y */
    int y_offset, residual_offset;
    int lane;
    int position, row, last_position; /* in the epilogue buffer */

    CVY_DEVICE float *buffered(const parameter &p, int at) const
    {
        return shared_at<float>(p.buffer_at) +
               min(at, last_position) * (p.tile_rows + CVY_HALO_BUFFER_PADDING) + row;
    }
};

/* A round in which a lane keeps its own N pixels, and takes some of the channels. */
template <typename T, int N, bool RAGGED = false> struct pixel_round {
    static constexpr int VECTOR = N, CHANNELS = ROUND / N;
    const parameter &p;
    const unit<T> &u;
    int index;

    CVY_DEVICE int first() const { return index * CHANNELS; }
    CVY_DEVICE bool has(int i) const { return !RAGGED || first() + i < u.channels; }

    /* The second of a pair is the next W phase, or without those the next position. */
    CVY_DEVICE float *buffered(int pixel) const
    {
        const int apart = p.phase_shift ? 1 << p.run_shift : p.tile_rows + CVY_HALO_BUFFER_PADDING;
        return u.buffered(p, u.position) + pixel * apart + first();
    }

    template <int COUNT> CVY_DEVICE void gather(float (&v)[COUNT], int from) const
    {
        CVY_UNROLL
        for (int pixel = 0; pixel < N; pixel++) {
            float sums[COUNT / N];
            cvy_load_vector(sums, buffered(pixel) + from / N);
            CVY_UNROLL
            for (int i = 0; i < COUNT / N; i++)
                v[N * i + pixel] = sums[i];
        }
    }

    CVY_DEVICE void write_back(const float (&v)[ROUND]) const
    {
        CVY_UNROLL
        for (int i = 0; i < ROUND / 4; i++) {
            const int pixel = i % N, channel = i / N * 4;
            const float *four = v + N * channel + pixel;
            if (u.y_offset >= 0 && has(channel))
                *(float4 *)(buffered(pixel) + channel) = {four[0], four[N], four[2 * N],
                                                          four[3 * N]};
        }
    }

    CVY_DEVICE void load(raw_elements<T, N> (&extra)[CHANNELS]) const
    {
        const int64_t stride = p.residual_strides.channel;
        walk from(u.residual + first() * stride + u.residual_offset, stride);
        CVY_UNROLL
        for (int i = 0; i < CHANNELS; i++) {
            const T *const next = from.next();
            extra[i].load(has(i) ? next : u.residual);
        }
    }

    CVY_DEVICE void store(const float (&v)[ROUND]) const
    {
        const int64_t stride = p.y_strides.channel;
        walk to(u.y + first() * stride + u.y_offset, stride);
        CVY_UNROLL
        for (int i = 0; i < CHANNELS; i++)
            raw_elements<T, N>::of(v + N * i).store(to.next(), has(i) ? u.y_offset : -1);
    }
};

/* A round in which a lane keeps N channels, and takes pixels that other lanes located. */
template <typename T, int N> struct channel_round {
    static constexpr int VECTOR = N;
    const parameter &p;
    const unit<T> &u;
    int index;

    CVY_DEVICE int lane_shift() const { return p.run_shift - (N == 4 ? 2 : 0); }
    CVY_DEVICE int channel() const { return (u.lane & ((1 << lane_shift()) - 1)) * N; }
    CVY_DEVICE int pixel(int i) const
    {
        return ((index * (ROUND / N) + i) * WARP + u.lane) >> lane_shift();
    }

    template <int COUNT> CVY_DEVICE void gather(float (&v)[COUNT], int from) const
    {
        CVY_UNROLL
        for (int i = 0; i < COUNT / N; i++)
            cvy_load_vector(*(float(*)[N])(v + i * N),
                            u.buffered(p, u.position - u.lane + pixel(from / N + i)) + channel());
    }

    CVY_DEVICE void write_back(const float (&v)[ROUND]) const
    {
        CVY_UNROLL
        for (int i = 0; i < ROUND / N; i++) {
            const int at = u.position - u.lane + pixel(i);
            if (pixel(i) < WARP && at <= u.last_position)
                cvy_store_vector(u.buffered(p, at) + channel(), *(const float(*)[N])(v + i * N));
        }
    }

    CVY_DEVICE void load(raw_elements<T, N> (&extra)[ROUND / N]) const
    {
        const T *start =
            u.residual + (int64_t)p.residual_strides.channel * min(channel(), u.channels - N);
        CVY_UNROLL
        for (int i = 0; i < ROUND / N; i++)
            extra[i].load(start + __shfl_sync(~0u, u.residual_offset, pixel(i)));
    }

    CVY_DEVICE void store(const float (&v)[ROUND]) const
    {
        constexpr int AT_ONCE = 8;
        T *start = u.y + channel();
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
                raw_elements<T, N>::of(v + (i + j) * N).store(start + offsets[j], offsets[j]);
        }
    }
};

/* Calls body(round) with the kind of round that suits y. */
template <typename T, typename F>
CVY_DEVICE void with_round(const parameter &p, const unit<T> &u, int index, F body)
{
    if (p.storer == CVY_HALO_BY_PAIR)
        body(pixel_round<T, 2>{p, u, index});
    else if (p.storer == CVY_HALO_BY_VECTOR)
        body(channel_round<T, 4>{p, u, index});
    else if (p.storer == CVY_HALO_BY_CHANNEL)
        body(channel_round<T, 1>{p, u, index});
    else if (u.channels % ROUND == 0)
        body(pixel_round<T, 1>{p, u, index});
    else
        body(pixel_round<T, 1, true>{p, u, index});
}

/* Of a lane's i-th sum, in any kind of round. */
CVY_DEVICE int channel_in_run(const parameter &p, int own_lane, int index, int i)
{
    const int last = p.storer == CVY_HALO_BY_VECTOR ? 3 : 0; /* of a lane's channels */
    if (p.storer == CVY_HALO_BY_PIXEL || p.storer == CVY_HALO_BY_PAIR)
        return (index * ROUND + i) >> (p.storer == CVY_HALO_BY_PAIR);
    return (own_lane * (last + 1) + (i & last)) & ((1 << p.run_shift) - 1);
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

template <typename T, typename Round>
CVY_DEVICE void gather(const parameter &p, const Round &round, float (&v)[ROUND])
{
    if (p.epilogue.residual)
        gather_with_residual<T>(round, v);
    else
        round.gather(v, 0);
}

/* Rounds [first, end) of a unit. Branches are slow for a warp on its own, so the commonest
 * epilogues have a loop for each kind of round. The other activations are too long to repeat. */
template <typename T>
CVY_DEVICE void store_rounds(const parameter &p, unit<T> u, int first, int end)
{
    /* Keeps ptxas from hoisting every kind of round's addresses out of the loop. */
    u.lane = threadIdx.x;
    asm volatile("and.b32 %0, %0, 31;" : "+r"(u.lane));
    if (p.storer == CVY_HALO_BY_PIXEL || p.storer == CVY_HALO_BY_PAIR)
        end = min(end, ((u.channels << (p.storer == CVY_HALO_BY_PAIR)) + ROUND - 1) / ROUND);
    if (u.channels == 0 || first >= end)
        return;
    float v[ROUND];
    const cvy_gpu_activation &a = p.epilogue.activation;
    if (cvy_act_is(a, CONVOY_ACT_NONE, CONVOY_ACT_RELU) && !p.writes_back) {
        return with_round(p, u, first, [&](auto round) {
            CVY_NO_UNROLL
            do {
                gather<T>(p, round, v);
                cvy_activate<1 << CONVOY_ACT_RELU>(v, a);
                round.store(v);
            } while (++round.index < end);
        });
    }
    CVY_NO_UNROLL
    do {
        with_round(p, u, first, [&](auto round) { gather<T>(p, round, v); });
        cvy_activate(v, a, [&](int i) {
            return u.first_channel + min(channel_in_run(p, u.lane, first, i), u.channels - 1);
        });
        with_round(p, u, first, [&](auto round) {
            round.store(v);
            if (p.writes_back)
                round.write_back(v);
        });
    } while (++first < end);
}

} // namespace halo

#endif
