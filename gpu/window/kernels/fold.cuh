/* What the window kernels share: the three ways to fold taps, and vectors in their stored form. */
#ifndef CVY_GPU_WINDOW_KERNELS_FOLD_CUH
#define CVY_GPU_WINDOW_KERNELS_FOLD_CUH

#include <type_traits>

#include "gpu/common/epilogue.cuh"
#include "gpu/window/point.h"

/* A lambda that is called would take the kernel's parameter from global memory. */
#define CVY_INLINE __attribute__((always_inline))

enum cvy_fold { CVY_FOLD_MAX, CVY_FOLD_SUM, CVY_FOLD_WEIGHTED };

template <cvy_fold FOLD> CVY_DEVICE float cvy_neutral()
{
    return FOLD == CVY_FOLD_MAX ? __uint_as_float(0xff800000) : 0.0f;
}

template <cvy_fold FOLD> CVY_DEVICE float cvy_combine(float a, float b)
{
    return FOLD == CVY_FOLD_MAX ? cvy_max_nan(a, b) : a + b;
}

#if __CUDA_ARCH__ >= 800
/* Of two pairs of 16-bit elements; NaN wins. */
#define CVY_DEFINE_PAIR_CHOICE(op)                                                                 \
    template <typename T> CVY_DEVICE uint32_t cvy_##op##_pair(uint32_t a, uint32_t b)              \
    {                                                                                              \
        if constexpr (std::is_same_v<T, cvy_f16>)                                                  \
            asm(#op ".NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                  \
        else                                                                                       \
            asm(#op ".NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                 \
        return a;                                                                                  \
    }
CVY_DEFINE_PAIR_CHOICE(max)
CVY_DEFINE_PAIR_CHOICE(min)
#endif

/* N elements as they lie in memory. Keeping loads in this form until all are issued saves
 * registers, and keeps a conversion from waiting between two of them. */
template <typename T, int N> struct cvy_stored {
    static constexpr int BYTES = N * sizeof(T), WORDS = (BYTES + 3) / 4;
    cvy_words<WORDS> bits;

    CVY_DEVICE void load(const T *from)
    {
        if constexpr (BYTES == 2)
            bits.word[0] = from->bits;
        else
            bits = *(const cvy_words<WORDS> *)from;
    }

    CVY_DEVICE void load_unaligned(const T *from)
    {
        CVY_UNROLL
        for (int i = 0; i < WORDS; i++) {
            if constexpr (sizeof(T) == 4)
                bits.word[i] = __float_as_uint(from[i]);
            else
                bits.word[i] = from[2 * i].bits | (uint32_t)from[2 * i + 1].bits << 16;
        }
    }

    CVY_DEVICE void fill(uint32_t word)
    {
        CVY_UNROLL
        for (int i = 0; i < WORDS; i++)
            bits.word[i] = word;
    }

    CVY_DEVICE float operator[](int i) const { return cvy_element_of<T>(bits.word, i); }
};

/* A word of elements that are all minus infinity. */
template <typename T> CVY_DEVICE uint32_t cvy_lowest_word()
{
    return sizeof(T) == 4 ? 0xff800000 : std::is_same_v<T, cvy_f16> ? 0xfc00fc00 : 0xff80ff80;
}

/* Calls f with an element of that type. */
template <typename F> CVY_DEVICE void cvy_with_type(convoy_dtype dtype, F f)
{
    if (dtype == CONVOY_F32)
        f(float{});
    else if (dtype == CONVOY_F16)
        f(cvy_f16{});
    else
        f(cvy_bf16{});
}

/* Calls f with std::integral_constant<int, count>, for 1 <= count <= MOST. */
template <int MOST, typename F> CVY_DEVICE void cvy_with_count(int count, F f)
{
    if constexpr (MOST > 1) {
        if (count < MOST)
            return cvy_with_count<MOST - 1>(count, f);
    }
    f(std::integral_constant<int, MOST>{});
}

/* The same for a power of two. */
template <int MOST, typename F> CVY_DEVICE void cvy_with_power(int count, F f)
{
    if constexpr (MOST > 1) {
        if (count < MOST)
            return cvy_with_power<MOST / 2>(count, f);
    }
    f(std::integral_constant<int, MOST>{});
}

#endif
