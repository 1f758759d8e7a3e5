/* Tensor elements in kernels: float, cvy_f16 and cvy_bf16, singly and in aligned vectors. The two
 * 16-bit types are bare bits, since CUDA's headers for them take seconds to compile. */
#ifndef CVY_GPU_COMMON_ELEMENT_CUH
#define CVY_GPU_COMMON_ELEMENT_CUH

#include "gpu/common/common.cuh"

struct cvy_f16 {
    uint16_t bits;
};

struct cvy_bf16 {
    uint16_t bits;
};

CVY_DEVICE float cvy_widen(float value)
{
    return value;
}

CVY_DEVICE float cvy_widen(cvy_f16 value)
{
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

CVY_DEVICE float cvy_widen(cvy_bf16 value)
{
    return __uint_as_float((uint32_t)value.bits << 16);
}

/* Rounds to nearest, ties to even. */
template <typename T> CVY_DEVICE T cvy_narrow(float value);

template <> CVY_DEVICE float cvy_narrow<float>(float value)
{
    return value;
}

template <> CVY_DEVICE cvy_f16 cvy_narrow<cvy_f16>(float value)
{
    cvy_f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
}

template <> CVY_DEVICE cvy_bf16 cvy_narrow<cvy_bf16>(float value)
{
    cvy_bf16 narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
#else
    const uint32_t bits = __float_as_uint(value);
    narrow.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return narrow;
}

/* Two 16-bit elements in a word, the first in the low half. */
template <typename T> CVY_DEVICE uint32_t cvy_narrow_pair(float first, float second)
{
    return cvy_narrow<T>(first).bits | (uint32_t)cvy_narrow<T>(second).bits << 16;
}

#if __CUDA_ARCH__ >= 800
template <> CVY_DEVICE uint32_t cvy_narrow_pair<cvy_f16>(float first, float second)
{
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}

template <> CVY_DEVICE uint32_t cvy_narrow_pair<cvy_bf16>(float first, float second)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}
#endif

template <typename T> CVY_DEVICE float2 cvy_widen_pair(uint32_t pair)
{
    return make_float2(cvy_widen(T{(uint16_t)pair}), cvy_widen(T{(uint16_t)(pair >> 16)}));
}

template <> CVY_DEVICE float2 cvy_widen_pair<cvy_bf16>(uint32_t pair)
{
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
}

/* For kernels that take the type at run time. */
CVY_DEVICE float cvy_load_as(const void *tensor, convoy_dtype dtype, int64_t index)
{
    if (dtype == CONVOY_F32)
        return ((const float *)tensor)[index];
    const uint16_t bits = ((const uint16_t *)tensor)[index];
    return dtype == CONVOY_F16 ? cvy_widen(cvy_f16{bits}) : cvy_widen(cvy_bf16{bits});
}

CVY_DEVICE void cvy_store_as(void *tensor, convoy_dtype dtype, int64_t index, float value)
{
    if (dtype == CONVOY_F32)
        ((float *)tensor)[index] = value;
    else if (dtype == CONVOY_F16)
        ((cvy_f16 *)tensor)[index] = cvy_narrow<cvy_f16>(value);
    else
        ((cvy_bf16 *)tensor)[index] = cvy_narrow<cvy_bf16>(value);
}

template <int COUNT> struct alignas(COUNT < 4 ? 4 * COUNT : 16) cvy_words {
    uint32_t word[COUNT];
};

/* Element i of words that lie as in memory. */
template <typename T> CVY_DEVICE float cvy_element_of(const uint32_t *words, int i)
{
    if constexpr (sizeof(T) == 4) {
        return __uint_as_float(words[i]);
    } else {
        const float2 pair = cvy_widen_pair<T>(words[i / 2]);
        return i % 2 ? pair.y : pair.x;
    }
}

/* The reverse, for 1 or an even number of elements. */
template <typename T, int N> CVY_DEVICE void cvy_narrow_into(uint32_t *words, const float *v)
{
    CVY_UNROLL
    for (int i = 0; i < (N * (int)sizeof(T) + 3) / 4; i++) {
        if constexpr (sizeof(T) == 4)
            words[i] = __float_as_uint(v[i]);
        else
            words[i] = cvy_narrow_pair<T>(v[2 * i], N > 1 ? v[2 * i + (N > 1)] : 0.0f);
    }
}

/* N is a power of two. The address is aligned to the vector's size, or to 16 bytes if less. */
template <typename T, int N> CVY_DEVICE void cvy_load_vector(float (&v)[N], const T *from)
{
    if constexpr (N == 1) {
        v[0] = cvy_widen(*from);
    } else {
        constexpr int WORDS = N * sizeof(T) / 4;
        const cvy_words<WORDS> raw = *(const cvy_words<WORDS> *)from;
        CVY_UNROLL
        for (int i = 0; i < N; i++)
            v[i] = cvy_element_of<T>(raw.word, i);
    }
}

template <typename T, int N> CVY_DEVICE void cvy_store_vector(T *to, const float (&v)[N])
{
    if constexpr (N == 1) {
        *to = cvy_narrow<T>(v[0]);
    } else {
        constexpr int WORDS = N * sizeof(T) / 4;
        cvy_words<WORDS> raw;
        cvy_narrow_into<T, N>(raw.word, v);
        *(cvy_words<WORDS> *)to = raw;
    }
}

/* The largest floats become infinite. */
CVY_DEVICE uint32_t cvy_round_to_tf32(uint32_t bits)
{
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#elif __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
    return bits;
}

constexpr float CVY_LARGEST_TF32 = 0x1.ffcp127f;

/* Leaves the largest floats as they are, for the tensor core to truncate. */
CVY_DEVICE uint32_t cvy_round_to_finite_tf32(uint32_t bits)
{
    return fabsf(__uint_as_float(bits)) > CVY_LARGEST_TF32 ? bits : cvy_round_to_tf32(bits);
}

/* Like that in fewer instructions, with ties away from zero. It adds half of the last place that a
 * tensor core keeps, towards zero so that nothing overflows. */
CVY_DEVICE uint32_t cvy_tf32_operand(uint32_t bits)
{
    const float binade = __uint_as_float(bits & 0xff800000);
    return __float_as_uint(__fmaf_rz(binade, 0x1p-11f, __uint_as_float(bits)));
}

#endif
