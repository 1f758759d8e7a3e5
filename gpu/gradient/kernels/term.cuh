/* Single terms of a weight gradient, for any size of tensor. */
#ifndef CVY_GPU_GRADIENT_KERNELS_TERM_CUH
#define CVY_GPU_GRADIENT_KERNELS_TERM_CUH

#include "gpu/common/element.cuh"
#include "gpu/common/padding.cuh"
#include "gpu/gradient/kernels/parameters.h"

namespace gradient
{

constexpr int AXES = CVY_DW_AXES, INNER = CVY_DW_INNER, A = CVY_DW_A, B = CVY_DW_B;

/* 64-bit division is a long routine, so each kernel keeps one copy. */
static __device__ __noinline__ int64_t quotient_of(int64_t n, int64_t divisor)
{
    return n / divisor;
}

/* Replaces n by the quotient and returns the remainder. */
CVY_DEVICE int64_t take(int64_t &n, int64_t divisor)
{
    const int64_t quotient = quotient_of(n, divisor), remainder = n - quotient * divisor;
    n = quotient;
    return remainder;
}

struct position {
    int64_t at[AXES];

    CVY_DEVICE position() {}

    /* The outermost axis takes what is left. */
    CVY_DEVICE position(const int64_t (&size)[AXES], int64_t index)
    {
        CVY_UNROLL
        for (int a = INNER; a > 0; a--)
            at[a] = take(index, size[a]);
        at[0] = index;
    }

    CVY_DEVICE void advance(const int64_t (&size)[AXES], const position &by)
    {
        bool carry = false;
        CVY_UNROLL
        for (int a = INNER; a >= 0; a--) {
            at[a] += by.at[a] + carry;
            carry = a > 0 && at[a] >= size[a];
            at[a] -= carry ? size[a] : 0;
        }
    }

    CVY_DEVICE int64_t offset(const int64_t (&stride)[AXES]) const
    {
        return at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3];
    }
};

static __device__ __noinline__ int64_t mapped(int64_t i, int64_t size, convoy_pad_mode mode)
{
    return cvy_padded_source(i, size, mode);
}

/* Adds the offset in b, along one axis, of a position's tap. False where that is zero padding. */
CVY_DEVICE bool reach(const cvy_dw_layer &layer, int axis, int64_t at, int tap, int64_t &offset)
{
    const cvy_dw_tensor &b = layer.tensor[B];
    int64_t i = at * layer.stride[axis] + (tap * layer.dilation[axis] - layer.pad[axis]);
    if ((uint64_t)i >= (uint64_t)b.size[axis]) {
        if (layer.pad_mode == CONVOY_PAD_ZEROS)
            return false;
        i = mapped(i, b.size[axis], layer.pad_mode);
    }
    offset += i * b.stride[axis];
    return true;
}

/* One weight. Its channels count from the tensors' first. */
struct weight {
    int group, k, c, tap[AXES];

    CVY_DEVICE int64_t channel_offset(const cvy_dw_layer &layer, int operand) const
    {
        const cvy_dw_tensor &tensor = layer.tensor[operand];
        return (group * tensor.channels + (operand == A ? k : c)) * tensor.channel_stride;
    }

    CVY_DEVICE int64_t offset(const cvy_dw_layer &layer) const
    {
        return layer.w.origin + group * layer.w.group + k * layer.w.k + c * layer.w.c +
               tap[1] * layer.w.tap[1] + tap[2] * layer.w.tap[2] + tap[3] * layer.w.tap[3];
    }

    /* In the plain kernels' partial sums. */
    CVY_DEVICE int64_t index(const cvy_dw_layer &layer) const
    {
        int64_t i = group * layer.tensor[A].channels + k;
        CVY_UNROLL
        for (int a = 1; a < AXES; a++)
            i = i * layer.kernel[a] + tap[a];
        return i * layer.tensor[B].channels + c;
    }

    /* Where its tap of a position lies in b, if not in zero padding. */
    CVY_DEVICE bool find(const cvy_dw_layer &layer, const position &q, int64_t &offset) const
    {
        offset = channel_offset(layer, B) + q.at[0] * layer.tensor[B].stride[0];
        return reach(layer, 1, q.at[1], tap[1], offset) &&
               reach(layer, 2, q.at[2], tap[2], offset) && reach(layer, 3, q.at[3], tap[3], offset);
    }
};

/* Zero padding adds nothing, not even to a NaN in a. */
CVY_DEVICE float add_term(const cvy_dw_layer &layer, const cvy_dw_buffers &buffers, const weight &w,
                          const position &q, float sum)
{
    int64_t in_b;
    if (!w.find(layer, q, in_b))
        return sum;
    const int64_t in_a = w.channel_offset(layer, A) + q.offset(layer.tensor[A].stride);
    return fmaf(cvy_load_as(buffers.tensor[A], layer.dtype, in_a),
                cvy_load_as(buffers.tensor[B], layer.dtype, in_b), sum);
}

CVY_DEVICE float warp_sum(float value)
{
    CVY_UNROLL
    for (int step = 16; step > 0; step /= 2)
        value += __shfl_xor_sync(~0u, value, step);
    return value;
}

} // namespace gradient

#endif
