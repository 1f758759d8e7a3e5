/* Fills the tables of packed weights, a word to a thread. */
#include "gpu/window/kernels/fold.cuh"
#include "gpu/window/weights.h"

namespace
{

struct word_place {
    int run, plane, d, h, tap, word;
};

/* The input channel is counted within the output's group. Outside the filter the weight is 0. */
struct weight_place {
    int output, input, tap;
};

CVY_DEVICE weight_place across_band_place(const cvy_window_pack_parameter &p, const word_place &at,
                                          int element)
{
    constexpr int UNIT_WORDS = 4;
    const int word_elements = p.plane_channels / UNIT_WORDS;
    const bool diagonal = p.tap_words.value == CVY_BAND_RUN;
    const int row = diagonal ? at.word : at.word / UNIT_WORDS;
    const int word = (diagonal ? at.word / word_elements : at.word) % UNIT_WORDS;
    const int output = at.run * CVY_BAND_RUN + row;
    const int plane = cvy_divide(at.run, p.group_runs) * p.group_planes + at.plane;
    const int input = plane * p.plane_channels + word * word_elements + element;
    return {output, input - cvy_divide(output, p.out_channels) * p.in_channels, at.tap};
}

CVY_DEVICE weight_place place_of(const cvy_window_pack_parameter &p, const word_place &at,
                                 int element)
{
    if (p.kind == CVY_TABLE_ACROSS_BAND)
        return across_band_place(p, at, element);
    if (p.kind == CVY_TABLE_DOTTED) {
        const int unit = p.plane_channels;
        return {at.run * unit + at.word / unit, at.plane * unit + at.word % unit, at.tap};
    }
    const bool pairs = p.kind == CVY_TABLE_PLANAR_BAND && p.dtype != CONVOY_F32;
    return {at.run * (int)p.tap_words.value + at.word, at.plane, at.tap - pairs + element};
}

CVY_DEVICE bool is_band(const cvy_window_pack_parameter &p)
{
    return p.kind == CVY_TABLE_PLANAR_BAND || p.kind == CVY_TABLE_ACROSS_BAND;
}

/* In a band only the places without a weight hold +0. */
CVY_DEVICE float band_operand(float w)
{
    const uint32_t bits = cvy_round_to_finite_tf32(__float_as_uint(w));
    return bits ? __uint_as_float(bits) : -0.0f;
}

template <typename T> CVY_DEVICE T band_operand(T w)
{
    return w.bits ? w : T{0x8000};
}

template <typename T>
CVY_DEVICE T weight_at(const cvy_window_pack_parameter &p, const word_place &at, int element)
{
    const weight_place w = place_of(p, at, element);
    if (w.output >= p.all_out_channels || (unsigned)w.input >= (unsigned)p.in_channels ||
        at.d >= p.kernel[CVY_D] || (unsigned)w.tap >= (unsigned)p.kernel[CVY_W])
        return T{};
    const cvy_weight_strides &s = p.strides;
    int group = w.output;
    const int k = cvy_take(group, p.out_channels);
    const T weight =
        ((const T *)p.w)[s.origin + group * s.group + k * s.out + w.input * s.in +
                         at.d * s.axis[CVY_D] + at.h * s.axis[CVY_H] + w.tap * s.axis[CVY_W]];
    return is_band(p) ? band_operand(weight) : weight;
}

template <typename T>
CVY_DEVICE uint32_t word_at(const cvy_window_pack_parameter &p, const word_place &at)
{
    const T first = weight_at<T>(p, at, 0);
    if constexpr (sizeof(T) == 2) {
        if (is_band(p))
            return first.bits | (uint32_t)weight_at<T>(p, at, 1).bits << 16;
    }
    return __float_as_uint(cvy_widen(first));
}

__global__ __launch_bounds__(CVY_PACK_THREADS) void pack(CVY_PARAMETER cvy_window_tables all)
{
    cvy_admit_next();
    int kind = 0;
    while ((int)blockIdx.x >= all.end[kind])
        kind++;
    const cvy_window_pack_parameter &p = all.table[kind];
    const int index =
        (blockIdx.x - (kind > 0 ? all.end[kind - 1] : 0)) * CVY_PACK_THREADS + threadIdx.x;
    if (index >= p.words)
        return;
    word_place at = {index, 0, 0, 0, 0, 0};
    at.d = cvy_take(at.run, p.filter_words);
    at.plane = cvy_take(at.run, p.planes);
    at.tap = cvy_take(at.d, p.row_words);
    at.h = cvy_take(at.d, p.height);
    at.word = cvy_take(at.tap, p.tap_words);
    cvy_await_previous();
    cvy_with_type(p.dtype,
                  [&](auto element) { p.table[index] = word_at<decltype(element)>(p, at); });
}

} // namespace

CVY_KERNEL("window.pack", CVY_SM_ANY, pack);
