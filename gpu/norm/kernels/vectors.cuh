/* A thread's few vectors of a tensor whose type is known only at run time. One branch serves all of
 * them, so that their loads are in flight together. */
#ifndef CVY_GPU_NORM_KERNELS_VECTORS_CUH
#define CVY_GPU_NORM_KERNELS_VECTORS_CUH

#include "gpu/common/access.cuh"
#include "gpu/common/activation.cuh"
#include "gpu/norm/parameters.h"

namespace pass
{

/* Calls f with an element of that type. A vector of 8 is never of f32. */
template <int WIDTH, typename F> CVY_DEVICE void with_type(convoy_dtype dtype, F f)
{
    if constexpr (WIDTH < 8) {
        if (dtype == CONVOY_F32)
            return f(float{});
    }
    if (dtype == CONVOY_BF16)
        f(cvy_bf16{});
    else
        f(cvy_f16{});
}

/* Adds each operand's offset of an index, and gives the index's coordinate on `marked_axis`. */
template <typename Offset>
CVY_DEVICE int locate(Offset (&at)[CVY_PASS_OPERANDS], const cvy_index_space &space, int index,
                      int marked_axis = -1)
{
    int marked = 0;
    CVY_UNROLL
    for (int a = 0; a < CVY_PASS_AXES; a++) {
        if (a > 0 && a >= space.axes)
            break;
        const int coordinate = cvy_take(index, space.axis[a].count);
        marked = a == marked_axis ? coordinate : marked;
        CVY_UNROLL
        for (int o = 0; o < CVY_PASS_OPERANDS; o++)
            at[o] += coordinate * (Offset)space.axis[a].stride[o];
    }
    return marked;
}

/* offset_of(i) is where vector i starts, in elements. It must exist, even if it is not wanted. */
template <int WIDTH, int ITEMS> struct vectors {
    static constexpr int WORDS = WIDTH < 4 ? WIDTH : 4;
    uint32_t word[ITEMS][WORDS];

    template <typename Bits, typename F>
    CVY_DEVICE void load_as(const Bits *data, bool repeats, F offset_of)
    {
        if (WIDTH == 1 || !repeats) {
            CVY_UNROLL
            for (int i = 0; i < ITEMS; i++)
                cvy_load_global<WIDTH * sizeof(Bits)>(word[i], data + offset_of(i));
        } else {
            constexpr uint32_t FILLS_WORD = sizeof(Bits) == 2 ? 0x10001 : 1;
            CVY_UNROLL
            for (int i = 0; i < ITEMS * WORDS; i++)
                word[i / WORDS][i % WORDS] = data[offset_of(i / WORDS)] * FILLS_WORD;
        }
    }

    template <bool MAY_REPEAT = true, typename F>
    CVY_DEVICE void load(const cvy_pass_operand &t, F offset_of)
    {
        if constexpr (WIDTH < 8) {
            if (t.dtype == CONVOY_F32)
                return load_as((const uint32_t *)t.data, MAY_REPEAT && t.repeats, offset_of);
        }
        load_as((const uint16_t *)t.data, MAY_REPEAT && t.repeats, offset_of);
    }

    /* Calls f(i * WIDTH + e, value) for element e of each vector i. */
    template <typename F> CVY_DEVICE void for_each(convoy_dtype dtype, F f) const
    {
        with_type<WIDTH>(dtype, [&](auto element) {
            CVY_UNROLL
            for (int i = 0; i < ITEMS * WIDTH; i++)
                f(i, cvy_element_of<decltype(element)>(word[i / WIDTH], i % WIDTH));
        });
    }
};

/* Stores the first `count` vectors. */
template <int WIDTH, int N, typename F>
CVY_DEVICE void store(const cvy_pass_operand &y, const float (&v)[N], int count, F offset_of)
{
    with_type<WIDTH>(y.dtype, [&](auto element) {
        using T = decltype(element);
        CVY_UNROLL
        for (int i = 0; i < N / WIDTH; i++) {
            uint32_t words[(WIDTH * sizeof(T) + 3) / 4];
            cvy_narrow_into<T, WIDTH>(words, v + i * WIDTH);
            cvy_store_global<WIDTH * sizeof(T)>((T *)y.data + offset_of(i), words, i >= count);
        }
    });
}

/* Calls f(i * WIDTH + e, value) with the scales or biases of some vectors, if there are any. Where
 * they differ within a vector, SHARED says that all vectors have the first one's. */
template <int WIDTH, int ITEMS, bool SHARED, typename O, typename F>
CVY_DEVICE void for_each_factor(const cvy_pass_operand &factors, O offset_of, F f)
{
    const float *data = (const float *)factors.data;
    if (!data)
        return;
    if (WIDTH == 1 || factors.repeats) {
        CVY_UNROLL
        for (int i = 0; i < ITEMS * WIDTH; i++)
            f(i, data[offset_of(i / WIDTH)]);
    } else {
        float values[WIDTH];
        CVY_UNROLL
        for (int i = 0; i < ITEMS * WIDTH; i++) {
            if (SHARED ? i == 0 : i % WIDTH == 0)
                cvy_load_vector(values, data + offset_of(i / WIDTH));
            f(i, values[i % WIDTH]);
        }
    }
}

} // namespace pass

#endif
